use std::time::{Duration, SystemTime};

use firstseen::{Error, ErrorKind, Fingerprint, Key, Record, Request, Status, Store, Verdict};

use crate::support::{DAY, TestStore, acquired, error_kind, key};

fn export(store: &Store) -> Vec<Record> {
    let mut records = Vec::new();
    let visit = |record| {
        records.push(record);
        Ok::<_, Error>(())
    };
    store.export(visit).unwrap();
    records
}

#[test]
fn export_and_import_lose_nothing() {
    let mut old = TestStore::with(Store::builder().max_attempts(1));
    let expired = old.fresh(1);
    old.insert_batch(&[expired]).unwrap();
    old.clock.advance(9 * DAY);
    old.insert_batch(&[key("seen"), key("forgotten"), old.fresh(2)]).unwrap();
    drop(old.claim_with(Request::new(key("poisoned")).label("order 7")).unwrap());
    old.state().put("deleted", "").unwrap();
    old.reopen();
    old.forget(key("forgotten")).unwrap();
    old.state().delete("deleted").unwrap();
    let mut lease = acquired(old.claim(key("completed"), Some(Fingerprint::of("payload"))).unwrap());
    lease.state().put("name", "value").unwrap();
    lease.send("topic", "payload").unwrap();
    lease.set_position("source", 7).unwrap();
    lease.reject("no").unwrap();

    let (records, new) = (export(&old), TestStore::new());
    let facts = |mut records: Vec<Record>| {
        records.retain(|it| !matches!(it, Record::Sequence(_) | Record::Recorded(..)));
        records.sort_by_key(Record::encode);
        records
    };
    assert_eq!(facts(records.clone()).len(), 9, "{records:#?}");
    new.import(records.clone()).unwrap();
    new.import(records.clone()).unwrap();
    let new = new.after_crash();
    assert_eq!(facts(export(&new)), facts(records));
    assert_eq!((new.insert(expired).unwrap(), new.stats().keys), (Verdict::Expired, 4));
    new.state().put("name", "later").unwrap();
    assert!(new.state().get("name").unwrap().unwrap().version > old.state().get("name").unwrap().unwrap().version);
}

#[test]
fn imported_keys_keep_their_times_and_expire_when_they_would_have() {
    let (mut old, mut new) = (TestStore::new(), TestStore::new());
    old.state().put("name", "value").unwrap();
    let mut keys = Vec::new();
    for day in 0..6 {
        keys.extend([old.fresh(day), key(day)]);
        old.insert_batch(&keys).unwrap();
        old.clock.advance(DAY);
    }
    new.clock.advance(old.clock.now().duration_since(new.clock.now()).unwrap());
    new.import(export(&old)).unwrap();
    old.reopen();
    new.reopen();

    let infos = |store: &Store| keys.iter().map(|&key| store.inspect(key).unwrap()).collect::<Vec<_>>();
    for _ in 0..32 {
        assert_eq!(infos(&new), infos(&old));
        [&old, &new].iter().for_each(|store| store.clock.advance(DAY / 4));
    }
    assert_eq!((new.stats().keys, new.insert(keys[0]).unwrap()), (0, Verdict::Expired));
}

#[test]
fn an_import_ages_no_key_but_its_own() {
    let insert: fn(&mut TestStore) = |store| assert_eq!(store.insert(key("ours")).unwrap(), Verdict::New);
    let import_undated: fn(&mut TestStore) = |store| store.import([Record::Key(key("ours"), Status::Seen)]).unwrap();
    let import_ours: fn(&mut TestStore) = |store| import_six_days_old(store, key("ours"));
    let import_theirs: fn(&mut TestStore) = |store| import_six_days_old(store, key("theirs"));
    let insert_meanwhile: fn(&mut TestStore) = |store| {
        let time = store.clock.now() - 6 * DAY;
        let ours = std::iter::once_with(|| store.insert(key("ours")).unwrap());
        let theirs = ours.map(|_| Record::Key(key("theirs"), Status::Seen));
        store.import([Record::Recorded(time, time)].into_iter().chain(theirs)).unwrap();
    };
    let cases: [&[_]; 6] = [
        &[insert_meanwhile],
        &[insert, import_theirs],
        &[import_theirs, insert],
        &[import_theirs, import_undated],
        &[insert, import_ours],
        &[insert, TestStore::reopen, import_ours],
    ];
    for (case, steps) in cases.into_iter().enumerate() {
        let mut store = TestStore::new();
        steps.iter().for_each(|step| step(&mut store));
        store.reopen();
        store.clock.advance(7 * DAY);
        assert!(store.contains(key("ours")).unwrap(), "case {case}");
        store.clock.advance(DAY);
        assert_eq!(store.stats().keys, 0, "case {case}");
    }
}

fn import_six_days_old(store: &TestStore, key: Key) {
    let time = store.clock.now() - 6 * DAY;
    store.import([Record::Recorded(time, time), Record::Key(key, Status::Seen)]).unwrap();
}

#[test]
fn imported_times_in_any_order_or_from_the_future_make_few_buckets() {
    let (mut store, mut rng) = (TestStore::new(), fastrand::Rng::with_seed(1));
    let now = store.clock.now();
    let dated = |serial: u32| {
        let time = now - 60 * DAY + DAY / 10 * if serial < 700 { serial } else { rng.u32(..700) };
        [Record::Recorded(time, time), Record::Key(key(serial), Status::Seen)]
    };
    store.import((0..1000).flat_map(dated)).unwrap();
    store.reopen();
    assert!((8..=9).contains(&store.stats().buckets.len()), "{:?}", store.stats());
    assert!((531..700).all(|serial| store.contains(key(serial)).unwrap()));
    store.clock.advance(8 * DAY);
    assert_eq!(store.stats().keys, 0);
    assert_eq!(error_kind(store.import([Record::Recorded(now, SystemTime::UNIX_EPOCH)])), ErrorKind::InvalidInput);
}

#[test]
fn an_import_overwrites_no_lease_and_no_other_message() {
    let [ours, theirs] = ["ours", "theirs"].map(|name| {
        let store = TestStore::new();
        let _ = store.process(key(name), None, |work| Ok(work.send("t", name).map(|_| "")?)).unwrap();
        store
    });
    assert_eq!(error_kind(ours.import(export(&theirs))), ErrorKind::Conflict);
    assert_eq!(ours.outbox().read(10).unwrap()[0].payload, b"ours");
    let _lease = ours.lease(key("a"));
    assert_eq!(error_kind(ours.import([Record::Key(key("a"), Status::Seen)])), ErrorKind::InFlight);
}

#[test]
fn inspection_says_when_a_key_was_recorded_and_when_it_expires() {
    let mut store = TestStore::new();
    let (key, now) = (store.fresh(1), store.clock.now());
    store.insert_batch(&[key]).unwrap();
    for _ in 0..2 {
        let info = store.inspect(key).unwrap();
        assert!(info.recorded.unwrap().contains(&now));
        assert!((now + 7 * DAY..now + 8 * DAY).contains(&info.expires.unwrap()));
        store.reopen();
    }
    store.clock.advance(8 * DAY);
    let info = store.inspect(key).unwrap();
    assert_eq!((info.status, info.expired, info.recorded), (None, true, None));
}

#[test]
fn keys_that_are_imported_before_other_calls_keep_their_age() {
    let store = TestStore::new();
    import_six_days_old(&store, key("theirs"));
    store.insert_batch(&[key("ours")]).unwrap();
    store.clock.advance(2 * DAY);
    assert_eq!(["theirs", "ours"].map(|name| store.contains(key(name)).unwrap()), [false, true]);
}

#[test]
fn imported_keys_do_not_wait_for_much_younger_ones() {
    let mut store = TestStore::new();
    let now = store.clock.now();
    let dated = |from, to, name| [Record::Recorded(now - from, now - to), Record::Key(key(name), Status::Seen)];
    let (aged, last_day) = (60 * DAY, 7 * DAY - DAY / 1000);
    // A store with a long retention merges the keys of many days.
    let spans = [dated(aged, aged, "aged"), dated(last_day, last_day, "old"), dated(aged, DAY, "merged")];
    store.import(spans.into_iter().flatten()).unwrap();
    store.reopen();
    let kept = || ["aged", "old", "merged"].map(|name| store.contains(key(name)).unwrap());
    assert_eq!(kept(), [false, true, true]);
    store.clock.advance(DAY);
    assert_eq!(kept(), [false, false, true]);
}

#[test]
fn a_wall_clock_that_has_stepped_makes_no_exported_key_older() {
    for (exporter_behind, importer_ahead) in [(3 * DAY, Duration::ZERO), (Duration::ZERO, 3 * DAY)] {
        let (mut old, mut new) = (TestStore::new(), TestStore::new());
        let (keys, now) = ([old.fresh(1), key("text")], new.clock.now());
        old.insert_batch(&keys).unwrap();
        old.reopen();
        old.clock.set(old.clock.now() - exporter_behind);
        new.clock.set(now + importer_ahead);
        new.import(export(&old)).unwrap();
        new.clock.set(now);
        new.reopen();
        new.clock.advance(6 * DAY);
        assert_eq!(new.insert_batch(&keys).unwrap(), [Verdict::Duplicate; 2]);
        new.clock.advance(2 * DAY);
        assert_eq!(new.insert(keys[0]).unwrap(), Verdict::Expired);
    }
}

#[test]
fn a_key_that_an_old_import_overwrote_lasts_as_long_in_a_copy() {
    let (mut old, mut new) = (TestStore::new(), TestStore::new());
    old.insert_batch(&[key("ours")]).unwrap();
    old.reopen();
    import_six_days_old(&old, key("ours"));
    old.reopen();
    new.import(export(&old)).unwrap();
    new.reopen();
    for store in [old, new] {
        store.clock.advance(6 * DAY);
        assert!(store.contains(key("ours")).unwrap());
    }
}

#[test]
fn imported_keys_that_wait_for_newer_ones_say_when_they_will_expire() {
    let mut store = TestStore::new();
    store.insert_batch(&[key("ours")]).unwrap();
    store.clock.advance(DAY);
    store.reopen();
    let now = store.clock.now();
    store.import([Record::Recorded(now, now)]).unwrap();
    import_six_days_old(&store, key("theirs"));
    for _ in 0..2 {
        let expires = store.inspect(key("theirs")).unwrap().expires;
        assert!(expires >= store.inspect(key("ours")).unwrap().expires);
        assert!(store.stats().buckets.is_sorted_by_key(|bucket| bucket.expires));
        store.reopen();
    }
}
