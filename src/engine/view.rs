//! A snapshot of everything outside the active tables.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::manifest::Manifest;
use super::routes::Routes;
use crate::commit::Value;
use crate::error::Result;
use crate::key::{EARLIEST_PLAUSIBLE_MS, KeyTime};
use crate::placement::Placement;
use crate::segment::{Layout, Segment};
use crate::table::{Tables, TimedTable};

/// Tables that take no more records and wait to be sealed.
pub(crate) struct Frozen {
    pub tables: Tables,
    pub recorded_ms: RangeInclusive<u64>,
    pub bucket_end_ms: u64,
    /// The last log file with its records.
    pub last_log: u32,
    pub(super) newest_key: KeyTime,
}

impl Frozen {
    pub fn new(tables: Tables, recorded_ms: RangeInclusive<u64>, bucket_end_ms: u64, last_log: u32) -> Self {
        let newest_key = tables.timed.iter().map(TimedTable::newest_key).max().unwrap_or_default();
        Self { tables, recorded_ms, bucket_end_ms, last_log, newest_key }
    }

    /// Tables that will never be sealed.
    pub fn for_lookups(tables: Tables) -> Self {
        Self::new(tables, 0..=0, 0, 0)
    }
}

#[derive(Clone)]
pub(crate) struct View {
    /// Newest first.
    pub frozen: Vec<Arc<Frozen>>,
    pub sealed: Arc<Sealed>,
}

/// The segments that one manifest lists.
pub(crate) struct Sealed {
    pub manifest: Manifest,
    /// Newest first. A segment's index here is its rank.
    pub timed: Vec<Arc<Segment>>,
    /// Newest first.
    pub kept: Vec<Arc<Segment>>,
    pub routes: Routes,
    pub(super) scattered_ranks: Vec<usize>,
    pub(super) newest_key: KeyTime,
}

impl Sealed {
    /// `open` holds at least the manifest's segments.
    pub fn new(manifest: Manifest, open: impl IntoIterator<Item = Arc<Segment>>) -> Self {
        let mut open: Vec<_> = open.into_iter().collect();
        open.sort_unstable_by_key(|segment| segment.info.number);
        let find = |number| Arc::clone(&open[open.partition_point(|segment| segment.info.number < number)]);
        let timed: Vec<_> = manifest.timed_segments().rev().map(|info| find(info.number)).collect();
        let kept = manifest.kept.iter().rev().map(|info| find(info.number)).collect();
        let ranked = |layout| timed.iter().enumerate().filter(move |(_, segment)| segment.info.layout == layout);
        let routes = Routes::new(ranked(Layout::Ordered).map(|(rank, it)| (rank, it.info.key_times_ms.clone())));
        let scattered_ranks = ranked(Layout::Scattered).map(|(rank, _)| rank).collect();
        let newest_key = timed.iter().map(|it| KeyTime::at(*it.info.key_times_ms.end())).max().unwrap_or_default();
        Self { manifest, timed, kept, routes, scattered_ranks, newest_key }
    }

    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.timed.iter().chain(&self.kept)
    }

    /// Whether the store may have had a key with this time and have it no longer.
    #[inline]
    pub fn may_have_dropped(&self, key_time_ms: u64) -> bool {
        (EARLIEST_PLAUSIBLE_MS..=self.manifest.horizon_ms).contains(&key_time_ms)
            || self.manifest.lost_ms.iter().any(|lost| lost.contains(&key_time_ms))
    }

    /// The index of the bucket that holds the segment with this rank.
    pub fn bucket_of(&self, rank: usize) -> usize {
        let mut newer_segments = 0;
        let mut buckets = self.manifest.buckets.iter();
        let found = buckets.rposition(|bucket| {
            newer_segments += bucket.segments.len();
            rank < newer_segments
        });
        found.expect("the rank is in range")
    }
}

impl View {
    pub fn of(sealed: Arc<Sealed>) -> Self {
        Self { frozen: Vec::new(), sealed }
    }

    pub fn placement(&self) -> Placement {
        self.sealed.manifest.placement()
    }

    /// The newest record of a key in the kept space.
    pub fn find_kept(&self, key: &[u8]) -> Result<Value<'_>> {
        if let Some(value) = self.frozen.iter().find_map(|frozen| frozen.tables.kept.get(key)) {
            return Ok(value);
        }
        let newest = self.sealed.kept.iter().find_map(|segment| segment.kept_value(key).transpose());
        Ok(newest.transpose()?.flatten())
    }
}
