//! Reading the state of the partitions that a running consumer owns.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::adapters::consumer::Shutdown;
use crate::{Result, State, Store, Versioned};

/// A view of the committed state of the partitions that a [`KafkaConsumer`](super::KafkaConsumer) owns
/// at the moment, for the rest of the program to read.
///
/// ```no_run
/// use firstseen::adapters::kafka::{PartitionStates, Partitioner};
///
/// fn balance(states: &PartitionStates, account: &str) -> Result<Option<Vec<u8>>, Box<dyn std::error::Error>> {
///     let partition = Partitioner::Murmur2.partition(account.as_bytes(), 8).expect("it is not custom");
///     let balance = states.read(partition, |state| state.get(account)).ok_or("another machine has it")?;
///     Ok(balance?.map(|it| it.value))
/// }
/// ```
#[derive(Clone, Default)]
pub struct PartitionStates(Arc<RwLock<BTreeMap<i32, (Store, Shutdown)>>>);

impl PartitionStates {
    /// The partitions that are restored and being consumed here.
    pub fn partitions(&self) -> Vec<i32> {
        self.0.read().iter().filter(|(_, (_, shutdown))| !shutdown.is_requested()).map(|(&at, _)| at).collect()
    }

    /// Calls `read` with a partition's state, or returns `None` if it is not among [`Self::partitions`].
    /// The partition cannot be handed on until `read` returns, so keep it short.
    pub fn read<T>(&self, partition: i32, read: impl FnOnce(&PartitionState) -> T) -> Option<T> {
        let (store, _) = self.0.read().get(&partition).filter(|(_, shutdown)| !shutdown.is_requested())?.clone();
        Some(read(&PartitionState(store.state())))
    }

    /// Lets a partition's store be read until the guard is dropped, or its shutdown is requested.
    pub(super) fn offer(&self, partition: i32, store: &Store, shutdown: &Shutdown) -> Offer<'_> {
        self.0.write().insert(partition, (store.clone(), shutdown.clone()));
        Offer(self, partition)
    }
}

impl fmt::Debug for PartitionStates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PartitionStates").field(&self.partitions()).finish()
    }
}

/// One partition's state, to read. Only handlers write it, because only their writes reach the changelog.
#[derive(Debug)]
pub struct PartitionState(State);

impl PartitionState {
    /// See [`State::get`].
    pub fn get(&self, name: &str) -> Result<Option<Versioned>> {
        self.0.get(name)
    }

    /// See [`State::list`].
    pub fn list(&self, prefix: &str) -> impl Iterator<Item = Result<(String, Versioned)>> {
        self.0.list(prefix)
    }
}

pub(super) struct Offer<'a>(&'a PartitionStates, i32);

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        let _store = self.0.0.write().remove(&self.1);
    }
}
