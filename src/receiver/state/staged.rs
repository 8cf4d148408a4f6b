//! State that handlers have written, and that the store does not have yet.

use std::mem;

use crate::commit::Value;
use crate::table::PersistentTable;

/// Staged writes hide the store's values from the transactions that share them.
#[derive(Default)]
pub(crate) struct StagedWrites {
    /// Those that are still being collected.
    open: PersistentTable,
    /// Older ones, which are being committed elsewhere and will be applied next.
    closed: PersistentTable,
    /// How many there have been. If that has not changed since a read, the read is still valid.
    count: u64,
}

impl StagedWrites {
    /// The newest write of this key, if there is one.
    pub fn get(&self, key: &[u8]) -> Option<Value<'_>> {
        self.open.get(key).record().or_else(|| self.closed.get(key).record())
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn put(&mut self, key: &[u8], value: Value<'_>) {
        self.open.put(key, value);
        self.count += 1;
    }

    /// Starts a new collection. The one that was closed before must have been applied to the store.
    #[cfg(feature = "kafka")]
    pub fn close(&mut self) {
        self.closed = mem::take(&mut self.open);
    }

    /// Drops the closed writes, which the store now has.
    pub fn forget_closed(&mut self) {
        drop(mem::take(&mut self.closed));
    }
}
