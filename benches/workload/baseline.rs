//! The least that any durable store must do.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

/// A log that only writes keys over blocks that already exist, and calls `fdatasync`.
pub struct Baseline {
    file: File,
}

impl Baseline {
    /// Writes and syncs a file of `capacity_bytes`, so that recording changes no metadata.
    pub fn create(dir: &Path, capacity_bytes: usize) -> io::Result<Self> {
        // Written in pieces of this size, the file takes later writes fastest.
        static ZEROS: [u8; 64 << 10] = [0; _];
        let mut file = File::create_new(dir.join("baseline"))?;
        for _ in 0..capacity_bytes.div_ceil(ZEROS.len()) {
            file.write_all(&ZEROS)?;
        }
        file.sync_all()?;
        file.rewind()?;
        Ok(Self { file })
    }

    /// Makes one batch of keys durable.
    pub fn record(&mut self, keys: &[u8]) -> io::Result<()> {
        self.file.write_all(keys)?;
        self.file.sync_data()
    }
}
