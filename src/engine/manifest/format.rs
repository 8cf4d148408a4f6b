//! The manifest as bytes. `docs/formats.md` specifies them.

use std::ops::RangeInclusive;
use std::path::Path;

use super::{Bucket, MAX_TIME_MS, Manifest, RecoveredLogs, expiry};
use crate::codec::{self, HEADER_BYTES, Magic, Reader, Writer};
use crate::error::{Error, Result};
use crate::key::EARLIEST_PLAUSIBLE_MS;
use crate::log::LogInfo;
use crate::retention::{Age, ClockReading, Horizon, KeyTimes, Retention};
use crate::segment::{Layout, SegmentInfo};

const MAGIC: Magic = b"FSEENMAN";

pub(super) fn encode(manifest: &Manifest) -> Vec<u8> {
    let Manifest { written_at, horizon, clock_steps, .. } = manifest;
    let mut out = codec::header(MAGIC);
    put_numbers(&mut out, [manifest.seed, manifest.retention_ms, written_at.store_ms, written_at.wall_ms]);
    put_numbers(&mut out, [manifest.next_file_number, manifest.sequence_ceiling, horizon.watermark_ms]);
    out.put_list(&manifest.lost_ms, put_range);
    out.push(manifest.persistent_is_stale.into());
    out.put_list(&manifest.buckets, put_bucket);
    out.put_list(&manifest.persistent, put_segment);
    out.put_list(&manifest.logs, |out, log| {
        out.put_u64(log.number);
        out.put_u32(log.ordinal);
        out.put_u64(log.bytes);
    });

    out.put_list(&manifest.hidden, put_bucket);
    out.put_list(manifest.recovered_logs.as_slice(), |out, logs| {
        put_downtime(out, logs.age);
        out.put_u64(logs.last_key_ms);
    });
    put_numbers(&mut out, [horizon.newest_dropped_ms, clock_steps.largest_jump_ms]);
    out.put_list(horizon.dropped.ranges(), put_range);
    out.put_list(&clock_steps.setbacks_ms, |out, &setback_ms| out.put_u64(setback_ms));
    out.put_u32(crc32fast::hash(&out));
    out
}

pub(super) fn decode(file: &[u8], path: &Path) -> Result<Manifest> {
    let version = codec::check_header(file, MAGIC, path)?;
    let body = file.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body) == u32::from_le_bytes(**sum));
    let (body, _) = body.ok_or_else(|| Error::damaged(path, "it fails its checksum"))?;
    let manifest = body.get(HEADER_BYTES..).and_then(|fields| read_manifest(Reader(fields), version));
    let mut manifest = manifest.filter(is_in_range).ok_or_else(|| Error::damaged(path, "its fields are malformed"))?;
    if version == 1 {
        upgrade_from_version_1(&mut manifest);
    }
    Ok(manifest)
}

fn read_manifest(mut fields: Reader<'_>, version: u32) -> Option<Manifest> {
    let mut manifest = Manifest {
        seed: fields.u64()?,
        retention_ms: fields.u64()?,
        written_at: ClockReading { store_ms: fields.u64()?, wall_ms: fields.u64()? },
        next_file_number: fields.u64()?,
        sequence_ceiling: fields.u64()?,
        horizon: Horizon { watermark_ms: fields.u64()?, ..Horizon::default() },
        lost_ms: fields.list(read_range)?,
        persistent_is_stale: fields.u8()? != 0,
        buckets: fields.list(|fields| read_bucket(fields, version))?,
        persistent: fields.list(|fields| read_segment(fields).filter(|it| it.layout == Layout::Persistent))?,
        logs: fields
            .list(|fields| Some(LogInfo { number: fields.u64()?, ordinal: fields.u32()?, bytes: fields.u64()? }))?,
        ..Manifest::default()
    };
    if version >= 2 {
        manifest.hidden = fields.list(|fields| read_bucket(fields, version))?;
        let recovered_logs = |fields: &mut Reader<'_>| {
            Some(RecoveredLogs { age: read_downtime(fields, 0)?, last_key_ms: fields.u64()? })
        };
        manifest.recovered_logs = fields.list(recovered_logs)?.pop();
        manifest.horizon.newest_dropped_ms = fields.u64()?;
        manifest.clock_steps.largest_jump_ms = fields.u64()?;
        manifest.horizon.dropped = KeyTimes::of(fields.list(read_range)?, 0);
        manifest.clock_steps.setbacks_ms = fields.list(Reader::u64)?;
    }
    fields.0.is_empty().then_some(manifest)
}

/// Version 1 had one number for the horizon, and knew a bucket's key times only by its segments.
fn upgrade_from_version_1(manifest: &mut Manifest) {
    let (now, bucket_ms) = (manifest.written_at, manifest.retention().bucket_ms());
    let newest_dropped_ms = std::mem::take(&mut manifest.horizon).watermark_ms;
    manifest.horizon.import(newest_dropped_ms, now, manifest.retention());
    for bucket in &mut manifest.buckets {
        let times = bucket.segments.iter().map(|segment| &segment.key_times_ms);
        let plausible = times.map(|it| EARLIEST_PLAUSIBLE_MS.max(*it.start())..=bucket.newest_key_ms.min(*it.end()));
        bucket.key_times = KeyTimes::of(plausible, bucket_ms);
    }
    // Store time is ahead of the wall clock by the steps back that the store has seen.
    let setback_ms = now.store_ms.saturating_sub(now.wall_ms);
    if setback_ms > bucket_ms {
        manifest.clock_steps.note_setback(setback_ms);
        manifest.horizon.retreat(now, manifest.retention());
        expiry::forget_future_key_times(manifest);
    }
}

/// Whether the engine can add these numbers up without an overflow.
fn is_in_range(manifest: &Manifest) -> bool {
    let ClockReading { store_ms, wall_ms } = manifest.written_at;
    let times = manifest.segments().map(|it| *it.recorded_ms.end()).chain([store_ms, wall_ms]);
    let counts = manifest.all_buckets().map(|it| it.keys).chain(manifest.segments().map(|it| it.bytes));
    let counts = counts.chain(manifest.logs.iter().map(|it| it.bytes)).chain([manifest.next_file_number]);
    Retention::from_ms(manifest.retention_ms).is_some()
        && manifest.sequence_ceiling <= u64::MAX / 4 * 3
        && times.max() <= Some(MAX_TIME_MS)
        && counts.fold(0, u64::saturating_add) <= u64::MAX / 2
        && manifest.segments().all(|it| it.tombstones <= it.records)
}

fn put_numbers<const N: usize>(out: &mut Vec<u8>, numbers: [u64; N]) {
    numbers.into_iter().for_each(|number| out.put_u64(number));
}

fn put_bucket(out: &mut Vec<u8>, bucket: &Bucket) {
    put_numbers(out, [bucket.end_ms, bucket.age.from_ms, bucket.newest_key_ms, bucket.keys]);
    out.put_list(&bucket.segments, put_segment);
    put_downtime(out, bucket.age);
    out.put_list(bucket.key_times.ranges(), put_range);
}

fn read_bucket(fields: &mut Reader<'_>, version: u32) -> Option<Bucket> {
    let mut bucket = Bucket {
        end_ms: fields.u64()?,
        age: Age { from_ms: fields.u64()?, ..Age::default() },
        newest_key_ms: fields.u64()?,
        keys: fields.u64()?,
        segments: fields.list(|fields| read_segment(fields).filter(|it| it.layout != Layout::Persistent))?,
        key_times: KeyTimes::default(),
    };
    if version >= 2 {
        bucket.age = read_downtime(fields, bucket.age.from_ms)?;
        bucket.key_times = KeyTimes::of(fields.list(read_range)?, 0);
    }
    Some(bucket)
}

fn put_downtime(out: &mut Vec<u8>, age: Age) {
    put_numbers(out, [age.downtime_ms, age.revoked_ms, age.grace_until_ms]);
}

fn read_downtime(fields: &mut Reader<'_>, from_ms: u64) -> Option<Age> {
    Some(Age { from_ms, downtime_ms: fields.u64()?, revoked_ms: fields.u64()?, grace_until_ms: fields.u64()? })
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
    put_numbers(out, [segment.bytes, segment.records, segment.tombstones]);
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
