use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use firstseen::{BatchRelay, ErrorKind, OutboxMessage, Store};
use tokio::sync::oneshot;

use crate::support::{Task, TestStore, error_kind, eventually, key};

/// Queues numbered messages in one commit.
fn queue(store: &Store, serials: std::ops::Range<u32>, topic_of: impl Fn(u32) -> &'static str) {
    let queued = store.process(key(serials.start), None, |work| {
        serials.clone().try_for_each(|serial| work.send(topic_of(serial), serial.to_string()).map(drop))?;
        Ok("")
    });
    assert!(queued.unwrap().completion().is_some());
}

fn serials(batch: &[OutboxMessage]) -> Vec<u32> {
    batch.iter().map(|message| str::from_utf8(&message.payload).unwrap().parse().unwrap()).collect()
}

async fn until(mut condition: impl FnMut() -> bool) {
    let met = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), met).await.unwrap();
}

#[tokio::test]
async fn no_topic_waits_for_one_that_fails_or_hangs() {
    let store = TestStore::new();
    let topic_of = |serial| ["failing", "hanging", "healthy"][serial as usize % 3];
    queue(&store, 0..18_000, topic_of);
    let (arrived, is_up) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
    let (relay, (stop, stopped)) = (BatchRelay::new(&store.outbox()), oneshot::channel::<()>());
    let (log, up) = (Arc::clone(&arrived), Arc::clone(&is_up));
    let task = tokio::spawn(relay.clone().run(stopped, async move |batch| {
        assert!(batch.iter().all(|message| message.topic == batch[0].topic));
        match &*batch[0].topic {
            "failing" if !up.load(SeqCst) => return Err("it is down"),
            "hanging" => until(|| up.load(SeqCst)).await,
            _ => {}
        }
        log.lock().unwrap().push(serials(batch));
        Ok(())
    }));
    let depth = || store.outbox().len().unwrap();
    until(|| depth() == 12_000).await;
    queue(&store, 18_000..18_003, topic_of);
    until(|| depth() == 12_002).await;
    assert_eq!(relay.last_error().as_deref(), Some("it is down"));

    is_up.store(true, SeqCst);
    until(|| depth() == 0 && relay.last_error().is_none()).await;
    drop(stop);
    task.await.unwrap().unwrap();
    let batches = arrived.lock().unwrap();
    assert!(batches.len() < 60, "{} batches", batches.len());
    for topic in 0..3 {
        assert!(batches.concat().into_iter().filter(|serial| serial % 3 == topic).eq((topic..18_003).step_by(3)));
    }
}

#[tokio::test]
async fn a_refused_message_is_retried_alone_until_it_is_taken_out() {
    let (store, tried) = (TestStore::new(), Mutex::new(Vec::new()));
    queue(&store, 0..6, |_| "t");
    let operator = async {
        until(|| tried.lock().unwrap().iter().filter(|batch| *batch == &[2]).count() >= 2).await;
        store.outbox().acknowledge(&store.outbox().read(1).unwrap()).unwrap();
        until(|| store.outbox().is_empty().unwrap()).await;
    };
    let run = BatchRelay::new(&store.outbox()).batch_size(4).run(operator, async |batch| {
        tried.lock().unwrap().push(serials(batch));
        if serials(batch).contains(&2) { Err("too large") } else { Ok(()) }
    });
    run.await.unwrap();
    let mut tried = tried.into_inner().unwrap();
    tried.dedup();
    assert_eq!(tried, [&[0, 1, 2, 3][..], &[0], &[1, 2], &[1], &[2, 3], &[2], &[3, 4], &[5]]);
}

#[test]
fn at_shutdown_it_sends_what_it_can_within_the_grace_and_needs_no_runtime() {
    let (store, failures) = (TestStore::new(), AtomicUsize::new(0));
    queue(&store, 0..3000, |serial| ["failing", "hanging", "healthy"][serial.min(2) as usize]);
    let run = |grace| {
        let relay = BatchRelay::new(&store.outbox()).grace(grace);
        let mut task = Task::new(relay.run(async {}, async |batch| match &*batch[0].topic {
            "failing" => Err(failures.fetch_add(1, SeqCst)),
            "hanging" if grace < Duration::MAX => pending().await,
            _ => Ok(()),
        }));
        eventually(|| task.poll_if_woken().map(Result::unwrap).is_ready());
    };
    run(Duration::from_millis(50));
    assert_eq!(serials(&store.outbox().read(2).unwrap()), [0, 1]);
    run(Duration::MAX);
    assert_eq!((serials(&store.outbox().read(9).unwrap()), failures.load(SeqCst)), (vec![0], 2));
}

#[tokio::test]
async fn a_staged_batch_that_commits_behind_the_relay_is_sent() {
    let (store, arrived) = (TestStore::new(), Mutex::new(Vec::new()));
    let mut staged = store.claim_batch([key("staged")]).unwrap().staged();
    let mut turn = staged.next_turn().unwrap().unwrap();
    turn.send("t", "0").unwrap();
    turn.end(Ok(""));
    staged.records().unwrap();
    queue(&store, 1..2, |_| "t");
    let commit_late = async {
        until(|| store.outbox().is_empty().unwrap()).await;
        staged.finish().unwrap();
        until(|| store.outbox().is_empty().unwrap()).await;
    };
    let run = BatchRelay::new(&store.outbox()).run(commit_late, async |batch| {
        arrived.lock().unwrap().extend(serials(batch));
        Ok::<_, String>(())
    });
    run.await.unwrap();
    assert_eq!(*arrived.lock().unwrap(), [1, 0]);
}

#[tokio::test]
async fn large_messages_make_small_batches() {
    let (store, sizes) = (TestStore::new(), Mutex::new(Vec::new()));
    let mut lease = store.lease(key("a"));
    [5, 3, 3, 3].into_iter().for_each(|mib| _ = lease.send("t", vec![0; mib << 20]).unwrap());
    lease.complete("").unwrap();
    let run = BatchRelay::new(&store.outbox()).grace(Duration::MAX).run(async {}, async |batch| {
        sizes.lock().unwrap().push(batch.len());
        Ok::<_, String>(())
    });
    run.await.unwrap();
    assert_eq!(*sizes.lock().unwrap(), [1, 2, 1]);
}

#[tokio::test]
async fn a_read_only_store_is_refused_before_anything_is_sent() {
    let store = TestStore::new();
    queue(&store, 0..1, |_| "t");
    let snapshot = Store::builder().read_only(true).open(&store.dir).unwrap();
    let run =
        BatchRelay::new(&snapshot.outbox()).run(pending::<()>(), async |_| -> Result<(), String> { panic!("sent") });
    assert_eq!(error_kind(run.await), ErrorKind::ReadOnly);
}
