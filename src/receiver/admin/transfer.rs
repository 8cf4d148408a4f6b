//! Export and import.

use crate::clock::{system_time, unix_ms};
use crate::commit::{Change, Commit};
use crate::engine::manifest::ManifestEdit;
use crate::engine::{Dates, Engine, Halt, Lsn, Many, Txn};
use crate::error::{Error, ErrorKind, Result};
use crate::receiver::keys::{BatchKeys, Keys};
use crate::receiver::outbox::{Outbox, OutboxMessage};
use crate::receiver::persistent_keys;
use crate::receiver::record::Record;
use crate::receiver::state::refuse_if_stale;

/// An import commits this much at a time.
const CHUNK_BYTES: usize = 128 << 10;
/// Leaves the store half of all sequence numbers.
const MAX_SEQUENCE: u64 = u64::MAX / 2;

pub(crate) fn export<E: From<Error>>(engine: &Engine, mut visit: impl FnMut(Record) -> Result<(), E>) -> Result<(), E> {
    refuse_if_stale(&mut engine.writer.begin_persistent()?)?;
    let (view, lsn) = engine.writer.snapshot()?;
    engine.writer.wait_durable(lsn)?;
    let watermark_ms = view.sealed.horizon.watermark_ms;
    visit(Record::Sequence(engine.catalog.next_sequence()))?;
    if watermark_ms > 0 {
        visit(Record::Horizon(system_time(watermark_ms)))?;
    }
    for lost in view.sealed.dropped_beyond_watermark() {
        visit(Record::Lost(system_time(*lost.start()), system_time(*lost.end())))?;
    }
    let mut persistent = view.persistent_records(None, &[])?;
    while let Some((key, value, _)) = persistent.next()? {
        if value.is_some() {
            visit(Record::decode(key, value)?)?;
        }
    }
    // Either clock may be the wrong one, so this goes by the one that makes the keys younger.
    let offset_ms = engine.context.time.wall_offset_ms().max(0);
    let on_wall = |store_ms: u64| system_time(store_ms.saturating_add_signed(offset_ms));
    let mut to_ms = 0;
    view.layers().try_for_each(|(layer, recorded_ms)| {
        // An imported record lasts as long as any that it may have replaced.
        to_ms = to_ms.max(*recorded_ms.end());
        visit(Record::Recorded(on_wall(*recorded_ms.start()), on_wall(to_ms)))?;
        view.for_each_in_layer(layer, |_| true, |id, value| visit(Record::of_key(id, value)?))
    })
}

pub(crate) fn import(keys: &Keys, outbox: &Outbox, records: impl Iterator<Item = Record>) -> Result<()> {
    let engine = &keys.engine;
    engine.context.check_writable()?;
    let (mut chunk, mut bytes, mut lsn) = (Vec::new(), 0, Lsn::default());
    let mut dates = None;
    for record in records {
        if bytes >= CHUNK_BYTES || matches!(record, Record::Recorded(..)) {
            lsn = lsn.max(import_chunk(keys, outbox, &chunk, dates)?);
            chunk.clear();
            bytes = 0;
        }
        bytes += record.check_size()?;
        match record {
            Record::Recorded(from, to) if from > to => {
                return Err(Error::new(ErrorKind::InvalidInput, "a span of recording times ends before it starts"));
            }
            Record::Recorded(from, to) => {
                dates = Some(engine.writer.periods.begin_backdating(unix_ms(from)..=unix_ms(to)))
            }
            record => chunk.push(record),
        }
    }
    lsn = lsn.max(import_chunk(keys, outbox, &chunk, dates)?);
    engine.writer.periods.end_backdating();
    engine.writer.wait_durable(lsn)
}

fn import_chunk(keys: &Keys, outbox: &Outbox, records: &[Record], dates: Option<Dates>) -> Result<Lsn> {
    let engine = &keys.engine;
    import_bounds(engine, records)?;
    let imported = records.iter().filter_map(|it| if let Record::Key(key, _) = it { Some(*key) } else { None });
    let batch = BatchKeys::new(engine, imported.collect::<Vec<_>>().into_iter())?;
    let dates = if batch.ids.is_empty() { Some(Dates::NONE) } else { dates };
    let lsn = engine.writer.run(|| {
        engine.writer.look_up(&batch.ids, &batch.hashes, |txn, lookup| {
            let (mut changes, mut next_key, mut taken_over) = (Vec::with_capacity(CHUNK_BYTES), 0, Vec::new());
            for record in records {
                let Record::Key(key, status) = record else {
                    put_persistent(txn, outbox, record, &mut changes)?;
                    continue;
                };
                let state = txn.key_state(lookup, next_key);
                next_key += 1;
                keys.refuse_if_locked(*key, &state)?;
                if !state.is_live() {
                    engine.writer.check_budget(0)?;
                }
                taken_over.extend(state.lock.map(|_| key.id()));
                status.encode_change(key.id(), state.is_live(), &mut changes);
            }
            match dates {
                _ if changes.is_empty() => {}
                Some(dates) => txn.commit_backdated(Commit::Changes(&changes), dates)?,
                None => txn.commit(Commit::Changes(&changes))?,
            }
            taken_over.into_iter().for_each(|id| txn.release_key(id));
            keys.unanswered.note_overwritten(&batch.ids);
            Ok(txn.lsn())
        })
    })?;
    let messages = records.iter().filter(|record| matches!(record, Record::Outbox(_)));
    messages.filter_map(Record::sequence).min().inspect(|&first| outbox.note_inserted(first));
    Ok(lsn)
}

/// Raises the sequence counter and the horizon. This comes before the commit, so that a crash leaves no
/// record with a number that the store could hand out again.
fn import_bounds(engine: &Engine, records: &[Record]) -> Result<()> {
    if let Some(used) = records.iter().filter_map(Record::sequence).max() {
        if used > MAX_SEQUENCE {
            let message = format!("a record has the sequence number {used}; the limit is {MAX_SEQUENCE}");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        engine.catalog.raise_sequence(used)?;
    }
    let (mut horizon_ms, mut lost_ms) = (0, Vec::new());
    for record in records {
        match *record {
            Record::Horizon(time) => horizon_ms = unix_ms(time).max(horizon_ms),
            Record::Lost(from, to) => lost_ms.push(unix_ms(from)..=unix_ms(to)),
            _ => {}
        }
    }
    let known = engine.catalog.sealed();
    lost_ms.retain(|lost| !known.manifest.lost_ms.contains(lost));
    if horizon_ms <= known.manifest.horizon.watermark_ms && lost_ms.is_empty() {
        return Ok(());
    }
    engine.catalog.apply(ManifestEdit::ImportDropped { horizon_ms, lost_ms })
}

fn put_persistent(
    txn: &mut Txn<'_, Many<'_>>,
    outbox: &Outbox,
    record: &Record,
    changes: &mut Vec<u8>,
) -> Result<(), Halt> {
    if matches!(record, Record::Horizon(_) | Record::Lost(..) | Record::Sequence(_)) {
        return Ok(());
    }
    txn.lock_persistent();
    let (key, value) = record.encode();
    if matches!(record, Record::Outbox(_) | Record::Sent(_)) {
        outbox.note_import();
    }
    if let Record::Outbox(message) = record {
        let waiting = txn
            .persistent_value(&key)?
            .map(|it| OutboxMessage::decode(persistent_keys::sequence_in(&key)?, it))
            .transpose()?;
        if waiting.is_some_and(|waiting| waiting.id != message.id) {
            let cause = format!(
                "another message waits in the outbox with the sequence number {}; send it first",
                message.sequence
            );
            return Err(Error::new(ErrorKind::Conflict, cause).into());
        }
    }
    Change::put_persistent(changes, &key, value.as_deref().as_ref().map(std::slice::from_ref));
    Ok(())
}
