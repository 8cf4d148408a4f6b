//! Messages that were committed with a completion and wait to be sent.

use std::fmt;
use std::sync::Arc;

use super::Receiver;
use super::persistent_keys::{self, OUTBOX};
use crate::codec::{Reader, Writer};
use crate::commit::{Change, Commit};
use crate::engine::{Lsn, Wait, block_on};
use crate::error::Result;
use crate::key::Key;

/// A read stops early once it holds this much.
const MAX_READ_BYTES: usize = 32 << 20;

/// A message in the outbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutboxMessage {
    /// Its place in the order of commits.
    pub sequence: u64,
    /// The key to give the next hop. It is the same however often the message is sent.
    pub id: Key,
    /// Where it should go.
    pub topic: String,
    /// What it says.
    pub payload: Vec<u8>,
}

impl OutboxMessage {
    pub(super) fn decode(sequence: u64, value: &[u8]) -> Result<Self> {
        let read = |mut fields: Reader<'_>| {
            let id = Key::from_id(fields.u128().filter(|&id| id != 0)?);
            let topic = str::from_utf8(fields.bytes()?).ok()?.to_owned();
            Some(Self { sequence, id, topic, payload: fields.0.to_vec() })
        };
        read(Reader(value)).ok_or_else(persistent_keys::malformed)
    }
}

/// A message as it is stored.
pub(super) struct Queued(pub Vec<u8>);

impl Queued {
    pub fn new(id: Key, topic: &str, payload: &[u8]) -> Self {
        let mut value = Vec::with_capacity(20 + topic.len() + payload.len());
        value.put_u128(id.id());
        value.put_bytes(topic.as_bytes());
        value.put(payload);
        Self(value)
    }

    /// The id carries no time. A message may wait for longer than the next hop's retention, and must
    /// not be taken there for an expired one.
    pub fn id_for(cause: Key, index: u32) -> Key {
        let mut input = *b"firstseen.outbox................####";
        input[16..32].copy_from_slice(cause.to_uuid().as_bytes());
        input[32..].copy_from_slice(&index.to_be_bytes());
        Key::of_payload(input)
    }
}

/// The messages that handlers have queued with [`Work::send`](crate::Work::send).
///
/// A message stays until it is acknowledged, so it is sent at least once. Two readers would both get
/// it: use one. Calls fail if a segment is damaged or the log cannot be written.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let store = firstseen::Store::open(&dir)?;
/// # let publish = |_: &firstseen::OutboxMessage| ();
/// let outbox = store.outbox();
/// let messages = outbox.read(100)?;
/// messages.iter().for_each(publish);
/// outbox.acknowledge(&messages)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Outbox(pub(crate) Arc<Receiver>);

impl Outbox {
    /// The oldest unacknowledged messages, `limit` at most, in the order of their commits.
    pub fn read(&self, limit: usize) -> Result<Vec<OutboxMessage>> {
        self.read_from(0, limit)
    }

    /// Like [`Self::read`], but only messages whose sequence number is at least `sequence`.
    pub fn read_from(&self, sequence: u64, limit: usize) -> Result<Vec<OutboxMessage>> {
        let (messages, lsn) = self.collect(sequence, limit)?;
        self.0.engine.writer.wait_durable(lsn).map(|()| messages)
    }

    /// [`Self::read`], without blocking.
    pub async fn read_async(&self, limit: usize) -> Result<Vec<OutboxMessage>> {
        let (messages, lsn) = self.collect(0, limit)?;
        self.0.engine.waiter.wait_durable(Wait::Yield, lsn).await.map(|()| messages)
    }

    /// Removes messages that have been sent, in any order, with one sync.
    pub fn acknowledge<'a>(&self, messages: impl IntoIterator<Item = &'a OutboxMessage>) -> Result<()> {
        block_on(self.remove(tombstones(messages), Wait::Block))
    }

    /// [`Self::acknowledge`], without blocking.
    pub fn acknowledge_async<'a>(
        &self,
        messages: impl IntoIterator<Item = &'a OutboxMessage>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.remove(tombstones(messages), Wait::Yield)
    }

    fn collect(&self, sequence: u64, limit: usize) -> Result<(Vec<OutboxMessage>, Lsn)> {
        let mut floor = self.0.outbox_floor.lock();
        let from_floor = sequence <= *floor;
        let mut from = Some(persistent_keys::outbox(sequence.max(*floor)).to_vec());
        let (mut messages, mut bytes, mut lsn) = (Vec::new(), 0, Lsn::default());
        while let Some(start) = from.take().filter(|_| messages.len() < limit && bytes < MAX_READ_BYTES) {
            let mut txn = self.0.engine.writer.begin_persistent()?;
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

    async fn remove(&self, tombstones: Vec<u8>, wait: Wait) -> Result<()> {
        if tombstones.is_empty() {
            return Ok(());
        }
        let engine = &self.0.engine;
        let commit = || {
            let mut txn = engine.writer.begin_persistent()?;
            txn.commit(Commit::Changes(&tombstones)).map(|()| txn.lsn())
        };
        let lsn = engine.waiter.run(wait, commit).await?;
        engine.waiter.wait_durable(wait, lsn).await
    }
}

fn tombstones<'a>(messages: impl IntoIterator<Item = &'a OutboxMessage>) -> Vec<u8> {
    let mut changes = Vec::new();
    messages
        .into_iter()
        .for_each(|it| Change::put_persistent(&mut changes, &persistent_keys::outbox(it.sequence), None));
    changes
}

impl Receiver {
    /// To be called after a commit of outbox messages that were numbered earlier.
    pub(super) fn outbox_gained_old_messages(&self, first_sequence: u64) {
        let mut floor = self.outbox_floor.lock();
        *floor = first_sequence.min(*floor);
        self.outbox_event.notify(usize::MAX);
    }
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").finish_non_exhaustive()
    }
}
