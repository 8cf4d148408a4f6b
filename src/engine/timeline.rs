//! The store's own time, and the buckets that it is cut into.
//!
//! Store time starts at the wall clock's. While the store is open it follows the steady clock, and
//! across a restart it moves on by the wall clock's difference, if that is positive.

use super::manifest::{FOREVER, Manifest};
use crate::clock::{Clock, STEADY_LAG_MS};

const BUCKETS_PER_RETENTION: u64 = 8;

pub(crate) struct Timeline {
    pub clock: Clock,
    pub retention_ms: u64,
    opened_at_ms: u64,
    steady_at_open_ms: u64,
}

impl Timeline {
    /// `not_before_ms` is a store time that the log shows to have passed.
    pub fn resume(clock: Clock, manifest: &Manifest, retention_ms: u64, not_before_ms: u64) -> Self {
        let (wall, steady_at_open_ms) = (clock.wall_ms(), clock.steady_ms());
        let closed = wall.saturating_sub(manifest.wall_time_ms);
        let opened_at_ms = manifest.store_time_ms.saturating_add(closed).max(not_before_ms);
        Self { clock, retention_ms, opened_at_ms, steady_at_open_ms }
    }

    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.opened_at_ms + self.clock.steady_ms().saturating_sub(self.steady_at_open_ms)
    }

    /// What to add to a store time to get the wall clock's.
    pub fn wall_offset_ms(&self) -> i64 {
        self.clock.wall_ms().wrapping_sub(self.now_ms()) as i64
    }

    /// The end of the bucket that takes records at `time_ms`.
    pub fn bucket_end_ms(&self, time_ms: u64) -> u64 {
        match self.retention_ms {
            FOREVER => FOREVER,
            _ => (time_ms + 1).next_multiple_of(self.bucket_ms()),
        }
    }

    /// The width of a bucket, which is also how far ahead a key's time may plausibly be.
    pub fn bucket_ms(&self) -> u64 {
        match self.retention_ms {
            FOREVER => 86_400_000,
            retention => retention / BUCKETS_PER_RETENTION,
        }
    }

    /// When records that have aged since `aging_from_ms` may be dropped.
    pub fn expiry_ms(&self, aging_from_ms: u64) -> u64 {
        aging_from_ms.saturating_add(self.retention_ms).saturating_add(STEADY_LAG_MS)
    }

    pub fn has_expired(&self, aging_from_ms: u64) -> bool {
        self.now_ms() >= self.expiry_ms(aging_from_ms)
    }
}
