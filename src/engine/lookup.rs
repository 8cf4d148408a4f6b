//! Finding timed keys in a view.

use super::view::{Frozen, View};
use crate::commit::Value;
use crate::error::Result;
use crate::key::{Id, KeyTime, time_of};
use crate::segment::{FilterProbe, Search, search_all};

/// Keys that go through each step of a lookup together, so that their cache misses overlap.
pub(super) const GROUP: usize = 32;

/// A record, and the layer that it was found in: frozen tables, then segments, each newest first.
#[derive(Clone, Copy)]
pub(crate) struct Hit<'a> {
    pub layer: usize,
    pub value: Value<'a>,
}

impl View {
    /// The newest record of one key.
    #[inline]
    pub fn find(&self, id: Id) -> Result<Option<Hit<'_>>> {
        let mut hit = [None];
        // The fast path: a fresh UUIDv7 is newer than all that is here.
        if KeyTime::of(id) <= self.newest_key() {
            let mut finder = Finder { view: self, hits: &mut hit, searches: Vec::new() };
            finder.probe::<1>(&[id], &[0])?;
            finder.search()?;
        }
        Ok(hit[0])
    }

    /// The newest record of each key.
    pub fn find_all(&self, ids: &[Id]) -> Result<Vec<Option<Hit<'_>>>> {
        let mut hits = vec![None; ids.len()];
        let mut finder = Finder { view: self, hits: &mut hits, searches: Vec::new() };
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
    fn newest_key(&self) -> KeyTime {
        self.frozen.iter().map(|frozen| frozen.newest_key).fold(self.sealed.newest_key, KeyTime::max)
    }
}

struct Finder<'a, 'h> {
    view: &'a View,
    hits: &'h mut [Option<Hit<'a>>],
    /// Each is tagged with its key's index and its segment's layer.
    searches: Vec<Search<'a, (usize, usize)>>,
}

impl<'a> Finder<'a, '_> {
    /// Looks for up to `N` of the keys in the frozen tables, and queues a search of each segment
    /// that may hold one.
    fn probe<const N: usize>(&mut self, ids: &[Id], group: &[usize]) -> Result<()> {
        let (View { frozen, sealed }, placement) = (self.view, self.view.placement());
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
                self.searches.push(Search::new(&sealed.timed[rank], id, (index, frozen.len() + rank))?);
            }
        }
        for (layer, frozen) in frozen.iter().enumerate() {
            for (index, id) in keys.clone().filter(|&(_, id)| may_hold(frozen, id)) {
                let hash = placement.hash(id);
                if let Some(value) = frozen.tables.stripe(hash).get(id, hash) {
                    offer(self.hits, (index, layer), value);
                }
            }
        }
        Ok(())
    }

    fn probe_filters<const N: usize>(&mut self, ids: &[Id], group: &[usize]) -> Result<()> {
        let (View { frozen, sealed }, placement) = (self.view, self.view.placement());
        let mut probes = [(None, FilterProbe::default()); N];
        for (probe, &index) in probes.iter_mut().zip(group) {
            *probe = (time_of(ids[index]), FilterProbe::new(placement.scatter(ids[index])));
        }
        let probes = &probes[..group.len()];
        let segments = sealed.scattered_ranks.iter().map(|&rank| (frozen.len() + rank, &*sealed.timed[rank]));
        for (_, segment) in segments.clone() {
            let filter = segment.filter();
            probes.iter().filter(|(time, _)| segment.info.may_hold(*time)).for_each(|it| filter.prefetch(it.1));
        }
        for (layer, segment) in segments {
            let filter = segment.filter();
            for (&(time, probe), &index) in probes.iter().zip(group) {
                if segment.info.may_hold(time) && filter.admits(probe)? {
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
        search_all(&mut self.searches, |tag, value| offer(self.hits, tag, value))
    }
}

#[inline]
fn offer<'a>(hits: &mut [Option<Hit<'a>>], (index, layer): (usize, usize), value: Value<'a>) {
    if hits[index].is_none_or(|hit| layer < hit.layer) {
        hits[index] = Some(Hit { layer, value });
    }
}
