//! Everything that can be measured, with its target.

use anyhow::Result;
use firstseen::Durability::ProcessCrash;

use crate::options::Options;
use crate::race::{Calls, Feed, Race};
use crate::report::{Finding, Metric};
use crate::workload::Shape::{self, V4, V7};
use crate::{command, scale, upkeep};

pub struct Row {
    pub suite: &'static str,
    pub name: &'static str,
    pub title: &'static str,
    pub job: Job,
}

impl Row {
    pub fn answers_to(&self, name: &str) -> bool {
        name == self.name || name == self.suite
    }
}

pub enum Job {
    /// The same work for every engine.
    Race(Race),
    /// Something else to find out about firstseen.
    Measure(fn(&Options) -> Result<Vec<Finding>>),
}

type Entry = (&'static str, &'static str, Job);

pub fn all() -> Vec<Row> {
    let suites = [("targets", targets()), ("scale", scale()), ("wide", wide())];
    let rows = suites.into_iter().flat_map(|(suite, entries)| {
        entries.into_iter().map(move |(name, title, job)| Row { suite, name, title, job })
    });
    rows.collect()
}

#[rustfmt::skip]
fn targets() -> Vec<Entry> {
    use Job::{Measure, Race as R};
    let of = |shape, target| Race { target: Some(target), ..Race::of(shape) };
    let single = |shape| Race { calls: Calls::Threads(1), durability: ProcessCrash, ..of(shape, 4.0) };
    let claims = |keeps_ledger| Calls::Claims { batch: 1000, result_bytes: 100, keeps_ledger };
    vec![
        ("v7", "UUIDv7, durable batches of 1,000",
            R(Race { baseline_target: Some(0.7), also_reserves: true, ..of(V7, 8.0) })),
        ("ordered", "UUIDv7 in order, durable batches of 1,000", R(of(Shape::V7Ordered, 3.5))),
        ("v4", "UUIDv4, durable batches of 1,000", R(of(V4, 10.0))),
        ("text", "Text of 20 to 60 bytes, durable batches of 1,000", R(of(Shape::Text, 10.0))),
        ("single-v7", "UUIDv7, single calls, ProcessCrash", R(single(V7))),
        ("single-v4", "UUIDv4, single calls, ProcessCrash", R(single(V4))),
        ("durable", "Single durable calls, 1 thread",
            R(Race { calls: Calls::Threads(1), divisor: 1000, baseline_target: Some(0.9), ..Race::of(V7) })),
        ("threads", "Single durable calls, 32 threads",
            R(Race { calls: Calls::Threads(32), divisor: 100, ..of(V7, 2.0) })),
        ("tasks", "Single durable calls, 1,000 async tasks",
            R(Race { calls: Calls::Tasks(1000), divisor: 10, ..of(V7, 10.0) })),
        ("old", "Repeats of random old keys, batches of 1,000",
            R(Race { feed: Feed::OldRepeats, ..of(V7, 4.0) })),
        ("claim", "Claim and complete, 100-byte results", R(Race { calls: claims(false), ..of(V7, 4.0) })),
        ("ledger", "Claim and complete, with state and outbox", R(Race { calls: claims(true), ..of(V7, 2.0) })),
        ("tail", "99.9th percentile batch time, through expiry",
            R(Race { feed: Feed::Expiring, metric: Metric::TailLatency, ..of(V7, 2.0) })),
        ("dedup", "`firstseen dedup`", Measure(command::lines)),
        ("dedup-json", "`firstseen dedup --field id`", Measure(command::json_lines)),
        ("bytes-v7", "UUIDv7", Measure(|options| scale::bytes_per_key(V7, options))),
        ("bytes-v4", "UUIDv4", Measure(|options| scale::bytes_per_key(V4, options))),
    ]
}

#[rustfmt::skip]
fn scale() -> Vec<Entry> {
    use Job::Measure;
    vec![
        ("window-v7", "UUIDv7, expiry running", Measure(|options| scale::full_window(V7, options))),
        ("window-v4", "UUIDv4, expiry running", Measure(|options| scale::full_window(V4, options))),
        ("reopen", "Reopening after `kill -9`", Measure(scale::reopen)),
        ("drop", "Durable batches of 100 while a bucket drops", Measure(scale::bucket_drop)),
        ("two-threads", "Single calls, ProcessCrash", Measure(scale::two_threads)),
        ("billion", "UUIDv7, all retained", Measure(scale::hundredfold)),
    ]
}

#[rustfmt::skip]
fn wide() -> Vec<Entry> {
    use Job::{Measure, Race as R};
    let batches = |size, divisor| Race { calls: Calls::Batches(size), divisor, ..Race::of(V7) };
    let fed = |feed| Race { feed, ..Race::of(V7) };
    let large = Calls::Claims { batch: 100, result_bytes: 64 << 10, keeps_ledger: false };
    vec![
        ("batch-10", "Batches of 10", R(batches(10, 100))),
        ("batch-100", "Batches of 100", R(batches(100, 10))),
        ("batch-100k", "Batches of 100,000", R(batches(100_000, 1))),
        ("half-repeats", "50% repeats", R(fed(Feed::HalfRepeats))),
        ("backlog", "A replayed backlog", R(fed(Feed::Backlog))),
        ("lagging", "One producer in ten an hour behind", R(Race::of(Shape::V7Lagging))),
        ("wrong-clocks", "1% wildly wrong clocks", R(Race::of(Shape::V7WrongClocks))),
        ("trickle", "10 ids a second of key time", R(fed(Feed::Trickle))),
        ("counter-v7", "UUIDv7 with a counter and a zeroed tail", R(Race::of(Shape::V7Counter))),
        ("counter-text", "Text counters", R(Race::of(Shape::TextCounter))),
        ("scoped", "UUIDv7 in 100 scopes", R(Race::of(Shape::V7Scoped))),
        ("large-results", "Claim and complete, 64 KiB results",
            R(Race { calls: large, divisor: 1000, ..Race::of(V7) })),
        ("upkeep", "Whole-store operations", Measure(upkeep::measure)),
    ]
}
