//! Several handlers at once.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use firstseen::adapters::kafka::KafkaOperator;
use firstseen::adapters::{KeyFrom, Message};
use firstseen::{Failure, Outgoing};
use rdkafka::Message as _;
use rdkafka::message::Headers;
use tokio::time::sleep;

use crate::cluster::wait_for;
use crate::ledger::{Ledger, Running, apply, deposit, deposits_with_repeats, id_of};
use crate::process::{FATAL, Process};

pub fn assert_every_repeated_call_was_in_doubt(ledger: &Ledger) -> usize {
    let mut called = HashSet::new();
    let repeats: Vec<_> = Process::calls(ledger).into_iter().filter(|(id, _)| !called.insert(id.clone())).collect();
    assert!(repeats.iter().all(|&(_, in_doubt)| in_doubt), "{repeats:?}");
    repeats.len()
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn consumers_that_are_killed_rebalanced_and_robbed_of_a_disk_end_as_one_clean_pass() {
    Process::serve_if_child();
    let (ledger, deposits, mut random) = (Ledger::new(4), deposits_with_repeats(12_000), fastrand::Rng::with_seed(3));
    let start = |disk| Process::start_concurrent(&ledger, disk, &[], 64);
    let mut processes = vec![("a", start("a")), ("b", start("b"))];
    for (round, share) in deposits.chunks(deposits.len().div_ceil(6)).enumerate() {
        let calls = Process::calls(&ledger).len() + random.usize(200..1200);
        ledger.send(share);
        wait_for("handlers to run", || (Process::calls(&ledger).len() >= calls).then_some(()));
        let (disk, process) = processes.swap_remove(random.usize(..2));
        if round == 2 {
            process.stop()
        } else {
            process.kill()
        }
        if round % 2 == 1 {
            fs::remove_dir_all(ledger.disk(disk)).unwrap_or_default();
        }
        processes.push((disk, start(disk)));
    }
    ledger.await_drained();
    processes.into_iter().for_each(|(_, process)| process.stop());

    ledger.assert_applied_once(&deposits);
    assert!(assert_every_repeated_call_was_in_doubt(&ledger) > 0, "no kill met a running handler");
    assert_eq!(ledger.dead_letters(), [""; 0]);
    let (mut ids, mut receipts) = (HashSet::new(), 0);
    ledger.topic("receipts").read(|record| {
        receipts += 1;
        ids.insert(record.headers().unwrap().get(0).value.unwrap().to_vec());
    });
    assert_eq!((ids.len(), receipts), (12_000, 12_000));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn what_finished_beyond_a_failing_message_is_not_done_again_by_the_next_owner() {
    let ledger = Ledger::new(1);
    let mut deposits = vec![deposit("stuck", "alice", 1), deposit("behind", "alice", 2)];
    deposits.extend(deposits_with_repeats(500));
    ledger.send(&deposits);
    ledger.deposits.send([("bob".to_owned(), None, b"no key".to_vec())]);
    let consumer = |disk| ledger.consumer(disk).concurrency(8);
    for disk in ["first", "second"] {
        let failures = Arc::new(AtomicUsize::new(0));
        let count = failures.clone();
        let running = Running::start(consumer(disk), move |message, work| match &*id_of(message) {
            "stuck" => Err(Failure::passing(format!("outage {}", count.fetch_add(1, SeqCst)))),
            _ => apply(message, work),
        });
        wait_for("the other accounts", || {
            (failures.load(SeqCst) > 3 && ledger.receipts().len() == 500 && !ledger.dead_letters().is_empty())
                .then_some(())
        });
        running.stop().unwrap();
        assert_eq!(ledger.pending().start, 0);
    }

    // A consumer without concurrency can take over.
    let outcomes = Arc::new(AtomicUsize::new(0));
    let count = outcomes.clone();
    ledger.drain(ledger.consumer("third").on_outcome(move |_, _| _ = count.fetch_add(1, SeqCst))).unwrap();
    assert_eq!(outcomes.load(SeqCst), 2);
    ledger.assert_applied_once(&deposits);
    assert_eq!(ledger.dead_letters(), ["keyless no key"]);
    assert!(ledger.receipts().iter().filter(|it| it.in_doubt).map(|it| &it.id).eq(["stuck"]));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn the_partitions_share_the_limit_and_a_value_that_all_keys_write_loses_no_update() {
    let (ledger, deposits) = (Ledger::new(3), deposits_with_repeats(900));
    ledger.send(&deposits);
    let (running_now, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let (consumer, seen) = (ledger.consumer("disk").concurrency(10), most.clone());
    let states = consumer.states();
    let running = Running::start_async(consumer, async move |message, work| {
        seen.fetch_max(running_now.fetch_add(1, SeqCst) + 1, SeqCst);
        let total = work.state().get("total")?.unwrap_or_default();
        sleep(Duration::from_millis(2)).await;
        running_now.fetch_sub(1, SeqCst);
        work.state().put("total", [&total[..], b"+"].concat())?;
        apply(message, work)
    });
    ledger.await_drained();
    let total = |partition| states.read(partition, |state| state.get("total").unwrap().map_or(0, |it| it.value.len()));
    wait_for("the totals", || ((0..3).filter_map(total).sum::<usize>() == 900).then_some(()));
    running.stop().unwrap();
    assert_eq!(most.load(SeqCst), 10);
    ledger.assert_applied_once(&deposits);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn only_the_message_that_kills_the_process_is_poisoned_on_any_partition() {
    Process::serve_if_child();
    let (ledger, deposits) = (Ledger::new(2), deposits_with_repeats(200));
    ledger.send(&[&deposits[..60], &[deposit(FATAL, "mallory", 13)], &deposits[60..]].concat());
    for _ in 0..8 {
        let mut process = Process::start_concurrent(&ledger, "disk", &[("group.instance.id", "only")], 32);
        wait_for("a crash or the end", || (process.has_ended() || ledger.pending().is_empty()).then_some(()));
        if !process.has_ended() {
            process.stop();
            break;
        }
    }
    assert_eq!(ledger.dead_letters(), ["poisoned 13"]);
    ledger.assert_applied_once(&deposits);
    assert_every_repeated_call_was_in_doubt(&ledger);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_dead_letter_can_be_sent_again_while_its_earlier_copy_is_running() {
    let (ledger, deposits) = (Ledger::new(1), [deposit("late", "alice", 1), deposit("other", "bob", 1)]);
    ledger.send(&deposits[..1]);
    ledger.drain_with(ledger.consumer("disk"), |_, _| Err::<&str, _>(Failure::dead_letter("not yet"))).unwrap();

    let (consumer, steps) = (ledger.consumer("disk").concurrency(2), Arc::new(AtomicUsize::new(0)));
    let (operator, started) = (KafkaOperator::new(&consumer), steps.clone());
    let running = Running::start_async(consumer, async move |message, work| {
        started.fetch_add(1, SeqCst);
        while started.load(SeqCst) < 2 {
            sleep(Duration::from_millis(1)).await;
        }
        apply(message, work)
    });
    operator.redrive(|_| true).unwrap();
    wait_for("the first copy", || (steps.load(SeqCst) == 1).then_some(()));
    operator.redrive(|_| true).unwrap();
    ledger.send(&deposits[1..]);
    wait_for("the end", || (running.has_ended() || ledger.pending().is_empty()).then_some(()));
    running.stop().unwrap();
    ledger.assert_applied_once(&deposits);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn the_user_can_name_the_group_and_a_sent_messages_key_and_headers() {
    let ledger = Ledger::new(1);
    // One record key, and two groups: the payloads. The first message ends only after the third has.
    ledger.send(&[("a", 1), ("b", 1), ("c", 2)].map(|(id, amount)| deposit(id, "alice", amount)));
    let (consumer, ended) = (ledger.consumer("disk").concurrency(4).group_by(KeyFrom::payload()), AtomicUsize::new(0));
    let running = Running::start_async(consumer, async move |message, work| {
        while id_of(message) == "a" && ended.load(SeqCst) == 0 {
            sleep(Duration::from_millis(1)).await;
        }
        ended.fetch_add(1, SeqCst);
        let topic = format!("{}-receipts", message.topic());
        work.send_message(Outgoing::new(&topic, b"").key(id_of(message)).header("ce_type", "paid"))?;
        Ok("")
    });
    ledger.await_drained();
    running.stop().unwrap();
    let mut sent = Vec::new();
    ledger.topic("receipts").read(|record| {
        let header = record.headers().unwrap().get_as::<str>(1).unwrap();
        sent.push(format!("{} {}={}", record.key().unwrap().escape_ascii(), header.key, header.value.unwrap()));
    });
    assert_eq!(sent, ["c ce_type=paid", "a ce_type=paid", "b ce_type=paid"]);
}
