//! Giving imported records the times at which they were first written.
//!
//! They take the usual write path. Their tables get the old times as they are frozen, unless anyone else has
//! committed to them. Whatever else happens, a crash included, only makes the records younger than they are.

use std::ops::RangeInclusive;

use crate::retention::Timeline;

/// When some records were first written, in store time.
#[derive(Clone, Copy)]
pub(crate) struct Dates {
    from_ms: u64,
    to_ms: u64,
}

impl Dates {
    /// For a commit with no expiring records.
    pub const NONE: Self = Self { from_ms: u64::MAX, to_ms: 0 };

    pub(super) fn of_wall_times(wall_ms: RangeInclusive<u64>, time: &Timeline) -> Self {
        let now = time.read();
        // Either clock may be the wrong one, so this goes by the one that makes the records younger.
        let offset_ms = now.wall_offset_ms().min(0);
        let store_ms = |wall_ms: u64| wall_ms.saturating_sub_signed(offset_ms).min(now.store_ms);
        Self { from_ms: store_ms(*wall_ms.start()), to_ms: store_ms(*wall_ms.end()) }
    }

    /// The end of the bucket that the records belong in.
    pub(super) fn bucket_end_ms(self, time: &Timeline) -> u64 {
        let (retention, bucket_ms) = (time.retention, time.retention.bucket_ms());
        // The exporting store's buckets were offset from ours, and may have been much wider.
        let middle_ms = self.from_ms.max(self.to_ms.saturating_sub(bucket_ms)).midpoint(self.to_ms);
        // All records that have expired already share one bucket.
        let expired_ms = time.now_ms().saturating_sub(retention.as_ms()).saturating_sub(bucket_ms);
        retention.bucket_end_ms(middle_ms.max(expired_ms))
    }
}

/// The commits to the active tables that came with dates.
pub(super) struct BackdatedCommits {
    count: u64,
    dates: Dates,
}

impl Default for BackdatedCommits {
    fn default() -> Self {
        Self { count: 0, dates: Dates::NONE }
    }
}

impl BackdatedCommits {
    pub fn add(&mut self, dates: Dates) {
        self.count += 1;
        self.dates = Dates { from_ms: self.dates.from_ms.min(dates.from_ms), to_ms: self.dates.to_ms.max(dates.to_ms) };
    }

    /// The span of their dates, if they have any.
    pub fn span_ms(&self) -> Option<RangeInclusive<u64>> {
        Some(self.dates.from_ms..=self.dates.to_ms).filter(|span| !span.is_empty())
    }

    /// The dates of tables that took `all_commits` commits, if every one of those was backdated.
    pub fn dates_of_tables(&self, all_commits: u64) -> Option<RangeInclusive<u64>> {
        self.span_ms().filter(|_| all_commits == self.count)
    }
}
