//! Which segments to merge next.

use std::collections::HashSet;

use crate::engine::manifest::Manifest;
use crate::segment::{Layout, SegmentInfo};

const MIN_INPUTS: usize = 4;
const MAX_INPUTS: usize = 24;
/// Ordered segments cost lookups nothing, so they are merged only to keep the number of files down:
/// the small ones that short runs leave, and all of them in a bucket with very many.
const SMALL_BYTES: u64 = 1 << 20;
const MANY_ORDERED: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    /// Any merge that is worth its writes.
    Routine,
    /// Only where so many segments have piled up that sealing must wait.
    Overdue,
}

/// Each worthwhile merge's inputs, oldest first: segments of one layout from one bucket, or from the
/// persistent space. None is `busy`, or older than one that is.
pub(super) fn candidates<'m>(
    manifest: &'m Manifest,
    busy: &HashSet<u64>,
    urgency: Urgency,
) -> Vec<Vec<&'m SegmentInfo>> {
    let idle = |segments: &'m [SegmentInfo], eligible: &dyn Fn(&SegmentInfo) -> bool, layout| {
        let newest_first = segments.iter().rev().filter(|it| it.layout == layout);
        let mut run: Vec<_> = newest_first.take_while(|it| !busy.contains(&it.number) && eligible(it)).collect();
        run.reverse();
        run
    };
    let mut runs = Vec::new();
    let persistent = idle(&manifest.persistent, &|_| true, Layout::Persistent);
    let whole_persistent = persistent.len() == manifest.persistent.len() && holds_much_garbage(&persistent);
    // If the whole does not fit on the disk, the newest tier still may.
    runs.extend(whole_persistent.then(|| (persistent.clone(), true)));
    runs.push((persistent, false));
    for (age, bucket) in manifest.buckets.iter().rev().enumerate() {
        // A bucket that takes no more records ends up with one filter.
        runs.push((idle(&bucket.segments, &|_| true, Layout::Scattered), age > 0));
        let crowded = bucket.segments.len() > MANY_ORDERED;
        runs.push((idle(&bucket.segments, &|it| crowded || it.bytes < SMALL_BYTES, Layout::Ordered), false));
    }
    let min_run = if urgency == Urgency::Overdue { 4 * MIN_INPUTS } else { 2 };
    runs.retain(|(run, _)| run.len() >= min_run);
    let inputs = runs.into_iter().filter_map(|(run, whole)| {
        let first = if whole && urgency == Urgency::Routine { 0 } else { first_of_tier(&run)? };
        Some(run.into_iter().skip(first).take(MAX_INPUTS).collect())
    });
    inputs.collect()
}

/// The oldest segment that the newer ones outweigh twice. Merging from there at least triples it,
/// so a record is rewritten a logarithmic number of times.
fn first_of_tier(run: &[&SegmentInfo]) -> Option<usize> {
    let last_start = run.len().checked_sub(MIN_INPUTS)?;
    (0..=last_start).find(|&first| run[first].bytes * 2 <= bytes(&run[first + 1..]))
}

/// Overwritten and deleted records go only in a merge that includes the oldest segment.
fn holds_much_garbage(persistent: &[&SegmentInfo]) -> bool {
    let Some((oldest, newer)) = persistent.split_first() else { return false };
    let tombstones: u64 = newer.iter().map(|segment| segment.tombstones).sum();
    bytes(newer) >= oldest.bytes || tombstones * 2 >= oldest.records
}

pub(super) fn bytes(segments: &[&SegmentInfo]) -> u64 {
    segments.iter().map(|segment| segment.bytes).sum()
}
