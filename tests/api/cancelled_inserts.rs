//! What other callers are told about a key whose async insert has not been answered, or never is.

use std::task::Poll;

use firstseen::Verdict::{self, Duplicate, InFlight, New};
use firstseen::{Claim, Fingerprint, Key, Result, Status, Store};

use crate::support::{DAY, Task, TestStore, acquired, eventually, key};

type Insert<'s> = Task<'s, Result<Vec<Verdict>>>;

/// An async insert that has recorded its keys and has not been polled since.
fn unanswered<'s>(store: &'s Store, keys: &[Key]) -> Insert<'s> {
    for _ in 0..1000 {
        // Makes room in the log, so that the insert can only wait for its sync.
        store.state().put("room", "").unwrap();
        let owned = keys.to_vec();
        let mut insert = Task::new(async move {
            match owned[..] {
                [key] => store.insert_async(key).await.map(|verdict| vec![verdict]),
                _ => store.insert_batch_async(&owned).await,
            }
        });
        assert!(insert.poll_if_woken().is_pending(), "only a sync could have answered it");
        // So that no sync is still to come, which could answer the next insert at its first poll.
        eventually(|| insert.is_woken());
        if keys.iter().all(|&key| store.inspect(key).unwrap().status == Some(Status::Seen)) {
            return insert;
        }
    }
    panic!("the insert never found room");
}

fn answer(mut insert: Insert<'_>) -> Vec<Verdict> {
    loop {
        match insert.poll_if_woken() {
            Poll::Ready(verdicts) => return verdicts.unwrap(),
            Poll::Pending => std::thread::yield_now(),
        }
    }
}

/// Runs `test` for a single insert and for a batch, each cancelled and answered. The key under test is the first.
fn in_each_case(test: impl Fn(&TestStore, Key, Insert<'_>, &dyn Fn(Insert<'_>, Verdict))) {
    for (keys, is_cancelled) in [1, 3].into_iter().flat_map(|count| [(count, true), (count, false)]) {
        let (store, keys) = (TestStore::new(), (0..keys).map(key).collect::<Vec<_>>());
        let end = |insert: Insert<'_>, expected| match is_cancelled {
            true => drop(insert),
            false => assert_eq!(answer(insert), [expected, New, New][..keys.len()]),
        };
        test(&store, keys[0], unanswered(&store, &keys), &end);
        for &untouched in &keys[1..] {
            assert_eq!(store.insert(untouched).unwrap(), if is_cancelled { New } else { Duplicate });
        }
    }
}

#[test]
fn a_blocking_insert_gets_the_new_that_no_one_has_collected() {
    in_each_case(|store, key, insert, end| {
        assert_eq!([store.insert(key).unwrap(), store.insert(key).unwrap()], [New, Duplicate]);
        end(insert, Duplicate);
        assert_eq!(store.insert(key).unwrap(), Duplicate);
    });
    in_each_case(|store, key, insert, end| {
        assert_eq!(store.insert_batch(&[key, key]).unwrap(), [New, Duplicate]);
        end(insert, Duplicate);
        assert!(store.after_crash().contains(key).unwrap());
    });
}

#[test]
fn a_key_is_not_contained_until_someone_is_told_new() {
    let store = TestStore::new();
    let insert = unanswered(&store, &[key("a")]);
    assert!(!store.contains(key("a")).unwrap());
    assert_eq!(answer(insert), [New]);
    assert!(store.contains(key("a")).unwrap());
}

#[test]
fn a_claim_takes_over_an_unanswered_insert() {
    in_each_case(|store, key, insert, end| {
        let lease = store.lease(key);
        assert!(!lease.in_doubt());
        end(insert, InFlight);
        lease.complete("done").unwrap();
        assert!(matches!(store.claim(key, None).unwrap(), Claim::Completed(done) if done.result() == b"done"));
    });
    in_each_case(|store, key, insert, end| {
        let outcomes = store.process_batch([key], |_, _| Ok("done")).unwrap();
        assert_eq!(outcomes[0].completion().unwrap().result(), b"done");
        end(insert, InFlight);
        assert!(store.contains(key).unwrap());
    });
}

#[test]
fn a_reservation_takes_over_an_unanswered_insert_and_loses_nothing_in_a_crash() {
    in_each_case(|store, key, insert, end| {
        let reservation = store.reserve_batch(&[key]).unwrap();
        assert_eq!(reservation.verdicts(), [New]);
        end(insert, InFlight);
        assert_eq!(store.after_crash().insert(key).unwrap(), New);
        drop(reservation);
        assert_eq!(store.insert(key).unwrap(), New);
    });
}

#[test]
fn an_insert_after_a_forget_is_not_taken_back() {
    in_each_case(|store, key, insert, end| {
        store.forget(key).unwrap();
        assert_eq!(store.insert(key).unwrap(), New);
        end(insert, New);
        assert_eq!(store.insert(key).unwrap(), Duplicate);
    });
}

#[test]
fn an_insert_after_the_record_has_expired_is_not_taken_back() {
    let store = TestStore::new();
    let insert = unanswered(&store, &[key("a")]);
    store.clock.advance(100 * DAY);
    assert_eq!([store.insert(key("a")).unwrap(), store.insert(key("a")).unwrap()], [New, Duplicate]);
    drop(insert);
    assert_eq!(store.insert(key("a")).unwrap(), Duplicate);
}

/// More batches than are searched one by one, each overlapping the next.
#[test]
fn among_async_inserts_the_first_to_collect_is_told_new() {
    for (is_reversed, is_cancelling) in [(false, false), (true, false), (false, true), (true, true)] {
        let store = TestStore::new();
        let keys: Vec<_> = (0..=80).map(key).collect();
        let mut inserts: Vec<_> = keys.windows(2).map(|pair| (pair, unanswered(&store, pair))).collect();
        if is_reversed {
            inserts.reverse();
        }
        let mut told_new = Vec::new();
        for (serial, (pair, insert)) in inserts.into_iter().enumerate() {
            if !is_cancelling || serial % 3 == 0 {
                let expected = pair.iter().map(|key| if told_new.contains(key) { Duplicate } else { New });
                assert_eq!(answer(insert), expected.collect::<Vec<_>>());
                told_new.extend_from_slice(pair);
            }
        }
        assert!(keys.iter().all(|key| store.contains(*key).unwrap() == told_new.contains(key)));
    }
}

#[test]
fn a_cancelled_insert_restores_the_failed_claim_that_it_replaced() {
    let store = TestStore::new();
    drop(acquired(store.claim(key("a"), Some(Fingerprint::of("payload"))).unwrap()));
    let before = store.inspect(key("a")).unwrap().status;
    drop(unanswered(&store, &[key("a")]));
    drop(unanswered(&store, &[key("b"), key("a")]));
    assert_eq!(store.inspect(key("a")).unwrap().status, before);
}
