//! Remembers the first failed write or sync.
//!
//! After one, the page cache may hold data that the disk does not, and a second sync can succeed
//! without writing it. Only recovery can tell what is really there.

use std::sync::OnceLock;

use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Latch {
    writes: OnceLock<Error>,
    /// Unset if some file other than the log's has found the disk full. Frames that were appended before that can still
    /// be synced, without which no one could read what they wrote.
    log_syncs: OnceLock<()>,
}

impl Latch {
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.writes.get().map_or(Ok(()), |refusal| Err(refusal.clone()))
    }

    pub fn check_log_sync(&self) -> Result<()> {
        self.log_syncs.get().map_or(Ok(()), |_| self.check())
    }

    /// Passes `result` on, and trips if it is an error. A file that could not be opened for lack of a descriptor
    /// leaves the disk as it was, so that step can simply be tried again.
    pub fn watch<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if error.is_disk_full() {
                self.writes.get_or_init(|| error.to_refusal());
            } else if !error.is_out_of_descriptors() {
                self.refuse_with(error.to_refusal());
            }
        })
    }

    /// [`Self::watch`], for a write or a sync of the log's frames.
    pub fn watch_log_sync(&self, result: Result<()>) -> Result<()> {
        if let Err(error) = &result
            && error.is_disk_full()
        {
            self.refuse_with(error.to_refusal());
        }
        self.watch(result)
    }

    pub fn refuse_with(&self, refusal: Error) {
        self.writes.get_or_init(|| refusal);
        self.log_syncs.get_or_init(|| ());
    }
}
