use firstseen::Verdict::{Duplicate, Expired, InFlight, New};
use firstseen::{Claim, Durability, ErrorKind, FOREVER, Store, limits};

use crate::support::{DAY, TestStore, error_kind, eventually, key, v7};

#[test]
fn a_batch_takes_one_sync_and_sees_its_own_repeats() {
    let store = TestStore::new();
    assert_eq!(store.insert(key("old")).unwrap(), New);
    let syncs = store.stats().syncs;
    assert_eq!(
        store.insert_batch(&["a", "old", "b", "a", "b"].map(key)).unwrap(),
        [New, Duplicate, New, Duplicate, Duplicate]
    );
    assert_eq!(store.insert_batch(&["a", "b"].map(key)).unwrap(), [Duplicate; 2]);
    assert_eq!(store.insert_batch(&[]).unwrap(), []);
    let stats = store.stats();
    assert_eq!((stats.syncs - syncs, stats.keys, stats.new, stats.duplicate), (1, 3, 3, 5));
}

#[test]
fn a_batch_past_the_limit_records_nothing() {
    let store = TestStore::new();
    assert_eq!(error_kind(store.insert_batch(&vec![key("a"); limits::MAX_BATCH_KEYS + 1])), ErrorKind::TooLarge);
    assert!(!store.contains(key("a")).unwrap());
}

#[test]
fn the_fast_mode_syncs_only_when_told_and_survives_the_process() {
    let store = TestStore::with(Store::builder().durability(Durability::ProcessCrash));
    assert_eq!(store.insert(key("a")).unwrap(), New);
    assert_eq!(store.stats().syncs, 0);
    assert!(store.after_crash().contains(key("a")).unwrap());
    store.sync().unwrap();
    assert_eq!(store.stats().syncs, 1);
}

#[test]
fn a_reservation_holds_its_keys_in_memory_only() {
    let store = TestStore::new();
    let keys = ["a", "b", "a"].map(key);
    let batch = store.reserve_batch(&keys).unwrap();
    assert_eq!(batch.verdicts(), [New, New, Duplicate]);
    assert_eq!(store.insert(keys[0]).unwrap(), InFlight);
    assert_eq!(store.reserve_batch(&keys).unwrap().verdicts(), [InFlight; 3]);
    assert!(matches!(store.claim(keys[1], None).unwrap(), Claim::InFlight));
    assert_eq!(error_kind(store.forget(keys[0])), ErrorKind::InFlight);
    assert_eq!(store.after_crash().insert(keys[0]).unwrap(), New);
    drop(batch);

    store.reserve_batch(&keys).unwrap().commit().unwrap();
    assert_eq!(store.stats().syncs, 1);
    assert_eq!(store.after_crash().insert_batch(&keys).unwrap(), [Duplicate; 3]);
}

#[test]
fn keys_last_for_retention_and_repeats_do_not_extend_it() {
    let store = TestStore::new();
    let keys = [store.fresh(1), key("text")];
    assert_eq!(store.insert_batch(&keys).unwrap(), [New; 2]);
    for _ in 0..7 {
        store.clock.advance(DAY);
        assert_eq!(store.insert_batch(&keys).unwrap(), [Duplicate; 2]);
    }
    store.clock.advance(DAY);
    assert_eq!(store.stats().disk_bytes, 0);
    assert_eq!(store.insert_batch(&keys).unwrap(), [Expired, New]);
}

#[test]
fn only_what_is_as_old_as_a_dropped_key_is_expired() {
    let store = TestStore::new();
    let start = store.clock.now();
    assert_eq!(store.insert(v7(start - 100 * DAY, 1)).unwrap(), New, "a backfill into a fresh store");
    store.clock.advance(9 * DAY);
    assert_eq!(store.horizon(), Some(start - 100 * DAY));
    let ages_in_days = [101, 100, 99, 365 * 30];
    let keys = ages_in_days.map(|age| v7(start - age * DAY, 2));
    assert_eq!(store.insert_batch(&keys).unwrap(), [Expired, Expired, New, New]);
}

#[test]
fn an_expired_key_can_be_forgotten_or_admitted() {
    for admit in [false, true] {
        let store = TestStore::with(Store::builder().admit_expired(admit));
        let old = store.fresh(1);
        assert_eq!(store.insert(old).unwrap(), New);
        store.clock.advance(9 * DAY);
        if !admit {
            assert_eq!(store.insert(old).unwrap(), Expired);
            store.forget(old).unwrap();
        }
        assert_eq!(store.insert_batch(&[old, old]).unwrap(), [New, Duplicate]);
        assert_eq!(store.insert(old).unwrap(), Duplicate);
    }
}

#[test]
fn forever_is_forever() {
    let mut store = TestStore::with(Store::builder().retention(FOREVER));
    assert_eq!(store.insert(key("a")).unwrap(), New);
    store.reopen();
    store.clock.advance(50 * 365 * DAY);
    assert_eq!(store.insert(key("a")).unwrap(), Duplicate);
    assert_eq!(store.stats().retention, None);
}

#[test]
fn verdicts_hold_across_many_seals_and_merges() {
    let mut store = TestStore::with(Store::builder().memory_budget(1 << 20).durability(Durability::ProcessCrash));
    let start = store.clock.now();
    let mut random = fastrand::Rng::with_seed(7);
    let make = |serial: u64| match serial % 10 {
        0..=4 => v7(start + std::time::Duration::from_millis(serial / 10), serial),
        5 => v7(start - DAY * random.u32(..1000) + DAY * random.u32(..1000), serial),
        _ => firstseen::Key::new(uuid::Uuid::from_u64_pair(serial, 1)).unwrap(),
    };
    let keys: Vec<_> = (0..150_000).map(make).collect();
    for batch in keys.chunks(500) {
        assert!(store.insert_batch(batch).unwrap().iter().all(|&verdict| verdict == New));
    }
    // About 25 tables were sealed, each into two segments.
    eventually(|| store.stats().segments < 16);
    assert_eq!(store.stats().keys, 150_000);
    store.reopen();
    assert!(store.insert_batch(&keys).unwrap().iter().all(|&verdict| verdict == Duplicate));
    assert!(keys.iter().step_by(97).all(|&key| store.contains(key).unwrap()));
}

#[test]
fn a_merge_does_not_move_an_old_record_past_a_newer_one() {
    let mut store = TestStore::new();
    let (now, late) = (store.clock.now(), v7(store.clock.now() - 30 * DAY, 0));
    // Among fresh keys it is an outlier, and alone it is not, so its two records get different layouts.
    let crowd: Vec<_> = (0..100).map(|serial| v7(now, serial)).chain([late]).collect();
    store.insert_batch(&crowd).unwrap();
    store.reopen();
    store.forget(late).unwrap();
    for round in 0..3 {
        store.reopen();
        store.insert_batch(&(0..100).map(|serial| key(format!("{round}/{serial}"))).collect::<Vec<_>>()).unwrap();
    }
    store.reopen();
    eventually(|| store.stats().segments == 3);
    assert_eq!(store.stats().keys, 400);
    assert_eq!(store.insert(late).unwrap(), New);
}
