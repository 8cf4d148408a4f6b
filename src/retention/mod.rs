//! The rules of time: how long records stay, and how the store measures that. Nothing here locks or does I/O.
//!
//! Records are grouped into *buckets* by when they were written. A bucket spans an eighth of the
//! retention, and expires as a whole.

mod age;
mod horizon;
mod key_times;
mod plausible;
mod steps;
mod timeline;

use std::ops::RangeInclusive;
use std::time::Duration;

pub(crate) use age::Age;
pub(crate) use horizon::Horizon;
pub(crate) use key_times::{KeyTimes, cut_after};
pub(crate) use plausible::PlausibleTimes;
pub(crate) use steps::{ClockSteps, Jump};
pub(crate) use timeline::{ClockReading, Timeline};

use crate::clock::STEADY_LAG_MS;
use crate::error::{Error, ErrorKind, Result};
use crate::key::EARLIEST_PLAUSIBLE_MS;

const BUCKETS_PER_RETENTION: u64 = 8;
const DAY_MS: u64 = 86_400_000;
const MIN_RETENTION_MS: u64 = 1000;
/// A retention of a thousand years or more counts as forever.
const FOREVER_FROM: Duration = Duration::from_millis(1000 * 365 * DAY_MS);

/// The bucket end of a store that keeps its keys forever.
pub(crate) const NEVER_MS: u64 = u64::MAX;

/// How long a key is remembered after its last change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Retention {
    ms: u64,
}

impl Retention {
    pub const FOREVER: Self = Self { ms: u64::MAX };

    /// Checks a user's setting.
    pub fn new(length: Duration) -> Result<Self> {
        if length >= FOREVER_FROM {
            return Ok(Self::FOREVER);
        }
        if length < Duration::from_millis(MIN_RETENTION_MS) {
            return Err(Error::new(ErrorKind::InvalidInput, "retention must be at least 1 second"));
        }
        Ok(Self { ms: length.as_nanos().div_ceil(1_000_000) as u64 })
    }

    /// The inverse of [`Self::as_ms`]. `None` if the number is out of range.
    pub fn from_ms(ms: u64) -> Option<Self> {
        (ms >= MIN_RETENTION_MS).then_some(Self { ms })
    }

    /// Forever is `u64::MAX`.
    pub fn as_ms(self) -> u64 {
        self.ms
    }

    /// `None` is forever.
    pub fn as_duration(self) -> Option<Duration> {
        (self != Self::FOREVER).then(|| Duration::from_millis(self.ms))
    }

    /// The span of a bucket.
    pub fn bucket_ms(self) -> u64 {
        if self == Self::FOREVER { DAY_MS } else { self.ms / BUCKETS_PER_RETENTION }
    }

    /// The end of the bucket that takes records written at `time_ms`.
    pub fn bucket_end_ms(self, time_ms: u64) -> u64 {
        if self == Self::FOREVER { NEVER_MS } else { (time_ms + 1).next_multiple_of(self.bucket_ms()) }
    }

    /// When records expire whose age is counted from `aging_from_ms`.
    pub fn expiry_ms(self, aging_from_ms: u64) -> u64 {
        aging_from_ms.saturating_add(self.ms).saturating_add(STEADY_LAG_MS)
    }

    /// The times that a UUIDv7 recorded at `now_ms` can believably carry: up to a bucket's span ahead.
    pub fn plausible_key_times(self, now_ms: u64) -> RangeInclusive<u64> {
        EARLIEST_PLAUSIBLE_MS..=now_ms.saturating_add(self.bucket_ms())
    }
}
