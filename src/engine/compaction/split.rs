//! Dividing a table's keys between an ordered and a scattered segment.
//!
//! An ordered segment has no filter: every key whose time falls in its range is searched for in it.
//! So it takes only the densest stretch of time, and a few bad clocks cannot widen its range.

use std::ops::Range;

use super::sort::{sorted, sorted_scattered};
use crate::engine::view::Routes;
use crate::key::{Id, time_of};
use crate::placement::Placement;

/// A seal routes no key time to more ordered segments than this.
const MAX_DEPTH: usize = 4;
/// The dense stretch reaches this many times the width of its core, and a little more, either way.
const REACH: u64 = 4;
const MIN_REACH_MS: u64 = 100;

/// Records under their sort keys, sorted.
pub(super) struct Split<T> {
    pub ordered: Vec<(u128, T)>,
    pub scattered: Vec<(u128, T)>,
}

/// There must be exactly `count` records.
pub(super) fn split<T: Copy + Default>(
    records: impl Iterator<Item = (Id, T)> + Clone,
    count: usize,
    routes: &Routes,
    placement: Placement,
) -> Split<T> {
    let mut ordered = sorted(records.clone().filter(|record| time_of(record.0).is_some()));
    let dense = dense_stretch(&ordered, routes);
    let outliers = ordered[..dense.start].iter().chain(&ordered[dense.end..]).copied();
    let others = records.filter(|record| time_of(record.0).is_none()).chain(outliers);
    let scattered = sorted_scattered(others.map(|(id, value)| (placement.scatter(id), value)), count - dense.len());
    ordered.truncate(dense.end);
    ordered.drain(..dense.start);
    Split { ordered, scattered }
}

fn dense_stretch<T>(records: &[(Id, T)], routes: &Routes) -> Range<usize> {
    let time = |record: &(Id, T)| time_of(record.0).unwrap_or_default();
    // The core is the shortest stretch that holds two fifths of the keys, from a sample of starts.
    let core_keys = records.len() * 2 / 5;
    let starts = (0..records.len() - core_keys).step_by(records.len() / 256 + 1);
    let cores = starts.map(|start| (time(&records[start]), time(&records[start + core_keys])));
    let Some((from, to)) = cores.min_by_key(|(from, to)| to - from) else { return 0..0 };

    let reach = (to - from) * REACH + MIN_REACH_MS;
    let start = records.partition_point(|it| time(it) + reach < from);
    let end = records.partition_point(|it| time(it) <= to + reach);
    let has_room = routes.depth(&(time(&records[start])..=time(&records[end - 1]))) < MAX_DEPTH;
    if has_room { start..end } else { 0..0 }
}
