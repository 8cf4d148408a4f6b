//! Dividing a table's keys between an ordered and a scattered segment.
//!
//! An ordered segment has no filter: every key whose time falls in its range is searched for in it.
//! So it takes only the densest stretch of time, and a few bad clocks cannot widen its range.

use std::ops::Range;

use super::routes::Routes;
use crate::key::{Id, time_of};
use crate::placement::Placement;

/// A seal routes no key time to more ordered segments than this.
const MAX_DEPTH: usize = 4;
/// The dense stretch reaches this many times the width of its core, and a little more, either way.
const REACH: u64 = 4;
const MIN_REACH_MS: u64 = 100;

/// Sort keys, sorted.
pub(super) struct Split {
    pub ordered: Vec<u128>,
    pub scattered: Vec<u128>,
}

pub(super) fn split(ids: impl Iterator<Item = Id>, count: usize, routes: &Routes, placement: Placement) -> Split {
    let (mut ordered, mut scattered) = (Vec::with_capacity(count), Vec::with_capacity(count));
    ids.for_each(|id| match time_of(id) {
        Some(_) => ordered.push(id),
        None => scattered.push(placement.scatter(id)),
    });
    ordered.sort_unstable();
    let dense = dense_stretch(&ordered, routes);
    scattered.extend(ordered.drain(dense.end..).map(|id| placement.scatter(id)));
    scattered.extend(ordered.drain(..dense.start).map(|id| placement.scatter(id)));
    scattered.sort_unstable();
    Split { ordered, scattered }
}

fn dense_stretch(sorted: &[Id], routes: &Routes) -> Range<usize> {
    let time = |id: &Id| time_of(*id).unwrap_or_default();
    // The core is the shortest stretch that holds two fifths of the keys, from a sample of starts.
    let core_keys = sorted.len() * 2 / 5;
    let starts = (0..sorted.len() - core_keys).step_by(sorted.len() / 256 + 1);
    let cores = starts.map(|start| (time(&sorted[start]), time(&sorted[start + core_keys])));
    let Some((from, to)) = cores.min_by_key(|(from, to)| to - from) else { return 0..0 };

    let reach = (to - from) * REACH + MIN_REACH_MS;
    let start = sorted.partition_point(|id| time(id) + reach < from);
    let end = sorted.partition_point(|id| time(id) <= to + reach);
    let has_room = routes.depth(&(time(&sorted[start])..=time(&sorted[end - 1]))) < MAX_DEPTH;
    if has_room { start..end } else { 0..0 }
}
