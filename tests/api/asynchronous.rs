use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use firstseen::{Action, Claim, Lease, Outcome, Request, Store, Verdict};

use crate::support::{TestStore, acquired, key};

/// Drops the future at its `nth` wait. Gives its output if it ended before that.
async fn cancel_at<T>(nth: usize, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut waits) = (pin!(future), 0);
    std::future::poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if waits == nth => Poll::Ready(None),
        Poll::Pending => {
            waits += 1;
            Poll::Pending
        }
    })
    .await
}

/// One worker runs all the tasks, so they could share no sync if a sync blocked it.
#[tokio::test]
async fn tasks_on_one_worker_share_their_syncs() {
    let store = TestStore::new();
    let task = |serial: u32| {
        let store = Store::clone(&store);
        tokio::spawn(async move {
            let request = Request::new(key(serial / 2)).wait(Duration::from_secs(600));
            let handler = async |work: &mut firstseen::Work| {
                tokio::task::yield_now().await;
                Ok(work.send("t", "").map(|_| "")?)
            };
            store.process_with_async(request, handler).await.unwrap()
        })
    };
    let mut processed = 0;
    for task in (0..1000).map(task).collect::<Vec<_>>() {
        let outcome = task.await.unwrap();
        assert_eq!(outcome.action(), Action::Acknowledge);
        processed += usize::from(matches!(outcome, Outcome::Processed(_)));
    }
    assert_eq!((processed, store.outbox().read_async(1000).await.unwrap().len()), (500, 500));
    assert!(store.stats().syncs < 1000);
}

#[tokio::test(flavor = "multi_thread")]
async fn leases_and_batches_move_between_tasks() {
    let store = TestStore::new();
    let lease: Lease = acquired(store.claim_async(key("a"), None).await.unwrap());
    tokio::spawn(lease.complete_async("done")).await.unwrap().unwrap();
    let batch = store.claim_batch_async([key("b")]).await.unwrap();
    tokio::spawn(batch.finish_async()).await.unwrap().unwrap();

    let handle = Store::clone(&store);
    let outcomes =
        tokio::spawn(async move { handle.process_batch_async(["a", "b"].map(key), async |_, _| Ok("")).await });
    assert!(matches!(outcomes.await.unwrap().unwrap()[..], [Outcome::Duplicate(_), Outcome::Processed(_)]));
    store.reserve_batch_async(&[key("c")]).await.unwrap().commit_async().await.unwrap();
    assert_eq!(store.insert_batch_async(&["c", "d"].map(key)).await.unwrap(), [Verdict::Duplicate, Verdict::New]);
}

#[tokio::test]
async fn a_cancelled_claim_or_insert_leaves_no_trace() {
    let mut cancelled = 0;
    for nth in (0..3).cycle().take(15) {
        let store = TestStore::new();
        let untouched = |name| matches!(store.claim(key(name), None), Ok(Claim::Acquired(it)) if it.attempt() == 1 && !it.in_doubt());
        let ended = [
            cancel_at(nth, store.claim_async(key("a"), None)).await.is_some(),
            cancel_at(nth, store.claim_batch_async([key("b")])).await.is_some(),
            cancel_at(nth, store.insert_async(key("c"))).await.is_some(),
            cancel_at(nth, store.reserve_batch_async(&[key("d")])).await.is_some(),
        ];
        for (name, ended) in ["a", "b", "c", "d"].into_iter().zip(ended) {
            assert!(ended || untouched(name), "{name} at wait {nth}");
            cancelled += usize::from(!ended);
        }
    }
    assert!(cancelled >= 5);
}

#[tokio::test]
async fn cancelling_anywhere_applies_the_effect_once_or_not_at_all() {
    for (nth, in_batch) in (0..6).flat_map(|nth| [(nth, false), (nth, true)]) {
        let store = TestStore::new();
        let mut runs = 0;
        let mut handler = async |work: &mut firstseen::Work| {
            assert_eq!(work.in_doubt(), runs > 0);
            runs += 1;
            work.send("t", "")?;
            tokio::task::yield_now().await;
            Ok("")
        };
        if in_batch {
            cancel_at(nth, store.process_batch_async([key("a")], async |_, work| handler(work).await)).await;
        } else {
            cancel_at(nth, store.process_async(key("a"), None, &mut handler)).await;
        }
        assert_eq!(store.process_async(key("a"), None, handler).await.unwrap().action(), Action::Acknowledge);
        assert_eq!(store.outbox().read(10).unwrap().len(), 1);
    }
}

#[tokio::test]
async fn an_async_wait_ends_with_its_timeout() {
    let store = TestStore::new();
    let _lease = store.lease(key("a"));
    let wait = |ms| store.claim_with_async(Request::new(key("a")).wait(Duration::from_millis(ms)));
    assert!(matches!(tokio::join!(wait(60), wait(20)), (Ok(Claim::InFlight), Ok(Claim::InFlight))));
}

#[tokio::test]
async fn a_waiting_copy_wakes_when_its_turn_ends_and_not_with_the_batch() {
    let store = TestStore::new();
    let mut batch = store.claim_batch(["a", "b"].map(key)).unwrap();
    let mut copy = pin!(store.claim_with_async(Request::new(key("a")).wait(Duration::MAX)));
    assert!(cancel_at(0, &mut copy).await.is_none());

    batch.next_turn().unwrap().unwrap().complete("done");
    let _slow_turn = batch.next_turn().unwrap().unwrap();
    tokio::select! {
        biased;
        () = tokio::time::sleep(Duration::from_secs(20)) => panic!("it was not woken"),
        claim = copy => assert!(matches!(claim, Ok(Claim::Completed(done)) if done.result() == b"done")),
    }
}

#[tokio::test]
async fn a_cancelled_insert_clears_no_doubt() {
    let (store, mut cancelled) = (TestStore::new(), [0; 2]);
    for serial in 0..20 {
        let [doubted, fresh] = [key(serial), key(serial + 100)];
        drop(store.lease(doubted));
        let ended = match serial % 2 {
            0 => cancel_at(0, store.insert_async(doubted)).await.is_some(),
            _ => cancel_at(0, store.insert_batch_async(&[fresh, doubted, doubted])).await.is_some(),
        };
        assert!(ended || (store.lease(doubted).in_doubt() && !store.lease(fresh).in_doubt()));
        cancelled[serial % 2] += usize::from(!ended);
    }
    assert!(!cancelled.contains(&0));
}

#[tokio::test]
async fn a_cancelled_insert_takes_back_no_later_completion() {
    let store = TestStore::new();
    for serial in 0..5 {
        let mut insert = Box::pin(store.insert_async(key(serial)));
        cancel_at(0, &mut insert).await;
        store.forget(key(serial)).unwrap();
        store.lease(key(serial)).complete("done").unwrap();
        drop(insert);
        assert!(matches!(store.claim(key(serial), None), Ok(Claim::Completed(_))));
    }
}

/// One worker runs all the tasks, so they could share no sync if a call blocked it.
#[tokio::test]
async fn keys_and_state_can_be_read_and_changed_without_blocking() {
    let store = TestStore::new();
    store.insert_batch(&(0..200).map(key).collect::<Vec<_>>()).unwrap();
    let task = |serial: u32| {
        let (store, name) = (Store::clone(&store), format!("name {serial}"));
        tokio::spawn(async move {
            assert!(store.contains_async(key(serial)).await?);
            store.forget_async(key(serial)).await?;
            assert_eq!(store.peek_async(key(serial)).await?, Verdict::New);

            let state = store.state();
            state.put_async(&name, "value").await?;
            assert_eq!(state.get_async(&name).await?.unwrap().value, b"value");
            state.delete_async(&name).await?;
            assert_eq!(store.position_async(&name).await?, None);
            state
                .update_async(|state| {
                    let count = state.get("count")?.map_or(0, |count| count[0]);
                    state.put("count", [count + 1])
                })
                .await
        })
    };
    for task in (0..200).map(task).collect::<Vec<_>>() {
        task.await.unwrap().unwrap();
    }
    assert!(store.stats().syncs < 4 * 200);
    let store = store.after_crash();
    assert_eq!((store.stats().keys, store.state().list("").count()), (0, 1));
    assert_eq!(store.state().get("count").unwrap().unwrap().value, [200]);
}
