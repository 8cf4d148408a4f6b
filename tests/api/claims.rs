use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use firstseen::{
    Action, Claim, CompletionKind, ErrorKind, Failure, Fingerprint, Outcome, Request, Store, Verdict, limits,
};

use crate::support::{DAY, TestStore, acquired, error_kind, key};

#[track_caller]
fn next_attempt(store: &TestStore, key: firstseen::Key) -> (u32, bool) {
    let crashed = store.after_crash();
    let lease = crashed.lease(key);
    (lease.attempt(), lease.in_doubt())
}

#[test]
fn another_payload_is_a_mismatch_in_flight_after_completion_and_after_restart() {
    let mut store = TestStore::new();
    let [same, other] = ["same", "other"].map(|payload| Some(Fingerprint::of(payload)));
    let lease = acquired(store.claim(key("a"), same).unwrap());
    assert!(matches!(store.claim(key("a"), same).unwrap(), Claim::InFlight));
    assert!(matches!(store.claim(key("a"), other).unwrap(), Claim::Mismatch));
    assert!(matches!(store.after_crash().claim(key("a"), other).unwrap(), Claim::Mismatch));
    lease.complete("first").unwrap();
    for _ in 0..2 {
        assert!(matches!(store.claim(key("a"), other).unwrap(), Claim::Mismatch));
        for fingerprint in [same, None] {
            assert!(
                matches!(store.claim(key("a"), fingerprint).unwrap(), Claim::Completed(done) if done.result() == b"first")
            );
        }
        store.reopen();
    }
}

#[test]
fn each_ending_leaves_its_count_and_its_doubt() {
    let store = TestStore::new();
    let first = store.lease(key("a"));
    assert_eq!((first.attempt(), first.in_doubt()), (1, false));
    assert_eq!(next_attempt(&store, key("a")), (2, true), "a crash");
    first.release().unwrap();
    assert_eq!(next_attempt(&store, key("a")), (1, true), "a release");
    store.lease(key("a")).nothing_applied().release().unwrap();
    assert_eq!(next_attempt(&store, key("a")), (1, false));
    store.lease(key("a")).fail().unwrap();
    assert_eq!(next_attempt(&store, key("a")), (2, true), "a failure");
    store.lease(key("a")).nothing_applied().fail().unwrap();
    assert_eq!(next_attempt(&store, key("a")), (3, false));
    drop(store.lease(key("a")).nothing_applied());
    assert_eq!(next_attempt(&store, key("a")), (4, true), "a drop");
    catch_unwind(AssertUnwindSafe(|| store.process(key("a"), None, |_| -> Result<&str, _> { panic!("a bug") })))
        .unwrap_err();
    assert_eq!(store.lease(key("a")).attempt(), 5, "a panic");
}

#[test]
fn a_poisoned_key_waits_for_a_retry_even_below_the_horizon() {
    let store = TestStore::with(Store::builder().max_attempts(2));
    let (sick, old) = (store.fresh(1), store.fresh(2));
    store.insert_batch(&[old]).unwrap();
    store.clock.advance(3 * DAY);
    let fail = || store.process_with(Request::new(sick).label("order 7"), |_| Err::<&str, _>("broken".into())).unwrap();
    assert!(matches!(fail(), Outcome::Failed(failure) if failure.to_string() == "broken"));
    assert!(matches!(fail(), Outcome::Poisoned(Some(_))));
    assert!(matches!(fail(), Outcome::Poisoned(None)));
    let [(listed, claim)] = &store.unfinished().unwrap()[..] else { panic!() };
    assert_eq!((*listed, claim.label.as_str(), claim.attempts, claim.poisoned), (sick, "order 7", 2, true));

    store.clock.advance(6 * DAY);
    assert!(matches!(store.claim(old, None).unwrap(), Claim::Expired));
    for key in [sick, old] {
        assert!(store.retry(key).unwrap());
        assert!(!store.retry(key).unwrap());
        assert_eq!(next_attempt(&store, key), (1, true));
    }
}

#[test]
fn a_message_that_kills_the_process_is_poisoned() {
    let mut store = TestStore::with(Store::builder().max_attempts(3));
    for attempt in 1..=3 {
        let lease = store.lease(key("a"));
        assert_eq!(lease.attempt(), attempt);
        let crashed = store.after_crash();
        drop(lease);
        store = crashed;
    }
    assert!(matches!(store.claim(key("a"), None).unwrap(), Claim::Poisoned));
}

#[test]
fn a_passing_error_never_poisons_and_a_rejection_is_replayed() {
    let store = TestStore::with(Store::builder().max_attempts(1));
    for _ in 0..3 {
        let outcome = store.process(key("a"), None, |_| Err::<&str, _>(Failure::passing("down"))).unwrap();
        assert_eq!(outcome.action(), Action::Retry);
    }
    let reject = |work: &mut firstseen::Work| {
        work.state().put("half", "done")?;
        Err::<&str, _>(Failure::reject("no funds"))
    };
    assert!(matches!(store.process(key("a"), None, reject).unwrap(), Outcome::Processed(_)));
    let Outcome::Duplicate(done) = store.process(key("a"), None, reject).unwrap() else { panic!() };
    assert_eq!((done.kind(), done.result()), (CompletionKind::Rejection, &b"no funds"[..]));
    assert_eq!(store.state().get("half").unwrap(), None);
}

#[test]
fn a_lease_outlives_retention_by_default() {
    let store = TestStore::new();
    let key = store.fresh(1);
    let lease = acquired(store.claim(key, Some(Fingerprint::of("a"))).unwrap());
    for _ in 0..3 {
        store.clock.advance(10 * DAY);
        assert!(matches!(store.claim(key, None).unwrap(), Claim::InFlight));
        assert!(matches!(store.claim(key, Some(Fingerprint::of("b"))).unwrap(), Claim::Mismatch));
    }
    assert_eq!(next_attempt(&store, key), (2, true));
    lease.complete("at last").unwrap();
    assert_eq!((store.insert(key).unwrap(), store.stats().keys), (Verdict::Duplicate, 1));
}

#[test]
fn a_successor_takes_over_a_lease_that_timed_out() {
    let store = TestStore::with(Store::builder().lease_timeout(Duration::from_secs(10)));
    let mut old = store.lease(key("a"));
    store.clock.advance(Duration::from_secs(9));
    old.extend().unwrap();
    store.clock.advance(Duration::from_secs(9));
    assert!(matches!(store.claim(key("a"), None).unwrap(), Claim::InFlight));
    store.clock.advance(Duration::from_secs(1));

    let new = store.lease(key("a"));
    assert!(new.in_doubt() && new.attempt() == 2 && new.token() > old.token());
    assert!(store.after_crash().lease(key("a")).token() > new.token());
    assert_eq!(error_kind(old.extend()), ErrorKind::LeaseLost);
    old.state().put("by", "old").unwrap();
    assert_eq!(error_kind(old.complete("old")), ErrorKind::LeaseLost);
    assert_eq!(store.insert(key("a")).unwrap(), Verdict::InFlight);
    assert_eq!(store.state().get("by").unwrap(), None);

    store.clock.advance(DAY);
    new.complete("late, but no one took over").unwrap();
}

#[test]
fn a_wait_ends_with_its_timeout() {
    let store = TestStore::new();
    let _lease = store.lease(key("a"));
    let (wait, started) = (Duration::from_millis(30), std::time::Instant::now());
    assert!(matches!(store.claim_with(Request::new(key("a")).wait(wait)).unwrap(), Claim::InFlight));
    assert!(started.elapsed() >= wait);
}

#[test]
fn large_results_work_and_a_too_large_one_does_not_repeat_the_work() {
    let mut store = TestStore::new();
    let large: Vec<_> = (0..=250).collect::<Vec<u8>>().repeat(30_000);
    store.lease(key("large")).complete(&large).unwrap();
    let mut lease = store.lease(key("huge"));
    lease.state().put("done", "yes").unwrap();
    let huge = vec![0; limits::MAX_VALUE_BYTES + 1];
    assert_eq!(error_kind(lease.state().put("huge", &huge)), ErrorKind::TooLarge);
    assert_eq!(error_kind(lease.send("topic", &huge)), ErrorKind::TooLarge);
    assert_eq!(error_kind(lease.complete(&huge)), ErrorKind::TooLarge);
    let long_label = Request::new(key("a")).label("x".repeat(limits::MAX_NAME_BYTES + 1));
    assert_eq!(error_kind(store.claim_with(long_label)), ErrorKind::TooLarge);

    store.reopen();
    assert!(matches!(store.claim(key("large"), None).unwrap(), Claim::Completed(done) if done.result() == large));
    assert!(
        matches!(store.claim(key("huge"), None).unwrap(), Claim::Completed(done) if done.kind() == CompletionKind::NoResult)
    );
    assert!(store.state().get("done").unwrap().is_some());
}

#[test]
fn every_answer_is_counted() {
    let store = TestStore::with(Store::builder().max_attempts(2));
    let old = store.fresh(1);
    store.insert_batch(&[old, old]).unwrap();
    store.clock.advance(9 * DAY);
    let lease = acquired(store.claim(key("a"), Some(Fingerprint::of("a"))).unwrap());
    let claims = [(old, None), (key("a"), None), (key("a"), Some(Fingerprint::of("b")))];
    claims.into_iter().for_each(|(key, fingerprint)| drop(store.claim(key, fingerprint)));
    drop(lease);
    (0..2).for_each(|_| drop(store.claim(key("a"), None)));
    let it = store.stats();
    assert_eq!(
        [it.new, it.duplicate, it.expired, it.in_flight, it.mismatch, it.in_doubt, it.poisoned],
        [3, 1, 1, 1, 1, 1, 1]
    );
    assert!(it.sync_time > Duration::ZERO);
}

#[test]
fn a_dead_letter_poisons_its_key_at_once_and_until_it_is_retried() {
    let store = TestStore::new();
    let handler = |work: &mut firstseen::Work| {
        work.state().put("written", "")?;
        Err::<&str, _>(Failure::dead_letter("not JSON"))
    };
    let single = store.process(key("a"), None, handler).unwrap();
    let batch = store.process_batch([key("b")], |_, work| handler(work)).unwrap().remove(0);
    for (name, outcome) in [("a", single), ("b", batch)] {
        assert!(matches!(outcome, Outcome::Poisoned(Some(it)) if it.is_dead_letter() && it.to_string() == "not JSON"));
        assert!(matches!(store.after_crash().claim(key(name), None).unwrap(), Claim::Poisoned));
        assert!(store.retry(key(name)).unwrap() && store.lease(key(name)).in_doubt());
    }
    assert_eq!(store.state().get("written").unwrap(), None);
}

#[test]
fn a_rejection_keeps_writes_and_messages_only_if_it_says_so() {
    for (keeps, in_batch) in [(false, false), (false, true), (true, false), (true, true)] {
        let store = TestStore::new();
        let handler = |work: &mut firstseen::Work| {
            work.state().put("declines", "1")?;
            work.send("events", "declined")?;
            Err::<&str, _>(if keeps { Failure::reject_keeping_writes("no funds") } else { Failure::reject("no funds") })
        };
        let outcome = match in_batch {
            true => store.process_batch([key("a")], |_, work| handler(work)).unwrap().remove(0),
            false => store.process(key("a"), None, handler).unwrap(),
        };
        let (completion, store) = (outcome.completion().unwrap(), store.after_crash());
        assert_eq!((completion.kind(), completion.result()), (CompletionKind::Rejection, &b"no funds"[..]));
        assert_eq!(store.state().get("declines").unwrap().is_some(), keeps);
        assert_eq!(store.outbox().read(9).unwrap().len(), usize::from(keeps));
    }
}
