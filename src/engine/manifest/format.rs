//! The manifest as bytes. `docs/formats.md` specifies them.

use std::ops::RangeInclusive;
use std::path::Path;

use super::{Bucket, MAX_TIME_MS, Manifest};
use crate::codec::{self, HEADER_BYTES, Magic, Reader, Writer};
use crate::error::{Error, Result};
use crate::log::LogInfo;
use crate::retention::{ClockReading, Retention};
use crate::segment::{Layout, SegmentInfo};

const MAGIC: Magic = b"FSEENMAN";

pub(super) fn encode(manifest: &Manifest) -> Vec<u8> {
    let mut out = codec::header(MAGIC);
    let numbers = [
        manifest.seed,
        manifest.retention_ms,
        manifest.written_at.store_ms,
        manifest.written_at.wall_ms,
        manifest.next_file_number,
        manifest.sequence_ceiling,
        manifest.horizon_ms,
    ];
    numbers.into_iter().for_each(|number| out.put_u64(number));
    out.put_list(&manifest.lost_ms, put_range);
    out.push(manifest.persistent_is_stale.into());
    out.put_list(&manifest.buckets, |out, bucket| {
        let numbers = [bucket.end_ms, bucket.aging_from_ms, bucket.newest_key_ms, bucket.keys];
        numbers.into_iter().for_each(|number| out.put_u64(number));
        out.put_list(&bucket.segments, put_segment);
    });
    out.put_list(&manifest.persistent, put_segment);
    out.put_list(&manifest.logs, |out, log| {
        out.put_u64(log.number);
        out.put_u32(log.ordinal);
        out.put_u64(log.bytes);
    });
    out.put_u32(crc32fast::hash(&out));
    out
}

pub(super) fn decode(file: &[u8], path: &Path) -> Result<Manifest> {
    codec::check_header(file, MAGIC, path)?;
    let body = file.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body) == u32::from_le_bytes(**sum));
    let (body, _) = body.ok_or_else(|| Error::damaged(path, "it fails its checksum"))?;
    let manifest = body.get(HEADER_BYTES..).and_then(|fields| read_manifest(Reader(fields)));
    manifest.filter(is_in_range).ok_or_else(|| Error::damaged(path, "its fields are malformed"))
}

fn read_manifest(mut fields: Reader<'_>) -> Option<Manifest> {
    let manifest = Manifest {
        seed: fields.u64()?,
        retention_ms: fields.u64()?,
        written_at: ClockReading { store_ms: fields.u64()?, wall_ms: fields.u64()? },
        next_file_number: fields.u64()?,
        sequence_ceiling: fields.u64()?,
        horizon_ms: fields.u64()?,
        lost_ms: fields.list(read_range)?,
        persistent_is_stale: fields.u8()? != 0,
        buckets: fields.list(read_bucket)?,
        persistent: fields.list(|fields| read_segment(fields).filter(|it| it.layout == Layout::Persistent))?,
        logs: fields
            .list(|fields| Some(LogInfo { number: fields.u64()?, ordinal: fields.u32()?, bytes: fields.u64()? }))?,
    };
    fields.0.is_empty().then_some(manifest)
}

fn read_bucket(fields: &mut Reader<'_>) -> Option<Bucket> {
    Some(Bucket {
        end_ms: fields.u64()?,
        aging_from_ms: fields.u64()?,
        newest_key_ms: fields.u64()?,
        keys: fields.u64()?,
        segments: fields.list(|fields| read_segment(fields).filter(|it| it.layout != Layout::Persistent))?,
    })
}

/// Whether the engine can add these numbers up without an overflow.
fn is_in_range(manifest: &Manifest) -> bool {
    let ClockReading { store_ms, wall_ms } = manifest.written_at;
    let times = manifest.segments().map(|it| *it.recorded_ms.end()).chain([store_ms, wall_ms]);
    let counts = manifest.buckets.iter().map(|it| it.keys).chain(manifest.segments().map(|it| it.bytes));
    let counts = counts.chain(manifest.logs.iter().map(|it| it.bytes)).chain([manifest.next_file_number]);
    Retention::from_ms(manifest.retention_ms).is_some()
        && manifest.sequence_ceiling <= u64::MAX / 4 * 3
        && times.max() <= Some(MAX_TIME_MS)
        && counts.fold(0, u64::saturating_add) <= u64::MAX / 2
        && manifest.segments().all(|it| it.tombstones <= it.records)
}

fn put_range(out: &mut Vec<u8>, range: &RangeInclusive<u64>) {
    out.put_u64(*range.start());
    out.put_u64(*range.end());
}

fn read_range(fields: &mut Reader<'_>) -> Option<RangeInclusive<u64>> {
    Some(fields.u64()?..=fields.u64()?)
}

fn put_segment(out: &mut Vec<u8>, segment: &SegmentInfo) {
    out.put_u64(segment.number);
    out.push(segment.layout as u8);
    [segment.bytes, segment.records, segment.tombstones].into_iter().for_each(|number| out.put_u64(number));
    put_range(out, &segment.key_times_ms);
    out.push(segment.has_keys_without_time.into());
    put_range(out, &segment.recorded_ms);
}

fn read_segment(fields: &mut Reader<'_>) -> Option<SegmentInfo> {
    Some(SegmentInfo {
        number: fields.u64()?,
        layout: *[Layout::Ordered, Layout::Scattered, Layout::Persistent].get(usize::from(fields.u8()?))?,
        bytes: fields.u64()?,
        records: fields.u64()?,
        tombstones: fields.u64()?,
        key_times_ms: read_range(fields)?,
        has_keys_without_time: fields.u8()? != 0,
        recorded_ms: read_range(fields)?,
    })
}
