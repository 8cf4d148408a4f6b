//! Moving keys and state that a user has imported into a partition's folder to its changelog.
//!
//! An import starts the changelog, in one transaction. The folder is then discarded, and whichever
//! consumer is given the partition restores it like any other.

use std::mem;
use std::ops::ControlFlow;
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use rdkafka::Message;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::checkpoint::{CHECKPOINT_KEY, Checkpoint, now_ms};
use super::local::{self, Found};
use super::writer::Writer;
use super::{chunk, restore};
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::client::{Cause, Isolation, is_transient_failure, set_defaults};
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::topics::Log;
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Record, Status, Store};

/// The position that holds the digest of the import with which a changelog began.
const DIGEST_POSITION: &str = "changelog/import";

/// Keys are packed into chunks about this much at a time.
const PACK_BYTES: usize = 4 << 20;
const KEY_BYTES: usize = 64;

/// The longest transaction that brokers allow by default.
const TRANSACTION_TIMEOUT_MS: &str = "900000";

/// Publishes every import under the consumer's folder. This runs before it joins the group, because
/// the partitions may be given to other machines.
pub(crate) fn publish_imports(setup: &Setup, shutdown: &Shutdown) -> Result<(), ConsumerError> {
    let partitions = 0..setup.facts.partitions.cast_signed();
    let (imported, others): (Vec<_>, Vec<_>) = partitions.partition(|&at| local::holds_import(&setup.folder(at)));
    let Some(&first) = imported.first() else { return Ok(()) };
    for other in others {
        if Start::read(setup, other)? == Start::NotYet {
            let cause = format!(
                "nothing was imported into {}. A partition knows only its own keys, so import the ids into every \
                 partition's folder",
                setup.folder(other).display()
            );
            return Err(refuse(setup, first, cause));
        }
    }
    for partition in imported {
        let attempt = || match local::open(setup, partition, shutdown)? {
            Some(Found::Imported(store)) => publish(setup, partition, store, shutdown),
            _ => Ok(()),
        };
        // Machines that start with the same import fence each other, until one waits long enough.
        let delays =
            ExponentialBuilder::new().with_max_delay(Duration::from_secs(120)).with_max_times(10).with_jitter();
        let sleeper = shutdown.clone();
        attempt
            .retry(delays.with_jitter_seed(now_ms()))
            .sleep(move |time| sleeper.sleep(time))
            .when(|error| matches!(error, ConsumerError::Broker(error) if is_transient_failure(error)))
            .call()?;
    }
    Ok(())
}

/// Publishes one partition's import unless the changelog has it already, and discards its folder.
pub(super) fn publish(setup: &Setup, partition: i32, store: Store, shutdown: &Shutdown) -> Result<(), ConsumerError> {
    let digest = digest(setup, partition, &store)?;
    // Looking first spares a running owner from being fenced.
    let mut start = Start::read(setup, partition)?;
    if start == Start::NotYet {
        let mut config = setup.clients.producer_config();
        set_defaults(&mut config, [("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS)]);
        let writer = Writer::fence(setup, &config, partition, shutdown)?;
        start = Start::read(setup, partition)?;
        if start == Start::NotYet {
            let recorded = restore::count_recorded_below(setup, partition, &writer)?;
            setup.topics.check_partitions(recorded.unwrap_or(setup.facts.partitions), setup.facts.partitions)?;
            writer.commit(None, |writer| append_all(setup, &store, digest, writer))?;
            start = Start::Import(digest);
        }
    }
    if start != Start::Import(digest) {
        let cause = "the changelog has begun without it, and an import must come before the first start; \
                     delete the folder to go on without it";
        return Err(refuse(setup, partition, cause));
    }
    drop(store);
    Ok(local::discard(&setup.folder(partition))?)
}

/// How a partition's changelog began.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    NotYet,
    Empty,
    /// With the import that has this digest.
    Import(u64),
}

impl Start {
    fn read(setup: &Setup, partition: i32) -> Result<Self, ConsumerError> {
        let reader = setup.clients.scanner(setup.topics.log(Log::State), partition, Isolation::Committed)?;
        let mut start = Self::NotYet;
        // The digest is written before the first checkpoint, and compaction keeps records in order.
        reader.scan(reader.offsets()?, |record| {
            let name = record.key().unwrap_or_default();
            start = match Record::decode(name, record.payload()) {
                Ok(Record::Position(name, digest)) if name == DIGEST_POSITION => Self::Import(digest),
                _ if name == CHECKPOINT_KEY => Self::Empty,
                _ => return Ok(ControlFlow::Continue(())),
            };
            Ok(ControlFlow::Break(()))
        })?;
        Ok(start)
    }
}

/// Identifies the keys and state in `store`, in any order. It is the same wherever one file was imported.
fn digest(setup: &Setup, partition: i32, store: &Store) -> Result<u64, ConsumerError> {
    let mut digest = 0_u64;
    store.export(|record| {
        match record {
            Record::Key(..) | Record::State(..) | Record::Position(..) => {
                let (name, value) = record.encode();
                let hash = xxh3_64_with_seed(&value.unwrap_or_default(), xxh3_64_with_seed(&name, 0));
                digest = digest.wrapping_add(hash);
            }
            Record::Outbox(_) => {
                return Err(refuse(setup, partition, "its outbox has messages, which would never be sent"));
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(digest)
}

fn append_all(setup: &Setup, store: &Store, digest: u64, writer: &Writer<'_>) -> Result<(), ConsumerError> {
    let mut checkpoint = Checkpoint::first(&setup.topics.source, setup.facts.partitions);
    let (mut keys, mut bytes, mut sequence) = (Vec::new(), 0, 0);
    let mut append_keys = |keys: Vec<Record>| {
        let chunks = chunk::pack(&keys, &mut checkpoint.keys, setup.retention, now_ms());
        chunks.iter().try_for_each(|chunk| writer.append(Log::Keys, None, Some(chunk)))
    };
    let append_state = |record: Record| {
        let (name, value) = record.encode();
        writer.append(Log::State, Some(&name), value.as_deref())
    };

    append_state(Record::Position(DIGEST_POSITION.into(), digest))?;
    store.export(|record| {
        match record {
            Record::Key(_, ref status) => {
                bytes += KEY_BYTES + result_bytes(status);
                keys.push(record);
            }
            Record::Sequence(used) => sequence = used,
            // A key's retention starts anew in the changelog.
            Record::Recorded(..) => {}
            other => append_state(other)?,
        }
        if bytes >= PACK_BYTES {
            append_keys(mem::take(&mut keys))?;
            bytes = 0;
        }
        Ok::<_, ConsumerError>(())
    })?;
    append_keys(keys)?;
    checkpoint.sequence = sequence.into();
    Ok(writer.append_checkpoint(&checkpoint)?)
}

fn result_bytes(status: &Status) -> usize {
    if let Status::Completed { completion, .. } = status { completion.result().len() } else { 0 }
}

fn refuse(setup: &Setup, partition: i32, cause: impl Into<Cause>) -> ConsumerError {
    BrokerError::new(format!("publish the import in {}", setup.folder(partition).display()), cause).into()
}
