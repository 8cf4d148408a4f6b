use std::sync::{Arc, Mutex};
use std::time::Duration;

use firstseen::adapters::{Backoff, Compare, Consumer, KeyFrom};
use firstseen::{Claim, Failure, Key, Outcome};

use crate::memory::{Letter, Memory, letter, setup};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn repeats_are_acknowledged_but_not_handled() {
    for batch_size in [1, 2, 1000] {
        let (_dir, _store, consumer) = setup();
        let broker = Memory::new(["a", "a", "b", "a", "c", "b"].map(|name| letter(name, name)));
        let (consumer, mut handled) = (consumer.batch_size(batch_size), String::new());
        let run = consumer.run(broker.clone(), broker.drained(), async |letter, _| {
            handled += &letter.payload;
            Ok("")
        });
        run.await.unwrap();
        assert_eq!(handled, "abc");
        assert_eq!(broker.books().acknowledged.concat(), "aabacb");
    }
}

#[tokio::test]
async fn a_failure_or_panic_is_retried_later_and_in_doubt() {
    let (_dir, store, consumer) = setup();
    let (broker, mut runs) = (Memory::new([letter("a", "a")]), Vec::new());
    let consumer = consumer.backoff(Backoff::new(SECOND, 3 * SECOND));
    let run = consumer.run(broker.clone(), broker.drained(), async |letter, work| {
        runs.push((work.attempt(), work.in_doubt()));
        work.state().put(&format!("run {}", letter.deliveries), "")?;
        match letter.deliveries {
            1 => Err("a bug".into()),
            2 => Err(Failure::passing("an outage")),
            3 => panic!("a worse bug"),
            _ => Ok(""),
        }
    });
    run.await.unwrap();
    assert_eq!(runs, [(1, false), (2, true), (2, true), (3, true)]);
    assert_eq!(broker.books().retried, [1, 2, 3].map(|seconds| ("a".into(), seconds * SECOND)));
    assert_eq!(broker.books().acknowledged, ["a"]);
    assert_eq!(store.state().list("").map(|it| it.unwrap().0).collect::<Vec<_>>(), ["run 4"]);
}

#[tokio::test]
async fn a_copy_is_not_acknowledged_while_its_twin_is_in_flight() {
    let (_dir, store, consumer) = setup();
    let Claim::Acquired(twin) = store.claim(Key::new("a").unwrap(), None).unwrap() else { panic!("not new") };
    let broker = Memory::new([letter("a", "copy")]);
    let (twin, watched) = (Mutex::new(Some(twin)), broker.clone());
    let consumer = consumer.compare(Compare::Nothing).on_outcome(move |_, _| {
        assert!(watched.books().acknowledged.is_empty());
        if watched.books().retried.len() == 2 {
            twin.lock().unwrap().take().unwrap().complete("").unwrap();
        }
    });
    consumer.run(broker.clone(), broker.drained(), async |_, _| Err::<&str, _>("it ran".into())).await.unwrap();
    assert_eq!(broker.books().retried.len(), 3);
    assert_eq!(broker.books().acknowledged, ["copy"]);
}

#[tokio::test]
async fn a_copy_goes_back_with_a_twin_that_failed_in_the_same_batch() {
    let (_dir, _store, consumer) = setup();
    let broker = Memory::new([letter("a", "a"), letter("a", "a")]);
    let run = consumer.run(broker.clone(), broker.drained(), async |_, work| match work.attempt() {
        1 => Err("not yet".into()),
        _ => Ok(""),
    });
    run.await.unwrap();
    assert_eq!(broker.books().retried.len(), 2);
    assert_eq!(broker.books().acknowledged.len(), 2);
}

#[tokio::test]
async fn a_repeat_is_observed_with_the_first_result() {
    let (_dir, _store, consumer) = setup();
    let (broker, seen) = (Memory::new([letter("a", ""), letter("a", "")]), Arc::new(Mutex::new(Vec::new())));
    let replies = Arc::clone(&seen);
    let consumer = consumer.on_outcome(move |_, outcome| {
        let result = outcome.completion().unwrap().result().to_vec();
        replies.lock().unwrap().push((matches!(outcome, Outcome::Duplicate(_)), result));
    });
    consumer.run(broker.clone(), broker.drained(), async |_, _| Err::<&str, _>(Failure::reject("no"))).await.unwrap();
    assert_eq!(*seen.lock().unwrap(), [(false, b"no".to_vec()), (true, b"no".to_vec())]);
    assert_eq!(broker.books().acknowledged.len(), 2);
}

#[tokio::test]
async fn a_group_keeps_its_order_past_a_failure() {
    let (_dir, _store, consumer) = setup();
    let names = ["a1", "b1", "a2", "a3", "b2", "b3"];
    let broker = Memory::new(names.map(|name| Letter { group: Some(&name[..1]), ..letter(name, name) }));
    let mut runs = Vec::new();
    let run = consumer.run(broker.clone(), broker.drained(), async |letter, work| {
        runs.push(letter.payload.clone());
        if letter.payload == "a2" && work.attempt() == 1 { Err("not yet".into()) } else { Ok("") }
    });
    run.await.unwrap();
    assert_eq!(runs, ["a1", "b1", "a2", "b2", "b3", "a2", "a3"]);
}

#[tokio::test]
async fn a_slow_batch_is_acknowledged_as_it_goes() {
    let (_dir, _store, consumer) = setup();
    let broker = Memory::new([letter("a", "slow"), letter("b", "next")]);
    let run = consumer.run(broker.clone(), broker.drained(), async |letter, work| {
        if letter.payload == "slow" {
            tokio::time::sleep(SECOND).await;
        } else {
            assert_eq!(broker.books().acknowledged, ["slow"]);
            assert!(!work.in_doubt());
        }
        Ok("")
    });
    run.await.unwrap();
    assert_eq!(broker.books().acknowledged, ["slow", "next"]);
    assert_eq!(broker.books().retried, []);
}

#[tokio::test]
async fn the_outbox_is_kept_until_the_broker_has_it() {
    let (_dir, store, consumer) = setup();
    let broker = Memory::new(["a", "b", "a"].map(|name| letter(name, name)));
    let run = async |consumer: &Consumer| {
        let handler =
            async |letter: &Letter, work: &mut firstseen::Work| Ok(work.send("out", &letter.payload)?.to_string());
        consumer.run(broker.clone(), broker.drained(), handler).await
    };
    run(&consumer.clone().without_relay()).await.unwrap();
    let queued = store.outbox().read(10).unwrap();
    assert_eq!(queued.iter().map(|message| &*message.payload).collect::<Vec<_>>(), [b"a", b"b"]);

    broker.books().refuses_to_publish = true;
    assert_eq!(run(&consumer).await.unwrap_err().to_string(), "cannot publish: refused");
    broker.books().refuses_to_publish = false;
    run(&consumer).await.unwrap();
    assert_eq!(broker.books().published, queued);
    assert_eq!(store.outbox().read(10).unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn spawned_consumers_that_share_a_store_handle_each_key_once() {
    let (_dir, store, _) = setup();
    let consumer = Consumer::new(&store, KeyFrom::payload()).batch_size(16);
    let tasks = [(); 3].map(|()| {
        let (consumer, broker) = (consumer.clone(), Memory::new((0..200).map(|n| letter("", &n.to_string()))));
        tokio::spawn(async move {
            let run = consumer.run(broker.clone(), broker.drained(), async |_, work| {
                let tally = work.state().get("tally")?.unwrap_or_default();
                tokio::task::yield_now().await;
                work.state().put("tally", [&tally[..], b"|"].concat())?;
                Ok("")
            });
            run.await.unwrap();
            broker.books().acknowledged.len()
        })
    });
    for task in tasks {
        assert_eq!(task.await.unwrap(), 200);
    }
    assert_eq!(store.state().get("tally").unwrap().unwrap().value.len(), 200);
}

#[tokio::test]
async fn a_batch_of_large_messages_ends_early() {
    let (_dir, _store, consumer) = setup();
    let letters =
        [9, 9, 20, 1, 1].into_iter().enumerate().map(|(at, mib)| letter(&at.to_string(), &"x".repeat(mib << 20)));
    let (broker, mut left_with_broker) = (Memory::new(letters), Vec::new());
    let consumer = consumer.compare(Compare::Nothing);
    let run = consumer.run(broker.clone(), broker.drained(), async |_, _| {
        left_with_broker.push(broker.books().queue.len());
        Ok("")
    });
    run.await.unwrap();
    assert_eq!(left_with_broker, [3, 3, 2, 0, 0]);
}

#[tokio::test]
async fn a_handler_that_times_out_uses_up_its_attempts_and_holds_up_no_other_message() {
    let (_dir, store, consumer) = setup();
    let consumer = consumer.handler_timeout(Duration::from_millis(20));
    let (broker, mut doubts) = (Memory::new([letter("a", "hung"), letter("b", "good")]), Vec::new());
    let run = consumer.run(broker.clone(), broker.drained(), async |letter, work| {
        work.state().put(&letter.payload, "")?;
        if letter.payload == "hung" {
            doubts.push(work.in_doubt());
            std::future::pending::<()>().await;
        }
        Ok("")
    });
    run.await.unwrap();
    assert_eq!(doubts, [false, true, true]);
    assert_eq!(broker.books().acknowledged, ["good", "hung"]);
    assert!(broker.books().dead[0].1.to_string().contains("the handler timed out after 20ms"));
    assert_eq!(store.state().list("").map(|it| it.unwrap().0).collect::<Vec<_>>(), ["good"]);
}

/// A future that wraps another by value holds two copies of it, so a few layers overflow a stack.
#[test]
fn a_run_is_not_many_times_the_size_of_its_handlers_future() {
    const HANDLER_BYTES: usize = 100_000;
    let (_dir, _store, consumer) = setup();
    let run = consumer.run(Memory::new([]), async {}, async |_, _| {
        let buffer = [0; HANDLER_BYTES];
        tokio::task::yield_now().await;
        Ok(buffer.to_vec())
    });
    assert!(size_of_val(&run) < 3 * HANDLER_BYTES, "{}", size_of_val(&run));
}

#[tokio::test]
async fn a_spawned_run_can_have_a_handler_that_changes_what_it_has_captured() {
    let (_dir, store, consumer) = setup();
    let (broker, mut runs) = (Memory::new([letter("a", "first"), letter("b", "second")]), 0);
    let run = tokio::spawn(async move {
        let run = consumer.run(broker.clone(), broker.drained(), async move |_, work| {
            tokio::task::yield_now().await;
            runs += 1;
            Ok(work.state().put("runs", [runs]).map(|()| "")?)
        });
        run.await
    });
    run.await.unwrap().unwrap();
    assert_eq!(store.state().get("runs").unwrap().unwrap().value, [2]);
}
