//! Reading and removing the outbox's records.

use event_listener::{Event, EventListener};

use super::message::OutboxMessage;
use crate::commit::Commit;
use crate::engine::{Lsn, Wait};
use crate::error::Result;
use crate::receiver::engine_handle::EngineHandle;
use crate::receiver::persistent_keys::{self, OUTBOX};
use crate::sync::Mutex;

/// A read stops early once it holds this much.
const MAX_READ_BYTES: usize = 32 << 20;

pub(super) struct Queue {
    pub engine: EngineHandle,
    /// No unsent message has a lower sequence number, so reads need not skip old tombstones.
    floor: Mutex<u64>,
    changed: Event,
}

impl Queue {
    pub fn new(engine: &EngineHandle) -> Self {
        Self { engine: engine.clone(), floor: Mutex::new(0), changed: Event::new() }
    }

    /// Up to `limit` messages from `sequence` on, once they are durable.
    pub async fn read(&self, sequence: u64, limit: usize, wait: Wait) -> Result<Vec<OutboxMessage>> {
        let (messages, lsn) = self.scan(sequence, limit)?;
        self.engine.waiter.wait_durable(wait, lsn).await.map(|()| messages)
    }

    fn scan(&self, sequence: u64, limit: usize) -> Result<(Vec<OutboxMessage>, Lsn)> {
        let mut floor = self.floor.lock();
        let from_floor = sequence <= *floor;
        let mut from = Some(persistent_keys::outbox(sequence.max(*floor)).to_vec());
        let (mut messages, mut bytes, mut lsn) = (Vec::new(), 0, Lsn::default());
        while let Some(start) = from.take().filter(|_| messages.len() < limit && bytes < MAX_READ_BYTES) {
            let mut txn = self.engine.writer.begin_persistent()?;
            let page = txn.persistent_page(&[OUTBOX], &start, limit - messages.len())?;
            lsn = txn.lsn();
            drop(txn);
            let first = page.records.first().map(|(key, _)| key).or(page.resume.as_ref());
            if let Some(first) = first.filter(|_| from_floor && messages.is_empty()) {
                *floor = persistent_keys::sequence_in(first)?;
            }
            for (key, value) in &page.records {
                messages.push(OutboxMessage::decode(persistent_keys::sequence_in(key)?, value)?);
                bytes += value.len();
            }
            from = page.resume;
        }
        Ok((messages, lsn))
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
        let mut floor = self.floor.lock();
        *floor = first_sequence.min(*floor);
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
