//! An immutable snapshot of everything outside the active tables, and reading from it.
//!
//! A snapshot has *layers*: its frozen tables and then its segments, each newest first. Of two records
//! for one key, the one in the lower layer wins.

mod count;
mod index;
mod lookup;
mod newest_wins;
mod routes;
mod scan;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub(super) use count::KeySnapshot;
pub(super) use index::SegmentIndex;
pub(super) use lookup::{Hits, Layers};
pub(super) use newest_wins::NewestWins;
pub(super) use routes::Routes;
pub(super) use scan::Page;

use self::lookup::Hit;
use self::scan::PersistentRecords;
use super::manifest::{Bucket, Manifest, RecoveredLogs, expiry};
use crate::commit::{Entry, Value};
use crate::error::{Error, Result};
use crate::key::{Id, KeyTime, time_of};
use crate::placement::Placement;
use crate::retention::{Age, Horizon, NEVER_MS, PlausibleTimes, Timeline};
use crate::segment::Segment;
use crate::table::{ExpiringTable, PersistentTable, Tables};

/// Tables that take no more records and wait to be sealed.
pub(crate) struct Frozen {
    pub tables: Tables,
    pub recorded_ms: RangeInclusive<u64>,
    pub bucket_end_ms: u64,
    /// The ordinal of the last log file that has its records.
    pub last_log: u32,
    newest_key: KeyTime,
}

impl Frozen {
    pub fn new(tables: Tables, recorded_ms: RangeInclusive<u64>, bucket_end_ms: u64, last_log: u32) -> Self {
        let newest_key = tables.expiring.iter().map(ExpiringTable::newest_key).max().unwrap_or_default();
        Self { tables, recorded_ms, bucket_end_ms, last_log, newest_key }
    }

    /// Tables that will never be sealed.
    pub fn for_lookups(tables: Tables) -> Self {
        Self::new(tables, 0..=0, 0, 0)
    }

    /// The bucket that its expiring records would make, without their segments. `recovered_logs` is the manifest's.
    pub(super) fn empty_bucket(&self, recovered_logs: Option<RecoveredLogs>, time: &Timeline) -> Bucket {
        let key_times = self.tables.expiring.iter().flat_map(ExpiringTable::ids).filter_map(|&id| time_of(id));
        let PlausibleTimes { aging_from_ms: from_ms, newest_key_ms, mut key_times } =
            PlausibleTimes::of(key_times, &self.recorded_ms, time);
        let mut age = Age { from_ms, ..Age::default() };
        if let Some(logs) = recovered_logs {
            // Only the wall clock says when the crash was, so the records count from the end of their bucket.
            let latest_ms = time.now_ms() + time.retention.bucket_ms();
            let ended_ms = if self.bucket_end_ms == NEVER_MS { 0 } else { self.bucket_end_ms.min(latest_ms) };
            age = logs.age.inherited_by_replayed(from_ms.max(ended_ms), latest_ms);
            key_times.remove_after(logs.last_key_ms);
        }
        Bucket { end_ms: self.bucket_end_ms, age, newest_key_ms, key_times, ..Bucket::default() }
    }
}

/// One manifest, and its segments mapped.
pub(crate) struct Sealed {
    pub manifest: Manifest,
    pub expiring: SegmentIndex,
    /// Newest first.
    pub persistent: Vec<Arc<Segment>>,
    /// No lookup reads these, but their buckets may come back.
    hidden: Vec<Arc<Segment>>,
    /// The manifest's, with the hidden buckets.
    pub horizon: Horizon,
}

impl Sealed {
    /// `open` must have at least the manifest's segments.
    pub fn new(manifest: Manifest, open: impl IntoIterator<Item = Arc<Segment>>) -> Self {
        let mut open: Vec<_> = open.into_iter().collect();
        open.sort_unstable_by_key(|segment| segment.info.number);
        let find = |number| Arc::clone(&open[open.partition_point(|segment| segment.info.number < number)]);
        let expiring = manifest.expiring_segments().rev().map(|info| find(info.number)).collect();
        let persistent = manifest.persistent.iter().rev().map(|info| find(info.number)).collect();
        let hidden = manifest.hidden_segments().map(|info| find(info.number)).collect();
        let horizon = expiry::visible_horizon(&manifest);
        Self { expiring: SegmentIndex::new(expiring, manifest.placement()), persistent, hidden, horizon, manifest }
    }

    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.expiring.segments.iter().chain(&self.persistent).chain(&self.hidden)
    }

    /// Whether the store may have had a key with this time, and have it no longer.
    #[inline]
    pub fn may_have_dropped(&self, key_time_ms: u64) -> bool {
        self.horizon.covers(key_time_ms) || self.manifest.lost_ms.iter().any(|lost| lost.contains(&key_time_ms))
    }

    /// The times for which [`Self::may_have_dropped`] holds though they are past the horizon's watermark.
    pub fn dropped_beyond_watermark(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.manifest.lost_ms.iter().cloned().chain(self.horizon.beyond_watermark())
    }

    /// When the records of the expiring segment with this rank were written, less the downtime that never was.
    pub fn recorded_ms(&self, rank: usize) -> RangeInclusive<u64> {
        let revoked_ms = self.manifest.buckets[self.bucket_of(rank)].age.revoked_ms;
        let (from_ms, to_ms) = self.expiring.segments[rank].info.recorded_ms.clone().into_inner();
        from_ms.saturating_add(revoked_ms)..=to_ms.saturating_add(revoked_ms)
    }

    /// The index of the bucket that holds the expiring segment with this rank.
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

#[derive(Clone)]
pub(crate) struct View {
    /// Newest first.
    pub frozen: Vec<Arc<Frozen>>,
    pub sealed: Arc<Sealed>,
}

impl View {
    pub fn placement(&self) -> Placement {
        self.sealed.manifest.placement()
    }

    #[inline]
    fn expiring(&self) -> Layers<'_> {
        Layers { frozen: &self.frozen, index: &self.sealed.expiring }
    }

    /// The newest record of a key in the expiring space.
    #[inline]
    pub fn find(&self, id: Id) -> Result<Option<Hit<'_>>> {
        self.expiring().find(id)
    }

    /// [`Self::find`] for many keys.
    pub fn find_all(&self, ids: &[Id]) -> Result<Hits<'_>> {
        self.expiring().find_all(ids)
    }

    /// The newest record of a key in the persistent space.
    pub fn find_persistent(&self, key: &[u8]) -> Result<Entry<'_>> {
        let in_frozen = self.frozen.iter().map(|frozen| Ok(frozen.tables.persistent.get(key)));
        let in_segments = self.sealed.persistent.iter().map(|segment| segment.persistent_entry(key));
        in_frozen.chain(in_segments).find(|entry| !matches!(entry, Ok(Entry::Absent))).unwrap_or(Ok(Entry::Absent))
    }

    /// The persistent space in key order from `from` on, tombstones included, with `active` on top.
    pub fn persistent_records<'a>(
        &'a self,
        active: Option<&'a PersistentTable>,
        from: &[u8],
    ) -> Result<PersistentRecords<'a>> {
        let tables = active.into_iter().chain(self.frozen.iter().map(|frozen| &frozen.tables.persistent));
        scan::persistent_records(tables, &self.sealed.persistent, from)
    }

    /// The layers of the expiring space, oldest first, and when their records were written.
    pub fn layers(&self) -> impl Iterator<Item = (usize, RangeInclusive<u64>)> {
        let frozen = self.frozen.iter().map(|frozen| frozen.recorded_ms.clone()).enumerate();
        let ranks = 0..self.sealed.expiring.segments.len();
        frozen.chain(ranks.map(|rank| (self.frozen.len() + rank, self.sealed.recorded_ms(rank)))).rev()
    }

    /// The keys that have a record in this layer, newest or not.
    pub fn ids_in_layer(&self, layer: usize) -> impl Iterator<Item = Result<Id>> {
        scan::layer_records(self.expiring(), layer).map(|record| record.map(|(id, _)| id))
    }

    pub fn records_in_layer(&self, layer: usize) -> usize {
        match self.frozen.get(layer) {
            Some(frozen) => frozen.tables.expiring.iter().map(|table| table.ids().len()).sum(),
            None => self.sealed.expiring.segments[layer - self.frozen.len()].info.records as usize,
        }
    }

    /// Passes to `visit` the newest record of each expiring key, if `wanted` picks it.
    pub fn for_each_expiring<E: From<Error>>(
        &self,
        wanted: impl Fn(Value<'_>) -> bool,
        mut visit: impl FnMut(Id, Value<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.layers().try_for_each(|(layer, _)| self.for_each_in_layer(layer, &wanted, &mut visit))
    }

    /// [`Self::for_each_expiring`], for the keys whose newest record is in this layer.
    pub fn for_each_in_layer<E: From<Error>>(
        &self,
        layer: usize,
        wanted: impl Fn(Value<'_>) -> bool,
        visit: impl FnMut(Id, Value<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        scan::newest_in_layer(self.expiring(), layer, wanted, visit)
    }
}
