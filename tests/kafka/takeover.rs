//! Kills, rebalances and stale owners.

use std::time::Duration;
use std::{fs, thread};

use crate::cluster::wait_for;
use crate::ledger::{Ledger, deposit, deposits_with_repeats};
use crate::process::{FATAL, GATED, Process};

/// A static member gets its partitions back without waiting for its old session to end.
const STATIC_MEMBER: &[(&str, &str)] = &[("group.instance.id", "one")];

pub fn await_progress(ledger: &Ledger, messages: i64) {
    let goal = ledger.pending().start + messages;
    wait_for("progress", || (ledger.pending().start >= goal).then_some(()));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn every_effect_is_applied_once_through_kills() {
    Process::serve_if_child();
    let (ledger, deposits) = (Ledger::new(2), deposits_with_repeats(30_000));
    ledger.send(&deposits);

    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..10 {
        let consumer = Process::start(&ledger, "disk", STATIC_MEMBER);
        await_progress(&ledger, 500);
        thread::sleep(Duration::from_millis(random.u64(..60)));
        consumer.kill();
        assert!(!ledger.pending().is_empty(), "the kill must come mid-stream");
    }
    let consumer = Process::start(&ledger, "disk", STATIC_MEMBER);
    ledger.await_drained();
    consumer.stop();

    ledger.assert_applied_once(&deposits);
    assert!(ledger.receipts().iter().any(|receipt| receipt.in_doubt));
    assert_eq!(ledger.dead_letters(), [""; 0]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn two_consumers_rebalance_and_one_loses_its_disk() {
    Process::serve_if_child();
    let (ledger, deposits) = (Ledger::new(4), deposits_with_repeats(30_000));
    let mut parts = deposits.chunks(deposits.len().div_ceil(6));
    let mut send_and_await = |messages| {
        ledger.send(parts.next().unwrap());
        await_progress(&ledger, messages);
    };
    let await_stores = |disk| {
        let count = || fs::read_dir(ledger.disk(disk)).map_or(0, Iterator::count);
        wait_for("a share of the partitions", || (count() >= 2).then_some(()));
    };

    let first = Process::start(&ledger, "first", &[]);
    send_and_await(500);
    let second = Process::start(&ledger, "second", &[]);
    send_and_await(1000);
    await_stores("second");
    send_and_await(1000);

    first.kill();
    fs::remove_dir_all(ledger.disk("first")).unwrap();
    send_and_await(1000);
    let first = Process::start(&ledger, "first", &[]);
    await_stores("first");
    send_and_await(1000);
    second.stop();
    send_and_await(1000);

    // The one that lost its disk now has every partition, and must know every key.
    ledger.send(&deposits);
    ledger.await_drained();
    first.stop();
    ledger.assert_applied_once(&deposits);
    assert_eq!(ledger.dead_letters(), [""; 0]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_rebalance_under_load_leaves_nothing_in_doubt() {
    Process::serve_if_child();
    for protocol in [&[][..], &[("partition.assignment.strategy", "range")], &[("group.protocol", "consumer")]] {
        let (ledger, mut deposits) = (Ledger::new(2), Vec::new());
        let mut keep_busy = || {
            if ledger.pending().count() < 2000 {
                let more = deposits_with_repeats(2000);
                ledger.send(&more);
                deposits.extend(more);
            }
        };
        keep_busy();
        let first = Process::start(&ledger, "first", protocol);
        await_progress(&ledger, 100);
        let second = Process::start(&ledger, "second", protocol);
        wait_for("the rebalance", || {
            keep_busy();
            ledger.disk("second").exists().then_some(())
        });
        first.stop();
        ledger.await_drained();
        second.stop();

        ledger.assert_applied_once(&deposits);
        assert!(ledger.receipts().iter().all(|receipt| !receipt.in_doubt), "{protocol:?}");
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_stale_owner_is_fenced_and_its_successor_is_in_doubt() {
    Process::serve_if_child();
    let ledger = Ledger::new(1);
    let deposits = [("early", 1), (GATED, 10), ("later", 100), (GATED, 10), ("last", 1000)];
    let deposits = deposits.map(|(id, amount)| deposit(id, "alice", amount));

    let stale = Process::start(&ledger, "stale", &[]);
    ledger.send(&deposits[..1]);
    ledger.await_drained();
    ledger.send(&deposits[1..2]);
    stale.await_gate();
    stale.signal("STOP");

    let successor = Process::start(&ledger, "successor", &[]);
    ledger.send(&deposits[2..3]);
    ledger.await_drained();
    // The stale owner finishes its handler and tries to commit a balance of 11.
    stale.open_gate();
    stale.signal("CONT");
    successor.stop();

    ledger.send(&deposits[3..]);
    ledger.await_drained();
    stale.stop();
    ledger.assert_applied_once(&deposits);
    let receipts = ledger.receipts();
    assert_eq!([receipts[0].in_doubt, receipts[1].in_doubt], [false, true]);
    assert!(receipts.is_sorted_by(|earlier, later| earlier.token < later.token));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn doubt_ends_where_the_last_batch_could_have() {
    Process::serve_if_child();
    let ledger = Ledger::new(1);
    let mut deposits: Vec<_> = (0..1000).map(|id| deposit(id, "alice", 1)).collect();
    deposits[500].id = GATED.to_owned();
    ledger.send(&deposits);

    let lost = Process::start(&ledger, "lost", STATIC_MEMBER);
    lost.await_gate();
    lost.kill();
    let committed = ledger.pending().start as usize;
    let successor = Process::start(&ledger, "successor", STATIC_MEMBER);
    ledger.await_drained();
    successor.stop();

    ledger.assert_applied_once(&deposits);
    let doubts: Vec<_> = ledger.receipts().iter().map(|receipt| receipt.in_doubt).collect();
    assert!(!doubts[..committed].contains(&true));
    assert!(!doubts[committed..=500].contains(&false));
    assert!(!doubts[committed + 200..].contains(&true));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn doubt_outlasts_a_rewind_of_the_group() {
    Process::serve_if_child();
    let (ledger, deposits) = (Ledger::new(1), ["first", "second", GATED].map(|id| deposit(id, "alice", 1)));
    let lost = Process::start(&ledger, "lost", &[]);
    ledger.send(&deposits[..2]);
    ledger.await_drained();
    ledger.send(&deposits[2..]);
    lost.await_gate();
    lost.kill();

    ledger.reset_offsets(0);
    ledger.drain(ledger.consumer("successor")).unwrap();
    ledger.assert_applied_once(&deposits);
    assert!(ledger.receipts().iter().map(|receipt| receipt.in_doubt).eq([false, false, true]));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_message_that_kills_the_process_is_poisoned_and_its_neighbours_are_not() {
    Process::serve_if_child();
    let ledger = Ledger::new(1);
    let [before, fatal, after] = [("before", 1), (FATAL, 2), ("after", 4)].map(|it| deposit(it.0, "alice", it.1));
    ledger.send(&[before.clone(), fatal.clone(), after.clone()]);

    let (mut consumer, mut deaths) = (Process::start(&ledger, "disk", STATIC_MEMBER), 0);
    wait_for("the consumer to get past it", || {
        if consumer.has_ended() {
            (consumer, deaths) = (Process::start(&ledger, "disk", STATIC_MEMBER), deaths + 1);
        }
        ledger.pending().is_empty().then_some(())
    });
    consumer.stop();
    assert_eq!(deaths, 1 + 3, "once in a batch, and then three attempts alone");

    let elsewhere = Process::start(&ledger, "elsewhere", STATIC_MEMBER);
    ledger.send(&[fatal]);
    ledger.await_drained();
    elsewhere.stop();
    ledger.assert_applied_once(&[before, after]);
    assert_eq!(ledger.dead_letters(), ["poisoned 2", "poisoned 2"]);
}
