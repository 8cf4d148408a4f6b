//! The horizon: which unknown UUIDv7s the store may once have had, and so must answer `Expired`.
//!
//! With right clocks one number would do: the newest key time that has been dropped. But one key from a clock
//! that ran years ahead would then expire every fresh key for years. So that number applies only as far as
//! the clocks agree that such keys are old. Beyond that, only the times that were really dropped count.

use std::ops::RangeInclusive;

use super::{ClockReading, KeyTimes, Retention};
use crate::key::EARLIEST_PLAUSIBLE_MS;

const IMPORTED_RETENTIONS: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Horizon {
    /// Every plausible time up to this one is covered. It is `newest_dropped_ms` unless a clock has been wrong.
    pub watermark_ms: u64,
    pub newest_dropped_ms: u64,
    pub dropped: KeyTimes,
}

impl Horizon {
    #[inline]
    pub fn covers(&self, key_time_ms: u64) -> bool {
        (EARLIEST_PLAUSIBLE_MS..=self.newest_dropped_ms).contains(&key_time_ms)
            && (key_time_ms <= self.watermark_ms || self.dropped.contains(key_time_ms))
    }

    /// The covered times that the watermark does not tell of.
    pub fn beyond_watermark(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.dropped.ranges().iter().filter(|range| *range.end() > self.watermark_ms).cloned()
    }

    /// Notes that keys with these times have been dropped.
    pub fn add(&mut self, times: &KeyTimes, newest_ms: u64, retention: Retention) {
        self.newest_dropped_ms = self.newest_dropped_ms.max(newest_ms);
        self.dropped.add_all(times, retention.bucket_ms());
    }

    /// Takes on a horizon that is known only as one number, from another store or from format version 1.
    pub fn import(&mut self, newest_ms: u64, now: ClockReading, retention: Retention) {
        // A guess at which times were dropped, for when the watermark cannot be used.
        let oldest_ms = newest_ms.saturating_sub(retention.as_ms().saturating_mul(IMPORTED_RETENTIONS));
        self.dropped.add(oldest_ms.max(EARLIEST_PLAUSIBLE_MS)..=newest_ms, 0);
        self.newest_dropped_ms = self.newest_dropped_ms.max(newest_ms);
        if newest_ms <= *retention.plausible_key_times(now.wall_ms).end() {
            self.watermark_ms = self.watermark_ms.max(newest_ms);
        }
        self.advance(now, retention);
    }

    /// Raises the watermark as far as keys have been dropped and are old.
    pub fn advance(&mut self, now: ClockReading, retention: Retention) {
        self.watermark_ms = self.watermark_ms.max(self.newest_dropped_ms.min(old_until_ms(now, retention)));
    }

    /// After the wall clock was set back, lowers the watermark to the keys that are still old.
    pub fn retreat(&mut self, now: ClockReading, retention: Retention) {
        self.watermark_ms = self.watermark_ms.min(old_until_ms(now, retention));
    }
}

/// The latest time that is a retention ago by both clocks.
fn old_until_ms(now: ClockReading, retention: Retention) -> u64 {
    now.store_ms.min(now.wall_ms).saturating_sub(retention.as_ms())
}
