//! One round of a store's background work. Each step can also be called by hand.
//!
//! A step that fails has tripped the latch, which is how callers come to hear of it.

use std::time::Duration;

use super::Engine;
use super::merge_policy::Urgency;
use super::pool::Lane;
use crate::clock::{Clock, Watcher};
use crate::sync::Ordering;

/// How often an idle store looks for a step of the wall clock.
const IDLE: Duration = Duration::from_secs(30);
const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How soon to look again at garbage that a lookup still uses.
const GARBAGE_IN_USE: Duration = Duration::from_millis(10);

impl Engine {
    /// Does the lane's next piece of work, and says how long the lane may then sleep.
    pub(super) fn work(&self, lane: Lane) -> Duration {
        match lane {
            Lane::Tend => self.tend(),
            Lane::Merge if self.merge_next(Urgency::Routine).unwrap_or(false) => Duration::ZERO,
            Lane::Merge => Duration::MAX,
        }
    }

    fn tend(&self) -> Duration {
        self.free_budget();
        let _ = self.prepare_spare_ahead();
        let time_kept = self.keep_time().is_ok();
        let _ = self.sweep();
        let waiting = self.view().frozen.len();
        if waiting > 0 && self.seal_down_to(waiting - 1).is_ok() {
            return Duration::ZERO;
        }
        if self.sweep().unwrap_or(false) {
            return GARBAGE_IN_USE;
        }
        self.tend_spare_tables();
        if !time_kept {
            return AFTER_FAILURE;
        }
        let period_end_ms = self.period_end_ms.load(Ordering::Acquire);
        let period_end_ms = (period_end_ms != 0 && self.check_writable().is_ok()).then_some(period_end_ms);
        let chores_ms = [period_end_ms, self.log.first_use_by_ms(), self.next_expiry_ms()];
        match (&self.time.clock, chores_ms.into_iter().flatten().min()) {
            (Clock::System, Some(due_ms)) => {
                IDLE.min(Duration::from_millis(due_ms.saturating_sub(self.time.now_ms()).max(1)))
            }
            _ => IDLE,
        }
    }
}

impl Watcher for Engine {
    fn clock_moved(&self) {
        let _ = self.keep_time();
        let _timekeeping = self.timekeeping.lock();
        if self.folder_lock.lock().is_some() {
            let _ = self.sweep();
        }
        self.hold_event.notify(usize::MAX);
    }
}
