//! Moving keys and state that a user has imported into a partition's folder to its changelog.
//!
//! An import starts the changelog, in one transaction. The folder is then discarded, and whichever
//! consumer is given the partition restores it like any other.

use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::checkpoint::{Checkpoint, now_ms};
use super::growth::Growth;
use super::local::{self, Found};
use super::seed::{Seed, Start};
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::client::{Cause, is_transient_failure};
use crate::adapters::kafka::setup::Setup;
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Record, Store};

/// Publishes every import under the consumer's folder. This runs before it joins the group, because
/// the partitions may be given to other machines.
pub(crate) fn publish_imports(setup: &Setup, growth: &Growth, shutdown: &Shutdown) -> Result<(), ConsumerError> {
    let partitions = 0..setup.facts.source_partitions.cast_signed();
    let (imported, others): (Vec<_>, Vec<_>) = partitions.partition(|&at| local::holds_import(&setup.folder(at)));
    let Some(&first) = imported.first() else { return Ok(()) };
    let first_count = growth.follow(setup, setup.facts.source_partitions, shutdown)?[0];
    for other in others.into_iter().filter(|other| other.cast_unsigned() < first_count) {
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
            Some(Found::Imported(store)) => publish(setup, growth, partition, store, shutdown),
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
pub(super) fn publish(
    setup: &Setup,
    growth: &Growth,
    partition: i32,
    store: Store,
    shutdown: &Shutdown,
) -> Result<(), ConsumerError> {
    let digest = digest(setup, partition, &store)?;
    let first_count = growth.follow(setup, setup.facts.source_partitions, shutdown)?[0];
    let seed =
        Seed { store: &store, checkpoint: Checkpoint::first(&setup.topics.source, first_count), digest: Some(digest) };
    // A partition that was added later must start from its parent's changelog.
    if partition.cast_unsigned() >= first_count || seed.publish(setup, partition, shutdown)? != Start::Import(digest) {
        let cause = "the changelog has begun without it, and an import must come before the first start; \
                     delete the folder to go on without it";
        return Err(refuse(setup, partition, cause));
    }
    drop(store);
    Ok(local::discard(&setup.folder(partition))?)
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

fn refuse(setup: &Setup, partition: i32, cause: impl Into<Cause>) -> ConsumerError {
    BrokerError::new(format!("publish the import in {}", setup.folder(partition).display()), cause).into()
}
