//! Remembers the first failed write or sync.
//!
//! After one, the page cache may hold data that the disk does not, and a second sync can succeed
//! without writing it. Only recovery can tell what is really there.

use std::sync::OnceLock;

use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Latch(OnceLock<Error>);

impl Latch {
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |refusal| Err(refusal.clone()))
    }

    /// Passes `result` on, and trips if it is an error. A file that could not be opened for lack of a descriptor
    /// leaves the disk as it was, so that step can simply be tried again.
    pub fn watch<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if !error.is_out_of_descriptors() {
                self.refuse_with(error.to_refusal());
            }
        })
    }

    pub fn refuse_with(&self, refusal: Error) {
        self.0.get_or_init(|| refusal);
    }
}
