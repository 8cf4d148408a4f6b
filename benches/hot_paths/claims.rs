//! Claims, handlers, state and the outbox.

use std::cell::LazyCell;

use criterion::{Criterion, Throughput};
use firstseen::{Claim, Durability, Failure, Fingerprint, Key, Outcome, Store, Work};

use crate::{BATCH, Fixture, MODES};

const RESULT: [u8; 100] = [7; 100];

fn fingerprint(key: Key) -> Option<Fingerprint> {
    Some(Fingerprint::of(key.to_uuid()))
}

fn process_batch(store: &Store, keys: &[Key], handler: impl FnMut(usize, &mut Work) -> Result<[u8; 100], Failure>) {
    let outcomes = store.process_batch(keys.iter().map(|&key| (key, fingerprint(key))), handler).unwrap();
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Outcome::Processed(_))));
}

pub fn claims(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for mode in MODES {
        let mut fixture = LazyCell::new(|| Fixture::new(mode));
        let mut group = criterion.benchmark_group(format!("claim/{mode:?}"));
        group.throughput(Throughput::Elements(1));
        group.bench_function("claim_and_complete", |b| {
            fixture.time(b, 1, |store, keys| match store.claim(keys[0], fingerprint(keys[0])).unwrap() {
                Claim::Acquired(lease) => lease.complete(RESULT).unwrap(),
                _ => panic!("the key is new"),
            });
        });
        group.bench_function("process", |b| {
            fixture.time(b, 1, |store, keys| {
                let outcome = store.process(keys[0], fingerprint(keys[0]), |_| Ok(RESULT));
                assert!(matches!(outcome, Ok(Outcome::Processed(_))));
            });
        });
        group.bench_function("process_async", |b| {
            fixture.time(b, 1, |store, keys| {
                let outcome = store.process_async(keys[0], fingerprint(keys[0]), async |_| Ok(RESULT));
                assert!(matches!(runtime.block_on(outcome), Ok(Outcome::Processed(_))));
            });
        });
        group.bench_function("replay", |b| {
            let key = Key::new("replayed").unwrap();
            let process = || fixture.store.process(key, fingerprint(key), |_| Ok(RESULT)).unwrap();
            assert!(process().completion().is_some());
            b.iter(|| assert!(matches!(process(), Outcome::Duplicate(_))));
        });
        group.throughput(Throughput::Elements(BATCH as u64));
        group.bench_function("process_batch", |b| {
            fixture.time(b, BATCH, |store, keys| process_batch(store, keys, |_, _| Ok(RESULT)));
        });
    }
}

pub fn state(criterion: &mut Criterion) {
    let names: Vec<_> = (0..BATCH).map(|index| format!("account-{index}")).collect();
    let mut fixture = LazyCell::new(|| Fixture::new(Durability::ProcessCrash));
    let mut group = criterion.benchmark_group("state");
    group.throughput(Throughput::Elements(1));
    group.bench_function("put", |b| {
        let (state, mut names) = (fixture.store.state(), names.iter().cycle());
        b.iter(|| state.put(names.next().unwrap(), RESULT).unwrap());
    });
    group.bench_function("get", |b| {
        let state = fixture.store.state();
        names.iter().for_each(|name| state.put(name, RESULT).unwrap());
        let mut names = names.iter().cycle();
        b.iter(|| state.get(names.next().unwrap()).unwrap().unwrap());
    });
    group.throughput(Throughput::Elements(BATCH as u64));
    group.bench_function("update_in_batch", |b| {
        fixture.time(b, BATCH, |store, keys| {
            process_batch(store, keys, |index, work| {
                let balance = work.state().get(&names[index])?;
                work.state().put(&names[index], balance.as_deref().unwrap_or(&RESULT))?;
                Ok(RESULT)
            });
        });
    });
    group.bench_function("send_read_and_acknowledge", |b| {
        fixture.time(b, BATCH, |store, keys| {
            process_batch(store, keys, |_, work| Ok(work.send("paid", RESULT).map(|_| RESULT)?));
            let messages = store.outbox().read(BATCH).unwrap();
            assert_eq!(messages.len(), BATCH);
            store.outbox().acknowledge(&messages).unwrap();
        });
    });
}
