//! Sizes and counters.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use super::Store;
use crate::engine::stats::Summary;
use crate::telemetry::Tally;

/// What a store holds, and what it has answered since it was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Keys that are remembered: inserted, claimed or completed.
    pub keys: u64,
    /// `None` is forever.
    pub retention: Option<Duration>,
    /// See [`Store::horizon`].
    pub horizon: Option<SystemTime>,
    /// Oldest first.
    pub buckets: Vec<BucketStats>,
    /// Segment files.
    pub segments: u64,
    /// The size of the segment and log files.
    pub disk_bytes: u64,
    /// The part of `disk_bytes` that is logs.
    pub log_bytes: u64,
    /// The part of `disk_bytes` that is state, outbox and positions.
    pub state_bytes: u64,
    /// The memory that records take until they are sealed.
    pub memory_bytes: u64,
    /// `New` verdicts and leases.
    pub new: u64,
    /// `Duplicate` verdicts and replayed completions.
    pub duplicate: u64,
    /// `InFlight` answers.
    pub in_flight: u64,
    /// `Mismatch` answers.
    pub mismatch: u64,
    /// `Expired` answers.
    pub expired: u64,
    /// Claims that were refused as poisoned.
    pub poisoned: u64,
    /// Leases that were in doubt.
    pub in_doubt: u64,
    /// Syncs of the log.
    pub syncs: u64,
    /// The time that those took.
    pub sync_time: Duration,
}

/// The keys that expire together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BucketStats {
    /// They were recorded between these times.
    pub recorded: RangeInclusive<SystemTime>,
    /// About when they will be dropped, unless retention is forever.
    pub expires: Option<SystemTime>,
    /// How many they are.
    pub keys: u64,
    /// The size of their segments.
    pub disk_bytes: u64,
}

impl Store {
    /// Sizes and counters. This reads nothing from the disk. In a forked child they are all zero.
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// store.insert_batch(&[Key::new("a")?, Key::new("b")?, Key::new("a")?])?;
    /// let stats = store.stats();
    /// assert_eq!((stats.keys, stats.new, stats.duplicate), (2, 2, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> Stats {
        let (engine, counters) = (&self.0.engine, &self.0.counters);
        if engine.context.check_process().is_err() {
            return Stats::default();
        }
        let (summary, syncs) = (Summary::of(&engine.writer, &engine.context.time), engine.writer.sync_totals());
        let manifest = &summary.sealed.manifest;
        let buckets = summary.buckets.into_iter().map(|bucket| BucketStats {
            recorded: bucket.lifetime.recorded,
            expires: bucket.lifetime.expires,
            keys: bucket.keys,
            disk_bytes: bucket.sealed_bytes,
        });
        let buckets: Vec<_> = buckets.collect();
        Stats {
            keys: buckets.iter().map(|bucket| bucket.keys).sum(),
            retention: engine.context.time.retention.as_duration(),
            horizon: self.horizon(),
            buckets,
            segments: manifest.segments().count() as u64,
            disk_bytes: manifest.total_bytes(),
            log_bytes: manifest.log_bytes(),
            state_bytes: manifest.persistent.iter().map(|segment| segment.bytes).sum(),
            memory_bytes: summary.memory_bytes,
            new: counters.get(Tally::New),
            duplicate: counters.get(Tally::Duplicate),
            in_flight: counters.get(Tally::InFlight),
            mismatch: counters.get(Tally::Mismatch),
            expired: counters.get(Tally::Expired),
            poisoned: counters.get(Tally::Poisoned),
            in_doubt: counters.get(Tally::InDoubt),
            syncs: syncs.count,
            sync_time: syncs.time,
        }
    }
}
