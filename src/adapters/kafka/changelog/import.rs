//! Moving keys and state that a user has imported into a partition's folder to its changelog.
//!
//! An import starts the changelog, in one transaction. The folder is then discarded, and whichever
//! consumer is given the partition restores it like any other.

use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::checkpoint::{Checkpoint, now_ms};
use super::cursor::Appendix;
use super::growth::Growth;
use super::local::{self, Found};
use super::seed::{Seed, Start};
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::client::{Cause, is_transient_failure};
use crate::adapters::kafka::setup::Setup;
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Record, Store};

const TOO_LATE: &str = "the changelog has begun without it, and an import must come before the first start";
const HAS_OUTBOX: &str = "it has outbox messages, which would never be sent";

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
    let digest = digest(&store)?.ok_or_else(|| refuse(setup, partition, HAS_OUTBOX))?;
    if !try_seed(setup, growth, partition, &store, digest, shutdown)? {
        return Err(refuse(setup, partition, format!("{TOO_LATE}; delete the folder to go on without it")));
    }
    drop(store);
    Ok(local::discard(&setup.folder(partition))?)
}

/// Publishes a store for each partition. It publishes none if any partition has begun with something else.
pub(crate) fn publish_stores(
    setup: &Setup,
    growth: &Growth,
    stores: &[Store],
    shutdown: &Shutdown,
) -> Result<(), ConsumerError> {
    let refuse =
        |cause| ConsumerError::from(BrokerError::new(format!("load the changelog {:?}", setup.topics.prefix), cause));
    let mut imports = Vec::new();
    for (partition, store) in (0..).zip(stores) {
        let digest = digest(store)?.ok_or_else(|| refuse(HAS_OUTBOX))?;
        let is_in_changelog = partition < setup.facts.changelog_partitions.cast_signed();
        if is_in_changelog && ![Start::NotYet, Start::Import(digest)].contains(&Start::read(setup, partition)?) {
            return Err(refuse(TOO_LATE));
        }
        imports.push((partition, store, digest));
    }
    imports.into_iter().try_for_each(|(partition, store, digest)| {
        try_seed(setup, growth, partition, store, digest, shutdown)?.then_some(()).ok_or_else(|| refuse(TOO_LATE))
    })
}

/// Returns whether the partition's changelog began with this import, now or earlier.
fn try_seed(
    setup: &Setup,
    growth: &Growth,
    partition: i32,
    store: &Store,
    digest: u64,
    shutdown: &Shutdown,
) -> Result<bool, ConsumerError> {
    let first_count = growth.follow(setup, setup.facts.source_partitions, shutdown)?[0];
    let (checkpoint, appendix) =
        (Checkpoint::first(&setup.topics.source, first_count), Appendix::first(setup.topics.rerouted()));
    let seed = Seed { store, checkpoint, appendix, digest: Some(digest) };
    // A partition that was added later must start from its parent's changelog.
    Ok(partition.cast_unsigned() < first_count && seed.publish(setup, partition, shutdown)? == Start::Import(digest))
}

/// Identifies the keys and state in `store`, in any order. It is the same wherever one file was imported.
/// `None` if the store has outbox messages.
fn digest(store: &Store) -> crate::Result<Option<u64>> {
    let mut digest = Some(0_u64);
    store.export(|record| {
        match record {
            Record::Key(..) | Record::State(..) | Record::Position(..) => {
                let (name, value) = record.encode();
                let hash = xxh3_64_with_seed(&value.unwrap_or_default(), xxh3_64_with_seed(&name, 0));
                digest = digest.map(|sum| sum.wrapping_add(hash));
            }
            Record::Outbox(_) => digest = None,
            _ => {}
        }
        Ok::<_, crate::Error>(())
    })?;
    Ok(digest)
}

fn refuse(setup: &Setup, partition: i32, cause: impl Into<Cause>) -> ConsumerError {
    BrokerError::new(format!("publish the import in {}", setup.folder(partition).display()), cause).into()
}
