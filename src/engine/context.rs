//! What every part of one open store shares: its settings, folder, clock and health.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::sizes::{MemoryBudget, Sizes};
use super::wakeup::Wakeup;
use crate::clock::Clock;
use crate::disk::{Folder, Process};
use crate::error::{Error, ErrorKind, Result};
use crate::latch::Latch;
use crate::log::MarkFile;
use crate::placement::Placement;
use crate::retention::{Retention, Timeline};
use crate::sync::{AtomicBool, AtomicU64, Ordering};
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
    /// `None` in a store that is open read-only.
    pub(super) mark_file: Option<Arc<MarkFile>>,
    /// The store time of the last [`Self::check_in_place`] for a commit.
    in_place_at_ms: AtomicU64,
    process: Process,
    closing: AtomicBool,
}

impl Context {
    pub(super) fn new(
        folder: Folder,
        time: Timeline,
        placement: Placement,
        settings: Settings,
        mark_file: Option<MarkFile>,
    ) -> Self {
        let sizes = Sizes::new(Arc::clone(&settings.memory), settings.min_log_bytes);
        Self {
            folder,
            time,
            placement,
            settings,
            sizes,
            latch: Arc::default(),
            mark_file: mark_file.map(Arc::new),
            in_place_at_ms: AtomicU64::new(0),
            process: Process::current(),
            closing: AtomicBool::new(false),
        }
    }

    /// Fails in a forked child, where a mutex may be locked for good by a thread that does not exist.
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        if self.process.is_current() { Ok(()) } else { Err(Error::forked("store")) }
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        self.check_process()?;
        self.latch.check()
    }

    /// Fails the store if its path no longer leads to it.
    pub(super) fn check_in_place(&self) -> Result<()> {
        self.mark_file.as_ref().map_or(Ok(()), |mark_file| self.latch.watch(mark_file.check_in_place()))
    }

    /// [`Self::check_in_place`] once for each tick of the clock, for commits that no sync will check.
    #[inline]
    pub(super) fn check_in_place_at(&self, now_ms: u64) -> Result<()> {
        if self.settings.sync_commits || self.in_place_at_ms.load(Ordering::Relaxed) == now_ms {
            return Ok(());
        }
        self.in_place_at_ms.store(now_ms, Ordering::Relaxed);
        self.check_in_place()
    }

    /// Runs work on a thread that others depend on. A panic fails this store, and spares the thread.
    pub(super) fn contain_panic<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let fail = |panic: Box<dyn std::any::Any + Send>| {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            let message = format!("background work panicked: {}", cause.unwrap_or("no message"));
            self.latch.refuse_with(Error::at(ErrorKind::Failed, self.folder.root(), message).to_refusal());
        };
        catch_unwind(AssertUnwindSafe(work)).map_err(fail).ok()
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
