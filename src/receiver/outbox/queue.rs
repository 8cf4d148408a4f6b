//! Reading and removing the outbox's records.

use std::ops::ControlFlow;
use std::sync::Arc;

use event_listener::{Event, EventListener};

use super::depth::Depth;
use super::gaps::Gaps;
use super::message::OutboxMessage;
use crate::commit::{Change, Commit};
use crate::engine::{Engine, Lsn, Wait};
use crate::error::Result;
use crate::receiver::persistent_keys::{self, OUTBOX};
use crate::sync::Mutex;

/// A read stops early once it holds this much.
const MAX_READ_BYTES: usize = 32 << 20;
/// A read lets other callers at the persistent space after this many records or bytes.
const PAGE_RECORDS: usize = 1024;
const PAGE_BYTES: usize = 4 << 20;

/// Copies of messages, which may be sent once the log is durable up to `lsn`.
#[derive(Default)]
pub(super) struct Loaded {
    pub messages: Vec<OutboxMessage>,
    pub bytes: usize,
    /// How many of the sequence numbers it covers.
    pub looked_up: usize,
    pub lsn: Lsn,
}

/// It does not keep the store open, so background work may hold it.
pub(super) struct Queue {
    pub engine: Arc<Engine>,
    pub depth: Depth,
    /// Locked for a whole read, before the persistent space.
    gaps: Mutex<Gaps>,
    /// The lowest sequence number that has been inserted since the relay last asked.
    first_inserted: Mutex<Option<u64>>,
    changed: Event,
    /// How many records reads have stepped over, tombstones included.
    #[cfg(test)]
    pub records_read: std::sync::atomic::AtomicUsize,
}

impl Queue {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self {
            engine: Arc::clone(engine),
            depth: Depth::default(),
            gaps: Mutex::default(),
            first_inserted: Mutex::default(),
            changed: Event::new(),
            #[cfg(test)]
            records_read: 0.into(),
        }
    }

    pub fn len(&self) -> Result<u64> {
        self.depth.get(&self.engine)
    }

    /// Up to `limit` messages from `sequence` on, once they are durable.
    pub async fn read(&self, sequence: u64, limit: usize, wait: Wait) -> Result<Vec<OutboxMessage>> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        let lsn = self.visit(sequence, |sequence, value| {
            if limit > 0 {
                messages.push(OutboxMessage::decode(sequence, value)?);
                bytes += value.len();
            }
            Ok(if messages.len() >= limit || bytes >= MAX_READ_BYTES {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        self.engine.waiter.wait_durable(wait, lsn).await.map(|()| messages)
    }

    /// Passes each encoded message from `from` on to `visit`, until that breaks. They are durable once the log is, up to
    /// the place returned.
    pub fn visit(&self, from: u64, mut visit: impl FnMut(u64, &[u8]) -> Result<ControlFlow<()>>) -> Result<Lsn> {
        self.engine.context.check_process()?;
        let mut gaps = self.gaps.lock();
        // There is no message in `empty`, which ends where the scan goes on.
        let (mut empty, mut tombstones) = (from..from, 0);
        loop {
            empty.end = gaps.skip(empty.end);
            let next_gap = gaps.next_start(empty.end).unwrap_or(u64::MAX);
            let (mut records, mut bytes, mut has_more) = (0, 0, false);
            let mut txn = self.engine.writer.begin_persistent()?;
            txn.scan_persistent(&persistent_keys::outbox(empty.end), |key, value| {
                if key.first() != Some(&OUTBOX) {
                    return Ok(ControlFlow::Break(()));
                }
                let sequence = persistent_keys::sequence_in(key)?;
                records += 1;
                empty.end = sequence.saturating_add(1);
                match value {
                    None => tombstones += 1,
                    Some(value) => {
                        gaps.add(empty.start..sequence, tombstones);
                        (empty.start, tombstones) = (empty.end, 0);
                        bytes += value.len();
                        if visit(sequence, value)?.is_break() {
                            return Ok(ControlFlow::Break(()));
                        }
                    }
                }
                let ends_page = sequence >= next_gap || records >= PAGE_RECORDS || bytes >= PAGE_BYTES;
                has_more = ends_page && sequence < u64::MAX;
                Ok(if ends_page { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
            #[cfg(test)]
            self.records_read.fetch_add(records, std::sync::atomic::Ordering::Relaxed);
            if !has_more {
                if tombstones > 0 {
                    // An imported acknowledgement may leave a tombstone among numbers that are still to be used.
                    empty.end = empty.end.min(self.engine.catalog.next_sequence());
                    gaps.add(empty, tombstones);
                }
                return Ok(txn.lsn());
            }
        }
    }

    /// Those of these messages that still wait, up to the one that takes their size past `max_bytes`.
    pub fn load(&self, sequences: &[u64], max_bytes: usize) -> Result<Loaded> {
        let (mut txn, mut loaded) = (self.engine.writer.begin_persistent()?, Loaded::default());
        while let Some(&sequence) = sequences.get(loaded.looked_up).filter(|_| loaded.bytes <= max_bytes) {
            if let Some(value) = txn.persistent_value(&persistent_keys::outbox(sequence))? {
                loaded.messages.push(OutboxMessage::decode(sequence, value)?);
                loaded.bytes += value.len();
            }
            loaded.looked_up += 1;
        }
        Ok(Loaded { lsn: txn.lsn(), ..loaded })
    }

    /// Deletes messages that have been sent, in one commit.
    pub async fn remove(&self, mut sequences: Vec<u64>, wait: Wait) -> Result<()> {
        if sequences.is_empty() {
            return Ok(());
        }
        // The depth relies on each message being deleted once.
        sequences.sort_unstable();
        sequences.dedup();
        let engine = &self.engine;
        let commit = || {
            let (mut txn, mut tombstones) = (engine.writer.begin_persistent()?, Vec::new());
            engine.context.check_writable()?;
            for key in sequences.iter().map(|&sequence| persistent_keys::outbox(sequence)) {
                if txn.persistent_value(&key)?.is_some() {
                    Change::put_persistent(&mut tombstones, &key, None);
                }
            }
            if !tombstones.is_empty() {
                txn.commit(Commit::Changes(&tombstones))?;
            }
            Ok(txn.lsn())
        };
        let lsn = engine.waiter.run(wait, commit).await?;
        engine.waiter.wait_durable(wait, lsn).await
    }

    /// Has later reads look again at all from `first_sequence` on.
    pub fn rescan_from(&self, first_sequence: u64) {
        self.gaps.lock().truncate(first_sequence);
        let mut first_inserted = self.first_inserted.lock();
        *first_inserted = Some(first_inserted.map_or(first_sequence, |it| it.min(first_sequence)));
    }

    /// Where a relay must look again, if [`Self::rescan_from`] has been called since it last asked.
    pub fn take_first_inserted(&self) -> Option<u64> {
        self.first_inserted.lock().take()
    }

    /// A listener that fires at the next [`Self::wake_readers`].
    pub fn listen(&self) -> EventListener {
        self.changed.listen()
    }

    #[inline]
    pub fn wake_readers(&self) {
        self.changed.notify(usize::MAX);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::{Durability, Key, OutboxMessage, Record, Store};

    fn message(sequence: u64) -> OutboxMessage {
        OutboxMessage::new(sequence, Key::of_payload("id"), "", "")
    }

    fn store_with(sequences: impl Iterator<Item = u64>) -> (tempfile::TempDir, Store) {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::builder().durability(Durability::ProcessCrash).open(&dir).unwrap();
        store.import(sequences.map(|sequence| Record::Outbox(message(sequence)))).unwrap();
        (dir, store)
    }

    #[test]
    fn draining_behind_unacknowledged_messages_reads_each_record_about_twice() {
        const MESSAGES: u64 = 20_000;
        for (stuck, from) in [(vec![1], 0), (vec![1, 5000, 5001, 12_000], 0), (vec![1, 7], 2)] {
            let (_dir, store) = store_with(1..=MESSAGES);
            let outbox = store.outbox();
            loop {
                let mut found = outbox.read_from(from, 100).unwrap();
                found.retain(|message| !stuck.contains(&message.sequence));
                if found.is_empty() {
                    break;
                }
                outbox.acknowledge(&found).unwrap();
            }
            let records = outbox.queue.records_read.load(std::sync::atomic::Ordering::Relaxed) as u64;
            assert!(records < 5 * MESSAGES / 2, "{records} records were read behind {stuck:?}");
            assert!(outbox.read(10).unwrap().iter().map(|message| message.sequence).eq(stuck));
        }
    }

    #[test]
    fn gaps_hide_no_message_whatever_is_read_acknowledged_and_inserted() {
        let (mut rng, mut waiting) = (fastrand::Rng::with_seed(1), (1..3000).collect::<BTreeSet<u64>>());
        let (_dir, store) = store_with(waiting.iter().copied());
        for _ in 0..600 {
            let (from, limit) = (if rng.bool() { 0 } else { rng.u64(..3100) }, rng.usize(..120));
            let messages = store.outbox().read_from(from, limit).unwrap();
            assert!(messages.iter().map(|message| &message.sequence).eq(waiting.range(from..).take(limit)));
            let sent: Vec<_> = messages.into_iter().filter(|_| rng.u8(..64) > 0).collect();
            sent.iter().for_each(|message| _ = waiting.remove(&message.sequence));
            store.outbox().acknowledge(&sent).unwrap();
            if rng.u8(..4) == 0 {
                let first = rng.u64(1..3000);
                let inserted = first..first + rng.u64(..100);
                waiting.extend(inserted.clone());
                store.import(inserted.map(|sequence| Record::Outbox(message(sequence)))).unwrap();
            }
        }
    }

    #[test]
    fn acknowledging_another_stores_messages_hides_no_later_one() {
        let (_dir, store) = store_with(0..0);
        store.outbox().acknowledge(&(1 << 40..(1 << 40) + 100).map(message).collect::<Vec<_>>()).unwrap();
        assert_eq!(store.outbox().read(1).unwrap(), []);
        let _ = store.process(Key::of_payload("key"), None, |work| Ok(work.send("topic", "").map(|_| "")?)).unwrap();
        assert_eq!(store.outbox().read(1).unwrap().len(), 1);
    }
}
