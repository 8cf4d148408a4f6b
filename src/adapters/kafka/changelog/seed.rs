//! Starting a partition's changelog with the contents of a store, in one transaction.

use std::mem;
use std::ops::ControlFlow;

use rdkafka::Message;

use super::checkpoint::{CHECKPOINT_KEY, Checkpoint, now_ms};
use super::chunk;
use super::cursor::Appendix;
use super::writer::Writer;
use crate::adapters::ConsumerError;
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::client::{Isolation, set_defaults};
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::topics::Log;
use crate::{Record, Status, Store};

/// The position in which a partition keeps what it has learnt of the partitioner.
pub(crate) const ROUTING_POSITION: &str = "changelog/routing";
/// The position that tells operators the consumer's `partitioner` option, as the bits of the candidates that it leaves.
pub(crate) const STATED_POSITION: &str = "changelog/partitioner";
/// The position that holds the digest of the import with which a changelog began.
const DIGEST_POSITION: &str = "changelog/import";

/// Keys are packed into chunks about this much at a time.
const PACK_BYTES: usize = 4 << 20;
const KEY_BYTES: usize = 64;

/// The longest transaction that brokers allow by default.
const TRANSACTION_TIMEOUT_MS: &str = "900000";

/// How a partition's changelog began.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    NotYet,
    WithoutImport,
    /// With the import that has this digest.
    Import(u64),
}

impl Start {
    pub fn read(setup: &Setup, partition: i32) -> Result<Self, ConsumerError> {
        let reader = setup.clients.scanner(setup.topics.log(Log::State), partition, Isolation::Committed)?;
        let mut start = Self::NotYet;
        // The digest is written before the first checkpoint, and compaction keeps records in order.
        reader.scan(reader.offsets()?, |record| {
            let name = record.key().unwrap_or_default();
            start = match Record::decode(name, record.payload()) {
                Ok(Record::Position(name, digest)) if name == DIGEST_POSITION => Self::Import(digest),
                _ if name == CHECKPOINT_KEY => Self::WithoutImport,
                _ => return Ok(ControlFlow::Continue(())),
            };
            Ok(ControlFlow::Break(()))
        })?;
        Ok(start)
    }
}

/// What a changelog is to start with.
pub(super) struct Seed<'a> {
    pub store: &'a Store,
    pub checkpoint: Checkpoint,
    pub appendix: Appendix,
    /// The digest of the store, if it is an import.
    pub digest: Option<u64>,
}

impl Seed<'_> {
    /// Starts the changelog, unless it has begun already. Returns how it began.
    pub fn publish(&self, setup: &Setup, partition: i32, shutdown: &Shutdown) -> Result<Start, ConsumerError> {
        // Looking first spares a running owner from being fenced.
        if let start @ (Start::WithoutImport | Start::Import(_)) = Start::read(setup, partition)? {
            return Ok(start);
        }
        let mut config = setup.clients.producer_config();
        set_defaults(&mut config, [("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS)]);
        let writer = Writer::fence(setup, &config, partition, shutdown)?;
        match Start::read(setup, partition)? {
            Start::NotYet => writer.commit(None, |writer| self.append_to(setup, writer))?,
            start => return Ok(start),
        }
        Ok(self.digest.map_or(Start::WithoutImport, Start::Import))
    }

    fn append_to(&self, setup: &Setup, writer: &Writer<'_>) -> Result<(), ConsumerError> {
        let (mut checkpoint, mut keys, mut bytes, mut sequence) = (self.checkpoint, Vec::new(), 0, 0);
        let mut append_keys = |keys: Vec<Record>| {
            let chunks = chunk::pack(&keys, &mut checkpoint.keys, setup.retention, now_ms());
            chunks.iter().try_for_each(|chunk| writer.append(Log::Keys, None, Some(chunk)))
        };
        let append_state = |record: Record| {
            let (name, value) = record.encode();
            writer.append(Log::State, Some(&name), value.as_deref())
        };

        self.digest.map_or(Ok(()), |digest| append_state(Record::Position(DIGEST_POSITION.into(), digest)))?;
        self.store.export(|record| {
            match record {
                Record::Key(_, ref status) => {
                    bytes += KEY_BYTES + result_bytes(status);
                    keys.push(record);
                }
                Record::Sequence(used) => sequence = used,
                // A key's retention starts anew in the changelog.
                Record::Recorded(..) => {}
                Record::Position(name, _) if is_own_position(&name) && name != ROUTING_POSITION => {}
                other => append_state(other)?,
            }
            if bytes >= PACK_BYTES {
                append_keys(mem::take(&mut keys))?;
                bytes = 0;
            }
            Ok::<_, ConsumerError>(())
        })?;
        append_keys(keys)?;
        checkpoint.sequence = checkpoint.sequence.max(sequence.into());
        Ok(writer.append_checkpoint(&checkpoint, &self.appendix)?)
    }
}

/// Whether a position is the consumer's own. Those describe one changelog, and are not copied to another.
pub(crate) fn is_own_position(name: &str) -> bool {
    name.starts_with("changelog/")
}

fn result_bytes(status: &Status) -> usize {
    if let Status::Completed { completion, .. } = status { completion.result().len() } else { 0 }
}
