//! How large tables and log files may grow, given the memory and the disk.

use std::sync::Arc;

use crate::sync::{AtomicU64, AtomicUsize, Ordering};

/// Once this many frozen tables wait for the background, callers seal one themselves.
pub(super) const MAX_FROZEN: usize = 2;
/// The memory budget in tables: the active one, the frozen ones, their slack, a sort and buffers.
const TABLES_PER_BUDGET: u64 = 8;
const MAX_TABLE_BYTES: u64 = 1 << 30;
/// A table's size is checked whenever a log file fills up, so it overshoots by about one file.
const LOGS_PER_TABLE: u64 = 8;
/// A table whose records are overwritten stays small, and is frozen after this many log files.
const MAX_LOGS_PER_TABLE: u64 = 2 * LOGS_PER_TABLE;
/// No log file takes more than this share of the disk budget, or of the room on the disk.
const LOGS_PER_DISK: u64 = 256;

/// A pool's memory, divided evenly between its stores.
pub(crate) struct MemoryBudget {
    total_bytes: u64,
    stores: AtomicUsize,
}

impl MemoryBudget {
    pub(super) fn new(total_bytes: u64) -> Self {
        Self { total_bytes, stores: AtomicUsize::new(0) }
    }

    pub(super) fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    pub(super) fn add_store(&self) {
        self.stores.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn remove_store(&self) {
        self.stores.fetch_sub(1, Ordering::Relaxed);
    }

    fn share_bytes(&self) -> u64 {
        self.total_bytes / self.stores.load(Ordering::Relaxed).max(1) as u64
    }
}

pub(super) struct Sizes {
    memory: Arc<MemoryBudget>,
    min_log_bytes: u64,
    max_log_bytes: AtomicU64,
}

impl Sizes {
    pub fn new(memory: Arc<MemoryBudget>, min_log_bytes: u64) -> Self {
        Self { memory, min_log_bytes, max_log_bytes: AtomicU64::new(min_log_bytes) }
    }

    /// From this size, 2 KiB outside simulations, applying a commit takes longer than a system call.
    pub fn large_commit_bytes(&self) -> usize {
        self.min_log_bytes as usize / 16
    }

    /// The memory at which the active tables are frozen.
    pub fn max_table_bytes(&self) -> u64 {
        (self.memory.share_bytes() / TABLES_PER_BUDGET).min(MAX_TABLE_BYTES)
    }

    /// The log bytes at which the active tables are frozen.
    pub fn max_table_log_bytes(&self) -> u64 {
        self.max_log_bytes() * MAX_LOGS_PER_TABLE
    }

    /// The size of a log file in a busy store. Only a file for one larger commit exceeds it.
    pub fn max_log_bytes(&self) -> u64 {
        self.max_log_bytes.load(Ordering::Relaxed)
    }

    pub fn update_max_log_bytes(&self, disk_room_bytes: u64) -> u64 {
        let bytes = (self.max_table_bytes() / LOGS_PER_TABLE).min(disk_room_bytes / LOGS_PER_DISK);
        // A power of two, so that the size seldom changes and files can be recycled.
        let bytes = 1 << bytes.max(self.min_log_bytes).ilog2();
        self.max_log_bytes.store(bytes, Ordering::Relaxed);
        bytes
    }
}
