//! The manifest: the one file that says which files make up the store.

use std::ops::RangeInclusive;
use std::path::Path;

use crate::codec::{self, HEADER_BYTES, Magic, Reader, Writer};
use crate::error::{Error, Result};
use crate::log::LogInfo;
use crate::placement::Placement;
use crate::segment::{Layout, SegmentInfo};

const MAGIC: Magic = b"FSEENMAN";

/// The retention of a store that keeps its keys forever.
pub(crate) const FOREVER: u64 = u64::MAX;
pub(crate) const MIN_RETENTION_MS: u64 = 1000;
/// Far beyond what any clock gives, and small enough to add to.
pub(super) const MAX_TIME_MS: u64 = 1 << 62;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Manifest {
    pub seed: u64,
    pub retention_ms: u64,
    /// The store's time and the wall clock's, read together when this was written.
    pub store_time_ms: u64,
    pub wall_time_ms: u64,
    pub next_file_number: u64,
    /// Above every sequence number that has been handed out.
    pub sequence_ceiling: u64,
    /// The newest plausible key time that has been dropped.
    pub horizon_ms: u64,
    /// Key times for which a repair lost records.
    pub lost_ms: Vec<RangeInclusive<u64>>,
    /// Whether a repair lost records of the kept space, and no one has accepted that yet.
    pub kept_is_stale: bool,
    /// Oldest first, as are the lists below.
    pub buckets: Vec<Bucket>,
    pub kept: Vec<SegmentInfo>,
    /// Replay starts at the first.
    pub logs: Vec<LogInfo>,
}

/// The timed records of about an eighth of retention, which expire together.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Bucket {
    /// The store time at which it stops taking records.
    pub end_ms: u64,
    /// The store time from which its retention is counted.
    pub aging_from_ms: u64,
    /// The newest plausible key time in it.
    pub newest_key_ms: u64,
    /// Keys whose newest record is here and is no tombstone.
    pub keys: u64,
    pub segments: Vec<SegmentInfo>,
}

impl Manifest {
    pub fn placement(&self) -> Placement {
        Placement { seed: self.seed }
    }

    pub fn timed_segments(&self) -> impl DoubleEndedIterator<Item = &SegmentInfo> {
        self.buckets.iter().flat_map(|bucket| &bucket.segments)
    }

    pub fn segments(&self) -> impl Iterator<Item = &SegmentInfo> {
        self.timed_segments().chain(&self.kept)
    }

    pub fn file_names(&self) -> impl Iterator<Item = String> {
        self.segments().map(SegmentInfo::name).chain(self.logs.iter().map(LogInfo::name))
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segments().fold(0, |sum, segment| segment.bytes.saturating_add(sum))
    }

    pub fn log_bytes(&self) -> u64 {
        self.logs.iter().fold(0, |sum, log| log.bytes.saturating_add(sum))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = codec::header(MAGIC);
        let numbers = [
            self.seed,
            self.retention_ms,
            self.store_time_ms,
            self.wall_time_ms,
            self.next_file_number,
            self.sequence_ceiling,
            self.horizon_ms,
        ];
        numbers.into_iter().for_each(|number| out.put_u64(number));
        out.put_list(&self.lost_ms, put_range);
        out.push(self.kept_is_stale.into());
        out.put_list(&self.buckets, |out, bucket| {
            let numbers = [bucket.end_ms, bucket.aging_from_ms, bucket.newest_key_ms, bucket.keys];
            numbers.into_iter().for_each(|number| out.put_u64(number));
            out.put_list(&bucket.segments, put_segment);
        });
        out.put_list(&self.kept, put_segment);
        out.put_list(&self.logs, |out, log| {
            out.put_u64(log.number);
            out.put_u32(log.ordinal);
            out.put_u64(log.bytes);
        });
        out.put_u32(crc32fast::hash(&out));
        out
    }

    pub fn decode(file: &[u8], path: &Path) -> Result<Self> {
        codec::check_header(file, MAGIC, path)?;
        let body = file.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body) == u32::from_le_bytes(**sum));
        let (body, _) = body.ok_or_else(|| Error::damaged(path, "it fails its checksum"))?;
        let manifest = body.get(HEADER_BYTES..).and_then(|fields| Self::read(Reader(fields)));
        manifest.ok_or_else(|| Error::damaged(path, "its fields are malformed"))
    }

    fn read(mut fields: Reader<'_>) -> Option<Self> {
        let manifest = Self {
            seed: fields.u64()?,
            retention_ms: fields.u64()?,
            store_time_ms: fields.u64()?,
            wall_time_ms: fields.u64()?,
            next_file_number: fields.u64()?,
            sequence_ceiling: fields.u64()?,
            horizon_ms: fields.u64()?,
            lost_ms: fields.list(read_range)?,
            kept_is_stale: fields.u8()? != 0,
            buckets: fields.list(|fields| {
                Some(Bucket {
                    end_ms: fields.u64()?,
                    aging_from_ms: fields.u64()?,
                    newest_key_ms: fields.u64()?,
                    keys: fields.u64()?,
                    segments: fields.list(|fields| read_segment(fields).filter(|it| it.layout != Layout::Kept))?,
                })
            })?,
            kept: fields.list(|fields| read_segment(fields).filter(|it| it.layout == Layout::Kept))?,
            logs: fields
                .list(|fields| Some(LogInfo { number: fields.u64()?, ordinal: fields.u32()?, bytes: fields.u64()? }))?,
        };
        (fields.0.is_empty() && manifest.is_in_range()).then_some(manifest)
    }

    /// Whether the engine can do its sums with these numbers.
    fn is_in_range(&self) -> bool {
        let times = self.segments().map(|it| *it.recorded_ms.end()).chain([self.store_time_ms, self.wall_time_ms]);
        let counts = self.buckets.iter().map(|it| it.keys).chain(self.segments().map(|it| it.bytes));
        let counts = counts.chain(self.logs.iter().map(|it| it.bytes)).chain([self.next_file_number]);
        self.retention_ms >= MIN_RETENTION_MS
            && self.sequence_ceiling <= u64::MAX / 4 * 3
            && times.max() <= Some(MAX_TIME_MS)
            && counts.fold(0, u64::saturating_add) <= u64::MAX / 2
            && self.segments().all(|it| it.tombstones <= it.records)
    }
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
        layout: *[Layout::Ordered, Layout::Scattered, Layout::Kept].get(usize::from(fields.u8()?))?,
        bytes: fields.u64()?,
        records: fields.u64()?,
        tombstones: fields.u64()?,
        key_times_ms: read_range(fields)?,
        has_keys_without_time: fields.u8()? != 0,
        recorded_ms: read_range(fields)?,
    })
}
