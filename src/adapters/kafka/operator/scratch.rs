//! Stores that last for one call.

use std::fs;
use std::path::PathBuf;
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::adapters::kafka::setup::Setup;
use crate::{FOREVER, Result, Store};

/// A folder beside the partitions' own, which is removed when this is dropped.
pub(super) struct Scratch(PathBuf);

impl Scratch {
    pub fn new(setup: &Setup) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let name = format!("scratch.{}.{}", process::id(), SERIAL.fetch_add(1, Ordering::Relaxed));
        let scratch = Self(setup.options.dir.join(name));
        // A killed process may have had the same id.
        scratch.remove();
        scratch
    }

    /// It must be dropped before the folder.
    pub fn store(&self, setup: &Setup, partition: i32) -> Result<Store> {
        setup.store.clone().retention(FOREVER).open(self.0.join(partition.to_string()))
    }

    fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.remove();
    }
}
