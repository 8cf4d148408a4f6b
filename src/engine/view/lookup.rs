//! Finding expiring keys in frozen tables and segments.

use std::sync::Arc;

use super::Frozen;
use super::index::SegmentIndex;
use crate::commit::Value;
use crate::error::Result;
use crate::key::{Id, KeyTime, time_of};
use crate::segment::{FilterProbe, Search, search_all};

/// Keys that go through each step of a lookup together, so that their cache misses overlap.
const GROUP: usize = 32;

/// A record, and the layer that it was found in.
#[derive(Clone, Copy)]
pub(crate) struct Hit<'a> {
    pub layer: usize,
    pub value: Value<'a>,
}

/// The newest record of each key of a batch. Most keys have none, and take four bytes here.
pub(crate) struct Hits<'a> {
    /// For each key, one more than the index of its hit, or zero.
    places: Vec<u32>,
    found: Vec<Hit<'a>>,
}

impl<'a> Hits<'a> {
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<Hit<'a>> {
        self.places[index].checked_sub(1).map(|place| self.found[place as usize])
    }

    pub fn iter(&self) -> impl Iterator<Item = Option<Hit<'a>>> {
        (0..self.places.len()).map(|index| self.get(index))
    }

    #[inline]
    fn offer(&mut self, index: usize, hit: Hit<'a>) {
        if self.get(index).is_none_or(|known| hit.layer < known.layer) {
            self.found.push(hit);
            self.places[index] = self.found.len() as u32;
        }
    }
}

/// The layers of the expiring space, each newest first.
#[derive(Clone, Copy)]
pub(crate) struct Layers<'a> {
    pub frozen: &'a [Arc<Frozen>],
    pub index: &'a SegmentIndex,
}

impl<'a> Layers<'a> {
    pub fn of_segments(index: &'a SegmentIndex) -> Self {
        Self { frozen: &[], index }
    }

    /// The newest record of one key.
    #[inline]
    pub fn find(self, id: Id) -> Result<Option<Hit<'a>>> {
        let mut newest: Option<Hit<'_>> = None;
        // The fast path: a fresh UUIDv7 is newer than all that is here.
        if KeyTime::of(id) <= self.newest_key() {
            let offer = |_, hit| newest = newest.into_iter().chain([hit]).min_by_key(|hit| hit.layer);
            let mut finder = Finder { layers: self, offer, searches: Vec::new() };
            finder.probe::<1>(&[id], &[0])?;
            finder.search()?;
        }
        Ok(newest)
    }

    /// The newest record of each key.
    pub fn find_all(self, ids: &[Id]) -> Result<Hits<'a>> {
        let mut hits = Hits { places: vec![0; ids.len()], found: Vec::new() };
        let mut finder = Finder { layers: self, offer: |index, hit| hits.offer(index, hit), searches: Vec::new() };
        let (newest, mut group, mut len) = (self.newest_key(), [0; GROUP], 0);
        for (index, &id) in ids.iter().enumerate() {
            group[len] = index;
            len += usize::from(KeyTime::of(id) <= newest);
            if len == GROUP || index + 1 == ids.len() {
                finder.probe::<GROUP>(ids, &group[..std::mem::take(&mut len)])?;
                if finder.searches.len() >= GROUP {
                    finder.search()?;
                }
            }
        }
        finder.search()?;
        Ok(hits)
    }

    #[inline]
    fn newest_key(self) -> KeyTime {
        self.frozen.iter().map(|frozen| frozen.newest_key).fold(self.index.newest_key, KeyTime::max)
    }
}

struct Finder<'a, F> {
    layers: Layers<'a>,
    /// Takes each record that is found, with its key's index.
    offer: F,
    /// Each is tagged with its key's index and its segment's layer.
    searches: Vec<Search<'a, (usize, usize)>>,
}

impl<'a, F: FnMut(usize, Hit<'a>)> Finder<'a, F> {
    /// Looks for up to `N` of the keys in the frozen tables, and queues a search of each segment
    /// that may hold one.
    fn probe<const N: usize>(&mut self, ids: &[Id], group: &[usize]) -> Result<()> {
        let (Layers { frozen, index: sealed }, placement) = (self.layers, self.layers.index.placement);
        let keys = group.iter().map(|&index| (index, ids[index]));
        let may_hold = |frozen: &Frozen, id| KeyTime::of(id) <= frozen.newest_key;
        for frozen in frozen {
            for (_, id) in keys.clone().filter(|&(_, id)| may_hold(frozen, id)) {
                let hash = placement.hash(id);
                frozen.tables.stripe(hash).prefetch(id, hash);
            }
        }
        if !sealed.scattered_ranks.is_empty() {
            self.probe_filters::<N>(ids, group)?;
        }
        for (index, id) in keys.clone() {
            for &rank in time_of(id).map_or(&[][..], |time| sealed.routes.at(time)) {
                self.searches.push(Search::new(&sealed.segments[rank], id, (index, frozen.len() + rank))?);
            }
        }
        for (layer, frozen) in frozen.iter().enumerate() {
            for (index, id) in keys.clone().filter(|&(_, id)| may_hold(frozen, id)) {
                let hash = placement.hash(id);
                if let Some(value) = frozen.tables.stripe(hash).get(id, hash).record() {
                    (self.offer)(index, Hit { layer, value });
                }
            }
        }
        Ok(())
    }

    fn probe_filters<const N: usize>(&mut self, ids: &[Id], group: &[usize]) -> Result<()> {
        let (Layers { frozen, index: sealed }, placement) = (self.layers, self.layers.index.placement);
        let mut probes = [(None, FilterProbe::default()); N];
        for (probe, &index) in probes.iter_mut().zip(group) {
            *probe = (time_of(ids[index]), FilterProbe::new(placement.scatter(ids[index])));
        }
        let probes = &probes[..group.len()];
        let segments = sealed.scattered_ranks.iter().map(|&rank| (frozen.len() + rank, &*sealed.segments[rank]));
        for (_, segment) in segments.clone() {
            let filter = segment.filter();
            probes.iter().filter(|(time, _)| segment.info.may_hold(*time)).for_each(|it| filter.prefetch(&it.1));
        }
        for (layer, segment) in segments {
            let filter = segment.filter();
            for ((time, probe), &index) in probes.iter().zip(group) {
                if segment.info.may_hold(*time) && filter.admits(probe)? {
                    self.searches.push(Search::new(segment, placement.scatter(ids[index]), (index, layer))?);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn search(&mut self) -> Result<()> {
        if self.searches.is_empty() {
            return Ok(());
        }
        search_all(&mut self.searches, |(index, layer), value| (self.offer)(index, Hit { layer, value }))
    }
}
