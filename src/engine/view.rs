//! A snapshot of everything outside the active tables, and lookups in it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::manifest::Manifest;
use super::routes::Routes;
use crate::commit::Value;
use crate::error::Result;
use crate::key::{EARLIEST_PLAUSIBLE_MS, Id, time_of};
use crate::placement::Placement;
use crate::segment::{FilterProbe, Layout, Search, Segment, search_all};
use crate::table::{Tables, TimedTable};

/// Keys that go through each step of a lookup together, so that their cache misses overlap.
const GROUP: usize = 32;

/// Tables that take no more records and wait to be sealed.
pub(crate) struct Frozen {
    pub tables: Tables,
    pub recorded_ms: RangeInclusive<u64>,
    pub bucket_end_ms: u64,
    /// The last log file with its records.
    pub last_log: u32,
    newest_key_ms: Option<u64>,
}

impl Frozen {
    pub fn new(tables: Tables, recorded_ms: RangeInclusive<u64>, bucket_end_ms: u64, last_log: u32) -> Self {
        let newest_key_ms = tables.timed.iter().map(TimedTable::newest_key_ms).max().flatten();
        Self { tables, recorded_ms, bucket_end_ms, last_log, newest_key_ms }
    }
}

/// A record, and the layer that it was found in: frozen tables, then segments, each newest first.
#[derive(Clone, Copy)]
pub(crate) struct Hit<'a> {
    pub layer: usize,
    pub value: Value<'a>,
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
    scattered_ranks: Vec<usize>,
    newest_key_ms: Option<u64>,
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
        let newest_key_ms = timed.iter().map(|segment| *segment.info.key_times_ms.end()).max();
        Self { manifest, timed, kept, routes, scattered_ranks, newest_key_ms }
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

    /// Passes every record of the keys to `found`, with the key's index and the segment's rank.
    fn search<'a>(&'a self, ids: &[Id], mut found: impl FnMut((usize, usize), Value<'a>)) -> Result<()> {
        let mut searches = Vec::new();
        for (first, group) in (0..).step_by(GROUP).zip(ids.chunks(GROUP)) {
            for (index, &id) in (first..).zip(group) {
                for &rank in time_of(id).map_or(&[][..], |time| self.routes.at(time)) {
                    searches.push(Search::new(&self.timed[rank], id, (index, rank))?);
                }
            }
            if !self.scattered_ranks.is_empty() {
                self.probe_filters(first, group, &mut searches)?;
            }
            if searches.len() >= GROUP {
                search_all(&mut searches, &mut found)?;
            }
        }
        if searches.is_empty() { Ok(()) } else { search_all(&mut searches, found) }
    }

    fn probe_filters<'a>(
        &'a self,
        first: usize,
        group: &[Id],
        searches: &mut Vec<Search<'a, (usize, usize)>>,
    ) -> Result<()> {
        let placement = self.manifest.placement();
        let mut probes = [(None, FilterProbe::default()); GROUP];
        for (probe, &id) in probes.iter_mut().zip(group) {
            *probe = (time_of(id), FilterProbe::new(placement.scatter(id)));
        }
        let probes = &probes[..group.len()];
        let segments = self.scattered_ranks.iter().map(|&rank| (rank, &*self.timed[rank]));
        for (_, segment) in segments.clone() {
            for &(_, probe) in probes.iter().filter(|(time, _)| segment.info.may_hold(*time)) {
                segment.prefetch_filter(probe);
            }
        }
        for (rank, segment) in segments {
            for (offset, &(time, probe)) in probes.iter().enumerate() {
                if segment.info.may_hold(time) && segment.filter_admits(probe)? {
                    searches.push(Search::new(segment, placement.scatter(group[offset]), (first + offset, rank))?);
                }
            }
        }
        Ok(())
    }
}

impl View {
    pub fn of(sealed: Arc<Sealed>) -> Self {
        Self { frozen: Vec::new(), sealed }
    }

    pub fn placement(&self) -> Placement {
        self.sealed.manifest.placement()
    }

    /// The newest record of one key.
    #[inline]
    pub fn find(&self, id: Id) -> Result<Option<Hit<'_>>> {
        // The fast path: a fresh UUIDv7 is newer than all that is here.
        let time = time_of(id);
        if time > self.sealed.newest_key_ms && self.frozen.iter().all(|frozen| time > frozen.newest_key_ms) {
            return Ok(None);
        }
        let mut hit = [None];
        self.find_into(&[id], &mut hit)?;
        Ok(hit[0])
    }

    /// The newest record of each key.
    pub fn find_all(&self, ids: &[Id]) -> Result<Vec<Option<Hit<'_>>>> {
        let mut hits = vec![None; ids.len()];
        self.find_into(ids, &mut hits)?;
        Ok(hits)
    }

    fn find_into<'a>(&'a self, ids: &[Id], hits: &mut [Option<Hit<'a>>]) -> Result<()> {
        let mut offer = |index: usize, layer, value| {
            if hits[index].is_none_or(|hit| layer < hit.layer) {
                hits[index] = Some(Hit { layer, value });
            }
        };
        let placement = self.placement();
        for (layer, frozen) in self.frozen.iter().enumerate() {
            for (first, group) in (0..).step_by(GROUP).zip(ids.chunks(GROUP)) {
                let candidates = (first..).zip(group).filter(|&(_, &id)| time_of(id) <= frozen.newest_key_ms);
                let hashed = candidates.map(|(index, &id)| (index, id, placement.hash(id)));
                hashed.clone().for_each(|(.., hash)| frozen.tables.stripe(hash).prefetch(hash));
                for (index, id, hash) in hashed {
                    if let Some(value) = frozen.tables.stripe(hash).get(id, hash) {
                        offer(index, layer, value);
                    }
                }
            }
        }
        self.sealed.search(ids, |(index, rank), value| offer(index, self.frozen.len() + rank, value))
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
