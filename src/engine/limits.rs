//! How large tables and logs may grow, given the memory and the disk.

use super::Engine;
use crate::error::Result;
use crate::sync::Ordering;

/// Callers seal tables themselves once this many wait.
pub(super) const MAX_FROZEN: usize = 2;
/// The memory budget in tables: the active one, the frozen ones, their slack, a sort and buffers.
const TABLES_PER_BUDGET: u64 = 8;
const MAX_TABLE_BYTES: u64 = 1 << 30;
/// A table's size is looked at whenever a log file fills up, so it overshoots by about one.
const LOGS_PER_TABLE: u64 = 8;
/// A table whose records are overwritten stays small, and is frozen after this many logs.
const MAX_LOGS_PER_TABLE: u64 = 2 * LOGS_PER_TABLE;
/// No log file takes more than this share of the disk budget, or of the room on the disk.
const LOGS_PER_DISK: u64 = 256;

impl Engine {
    /// From this size, 2 KiB outside simulations, applying a commit takes longer than a system call.
    pub(super) fn large_commit_bytes(&self) -> usize {
        self.settings.min_log_bytes as usize / 16
    }

    pub(super) fn max_table_bytes(&self) -> u64 {
        (self.settings.bell.memory_share_bytes() / TABLES_PER_BUDGET).min(MAX_TABLE_BYTES)
    }

    pub(super) fn max_table_log_bytes(&self) -> u64 {
        self.max_log_bytes.load(Ordering::Relaxed) * MAX_LOGS_PER_TABLE
    }

    /// Works out anew how large a log file may be.
    pub(super) fn update_max_log_bytes(&self) -> Result<u64> {
        let room = self.folder.available_bytes()?.min(self.settings.disk_budget_bytes);
        let bytes = (self.max_table_bytes() / LOGS_PER_TABLE).min(room / LOGS_PER_DISK);
        // A power of two, so that the size seldom changes and files can be used again.
        let bytes = 1 << bytes.max(self.settings.min_log_bytes).ilog2();
        self.max_log_bytes.store(bytes, Ordering::Relaxed);
        Ok(bytes)
    }
}
