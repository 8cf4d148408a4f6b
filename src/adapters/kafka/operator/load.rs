//! Starting a changelog with keys and state from another system.

use super::scratch::Scratch;
use crate::Record;
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::changelog::{Growth, Votes, publish_stores};
use crate::adapters::kafka::partitioner::{Candidates, Partitioner};
use crate::adapters::kafka::setup::Setup;
use crate::adapters::{BrokerError, ConsumerError};

/// Records are written to a partition's store this many at a time.
const BUFFERED_RECORDS: usize = 1024;

/// Which partitions a loaded record belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// The one to which producers send this record key.
    RecordKey(Vec<u8>),
    /// This one, as for the records of an [export](super::KafkaOperator::export).
    Partition(i32),
    /// All of them, as for an id whose record key is not known.
    Everywhere,
}

pub(super) fn load<E: From<ConsumerError>>(
    setup: &Setup,
    records: impl IntoIterator<Item = Result<(Route, Record), E>>,
    shutdown: &Shutdown,
) -> Result<(), E> {
    let (count, scratch) = (setup.facts.source_partitions, Scratch::new(setup));
    let stores = (0..count.cast_signed()).map(|partition| scratch.store(setup, partition));
    let stores = stores.collect::<Result<Vec<_>, _>>().map_err(ConsumerError::from)?;
    let mut buffers = vec![Vec::new(); stores.len()];
    let mut add = |partition: usize, record| {
        buffers[partition].push(record);
        let is_full = buffers[partition].len() >= BUFFERED_RECORDS;
        if is_full { stores[partition].import(buffers[partition].drain(..)) } else { Ok(()) }
    };
    for record in records {
        let added = match record? {
            // A key's retention starts anew in the changelog.
            (_, Record::Recorded(..)) => Ok(()),
            (Route::Everywhere, record) => (0..stores.len()).try_for_each(|partition| add(partition, record.clone())),
            (Route::RecordKey(key), record) => add(partition_of(setup, &key)?, record),
            (Route::Partition(partition), record) if partition.cast_unsigned() < count => {
                add(partition as usize, record)
            }
            (Route::Partition(partition), _) => {
                return Err(
                    refuse(setup, format!("a record is for partition {partition}, and the topic has {count}")).into()
                );
            }
        };
        added.map_err(ConsumerError::from)?;
    }
    stores.iter().zip(buffers).try_for_each(|(store, rest)| store.import(rest)).map_err(ConsumerError::from)?;

    publish_stores(setup, &Growth::new(), &stores, shutdown)?;
    // Consumers then expect this partitioner, even if they are not told of it.
    if let Some(stated) = setup.options.partitioner.filter(|&stated| stated != Partitioner::Custom) {
        Votes::new().settle(setup, 0, Candidates::only(stated))?;
    }
    Ok(())
}

fn partition_of(setup: &Setup, record_key: &[u8]) -> Result<usize, ConsumerError> {
    let count = setup.facts.source_partitions;
    let partition =
        setup.options.partitioner.and_then(|it| it.partition(record_key, count)).or((count == 1).then_some(0));
    let cause = "to route by record key, pass the producers' partitioner to `KafkaConsumer::partitioner`";
    partition.map(|partition| partition as usize).ok_or_else(|| refuse(setup, cause.to_owned()))
}

fn refuse(setup: &Setup, cause: String) -> ConsumerError {
    BrokerError::new(format!("load the changelog {:?}", setup.topics.prefix), cause).into()
}
