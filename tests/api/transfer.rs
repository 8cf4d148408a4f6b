use firstseen::{Error, ErrorKind, Fingerprint, Record, Request, Status, Store, Verdict};

use crate::support::{DAY, TestStore, acquired, error_kind, key};

fn export(store: &Store) -> Vec<Record> {
    let mut records = Vec::new();
    let visit = |record| {
        records.push(record);
        Ok::<_, Error>(())
    };
    store.export(visit).unwrap();
    records.sort_by_key(Record::encode);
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
    assert_eq!(records.len(), 10, "{records:#?}");
    new.import(records.clone()).unwrap();
    new.import(records.clone()).unwrap();
    let new = new.after_crash();
    let facts =
        |records: Vec<Record>| records.into_iter().filter(|it| !matches!(it, Record::Sequence(_))).collect::<Vec<_>>();
    assert_eq!(facts(export(&new)), facts(records));
    assert_eq!((new.insert(expired).unwrap(), new.stats().keys), (Verdict::Expired, 4));
    new.state().put("name", "later").unwrap();
    assert!(new.state().get("name").unwrap().unwrap().version > old.state().get("name").unwrap().unwrap().version);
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
