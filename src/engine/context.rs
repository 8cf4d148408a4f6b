//! What every part of one open store shares: its settings, folder, clock and health.

use std::sync::Arc;

use super::sizes::{MemoryBudget, Sizes};
use super::wakeup::Wakeup;
use crate::clock::Clock;
use crate::disk::Folder;
use crate::error::Result;
use crate::latch::Latch;
use crate::placement::Placement;
use crate::retention::{Retention, Timeline};
use crate::sync::{AtomicBool, Ordering};
use crate::telemetry::Metrics;

#[derive(Clone)]
pub(crate) struct Settings {
    pub clock: Clock,
    pub wakeup: Arc<Wakeup>,
    pub memory: Arc<MemoryBudget>,
    pub metrics: Metrics,
    /// `None` keeps the stored one.
    pub retention: Option<Retention>,
    /// For a new store, if `retention` is `None`.
    pub initial_retention: Retention,
    /// Whether answers wait for a sync.
    pub sync_commits: bool,
    pub disk_budget_bytes: u64,
    /// The size of the first log file. A power of two.
    pub min_log_bytes: u64,
    /// For a new store. `None` draws one at random.
    pub seed: Option<u64>,
}

pub(crate) struct Context {
    pub folder: Folder,
    pub time: Timeline,
    pub placement: Placement,
    pub(super) settings: Settings,
    pub(super) sizes: Sizes,
    pub(super) latch: Arc<Latch>,
    closing: AtomicBool,
}

impl Context {
    pub(super) fn new(folder: Folder, time: Timeline, placement: Placement, settings: Settings) -> Self {
        let sizes = Sizes::new(Arc::clone(&settings.memory), settings.min_log_bytes);
        Self { folder, time, placement, settings, sizes, latch: Arc::default(), closing: AtomicBool::new(false) }
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        self.latch.check()
    }

    /// Sizes log files anew by the room that is left on the disk, and returns the new limit.
    pub(super) fn update_max_log_bytes(&self) -> Result<u64> {
        let room_bytes = self.folder.available_bytes()?.min(self.settings.disk_budget_bytes);
        Ok(self.sizes.update_max_log_bytes(room_bytes))
    }

    /// From now on, routine merges stop, and neither log files nor tables are recycled.
    pub(super) fn begin_closing(&self) {
        self.closing.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn is_closing(&self) -> bool {
        self.closing.load(Ordering::Relaxed)
    }
}
