//! The manifest: the one file that says which files make up the store.

mod edit;
pub(super) mod expiry;
mod format;
pub(crate) mod layout;

use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::path::Path;

pub(crate) use edit::{ManifestEdit, RetiredLogs, SealedTables};

use crate::error::Result;
use crate::log::LogInfo;
use crate::placement::Placement;
use crate::retention::{Age, ClockReading, ClockSteps, Horizon, KeyTimes, Retention};
use crate::segment::SegmentInfo;

/// Far beyond what any clock gives, and small enough to add to.
pub(super) const MAX_TIME_MS: u64 = 1 << 62;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Manifest {
    pub seed: u64,
    pub retention_ms: u64,
    pub written_at: ClockReading,
    pub clock_steps: ClockSteps,
    pub next_file_number: u64,
    /// Above every sequence number that has been handed out.
    pub sequence_ceiling: u64,
    /// The key times of the buckets that have been deleted.
    pub horizon: Horizon,
    /// Key times for which a repair lost records.
    pub lost_ms: Vec<RangeInclusive<u64>>,
    /// Whether a repair lost records of the persistent space, and no one has accepted that yet.
    pub persistent_is_stale: bool,
    /// Buckets that have expired and are not deleted yet. Oldest first, as are the lists below.
    pub hidden: Vec<Bucket>,
    pub buckets: Vec<Bucket>,
    pub persistent: Vec<SegmentInfo>,
    /// In the order of replay.
    pub logs: Vec<LogInfo>,
    /// Present while the logs are from an earlier opening.
    pub recovered_logs: Option<RecoveredLogs>,
}

/// The downtime and clock corrections since the store crashed. Buckets that are sealed from its logs inherit them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RecoveredLogs {
    /// Its `from_ms` is not used.
    pub age: Age,
    /// Key times after this one were made by a clock that has since been corrected.
    pub last_key_ms: u64,
}

/// The expiring records of about an eighth of the retention, which expire together.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Bucket {
    /// The store time at which it stops taking records.
    pub end_ms: u64,
    pub age: Age,
    /// The newest plausible key time in it.
    pub newest_key_ms: u64,
    /// The key times that join the horizon when it expires.
    pub key_times: KeyTimes,
    /// Keys whose newest record is here and is not a tombstone.
    pub keys: u64,
    pub segments: Vec<SegmentInfo>,
}

impl Manifest {
    /// The manifest of a new store. With no `seed`, one is drawn at random.
    pub fn first(seed: Option<u64>, retention: Retention, now_ms: u64) -> Self {
        Self {
            seed: seed.unwrap_or_else(|| RandomState::new().hash_one(now_ms)),
            retention_ms: retention.as_ms(),
            written_at: ClockReading { store_ms: now_ms, wall_ms: now_ms },
            next_file_number: 1,
            sequence_ceiling: 1,
            ..Self::default()
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        format::encode(self)
    }

    pub fn decode(file: &[u8], path: &Path) -> Result<Self> {
        format::decode(file, path)
    }

    pub fn placement(&self) -> Placement {
        Placement { seed: self.seed }
    }

    pub fn retention(&self) -> Retention {
        Retention::from_ms(self.retention_ms).expect("decoding checked the range")
    }

    pub fn all_buckets(&self) -> impl Iterator<Item = &Bucket> {
        self.hidden.iter().chain(&self.buckets)
    }

    pub fn hidden_segments(&self) -> impl Iterator<Item = &SegmentInfo> {
        self.hidden.iter().flat_map(|bucket| &bucket.segments)
    }

    /// The segments of the buckets that are not hidden.
    pub fn expiring_segments(&self) -> impl DoubleEndedIterator<Item = &SegmentInfo> {
        self.buckets.iter().flat_map(|bucket| &bucket.segments)
    }

    pub fn segments(&self) -> impl Iterator<Item = &SegmentInfo> {
        self.hidden_segments().chain(self.expiring_segments()).chain(&self.persistent)
    }

    pub fn file_names(&self) -> impl Iterator<Item = String> {
        self.segments().map(SegmentInfo::name).chain(self.logs.iter().map(LogInfo::name))
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segments().fold(0, |sum, segment| segment.bytes.saturating_add(sum))
    }

    pub fn persistent_bytes(&self) -> u64 {
        self.persistent.iter().map(|segment| segment.bytes).sum()
    }

    pub fn log_bytes(&self) -> u64 {
        self.logs.iter().fold(0, |sum, log| log.bytes.saturating_add(sum))
    }

    pub fn total_bytes(&self) -> u64 {
        self.segment_bytes().saturating_add(self.log_bytes())
    }

    /// How many of the oldest buckets have expired. Buckets are dropped in order, so that an old record
    /// never outlives the one that replaced it.
    pub fn expired_buckets(&self, now_ms: u64) -> usize {
        self.buckets.iter().take_while(|bucket| bucket.age.expiry_ms(self.retention()) <= now_ms).count()
    }

    /// When the oldest hidden bucket may be deleted.
    pub fn next_deletion_ms(&self) -> Option<u64> {
        self.hidden.first().map(|bucket| bucket.age.deletion_ms(self.retention()))
    }
}
