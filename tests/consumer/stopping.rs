use std::time::{Duration, Instant};

use firstseen::adapters::{Consumer, ConsumerError, KeyFrom};
use firstseen::{ErrorKind, Store};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::memory::{Memory, letter, setup};

const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn shutdown_finishes_the_message_in_hand_and_leaves_the_rest_untouched() {
    let (_dir, _store, consumer) = setup();
    let (broker, shutdown) = (Memory::new(["a", "b", "c"].map(|name| letter(name, name))), Notify::new());
    let run = consumer.run(broker.clone(), shutdown.notified(), async |letter, work| {
        shutdown.notify_one();
        tokio::task::yield_now().await;
        work.send("out", &letter.payload)?;
        Ok("")
    });
    run.await.unwrap();
    assert_eq!(broker.books().acknowledged, ["a"]);
    assert_eq!(broker.books().published.len(), 1);
    assert_eq!(broker.books().retried, ["b", "c"].map(|name| (name.into(), Duration::ZERO)));
    assert!(broker.books().closed);

    let mut runs = Vec::new();
    let run = consumer.run(broker.clone(), broker.drained(), async |_, work| {
        runs.push((work.attempt(), work.in_doubt()));
        Ok("")
    });
    run.await.unwrap();
    assert_eq!(runs, [(1, false); 2]);
}

#[tokio::test]
async fn a_run_that_is_dropped_acknowledges_nothing_and_repeats_nothing() {
    let (_dir, _store, consumer) = setup();
    let letters = ["a", "stuck", "c"].map(|name| letter(name, name));
    let (broker, stuck) = (Memory::new(letters.clone()), Notify::new());
    let run = consumer.run(broker.clone(), broker.drained(), async |letter, _| {
        if letter.payload == "stuck" {
            stuck.notify_one();
            std::future::pending::<()>().await;
        }
        Ok("")
    });
    tokio::select! {
        _ = run => panic!("the run ended"),
        () = stuck.notified() => {}
    }
    assert!(broker.books().acknowledged.is_empty());

    let (broker, mut runs) = (Memory::new(letters), Vec::new());
    let run = consumer.run(broker.clone(), broker.drained(), async |letter, work| {
        runs.push((letter.payload.clone(), work.in_doubt()));
        Ok("")
    });
    run.await.unwrap();
    assert_eq!(runs, [("stuck".into(), true), ("c".into(), false)]);
}

#[tokio::test]
async fn messages_go_back_to_the_broker_when_the_store_refuses_them() {
    let (dir, ..) = setup();
    let store = Store::builder().read_only(true).open(&dir).unwrap();
    let broker = Memory::new([letter("a", "a")]);
    let consumer = Consumer::new(&store, KeyFrom::idempotency_header());
    let ended = consumer.run(broker.clone(), broker.drained(), async |_, _| Ok("")).await;
    assert!(matches!(&ended, Err(ConsumerError::Store(error)) if error.kind() == ErrorKind::ReadOnly), "{ended:?}");
    let books = broker.books();
    assert_eq!((books.queue.len(), books.acknowledged.len(), books.closed), (1, 0, true));
}

#[cfg(unix)]
#[tokio::test]
async fn a_write_that_fails_within_a_batch_sends_all_of_it_back() {
    let (dir, away) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (store, names) = (Store::open(&dir).unwrap(), ["a", "fatal", "c"]);
    let (broker, mut runs) = (Memory::new(names.map(|name| letter(name, name))), Vec::new());
    let consumer = Consumer::new(&store, KeyFrom::idempotency_header());
    let run = consumer.run(broker.clone(), broker.drained(), async |letter, work| {
        runs.push(letter.payload.clone());
        work.send("out", &letter.payload)?;
        if letter.payload != "fatal" {
            return Ok(Vec::new());
        }
        // A result this large needs a new log file, and there is no folder to put it in.
        std::fs::rename(&dir, &away).unwrap();
        Ok(vec![0; 8 << 20])
    });
    let ended = run.await;
    assert!(matches!(ended, Err(ConsumerError::Store(_))), "{ended:?}");
    assert_eq!(runs, ["a", "fatal"]);
    assert_eq!(broker.books().retried, names.map(|name| (name.into(), Duration::ZERO)));
    assert!(broker.books().acknowledged.is_empty() && broker.books().published.is_empty() && broker.books().closed);
    drop((consumer, store));

    let consumer = Consumer::new(&Store::open(&away).unwrap(), KeyFrom::idempotency_header());
    let run = consumer.run(broker.clone(), broker.drained(), async |letter, work| {
        assert!(work.in_doubt() || letter.payload == "c");
        work.send("out", &letter.payload)?;
        Ok("")
    });
    run.await.unwrap();
    assert_eq!(broker.books().acknowledged, names);
    assert!(broker.books().published.iter().map(|sent| &sent.payload).eq(names.map(str::as_bytes)));
}

/// Runs `consumer` until its handler hangs on the message "hung", and then shuts it down.
async fn shut_down_while_hung(consumer: &Consumer, broker: &Memory) -> Result<(), ConsumerError> {
    let hung = Notify::new();
    let run = consumer.run(broker.clone(), hung.notified(), async |letter, work| {
        work.send("out", &letter.payload)?;
        if letter.payload == "hung" {
            hung.notify_one();
            std::future::pending::<()>().await;
        }
        Ok("")
    });
    timeout(PATIENCE, run).await.expect("the consumer did not stop")
}

#[tokio::test]
async fn a_hung_handler_is_cancelled_after_the_grace_and_left_in_doubt() {
    let (_dir, _store, consumer) = setup();
    let consumer = consumer.grace(Duration::from_millis(50));
    let broker = Memory::new(["a", "hung", "c"].map(|name| letter(name, name)));
    shut_down_while_hung(&consumer, &broker).await.unwrap();
    assert_eq!(broker.books().acknowledged, ["a"]);
    assert_eq!(broker.books().published.len(), 1);
    assert!(broker.books().closed);

    let mut runs = Vec::new();
    let run = consumer.run(broker.clone(), broker.drained(), async |letter, work| {
        runs.push((letter.payload.clone(), work.attempt(), work.in_doubt()));
        Ok("")
    });
    run.await.unwrap();
    assert_eq!(runs, [("hung".into(), 1, true), ("c".into(), 1, false)]);
}

#[tokio::test]
async fn the_default_grace_is_twenty_seconds() {
    let (_dir, _store, consumer) = setup();
    let start = Instant::now();
    shut_down_while_hung(&consumer, &Memory::new([letter("a", "hung")])).await.unwrap();
    assert!(start.elapsed() >= Duration::from_secs(20));
}

#[tokio::test]
async fn a_broker_that_never_answers_does_not_hold_up_shutdown() {
    let stop = async |request| {
        let (_dir, store, consumer) = setup();
        let (consumer, broker) =
            (consumer.grace(Duration::ZERO), Memory::new([letter("", "keyless"), letter("a", "a")]));
        broker.books().hangs_in = Some(request);
        let run = consumer.run(broker.clone(), broker.drained(), async |_, work| Ok(work.send("out", "")?.to_string()));
        let error = timeout(PATIENCE, run).await.expect("the consumer did not stop").unwrap_err().to_string();
        assert!(error.ends_with("did not answer within the grace period"), "{request}: {error}");
        assert_eq!(store.outbox().read(10).unwrap().len() + broker.books().published.len(), 1, "{request}");
    };
    tokio::join!(stop("acknowledge"), stop("retry"), stop("dead_letter"), stop("publish"), stop("close"));
}
