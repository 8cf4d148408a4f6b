//! What only shows with the parts wired together, and a way in that the public interface lacks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::Urgency;
use crate::simulation::disk::{Fault, SimulatedDisk};
use crate::{Builder, ErrorKind, Key, ManualClock, Pool, Record, Request, Result, Store};

fn keys(numbers: std::ops::Range<u32>) -> Vec<Key> {
    numbers.map(|number| Key::of_payload(number.to_le_bytes())).collect()
}

fn without_threads(clock: &ManualClock, memory_budget: u64) -> Builder {
    Store::builder().clock(clock).pool(&Pool::without_threads(memory_budget))
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_panic_in_the_background_fails_its_own_store_and_spares_the_pool() {
    let (dirs, pool) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), Pool::new(1 << 22).unwrap());
    let builder = Store::builder().pool(&pool).retention(Duration::from_secs(1));
    let [faulty, healthy] = dirs.each_ref().map(|dir| builder.open(dir).unwrap());
    let has_panicked = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_panicked);
    faulty.0.engine.start(&pool, move || {
        flag.store(true, SeqCst);
        panic!("a bug")
    });
    eventually(|| has_panicked.load(SeqCst));

    healthy.insert_batch(&keys(0..1)).unwrap();
    eventually(|| healthy.stats().keys == 0);
    let error = faulty.insert_batch(&keys(0..1)).unwrap_err();
    assert!(error.kind() == ErrorKind::Failed && error.to_string().contains("a bug"), "{error}");
}

#[test]
fn an_import_that_fails_has_handed_out_no_number_above_the_durable_ceiling() {
    for fail_at in 0.. {
        let (disk, builder) = (SimulatedDisk::new(fail_at.into()), without_threads(&ManualClock::new(), 1 << 20));
        let store = builder.open_folder(disk.folder()).unwrap();
        disk.plan(fail_at, Fault::PowerCut);
        let imported = store.import([Record::Sequence(1 << 40)]);
        // What another thread could have been given at the moment of the power cut.
        let handed_out = store.0.engine.catalog.next_sequence();
        disk.cut_power();
        drop(store);
        assert!(builder.open_folder(disk.folder()).unwrap().0.engine.catalog.next_sequence() > handed_out);
        if imported.is_ok() {
            return assert!(fail_at > 3 && handed_out > 1 << 40);
        }
    }
}

#[test]
fn expiry_renews_many_leases_in_few_commits() {
    let (disk, clock) = (SimulatedDisk::new(0), ManualClock::new());
    let builder = without_threads(&clock, 1 << 28).retention(Duration::from_secs(1));
    // With more keys that are not leased, and with fewer.
    for (round, others) in [(0, 20_000), (1, 0)] {
        let store = builder.open_folder(disk.folder()).unwrap();
        let engine = &store.0.engine;
        store.insert_batch(&keys(1 << 20..(1 << 20) + others)).unwrap();
        let _old = store.claim_batch(keys(round << 16..(round << 16) + 5000).into_iter().map(Request::new)).unwrap();
        clock.advance(Duration::from_millis(700));
        let _young = store.claim_batch([Key::of_payload(format!("young {round}"))]).unwrap();
        engine.compactor.seal_down_to(0).unwrap();

        clock.advance(Duration::from_millis(600));
        engine.housekeeper.apply_expiry().unwrap();
        assert!((1..=25).contains(&engine.log_files.log().take_commit_count()));
        assert_eq!(store.unfinished().unwrap().len(), 5001);
        drop((_old, _young, store));
        clock.advance(Duration::from_secs(9));
    }
}

/// Makes, recycles and drops log files, seals, merges and expires. A step that fails is done again.
fn use_every_kind_of_file(store: &Store, clock: &ManualClock) {
    let engine = &store.0.engine;
    let again = |step: &dyn Fn() -> Result<()>| {
        let errors = (0..10).map_while(|_| step().err()).inspect(|it| assert!(it.is_out_of_descriptors(), "{it}"));
        assert!(errors.count() < 10, "the shortage is over");
    };
    for round in 0..5 {
        again(&|| store.insert_batch(&keys(20 * round..20 * (round + 1))).map(drop));
        again(&|| store.state().put("name", round.to_le_bytes()));
        clock.advance(Duration::from_secs(if round == 1 { 4 * 86_400 } else { 0 }));
        again(&|| engine.housekeeper.apply_expiry().and_then(|()| engine.housekeeper.prepare_spare_log()));
        again(&|| {
            engine.compactor.seal_down_to(0).and_then(|()| engine.compactor.merge_next(Urgency::Routine).map(drop))
        });
    }
    engine.catalog.collect_garbage().unwrap();
}

#[test]
fn a_shortage_of_descriptors_at_each_opening_of_a_file_loses_and_leaks_nothing() {
    for first in 0.. {
        let (disk, clock) = (SimulatedDisk::new(first.into()), ManualClock::new());
        let mut builder = without_threads(&clock, 8 << 10);
        builder.min_log_bytes = 256;
        let store = builder.open_folder(disk.folder()).unwrap();
        disk.plan_shortage(first..first + 1 + first % 3);
        use_every_kind_of_file(&store, &clock);
        if !disk.met_shortage() {
            return assert!(first > 40);
        }
        disk.plan_shortage(0..0);
        let data_files = disk.image().into_keys().filter(|name| super::layout::is_data_file(name)).count();
        assert_eq!(data_files, store.0.engine.catalog.sealed().manifest.file_names().count(), "at opening {first}");

        disk.cut_power();
        drop(store);
        let store = builder.open_folder(disk.folder()).unwrap();
        assert!(keys(0..100).into_iter().all(|key| store.contains(key).unwrap()), "at opening {first}");
        assert_eq!(store.state().get("name").unwrap().unwrap().value, 4_u32.to_le_bytes());
    }
}
