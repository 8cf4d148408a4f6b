//! Writing frozen tables out as segments.

use std::sync::Arc;

use super::output::Output;
use super::split::{Split, split};
use crate::engine::view::{Frozen, Layers, Routes, Sealed};
use crate::error::Result;
use crate::segment::{ExpiringWriter, Layout, PersistentWriter, Segment, SegmentInfo};
use crate::table::{ExpiringTable, Stored};

/// How many records ahead of its use a value is prefetched.
const PREFETCH_DISTANCE: usize = 12;

/// Writes the expiring records to an ordered segment, a scattered one, or both. `routes` are those of
/// the ordered segments that exist.
pub(super) fn write_expiring(frozen: &Frozen, routes: &Routes, output: &Output<'_>) -> Result<Vec<Arc<Segment>>> {
    let tables = frozen.tables.expiring.iter();
    let count = tables.clone().map(|table| table.ids().len()).sum();
    // Plain keys take half the memory to sort.
    if tables.clone().all(ExpiringTable::all_plain) {
        let records = tables.flat_map(ExpiringTable::ids).map(|&id| (id, ()));
        return write_split(frozen, split(records, count, routes, output.placement), |()| Stored::default(), output);
    }
    let records = tables.flat_map(ExpiringTable::records);
    write_split(frozen, split(records, count, routes, output.placement), |it| it, output)
}

fn write_split<'a, T: Copy>(
    frozen: &Frozen,
    split: Split<T>,
    stored: impl Fn(T) -> Stored<'a>,
    output: &Output<'_>,
) -> Result<Vec<Arc<Segment>>> {
    let write = |(layout, records): (Layout, Vec<(u128, T)>)| {
        output.write_segment(SegmentInfo::new(layout, frozen.recorded_ms.clone()), |file, info| {
            let mut writer = ExpiringWriter::new(file, info, output.placement, records.len());
            for (index, &(sort_key, value)) in records.iter().enumerate() {
                records.get(index + PREFETCH_DISTANCE).inspect(|ahead| stored(ahead.1).prefetch());
                writer.add(sort_key, stored(value).get())?;
            }
            writer.finish()
        })
    };
    let runs = [(Layout::Ordered, split.ordered), (Layout::Scattered, split.scattered)];
    runs.into_iter().filter(|(_, records)| !records.is_empty()).map(write).collect()
}

/// Writes the persistent records, if there are any. With no older segment, tombstones have nothing to hide
/// and are left out.
pub(super) fn write_persistent(frozen: &Frozen, has_older: bool, output: &Output<'_>) -> Result<Option<Arc<Segment>>> {
    let table = &frozen.tables.persistent;
    let mut records = table.scan(&[]).filter(|(_, value)| value.is_some() || has_older).peekable();
    if records.peek().is_none() {
        return Ok(None);
    }
    let info = SegmentInfo::new(Layout::Persistent, frozen.recorded_ms.clone());
    let segment = output.write_segment(info, |file, info| {
        let mut writer = PersistentWriter::new(file, info, output.placement, table.len());
        records.try_for_each(|(key, value)| writer.add(key, value))?;
        writer.finish()
    });
    segment.map(Some)
}

/// For each bucket, newest first, how many of its live keys have a newer record in `frozen`.
pub(super) fn count_replaced(frozen: &Frozen, sealed: &Sealed) -> Result<Vec<u64>> {
    let mut counts = vec![0; sealed.manifest.buckets.len()];
    for table in &frozen.tables.expiring {
        let hits = Layers::of_segments(&sealed.expiring).find_all(table.replaced())?;
        hits.iter()
            .flatten()
            .filter(|hit| hit.value.is_some())
            .for_each(|hit| counts[sealed.bucket_of(hit.layer)] += 1);
    }
    counts.reverse();
    Ok(counts)
}
