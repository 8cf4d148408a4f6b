//! Store time: the clock by which records age.
//!
//! It starts at the wall clock's time. While the store is open it follows the monotonic clock, and
//! across a restart it moves on by the wall clock's difference, if that is positive.

use super::Retention;
use crate::clock::Clock;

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
}

pub(crate) struct Timeline {
    pub clock: Clock,
    pub retention: Retention,
    opened_at_ms: u64,
    steady_at_open_ms: u64,
}

impl Timeline {
    /// Goes on from the `last` reading on disk. `not_before_ms` is a store time that the log shows to have passed.
    pub fn resume(clock: Clock, retention: Retention, last: ClockReading, not_before_ms: u64) -> Self {
        let (wall_ms, steady_at_open_ms) = (clock.wall_ms(), clock.steady_ms());
        let closed_ms = wall_ms.saturating_sub(last.wall_ms);
        let opened_at_ms = last.store_ms.saturating_add(closed_ms).max(not_before_ms);
        Self { clock, retention, opened_at_ms, steady_at_open_ms }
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
