//! Reading and removing the outbox's records.

use std::ops::ControlFlow;

use event_listener::{Event, EventListener};

use super::gaps::Gaps;
use super::message::OutboxMessage;
use crate::commit::Commit;
use crate::engine::{Lsn, Wait};
use crate::error::Result;
use crate::receiver::engine_handle::EngineHandle;
use crate::receiver::persistent_keys::{self, OUTBOX};
use crate::sync::Mutex;

/// A read stops early once it holds this much.
const MAX_READ_BYTES: usize = 32 << 20;
/// A read lets other callers at the persistent space after this many records or bytes.
const PAGE_RECORDS: usize = 1024;
const PAGE_BYTES: usize = 4 << 20;

/// What one read found.
#[derive(Default)]
struct Scanned {
    messages: Vec<OutboxMessage>,
    bytes: usize,
    /// How many records it stepped over, tombstones included.
    records: usize,
    lsn: Lsn,
}

pub(super) struct Queue {
    pub engine: EngineHandle,
    /// Locked for a whole read, before the persistent space.
    gaps: Mutex<Gaps>,
    changed: Event,
}

impl Queue {
    pub fn new(engine: &EngineHandle) -> Self {
        Self { engine: engine.clone(), gaps: Mutex::default(), changed: Event::new() }
    }

    /// Up to `limit` messages from `sequence` on, once they are durable.
    pub async fn read(&self, sequence: u64, limit: usize, wait: Wait) -> Result<Vec<OutboxMessage>> {
        let Scanned { messages, lsn, .. } = self.scan(sequence, limit)?;
        self.engine.waiter.wait_durable(wait, lsn).await.map(|()| messages)
    }

    fn scan(&self, from: u64, limit: usize) -> Result<Scanned> {
        self.engine.context.check_process()?;
        let (mut gaps, mut found) = (self.gaps.lock(), Scanned::default());
        let is_full = |found: &Scanned| found.messages.len() >= limit || found.bytes >= MAX_READ_BYTES;
        // There is no message in `empty`, which ends where the scan goes on.
        let (mut empty, mut tombstones, mut has_more) = (from..from, 0, true);
        while has_more && !is_full(&found) {
            empty.end = gaps.skip(empty.end);
            let next_gap = gaps.next_start(empty.end).unwrap_or(u64::MAX);
            let (page_end_records, page_end_bytes) = (found.records + PAGE_RECORDS, found.bytes + PAGE_BYTES);
            let mut txn = self.engine.writer.begin_persistent()?;
            has_more = false;
            txn.scan_persistent(&persistent_keys::outbox(empty.end), |key, value| {
                if key.first() != Some(&OUTBOX) {
                    return Ok(ControlFlow::Break(()));
                }
                let sequence = persistent_keys::sequence_in(key)?;
                found.records += 1;
                empty.end = sequence.saturating_add(1);
                match value {
                    None => tombstones += 1,
                    Some(value) => {
                        gaps.add(empty.start..sequence, tombstones);
                        (empty.start, tombstones) = (empty.end, 0);
                        found.messages.push(OutboxMessage::decode(sequence, value)?);
                        found.bytes += value.len();
                    }
                }
                let ends_page =
                    sequence >= next_gap || found.records >= page_end_records || found.bytes >= page_end_bytes;
                has_more = ends_page && sequence < u64::MAX;
                Ok(if ends_page || is_full(&found) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
            if !has_more && tombstones > 0 {
                // Acknowledging another store's message leaves a tombstone among numbers that are still to be used.
                empty.end = empty.end.min(self.engine.catalog.next_sequence());
                gaps.add(empty.clone(), tombstones);
            }
            found.lsn = txn.lsn();
        }
        Ok(found)
    }

    /// Commits the encoded tombstones of messages that have been sent.
    pub async fn remove(&self, tombstones: Vec<u8>, wait: Wait) -> Result<()> {
        if tombstones.is_empty() {
            return Ok(());
        }
        let engine = &self.engine;
        let commit = || {
            let mut txn = engine.writer.begin_persistent()?;
            txn.commit(Commit::Changes(&tombstones)).map(|()| txn.lsn())
        };
        let lsn = engine.waiter.run(wait, commit).await?;
        engine.waiter.wait_durable(wait, lsn).await
    }

    /// Has later reads look again at all from `first_sequence` on.
    pub fn rescan_from(&self, first_sequence: u64) {
        self.gaps.lock().truncate(first_sequence);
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
            let (outbox, mut records) = (store.outbox(), 0);
            loop {
                let mut found = outbox.0.scan(from, 100).unwrap();
                records += found.records as u64;
                found.messages.retain(|message| !stuck.contains(&message.sequence));
                if found.messages.is_empty() {
                    break;
                }
                outbox.acknowledge(&found.messages).unwrap();
            }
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
