//! Shutdowns, rebalances and restarts while a handler hangs.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use rdkafka::ClientConfig;

use crate::cluster::{PATIENCE, wait_for};
use crate::ledger::{self, Ledger, Running, apply, assert_says, deposit, id_of};

const SHORT_GRACE: Duration = Duration::from_millis(200);

/// Starts a consumer whose handler never returns for the id "hangs", and waits until it gets there.
fn start_hanging(consumer: firstseen::adapters::kafka::KafkaConsumer) -> Running {
    let (reached, has_reached) = mpsc::channel();
    let running = Running::start_async(consumer, async move |message, work| {
        if id_of(message) == "hangs" {
            let _ = reached.send(());
            pending::<()>().await;
        }
        apply(message, work)
    });
    has_reached.recv_timeout(PATIENCE).unwrap();
    running
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_shutdown_cancels_a_hung_handler_and_leaves_only_it_in_doubt() {
    let (ledger, deposits) = (Ledger::new(1), ["before", "hangs", "after"].map(|id| deposit(id, "alice", 1)));
    ledger.send(&deposits);
    // With one attempt, a cancellation that counted would poison the message.
    start_hanging(ledger.consumer("first").grace(Duration::from_secs(3)).max_attempts(1)).stop().unwrap();
    assert_eq!(ledger.pending(), 1..3);

    ledger.drain(ledger.consumer("second")).unwrap();
    ledger.assert_applied_once(&deposits);
    assert!(ledger.receipts().iter().map(|receipt| receipt.in_doubt).eq([false, true, false]));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_handler_that_blocks_its_thread_is_left_behind_and_commits_nothing() {
    let (ledger, deposits) = (Ledger::new(1), [deposit("blocks", "alice", 1)]);
    ledger.send(&deposits);
    let (reached, has_reached) = mpsc::channel();
    let running = Running::start(ledger.consumer("disk").grace(SHORT_GRACE), move |message, work| {
        let (release, released) = mpsc::channel::<()>();
        reached.send(release).unwrap();
        let _ = released.recv();
        apply(message, work)
    });
    let release = has_reached.recv_timeout(PATIENCE).unwrap();
    running.stop().unwrap();

    drop(release);
    ledger.drain(ledger.consumer("disk")).unwrap();
    ledger.assert_applied_once(&deposits);
    assert!(ledger.receipts()[0].in_doubt);
}

/// The eager protocol revokes every partition at each rebalance, that of the hung handler included.
fn eager(config: &mut ClientConfig) {
    config.set("partition.assignment.strategy", "range");
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_hung_handler_does_not_hold_up_a_rebalance() {
    let ledger = Ledger::new(2);
    let consumer = |disk| ledger::consumer(&ledger.name, &ledger.disk(disk), eager).grace(SHORT_GRACE);
    ledger.send(&[deposit("hangs", "alice", 1)]);
    let first = start_hanging(consumer("first"));
    let second = Running::start(consumer("second"), apply);
    wait_for("the rebalance", || ledger.disk("second").exists().then_some(()));
    first.stop().unwrap();
    ledger.await_drained();
    second.stop().unwrap();
    assert!(ledger.receipts().iter().map(|receipt| receipt.in_doubt).eq([true]));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_shutdown_reaches_every_partition_while_a_rebalance_waits_for_a_handler() {
    let ledger = Ledger::new(2);
    ledger.send(&(0..4000).map(|id| deposit(id, &id.to_string(), 1)).collect::<Vec<_>>());
    // The assignor moves partition 0 to a second member. Its handler hangs until the test lets it go.
    let (started, (release, released)) = (Arc::new(AtomicUsize::new(0)), tokio::sync::watch::channel(()));
    let count = started.clone();
    let mut first = Running::start_async(ledger.consumer("first").grace(PATIENCE * 2), async move |message, work| {
        if message.partition() == 0 {
            let _ = released.clone().changed().await;
        }
        count.fetch_add(1, Ordering::Relaxed);
        thread::sleep(Duration::from_millis(100));
        apply(message, work)
    });
    wait_for("work to start", || (started.load(Ordering::Relaxed) > 0).then_some(()));
    let second = Running::start(ledger.consumer("second"), apply);
    let before = started.load(Ordering::Relaxed);
    wait_for("the rebalance to begin", || (started.load(Ordering::Relaxed) > before + 40).then_some(()));
    assert!(!ledger.disk("second").exists(), "the rebalance must be waiting for the handler");

    first.request_stop();
    let is_closed = || firstseen::Store::open(ledger.folder("first", 1)).is_ok();
    wait_for("the healthy partition to stop", || is_closed().then_some(()));
    drop(release);
    first.stop().and(second.stop()).unwrap();
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_static_member_that_replaces_another_on_one_volume_waits_for_its_lock() {
    let (ledger, deposits) = (Ledger::new(1), ["before", "hangs", "after"].map(|id| deposit(id, "alice", 1)));
    let consumer =
        || ledger::consumer(&ledger.name, &ledger.disk("volume"), |it| _ = it.set("group.instance.id", "one"));
    ledger.send(&deposits);
    let old = start_hanging(consumer().grace(Duration::from_secs(2)));
    ledger.drain(consumer()).unwrap();
    assert_says(&old.error(), "another consumer has taken over its group.instance.id");
    ledger.assert_applied_once(&deposits);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn under_the_new_group_protocol_a_static_member_waits_for_its_predecessor_to_leave() {
    let (ledger, deposits) = (Ledger::new(1), ["old", "new"].map(|id| deposit(id, "alice", 1)));
    let consumer = || {
        ledger::consumer(&ledger.name, &ledger.disk("volume"), |config| {
            config.set("group.instance.id", "one").set("group.protocol", "consumer");
        })
    };
    ledger.send(&deposits[..1]);
    let old = Running::start(consumer(), apply);
    ledger.await_drained();
    let new = Running::start(consumer(), apply);
    // Nothing shows that the newcomer has been refused. If this is too short, the test proves less.
    thread::sleep(Duration::from_secs(4));
    old.stop().unwrap();

    ledger.send(&deposits[1..]);
    wait_for("the newcomer", || (new.has_ended() || ledger.pending().is_empty()).then_some(()));
    new.stop().unwrap();
    ledger.assert_applied_once(&deposits);
}
