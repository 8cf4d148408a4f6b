//! Merging segments of one layout into one, which takes the place of the newest input.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::output::Output;
use crate::engine::view::{Layers, NewestWins, SegmentIndex};
use crate::error::Result;
use crate::key::time_of;
use crate::segment::{ExpiringWriter, PersistentWriter, Segment, SegmentInfo};

/// Merges `inputs`, which are some of `all` the expiring segments. Both are newest first. `check_cancelled` is asked
/// before each record, and its error ends the merge.
pub(super) fn merge_expiring(
    inputs: &[Arc<Segment>],
    all: &[Arc<Segment>],
    output: &Output<'_>,
    check_cancelled: impl Fn() -> Result<()>,
) -> Result<Arc<Segment>> {
    let (layout, placement) = (inputs[0].info.layout, output.placement);
    let passed: Vec<_> = inputs.iter().map(|input| passed_segments(input, &inputs[0], all)).collect();
    let passed: Vec<_> = passed.into_iter().map(|segments| SegmentIndex::new(segments, placement)).collect();
    // A record whose key is in a segment that it passes is out of date, and must not come to hide the newer one.
    let is_outdated = |sort_key, input: usize| -> Result<bool> {
        if passed[input].segments.is_empty() {
            return Ok(false);
        }
        let id = layout.id_of(sort_key, placement);
        Ok(time_of(id).is_some() && Layers::of_segments(&passed[input]).find(id)?.is_some())
    };
    output.write_segment(merged_info(inputs), |file, info| {
        let mut writer = ExpiringWriter::new(file, info, placement, record_count(inputs));
        let mut records = NewestWins::new(inputs.iter().map(|input| input.expiring_records()).collect())?;
        while let Some((sort_key, value, input)) = records.next()? {
            check_cancelled()?;
            if !is_outdated(sort_key, input)? {
                writer.add(sort_key, value)?;
            }
        }
        writer.finish()
    })
}

/// The segments of the other layout that the records of `input` move past, on their way to the place of
/// `newest`, and that may have some of their keys.
fn passed_segments(input: &Segment, newest: &Segment, all: &[Arc<Segment>]) -> Vec<Arc<Segment>> {
    let from_newest = all.iter().skip_while(|it| it.info.number != newest.info.number);
    let between = from_newest.take_while(|it| it.info.number != input.info.number);
    // Only UUIDv7s occur in both layouts.
    let (layout, times) = (input.info.layout, &input.info.key_times_ms);
    let overlaps = |other: &RangeInclusive<u64>| times.start().max(other.start()) <= times.end().min(other.end());
    between.filter(|it| it.info.layout != layout && overlaps(&it.info.key_times_ms)).cloned().collect()
}

/// Merges neighbouring persistent segments, newest first. Tombstones are dropped unless there are older
/// segments for them to hide records in.
pub(super) fn merge_persistent(
    inputs: &[Arc<Segment>],
    has_older: bool,
    output: &Output<'_>,
    check_cancelled: impl Fn() -> Result<()>,
) -> Result<Arc<Segment>> {
    output.write_segment(merged_info(inputs), |file, info| {
        let mut writer = PersistentWriter::new(file, info, output.placement, record_count(inputs));
        let sources = inputs.iter().map(|input| input.persistent_records(&[])).collect::<Result<_>>()?;
        let mut records = NewestWins::new(sources)?;
        while let Some((key, value, _)) = records.next()? {
            check_cancelled()?;
            if value.is_some() || has_older {
                writer.add(key, value)?;
            }
        }
        writer.finish()
    })
}

/// Copies the records of a persistent segment that none of the `newer` ones replaces. There are at most `max_records`.
pub(super) fn rewrite_persistent(
    input: &Arc<Segment>,
    newer: &[Arc<Segment>],
    has_older: bool,
    max_records: usize,
    output: &Output<'_>,
    check_cancelled: impl Fn() -> Result<()>,
) -> Result<Arc<Segment>> {
    output.write_segment(merged_info(std::slice::from_ref(input)), |file, info| {
        let mut writer = PersistentWriter::new(file, info, output.placement, max_records);
        let sources = newer.iter().chain([input]).map(|it| it.persistent_records(&[])).collect::<Result<_>>()?;
        let mut records = NewestWins::new(sources)?;
        while let Some((key, value, source)) = records.next()? {
            check_cancelled()?;
            if source == newer.len() && (value.is_some() || has_older) {
                writer.add(key, value)?;
            }
        }
        writer.finish()
    })
}

fn merged_info(inputs: &[Arc<Segment>]) -> SegmentInfo {
    let recorded = inputs.iter().map(|input| input.info.recorded_ms.clone().into_inner());
    let (from, to) = recorded.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).expect("there are inputs");

    SegmentInfo::new(inputs[0].info.layout, from..=to)
}

fn record_count(inputs: &[Arc<Segment>]) -> usize {
    inputs.iter().map(|input| input.info.records as usize).sum()
}
