//! Starting a changelog with keys and state from another system.

use super::scratch::Scratch;
use super::{placement, rerouted};
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::changelog::{Growth, Votes, publish_stores};
use crate::adapters::kafka::partitioner::{Candidates, Partitioner, rerouted_partition};
use crate::adapters::kafka::setup::Setup;
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Record, Status};

/// Records are written to a partition's store this many at a time.
const BUFFERED_RECORDS: usize = 1024;

/// Which partitions a loaded record belongs to. With [`reroute`](crate::adapters::kafka::KafkaConsumer::reroute), a key
/// goes to its own partition whatever its route. Without it, the keys of a re-routing changelog's export go to all.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// The one to which producers send this record key.
    RecordKey(Vec<u8>),
    /// Those that take the record keys of one partition of an [export](super::KafkaOperator::export). The topic must
    /// have the exported count of partitions, or a multiple of it.
    Partition {
        /// The exported partition.
        partition: i32,
        /// How many [partitions](super::KafkaOperator::partitions) the exported changelog has.
        of: u32,
    },
    /// All of them, as for an id whose record key is not known.
    Everywhere,
}

pub(super) fn load<E: From<ConsumerError>>(
    setup: &Setup,
    records: impl IntoIterator<Item = Result<(Route, Record), E>>,
    shutdown: &Shutdown,
) -> Result<(), E> {
    let (count, scratch) = (setup.facts.source_partitions, Scratch::new(setup));
    let candidates = placement::of_producers(setup)?;
    let stores = (0..count.cast_signed()).map(|partition| scratch.store(setup, partition));
    let stores = stores.collect::<Result<Vec<_>, _>>().map_err(ConsumerError::from)?;
    let mut buffers = vec![Vec::new(); stores.len()];
    let mut add = |partition: usize, record: Record| {
        let (store, buffer) = (&stores[partition], &mut buffers[partition]);
        // After a growth, several exported partitions have a key, and all but one may be out of date.
        if let Record::Key(key, Status::Unfinished(_) | Status::Forgotten) = record
            && setup.options.reroutes
        {
            store.import(buffer.drain(..))?;
            if store.contains(key)? {
                return Ok(());
            }
        }
        buffer.push(record);
        if buffer.len() >= BUFFERED_RECORDS { store.import(buffer.drain(..)) } else { Ok(()) }
    };
    let mut was_rerouted = false;
    for record in records {
        let (route, record) = record?;
        // Keys change partitions on the way to or from re-routing, and so must what is known of those that are gone.
        let changes_partition = (was_rerouted || setup.options.reroutes)
            && matches!(record, Record::Key(..) | Record::Horizon(_) | Record::Lost(..));
        let added = match (if changes_partition { Route::Everywhere } else { route }, record) {
            // A key's retention starts anew in the changelog.
            (_, Record::Recorded(..)) => Ok(()),
            (_, record) if rerouted::is_mark(&record) => {
                was_rerouted = true;
                Ok(())
            }
            (_, record @ Record::Key(key, _)) if setup.options.reroutes => {
                add(rerouted_partition(key, count) as usize, record)
            }
            (Route::RecordKey(_), _) if setup.options.reroutes => {
                let cause = "with `reroute`, a record key has no partition to keep its state";
                return Err(refuse(setup, cause.to_owned()).into());
            }
            (Route::Everywhere, record) => (0..stores.len()).try_for_each(|partition| add(partition, record.clone())),
            (Route::RecordKey(key), record) => add(partition_of(setup, candidates, &key)?, record),
            (Route::Partition { partition, of }, record) => {
                heirs(setup, partition, of)?.try_for_each(|heir| add(heir, record.clone()))
            }
        };
        added.map_err(ConsumerError::from)?;
    }
    stores.iter().zip(buffers).try_for_each(|(store, rest)| store.import(rest)).map_err(ConsumerError::from)?;

    publish_stores(setup, &Growth::new(), &stores, shutdown)?;
    // Consumers then expect this partitioner, even if they are not told of it.
    if candidates.first().is_some() {
        Votes::new().settle(setup, 0, candidates)?;
    }
    Ok(())
}

fn partition_of(setup: &Setup, candidates: Candidates, record_key: &[u8]) -> Result<usize, ConsumerError> {
    let count = setup.facts.source_partitions;
    let partition = placement::agreed_partition(candidates, record_key, count).or((count == 1).then_some(0));
    let cause = "the topic's records do not show how record keys are routed; pass the producers' partitioner to \
                 `KafkaConsumer::partitioner` or `--partitioner`";
    partition.map(|partition| partition as usize).ok_or_else(|| refuse(setup, cause.to_owned()))
}

/// The partitions that get the record keys which `partition` got in a topic of `of` partitions.
fn heirs(setup: &Setup, partition: i32, of: u32) -> Result<impl Iterator<Item = usize>, ConsumerError> {
    let (count, is_custom) = (setup.facts.source_partitions, setup.options.partitioner == Some(Partitioner::Custom));
    if partition.cast_unsigned() >= of || !count.is_multiple_of(of) || (is_custom && count != of) {
        let cause = format!("a record is for partition {partition} of {of}, and the topic has {count} partitions");
        return Err(refuse(setup, cause));
    }
    Ok((partition as usize..count as usize).step_by(of as usize))
}

fn refuse(setup: &Setup, cause: String) -> ConsumerError {
    BrokerError::new(format!("load the changelog {:?}", setup.topics.prefix), cause).into()
}
