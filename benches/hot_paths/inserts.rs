//! Inserting, reserving, looking up and forgetting.

use std::cell::LazyCell;

use criterion::{Criterion, Throughput};
use firstseen::{Durability, Verdict};

use crate::{BATCH, Fixture, MODES, sized};

fn assert_all(verdicts: &[Verdict], expected: Verdict) {
    assert!(verdicts.iter().all(|verdict| *verdict == expected));
}

pub fn new_keys(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for mode in MODES {
        let mut fixture = LazyCell::new(|| Fixture::new(mode));
        let mut group = criterion.benchmark_group(format!("new/{mode:?}"));
        group.throughput(Throughput::Elements(1));
        group.bench_function("insert", |b| {
            fixture.time(b, 1, |store, keys| assert_eq!(store.insert(keys[0]).unwrap(), Verdict::New));
        });
        group.bench_function("insert_async", |b| {
            fixture.time(b, 1, |store, keys| {
                assert_eq!(runtime.block_on(store.insert_async(keys[0])).unwrap(), Verdict::New);
            });
        });
        group.bench_function("contains", |b| {
            fixture.time(b, 1, |store, keys| assert!(!store.contains(keys[0]).unwrap()));
        });
        group.bench_function("insert_and_forget", |b| {
            fixture.time(b, 1, |store, keys| {
                assert_eq!(store.insert(keys[0]).unwrap(), Verdict::New);
                store.forget(keys[0]).unwrap();
            });
        });
        group.throughput(Throughput::Elements(BATCH as u64));
        group.bench_function("insert_batch", |b| {
            fixture.time(b, BATCH, |store, keys| assert_all(&store.insert_batch(keys).unwrap(), Verdict::New));
        });
        group.bench_function("reserve_batch", |b| {
            fixture.time(b, BATCH, |store, keys| {
                let batch = store.reserve_batch(keys).unwrap();
                assert_all(batch.verdicts(), Verdict::New);
                batch.commit().unwrap();
            });
        });
    }
}

/// Repeats in random order, from a store large enough that most of its keys are sealed.
pub fn old_keys(criterion: &mut Criterion) {
    let full = LazyCell::new(|| {
        let (mut fixture, count) = (Fixture::new(Durability::PowerLoss), sized(5_000_000));
        let mut keys = fixture.fresh.take(count).keys(0..count);
        for batch in keys.chunks(BATCH) {
            assert_all(&fixture.store.insert_batch(batch).unwrap(), Verdict::New);
        }
        fastrand::Rng::with_seed(crate::SEED).shuffle(&mut keys);
        (fixture, keys)
    });
    let mut singles = LazyCell::new(|| full.1.iter().copied().cycle());
    let mut batches = LazyCell::new(|| full.1.chunks(BATCH).cycle());

    let mut group = criterion.benchmark_group("old");
    group.throughput(Throughput::Elements(1));
    group.bench_function("insert", |b| {
        let store = &full.0.store;
        b.iter(|| assert_eq!(store.insert(singles.next().unwrap()).unwrap(), Verdict::Duplicate));
    });
    group.bench_function("contains", |b| {
        let store = &full.0.store;
        b.iter(|| assert!(store.contains(singles.next().unwrap()).unwrap()));
    });
    group.throughput(Throughput::Elements(BATCH as u64));
    group.bench_function("insert_batch", |b| {
        let store = &full.0.store;
        b.iter(|| assert_all(&store.insert_batch(batches.next().unwrap()).unwrap(), Verdict::Duplicate));
    });
}
