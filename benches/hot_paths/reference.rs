//! The reference stream from an empty store to a closed one, beside the disk's own limit.

use std::cell::LazyCell;
use std::time::Duration;

use criterion::{BatchSize, Criterion, SamplingMode, Throughput};
use firstseen::{Store, Verdict};

use crate::workload::{Baseline, Shape, Stream, wait_for_background_work};
use crate::{BATCH, SEED, scratch, sized};

pub fn reference(criterion: &mut Criterion) {
    let count = sized(10_000_000);
    let mut group = criterion.benchmark_group("reference");
    group.sample_size(10).sampling_mode(SamplingMode::Flat).measurement_time(Duration::from_secs(20));
    group.throughput(Throughput::Elements(count as u64));

    for shape in [Shape::V7, Shape::V4] {
        let messages = LazyCell::new(|| Stream::new(shape, SEED, count).take(count));
        if shape == Shape::V7 {
            group.bench_function("baseline", |b| {
                let bytes = messages.bytes(0..count).len();
                let create = || {
                    let dir = scratch();
                    (Baseline::create(dir.path(), bytes).unwrap(), dir)
                };
                let record = |(baseline, _): &mut (Baseline, _)| {
                    for batch in messages.batches(BATCH) {
                        baseline.record(messages.bytes(batch)).unwrap();
                    }
                };
                b.iter_batched_ref(create, record, BatchSize::PerIteration);
            });
        }
        group.bench_function(format!("{shape:?}"), |b| {
            let messages = &*messages;
            let insert = |dir: &mut tempfile::TempDir| {
                let store = Store::open(dir.path()).unwrap();
                for batch in messages.batches(BATCH) {
                    let verdicts = store.insert_batch(&messages.keys(batch.clone())).unwrap();
                    let expected = |&is_new: &bool| if is_new { Verdict::New } else { Verdict::Duplicate };
                    assert!(verdicts.into_iter().eq(messages.is_new[batch].iter().map(expected)));
                }
                wait_for_background_work();
            };
            b.iter_batched_ref(scratch, insert, BatchSize::PerIteration);
        });
    }
}
