use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use firstseen::{Batch, Claim, ErrorKind, Failure, Fingerprint, Key, Outcome, Record, Store, Verdict, Work};

use crate::support::{TestStore, error_kind, key};

fn names(outcomes: &[Outcome]) -> Vec<String> {
    outcomes.iter().map(|outcome| format!("{outcome:?}").split('(').next().unwrap().to_owned()).collect()
}

fn append(work: &mut Work, byte: u8) -> Result<Vec<u8>, Failure> {
    let mut list = work.state().get("list")?.unwrap_or_default();
    list.push(byte);
    work.state().put("list", &list)?;
    work.send("appended", [byte])?;
    Ok(list)
}

fn run_turns(batch: &mut Batch) {
    while let Some(mut turn) = batch.next_turn().unwrap() {
        let index = turn.index() as u8;
        let result = append(&mut turn, index);
        turn.end(result);
    }
}

#[test]
fn a_poll_takes_two_syncs_and_each_message_has_its_outcome() {
    let store = TestStore::new();
    store.insert_batch(&[key("seen")]).unwrap();
    let _held = store.lease(key("held"));
    let poll =
        [("a", "1"), ("seen", "1"), ("fails", "1"), ("a", "1"), ("a", "2"), ("held", "1"), ("b", "1"), ("fails", "1")];
    let requests = poll.map(|(name, payload)| (key(name), Some(Fingerprint::of(payload))));
    let syncs = store.stats().syncs;
    let handler = |index: usize, work: &mut Work| {
        let list = append(work, index as u8)?;
        if poll[index].0 == "fails" { Err("broken".into()) } else { Ok(list) }
    };
    let outcomes = store.process_batch(requests, handler).unwrap();
    assert_eq!(store.stats().syncs - syncs, 2);
    assert_eq!(
        names(&outcomes),
        ["Processed", "Duplicate", "Failed", "Duplicate", "Mismatch", "InFlight", "Processed", "InFlight"]
    );
    assert_eq!(outcomes[3].completion().unwrap().result(), [0]);

    let crashed = store.after_crash();
    assert_eq!(crashed.state().get("list").unwrap().unwrap().value, [0, 6]);
    assert_eq!(crashed.outbox().read(10).unwrap().len(), 2);
    assert_eq!(crashed.lease(key("fails")).attempt(), 2);
}

#[test]
fn a_message_that_kills_the_process_poisons_no_neighbour() {
    for staged in [false, true] {
        let mut store = TestStore::with(Store::builder().max_attempts(1));
        let poll: Vec<Key> = ["a", "killer", "b", "another killer", "c"].map(key).into();
        let mut crashes = 0;
        let outcomes = loop {
            let batch = store.claim_batch(poll.clone()).unwrap();
            let (mut batch, mut crashed) = (if staged { batch.staged().into() } else { batch }, None);
            while let Some(turn) = batch.next_turn().unwrap() {
                assert_eq!(turn.in_doubt(), crashes > 0);
                if turn.index() % 2 == 1 {
                    crashed = Some(store.after_crash());
                    break;
                }
                turn.complete("");
            }
            let Some(crashed) = crashed else { break batch.finish().unwrap() };
            drop(batch);
            (store, crashes) = (crashed, crashes + 1);
        };
        assert_eq!(crashes, 3);
        let poisoned: Vec<_> = outcomes.iter().map(|outcome| outcome.completion().is_none()).collect();
        assert_eq!(poisoned, [false, true, false, true, false]);
    }
}

#[test]
fn a_panic_counts_against_its_message_alone() {
    let store = TestStore::new();
    let handler = |index, _: &mut Work| if index == 1 { panic!("a bug") } else { Ok("") };
    catch_unwind(AssertUnwindSafe(|| store.process_batch(["a", "b", "c"].map(key), handler))).unwrap_err();
    assert!(store.contains(key("a")).unwrap());
    let leases = ["b", "c"].map(|name| store.lease(key(name)));
    assert_eq!(leases.map(|lease| (lease.attempt(), lease.in_doubt())), [(2, true), (1, false)]);
}

#[test]
fn finishing_early_frees_the_rest() {
    let store = TestStore::new();
    let mut batch = store.claim_batch(["a", "b"].map(key)).unwrap();
    batch.next_turn().unwrap().unwrap().complete("");
    assert_eq!(store.insert(key("b")).unwrap(), Verdict::InFlight);
    assert_eq!(names(&batch.finish().unwrap()), ["Processed", "InFlight"]);
    assert!(!store.after_crash().lease(key("b")).in_doubt());
}

#[test]
fn a_turn_whose_reads_went_stale_is_given_again() {
    let store = TestStore::new();
    let mut batch = store.claim_batch([key("a")]).unwrap();
    let mut turn = batch.next_turn().unwrap().unwrap();
    let result = append(&mut turn, 1);
    store.state().put("list", [9]).unwrap();
    turn.end(result);

    let mut turn = batch.next_turn().unwrap().unwrap();
    assert_eq!((turn.index(), turn.attempt(), turn.in_doubt()), (0, 1, true));
    let result = append(&mut turn, 1);
    turn.end(result);
    assert_eq!(batch.finish().unwrap()[0].completion().unwrap().result(), [9, 1]);
    assert_eq!(store.outbox().read(10).unwrap().len(), 1);
}

#[test]
fn a_message_that_was_taken_over_gets_no_turn() {
    let store = TestStore::with(Store::builder().lease_timeout(Duration::from_secs(1)));
    let mut batch = store.claim_batch(["a", "b"].map(key)).unwrap();
    store.clock.advance(Duration::from_secs(2));
    let successor = store.lease(key("a"));
    run_turns(&mut batch);
    assert_eq!(names(&batch.finish().unwrap()), ["InFlight", "Processed"]);
    successor.complete("").unwrap();
}

#[test]
fn a_staged_batch_applies_only_at_its_finish_what_it_listed() {
    let (store, follower) = (TestStore::new(), TestStore::new());
    let mut aborted = store.claim_batch(["a", "b"].map(key)).unwrap().staged();
    run_turns(&mut aborted);
    drop(aborted);
    assert_eq!(store.state().get("list").unwrap(), None);

    let mut batch = store.claim_batch(["a", "b"].map(key)).unwrap().staged();
    run_turns(&mut batch);
    let records = batch.records().unwrap();
    assert!(matches!(store.claim(key("a"), None).unwrap(), Claim::InFlight));
    assert_eq!(store.outbox().read(10).unwrap(), []);
    assert_eq!(names(&batch.finish().unwrap()), ["Processed"; 2]);

    follower
        .import(
            records.iter().map(Record::encode).map(|(name, value)| Record::decode(&name, value.as_deref()).unwrap()),
        )
        .unwrap();
    assert_eq!(store.state().get("list").unwrap().unwrap().value, [0, 1]);
    assert_eq!(follower.state().get("list").unwrap(), store.state().get("list").unwrap());
    assert_eq!(follower.outbox().read(10).unwrap(), store.outbox().read(10).unwrap());
    assert!(follower.contains(key("b")).unwrap());
}

#[test]
fn a_staged_batch_does_not_overwrite_a_change_made_beside_it() {
    let store = TestStore::new();
    let mut batch = store.claim_batch([key("a")]).unwrap().staged();
    run_turns(&mut batch);
    store.state().put("list", [9]).unwrap();
    assert_eq!(error_kind(batch.finish()), ErrorKind::Conflict);
    assert_eq!(store.state().get("list").unwrap().unwrap().value, [9]);
    assert!(store.lease(key("a")).in_doubt());
}
