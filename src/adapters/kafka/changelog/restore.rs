//! Bringing a partition's store up to date from its changelog.

use std::mem;
use std::ops::{ControlFlow, Range};

use rdkafka::Message;
use zerocopy::FromZeros;

use super::checkpoint::{CHECKPOINT_KEY, Checkpoint, KeysSummary, now_ms};
use super::chunk;
use super::cursor::Appendix;
use super::local::{self, Bookmark, Found};
use super::writer::Writer;
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::client::{Cause, Isolation, Reader};
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::topics::Log;
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Record, Store};

/// State records are imported about this much at a time.
const IMPORT_BYTES: usize = 1 << 20;

const START_ANEW: &str = "to go on with no keys and no state, delete both topics of the changelog, and reset the \
                          group's offsets (kafka-consumer-groups.sh --reset-offsets --to-current)";

pub(super) struct Restored {
    pub store: Store,
    pub bookmark: Bookmark,
    /// `None` if no owner has ever committed.
    pub checkpoint: Option<Checkpoint>,
    pub appendix: Appendix,
}

/// Catches up from the local copy, or restores from the start. `None` if a shutdown comes first.
pub(super) fn restore(
    setup: &Setup,
    writer: &Writer<'_>,
    mut found: Found,
    shutdown: &Shutdown,
) -> Result<Option<Restored>, ConsumerError> {
    let (partition, keys, state) = (writer.partition(), writer.offsets(Log::Keys)?, writer.offsets(Log::State)?);
    let restore = Restore { setup, partition, shutdown, keys, state };
    match found {
        // With no changelog to be a copy of, it can only be an import.
        Found::Damaged(error) if restore.state.end == 0 => return Err(restore.refuse_damaged_import(error)),
        Found::Copy(store, bookmark) => {
            restore.check_not_behind(&bookmark)?;
            if bookmark.is_recent(setup)
                && let Some(restored) = restore.catch_up(store, Some(bookmark))?
            {
                return Ok(Some(restored));
            }
            found = Found::Partial;
        }
        _ => {}
    }
    if shutdown.is_requested() {
        return Ok(None);
    }
    restore.catch_up(local::start_afresh(setup, partition, found)?, None)
}

/// Fills `store` from a partition's changelog, at least up to `checkpoint`, or else the last one. Its owner
/// is not fenced, so later commits may be copied in part. It returns early at a shutdown. Returns the last checkpoint, if
/// the partition has begun.
pub(crate) fn copy_running(
    setup: &Setup,
    partition: i32,
    checkpoint: Option<Checkpoint>,
    store: &Store,
    shutdown: &Shutdown,
) -> Result<Option<(Checkpoint, Appendix)>, ConsumerError> {
    let offsets = |log, sees| setup.clients.scanner(setup.topics.log(log), partition, sees)?.offsets();
    let mut restore =
        Restore { setup, partition, shutdown, keys: 0..0, state: offsets(Log::State, Isolation::Committed)? };
    let (reader, mut bookmark) = (restore.state_reader()?, Bookmark::default());
    let last = restore.read_state(&reader, store, &mut bookmark)?;
    // The checkpoint's transaction may not have been closed in this topic yet.
    restore.keys = offsets(Log::Keys, Isolation::Uncommitted)?;
    restore.read_keys(&reader.switch(setup.topics.log(Log::Keys)), store, &mut bookmark)?;
    let checkpoint = checkpoint.or(last.as_ref().map(|(last, _)| *last));
    if let Some(Checkpoint { keys, .. }) = checkpoint
        && keys.chunks.get() > bookmark.chunks
        && !shutdown.is_requested()
    {
        restore.skip_deleted(&keys, store, &mut bookmark)?;
    }
    Ok(last)
}

/// The partition count in a checkpoint of any partition. `None` if the changelog has not begun.
pub(super) fn any_recorded_count(setup: &Setup) -> Result<Option<u32>, ConsumerError> {
    let (mut reader, mut count) = (setup.clients.scanner(setup.topics.log(Log::State), 0, Isolation::Committed)?, None);
    for partition in 0..setup.facts.changelog_partitions.cast_signed() {
        reader = reader.switch_partition(partition);
        reader.scan(reader.offsets()?, |record| {
            count = Checkpoint::in_record(&record).map(|(checkpoint, _)| checkpoint.partitions.get());
            Ok(if count.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        if count.is_some() {
            break;
        }
    }
    Ok(count)
}

struct Restore<'a> {
    setup: &'a Setup,
    partition: i32,
    shutdown: &'a Shutdown,
    /// The offsets that the two topics had when the restore began.
    keys: Range<i64>,
    state: Range<i64>,
}

impl<'a> Restore<'a> {
    fn state_reader(&self) -> Result<Reader<'a>, BrokerError> {
        let reader =
            self.setup.clients.scanner(self.setup.topics.log(Log::State), self.partition, Isolation::Committed);
        Ok(reader?.until(self.shutdown))
    }

    fn check_not_behind(&self, bookmark: &Bookmark) -> Result<(), ConsumerError> {
        let log = if bookmark.checkpoint_offset as i64 >= self.state.end {
            Log::State
        } else if bookmark.keys_offset as i64 > self.keys.end {
            Log::Keys
        } else {
            return Ok(());
        };
        let cause = format!(
            "it has less than the store in {}, so it was deleted or lost records; \
             delete that folder to go on without them",
            self.setup.folder(self.partition).display()
        );
        Err(self.refuse(log, cause))
    }

    /// `None` after a shutdown, or if the store is a copy of another changelog.
    fn catch_up(&self, store: Store, from: Option<Bookmark>) -> Result<Option<Restored>, ConsumerError> {
        let (topics, mut bookmark) = (&self.setup.topics, from.unwrap_or_default());
        // A state topic that was emptied keeps its offsets, and is refused below.
        if self.state.end == 0 && self.keys.is_empty() {
            return Ok(Some(Restored { store, bookmark, checkpoint: None, appendix: Appendix::default() }));
        }
        let reader = self.state_reader()?;
        let (checkpoint, appendix) = self.read_state(&reader, &store, &mut bookmark)?.unzip();
        let is_foreign = from.is_some_and(|from| checkpoint.is_none_or(|it| it.created_ms != from.created_ms));
        if is_foreign || self.shutdown.is_requested() {
            return Ok(None);
        }
        self.read_keys(&reader.switch(topics.log(Log::Keys)), &store, &mut bookmark)?;
        if self.shutdown.is_requested() {
            return Ok(None);
        }
        self.skip_deleted(&checkpoint.map_or(KeysSummary::new_zeroed(), |it| it.keys), &store, &mut bookmark)?;
        if let Some(checkpoint) = checkpoint {
            bookmark = Bookmark { created_ms: checkpoint.created_ms.get(), synced_ms: now_ms(), ..bookmark };
            bookmark.save(&store)?;
        }
        Ok(Some(Restored { store, bookmark, checkpoint, appendix: appendix.unwrap_or_default() }))
    }

    /// Returns the last checkpoint. Reading starts at the last one that the store has seen, and not after it.
    fn read_state(
        &self,
        reader: &Reader<'_>,
        store: &Store,
        bookmark: &mut Bookmark,
    ) -> Result<Option<(Checkpoint, Appendix)>, ConsumerError> {
        if self.state.start > 0 && self.state.start > bookmark.checkpoint_offset as i64 {
            let cause = format!("its records below offset {} were deleted; {START_ANEW}", self.state.start);
            return Err(self.refuse(Log::State, cause));
        }
        let (mut checkpoint, mut records, mut bytes) = (None, Vec::new(), 0);
        reader.scan(bookmark.checkpoint_offset as i64..self.state.end, |record| {
            let (name, value) = (record.key().unwrap_or_default(), record.payload());
            if name == CHECKPOINT_KEY {
                let decoded = Checkpoint::decode(value.unwrap_or_default());
                checkpoint = Some(decoded.map_err(|cause| self.refuse(Log::State, cause))?);
                bookmark.checkpoint_offset = record.offset() as u64;
            } else {
                records.push(Record::decode(name, value).map_err(|_| self.malformed(Log::State, record.offset()))?);
                bytes += name.len() + record.payload_len();
            }
            if bytes >= IMPORT_BYTES {
                store.import(mem::take(&mut records))?;
                bytes = 0;
            }
            Ok(self.until_shutdown())
        })?;
        store.import(records)?;
        Ok(checkpoint)
    }

    fn read_keys(&self, reader: &Reader<'_>, store: &Store, bookmark: &mut Bookmark) -> Result<(), ConsumerError> {
        reader.scan(self.keys.start.max(bookmark.keys_offset as i64)..self.keys.end, |record| {
            let chunk = chunk::unpack(record.payload().unwrap_or_default());
            let (before, records) = chunk.ok_or_else(|| self.malformed(Log::Keys, record.offset()))?;
            self.skip_deleted(&before, store, bookmark)?;
            store.import(records)?;
            bookmark.chunks += 1;
            bookmark.keys_offset = record.offset() as u64 + 1;
            Ok(self.until_shutdown())
        })
    }

    /// Kafka has deleted any chunks that `summary` counts and the store has not seen. This raises the
    /// store's horizon to cover their keys.
    fn skip_deleted(&self, summary: &KeysSummary, store: &Store, bookmark: &mut Bookmark) -> Result<(), ConsumerError> {
        if summary.chunks.get() < bookmark.chunks {
            let state = self.setup.topics.log(Log::State);
            let cause = format!("it has keys that {state:?} does not account for; {START_ANEW}");
            return Err(self.refuse(Log::Keys, cause));
        }
        if summary.chunks.get() > bookmark.chunks {
            let horizon = summary.horizon(self.setup.retention, now_ms()).map_err(|age| {
                let cause = format!(
                    "keys that are only {} s old were deleted from it, so their repeats would run again; \
                     to accept that, run with a retention of no more than that",
                    age.as_secs()
                );
                self.refuse(Log::Keys, cause)
            })?;
            store.import([Record::Horizon(horizon)])?;
            bookmark.chunks = summary.chunks.get();
        }
        Ok(())
    }

    fn until_shutdown(&self) -> ControlFlow<()> {
        if self.shutdown.is_requested() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn refuse_damaged_import(&self, damage: crate::Error) -> ConsumerError {
        let cause =
            format!("it is empty, so it cannot replace this store; import again, or delete the folder: {damage}");
        self.refuse(Log::State, cause)
    }

    fn malformed(&self, log: Log, offset: i64) -> ConsumerError {
        self.refuse(log, format!("the record at offset {offset} is malformed"))
    }

    fn refuse(&self, log: Log, cause: impl Into<Cause>) -> ConsumerError {
        let topic = self.setup.topics.log(log);
        BrokerError::new(format!("restore from partition {} of {topic:?}", self.partition), cause).into()
    }
}
