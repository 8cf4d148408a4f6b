//! Counters, and the optional `metrics` and `tracing` outputs. Without their features the calls
//! here compile to nothing.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Emits a `tracing` event.
macro_rules! trace {
    ($level:ident, $($fields:tt)*) => {
        #[cfg(feature = "tracing")]
        tracing::$level!(target: "firstseen", $($fields)*);
    };
}
pub(crate) use trace;

/// The answers that are counted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Tally {
    New,
    Duplicate,
    InFlight,
    Mismatch,
    Expired,
    Poisoned,
    InDoubt,
}

const TALLIES: usize = 7;
const SHARDS: usize = 16;

/// Threads count in shards of their own, so that they share no cache line.
#[derive(Default)]
#[repr(align(128))]
struct Shard([AtomicU64; TALLIES]);

pub(crate) struct Counters {
    shards: Box<[Shard; SHARDS]>,
    metrics: Metrics,
}

impl Counters {
    pub fn new(metrics: Metrics) -> Self {
        Self { shards: Box::default(), metrics }
    }

    #[inline]
    pub fn add(&self, tally: Tally, count: u64) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        self.shards[SHARD.with(|shard| *shard)].0[tally as usize].fetch_add(count, Relaxed);
        self.metrics.count(tally, count);
    }

    pub fn get(&self, tally: Tally) -> u64 {
        self.shards.iter().map(|shard| shard.0[tally as usize].load(Relaxed)).sum()
    }
}

pub(crate) use output::Metrics;

#[cfg(feature = "metrics")]
mod output {
    use std::path::Path;
    use std::time::Duration;

    use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

    use super::{TALLIES, Tally};

    #[derive(Clone)]
    pub(crate) struct Metrics {
        answers: [Counter; TALLIES],
        sizes: [Gauge; 3],
        sync_seconds: Histogram,
    }

    impl Metrics {
        pub fn register(store: &Path) -> Self {
            let store = || store.display().to_string();
            let answers = ["new", "duplicate", "in_flight", "mismatch", "expired", "poisoned", "in_doubt"];
            let sizes = ["firstseen_sealed_keys", "firstseen_segment_bytes", "firstseen_log_bytes"];
            Self {
                answers: answers
                    .map(|answer| counter!("firstseen_answers_total", "store" => store(), "answer" => answer)),
                sizes: sizes.map(|name| gauge!(name, "store" => store())),
                sync_seconds: histogram!("firstseen_sync_seconds", "store" => store()),
            }
        }

        #[inline]
        pub fn count(&self, tally: Tally, count: u64) {
            self.answers[tally as usize].increment(count);
        }

        pub fn set_sizes(&self, sealed_keys: u64, segment_bytes: u64, log_bytes: u64) {
            for (gauge, size) in self.sizes.iter().zip([sealed_keys, segment_bytes, log_bytes]) {
                gauge.set(size as f64);
            }
        }

        pub fn record_sync(&self, time: Duration) {
            self.sync_seconds.record(time);
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod output {
    #[derive(Clone)]
    pub(crate) struct Metrics;

    impl Metrics {
        pub fn register(_: &std::path::Path) -> Self {
            Self
        }

        pub fn count(&self, _: super::Tally, _: u64) {}

        pub fn set_sizes(&self, _: u64, _: u64, _: u64) {}

        pub fn record_sync(&self, _: std::time::Duration) {}
    }
}
