use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::engine::{Wait, block_on};
use crate::{Durability, Key, OutboxMessage, Record, Store};

struct Bench {
    store: Store,
    lanes: Lanes,
    /// Each topic's messages in the outbox.
    waiting: BTreeMap<String, BTreeSet<u64>>,
    _dir: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::builder().durability(Durability::ProcessCrash).open(&dir).unwrap();
        Self { store, lanes: Lanes::new(Order::ByTopic, 1024), waiting: BTreeMap::new(), _dir: dir }
    }

    fn insert(&mut self, sequences: impl Iterator<Item = u64>, topic_of: impl Fn(u64) -> u64) {
        let id = Key::of_payload("id");
        let records = sequences.map(|sequence| {
            let topic = topic_of(sequence).to_string();
            self.waiting.entry(topic.clone()).or_default().insert(sequence);
            Record::Outbox(OutboxMessage::new(sequence, id, topic, ""))
        });
        self.store.import(records).unwrap();
    }

    /// Reads, and starts every batch, as if all delays had passed. Each must be the oldest messages of its topic.
    fn start(&mut self) -> (bool, Vec<Batch>) {
        let has_more = self.lanes.read(&self.store.outbox().queue).unwrap();
        let batches: Vec<_> = self.lanes.take_due(Some(Instant::now() + Duration::from_secs(3600))).collect();
        for Batch { lane, sequences } in &batches {
            assert!(self.waiting[&**lane].iter().take(sequences.len()).eq(sequences), "topic {lane}");
        }
        assert!(self.lanes.lanes.len() <= MAX_LANES);
        assert!(self.lanes.lanes.values().all(|lane| lane.queued.len() <= LANE_MESSAGES));
        (has_more, batches)
    }

    fn finish(&mut self, mut batch: Batch, fails: bool) {
        batch.sequences.retain(|_| !fails);
        block_on(self.store.outbox().queue.remove(batch.sequences.clone(), Wait::Block)).unwrap();
        let waiting = self.waiting.get_mut(&*batch.lane).unwrap();
        batch.sequences.iter().for_each(|sequence| assert!(waiting.remove(sequence)));
        self.lanes.finish(&batch, fails.then(|| "down".to_owned()));
    }

    /// Runs until only failures are left.
    fn drain(&mut self, fails: impl Fn(&str) -> bool) {
        loop {
            let (has_more, batches) = self.start();
            let is_stuck = batches.iter().all(|batch| fails(&batch.lane));
            for batch in batches {
                let fails = fails(&batch.lane);
                self.finish(batch, fails);
            }
            if is_stuck && !has_more {
                return;
            }
        }
    }

    fn left(&self) -> usize {
        self.waiting.values().map(BTreeSet::len).sum()
    }

    fn records_read(&self) -> usize {
        self.store.outbox().queue.records_read.swap(0, Relaxed)
    }
}

#[test]
fn a_stuck_topic_is_read_once_however_often_it_is_retried() {
    let mut bench = Bench::new();
    bench.insert(1..=30_000, |sequence| u64::from(sequence % 100 == 0));
    bench.drain(|topic| topic == "0");
    assert_eq!((bench.left(), bench.lanes.last_error()), (29_700, Some("down")));
    assert!(bench.records_read() < 31_000);
    for sequence in 30_001..30_100 {
        bench.insert(sequence..=sequence, |_| 1);
        bench.drain(|topic| topic == "0");
    }
    assert!(bench.records_read() < 1000);
    bench.drain(|_| false);
    assert_eq!((bench.left(), bench.lanes.last_error()), (0, None));
    assert!(bench.records_read() < 31_000);
}

#[test]
fn topics_share_their_reads_after_an_outage() {
    let mut bench = Bench::new();
    bench.insert(1..=80_000, |sequence| fastrand::Rng::with_seed(sequence).u64(..8));
    bench.drain(|_| true);
    bench.records_read();
    bench.drain(|_| false);
    let read = bench.records_read();
    assert!(bench.left() == 0 && read < 100_000, "{read} records were read");
}

#[test]
fn more_topics_than_lanes_are_all_sent() {
    let mut bench = Bench::new();
    bench.insert(1..=5000, |sequence| sequence);
    bench.drain(|_| true);
    bench.drain(|topic| topic.len() < 4);
    assert_eq!(bench.left(), 999);
}

#[test]
fn each_topic_stays_in_order_through_failures_overlaps_and_insertions() {
    let (mut bench, mut rng, mut running) = (Bench::new(), fastrand::Rng::with_seed(1), Vec::new());
    let topic_of = |sequence| fastrand::Rng::with_seed(sequence).u64(1..16).ilog2().into();
    bench.insert((1..30_000).map(|it| 2 * it), topic_of);
    for round in 0..300 {
        running.extend(bench.start().1);
        for batch in running.extract_if(.., |_| rng.bool()).collect::<Vec<_>>() {
            bench.finish(batch, rng.u8(..4) == 0);
        }
        if round % 60 == 59 {
            let first = rng.u64(..30_000);
            bench.insert((first..first + 200).map(|it| 2 * it + 1), topic_of);
        }
    }
    running.into_iter().for_each(|batch| bench.finish(batch, false));
    bench.drain(|_| false);
    assert_eq!((bench.left(), bench.store.outbox().len().unwrap()), (0, 0));
}
