//! What a caller needs in order to commit a batch to a changelog before the store has it.

use firstseen::{Action, Claim, Outcome, Record, Request, Store};

use crate::support::key;

#[test]
fn outcomes_are_known_before_a_staged_batch_is_applied() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    let mut batch = store.claim_batch(["a", "a", "b", "c"].map(key)).unwrap().staged();
    let mut turn = batch.next_turn().unwrap().unwrap();
    turn.state().put("value", "1").unwrap();
    turn.complete("done");
    batch.next_turn().unwrap().unwrap().fail("no");

    let expected = [Action::Acknowledge, Action::Acknowledge, Action::Retry, Action::Retry];
    assert!(batch.outcomes().unwrap().iter().map(Outcome::action).eq(expected));
    assert!(batch.next_turn().unwrap().is_none());
    assert_eq!(store.state().get("value").unwrap(), None);

    assert!(batch.finish().unwrap().iter().map(Outcome::action).eq(expected));
    assert_eq!(store.state().get("value").unwrap().unwrap().value, b"1");
    assert_eq!(store.stats().duplicate, 1);
}

#[test]
fn messages_that_are_taken_back_never_reach_the_outbox() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    let mut batch = store.claim_batch([key("a")]).unwrap().staged();
    let mut turn = batch.next_turn().unwrap().unwrap();
    let id = turn.send("receipts", "paid").unwrap();
    let sent = turn.take_sent();
    turn.complete("");

    let sent: Vec<_> = sent.iter().map(|it| (it.id, &*it.topic, &*it.payload)).collect();
    assert_eq!(sent, [(id, "receipts", &b"paid"[..])]);
    assert!(matches!(batch.records().unwrap()[..], [Record::Key(..)]));
    batch.finish().unwrap();
    assert_eq!(store.outbox().read(10).unwrap(), []);
}

#[test]
fn a_request_can_bring_doubt_from_elsewhere() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    let requests = [("a", true), ("b", false), ("c", true)].map(|(id, doubt)| Request::new(key(id)).in_doubt(doubt));
    let mut batch = store.claim_batch(requests).unwrap();
    for doubt in [true, false] {
        let turn = batch.next_turn().unwrap().unwrap();
        assert_eq!((turn.in_doubt(), turn.attempt()), (doubt, 1));
        turn.complete("");
    }
    batch.finish().unwrap();

    assert!(matches!(store.claim(key("c"), None).unwrap(), Claim::Acquired(lease) if lease.in_doubt()));
    assert!(matches!(store.claim_with(Request::new(key("a")).in_doubt(true)).unwrap(), Claim::Completed(_)));
    assert_eq!(store.stats().keys, 3);
}
