//! Store time: the clock by which records age.
//!
//! It starts at the wall clock's time. While the store is open it follows the monotonic clock, and
//! across a restart it moves on by the downtime that the wall clock shows. It never goes back.

use super::Retention;
use crate::clock::Clock;

const MAX_DRIFT_MS: u64 = 1000;

/// Store time and wall time, read at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ClockReading {
    pub store_ms: u64,
    pub wall_ms: u64,
}

impl ClockReading {
    /// What to add to a store time to get the wall clock's.
    pub fn wall_offset_ms(self) -> i64 {
        self.wall_ms.wrapping_sub(self.store_ms) as i64
    }

    /// The reading at a later store time, if the wall clock takes no step until then.
    pub fn moved_on_to(self, store_ms: u64) -> Self {
        let passed_ms = store_ms.saturating_sub(self.store_ms);
        Self { store_ms: self.store_ms + passed_ms, wall_ms: self.wall_ms.saturating_add(passed_ms) }
    }

    /// How far the wall clock has stepped since `earlier`, either way. `None` for mere jitter and drift.
    pub fn step_since(self, earlier: Self) -> Option<u64> {
        Some(self.wall_offset_ms().abs_diff(earlier.wall_offset_ms())).filter(|&step_ms| step_ms > MAX_DRIFT_MS)
    }
}

pub(crate) struct Timeline {
    pub clock: Clock,
    pub retention: Retention,
    opened_at_ms: u64,
    steady_at_open_ms: u64,
}

impl Timeline {
    /// Runs on from `opened_at_ms`, which is now.
    pub fn starting_at(opened_at_ms: u64, clock: Clock, retention: Retention) -> Self {
        Self { steady_at_open_ms: clock.steady_ms(), clock, retention, opened_at_ms }
    }

    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.opened_at_ms + self.clock.steady_ms().saturating_sub(self.steady_at_open_ms)
    }

    pub fn read(&self) -> ClockReading {
        ClockReading { store_ms: self.now_ms(), wall_ms: self.clock.wall_ms() }
    }

    /// What to add to a store time to get the wall clock's.
    pub fn wall_offset_ms(&self) -> i64 {
        self.read().wall_offset_ms()
    }

    pub fn has_expired(&self, aging_from_ms: u64) -> bool {
        self.now_ms() >= self.retention.expiry_ms(aging_from_ms)
    }
}
