//! Giving imported records the times at which they were first made.
//!
//! They take the usual write path, and their tables are dated as they are frozen, unless anyone else
//! has committed to them. Whatever else happens, a crash included, only makes them younger than they are.

use std::ops::RangeInclusive;

use super::Engine;
use super::stripes::Stripes;
use super::txn::{Halt, Txn};
use crate::commit::Commit;

/// When some records were made, in store time.
#[derive(Clone, Copy)]
pub(crate) struct Dates {
    from_ms: u64,
    to_ms: u64,
}

impl Dates {
    /// For a commit with no timed records.
    pub const NONE: Self = Self { from_ms: u64::MAX, to_ms: 0 };

    pub(super) fn range(self) -> RangeInclusive<u64> {
        self.from_ms..=self.to_ms
    }
}

/// The commits to the active tables that came with dates.
pub(super) struct Backdated {
    commits: u64,
    dates: Dates,
}

impl Default for Backdated {
    fn default() -> Self {
        Self { commits: 0, dates: Dates::NONE }
    }
}

impl Engine {
    /// Prepares for records that were made between these times of the wall clock.
    pub fn prepare_backdating(&self, wall_ms: RangeInclusive<u64>) -> Dates {
        let (time, now_ms) = (&self.time, self.time.now_ms());
        // Either clock may be the wrong one, so this goes by the one that makes the records younger.
        let offset_ms = time.wall_offset_ms().min(0);
        let store_ms = |wall_ms: u64| wall_ms.saturating_sub_signed(offset_ms).min(now_ms);
        let (from_ms, to_ms) = (store_ms(*wall_ms.start()), store_ms(*wall_ms.end()));
        // Their store's buckets lay a little off ours, and may have been much wider.
        let middle_ms = from_ms.max(to_ms.saturating_sub(time.bucket_ms())).midpoint(to_ms);
        // All that has aged out shares one.
        let aged_out_ms = now_ms.saturating_sub(time.retention_ms).saturating_sub(time.bucket_ms());
        let end_ms = time.bucket_end_ms(middle_ms.max(aged_out_ms));

        let mut intake = self.intake.lock();
        let sealed_end_ms = self.view().sealed.manifest.buckets.last().map_or(0, |bucket| bucket.end_ms);
        intake.newest_bucket_end_ms = intake.newest_bucket_end_ms.max(sealed_end_ms.min(time.bucket_end_ms(now_ms)));
        // Buckets drop in order, so records that are older than the newest bucket join it.
        if end_ms > intake.newest_bucket_end_ms {
            self.end_period(&mut intake);
            intake.newest_bucket_end_ms = intake.newest_bucket_end_ms.max(end_ms);
        }
        Dates { from_ms, to_ms }
    }

    /// Freezes tables with dates before the current bucket, before another commit takes those away.
    pub fn end_backdating(&self) {
        let mut intake = self.intake.lock();
        let dates = self.backdated.lock().dates.range();
        if !dates.is_empty() && self.time.bucket_end_ms(*dates.end()) < self.time.bucket_end_ms(self.time.now_ms()) {
            self.end_period(&mut intake);
        }
    }

    /// The dates of the tables that are being frozen, if every commit to them had some.
    pub(super) fn take_dates(&self) -> Option<Dates> {
        let Backdated { commits, dates } = std::mem::take(&mut *self.backdated.lock());
        (self.log.take_commit_count() == commits && !dates.range().is_empty()).then_some(dates)
    }
}

impl<S: Stripes> Txn<'_, S> {
    /// [`Self::commit`], for records that were made earlier.
    pub fn commit_backdated(&mut self, commit: Commit<'_>, dates: Dates) -> Result<(), Halt> {
        self.commit(commit)?;
        let Backdated { commits, dates: all } = &mut *self.engine.backdated.lock();
        *commits += 1;
        *all = Dates { from_ms: all.from_ms.min(dates.from_ms), to_ms: all.to_ms.max(dates.to_ms) };
        Ok(())
    }
}
