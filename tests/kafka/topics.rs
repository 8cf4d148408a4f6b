//! Several topics in one consumer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use firstseen::Failure;
use firstseen::adapters::kafka::{KafkaConsumer, KafkaOperator};
use firstseen::adapters::{ConsumerError, KeyFrom, Message};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use uuid::Uuid;

use crate::changelog::delete_topic;
use crate::cluster::{self, PATIENCE, Topic, wait_for};
use crate::concurrency::assert_every_repeated_call_was_in_doubt;
use crate::growth::{QUICK, grow, grow_topic};
use crate::ledger::{Deposit, Ledger, REFUNDS, Running, apply, assert_says, deposit, deposits_with_repeats, id_of};
use crate::process::{Process, Reads};
use crate::records::{create_log, read_all};
use crate::source::delete_records_below;

pub fn refunds(ledger: &Ledger, partitions: i32) -> Topic {
    Topic::create(&format!("{}{REFUNDS}", ledger.name), partitions, &[])
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn produce(producer: &BaseProducer, topic: &str, Deposit { id, account, amount }: &Deposit, timestamp: i64) {
    let (headers, amount) =
        (OwnedHeaders::new().insert(Header { key: "Idempotency-Key", value: Some(id) }), amount.to_string());
    producer.send(BaseRecord::to(topic).key(account).payload(&amount).headers(headers).timestamp(timestamp)).unwrap();
}

/// Sends each deposit to either topic, with timestamps that rise.
fn scatter(topics: [&Topic; 2], deposits: &[Deposit], clock: &mut i64) {
    let producer: BaseProducer = cluster::config().set("enable.idempotence", "true").create().unwrap();
    let mut random = fastrand::Rng::with_seed(deposits.len() as u64);
    for deposit in deposits {
        *clock += 1;
        produce(&producer, &topics[random.usize(..2)].name, deposit, *clock);
    }
    producer.flush(PATIENCE).unwrap();
}

fn send(topic: &Topic, deposits: &[Deposit]) {
    topic.send(deposits.iter().map(|it| (it.account.clone(), Some(it.id.clone()), it.amount.to_string().into_bytes())));
}

fn drain_both(ledger: &Ledger, refunds: &Topic, disk: &str) -> Result<(), ConsumerError> {
    let running = Running::start(ledger.consumer(disk).add_topic(&refunds.name), apply);
    ledger.stop_after(&[&ledger.deposits, refunds], running)
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn two_topics_update_one_balance_in_order_through_kills_and_growth() {
    Process::serve_if_child();
    let (mut ledger, deposits, mut clock) = (Ledger::new(2), deposits_with_repeats(3000), now_ms() - 60_000);
    let mut refunds = refunds(&ledger, 2);
    let start = |ledger: &Ledger, concurrency| {
        Process::start_reading(ledger, "disk", &[QUICK, ("group.instance.id", "only")], concurrency, Reads::RefundsToo)
    };
    scatter([&ledger.deposits, &refunds], &deposits[..3000], &mut clock);
    for concurrency in [1, 16] {
        let (calls, process) = (Process::calls(&ledger).len() + 400, start(&ledger, concurrency));
        wait_for("handlers to run", || (Process::calls(&ledger).len() >= calls).then_some(()));
        process.kill();
        fs::remove_dir_all(ledger.disk("disk")).unwrap();
    }

    // A running consumer waits for the second topic to grow, and one that starts meanwhile is refused.
    let (calls, process) = (Process::calls(&ledger).len(), start(&ledger, 1));
    wait_for("handlers to run", || (Process::calls(&ledger).len() > calls).then_some(()));
    grow(&mut ledger, 4);
    let error = ledger.refusal(ledger.consumer("disk").add_topic(&refunds.name));
    assert_says(&error, &format!("it has 2 partitions and {:?} has 4", ledger.name));
    grow_topic(&refunds.name, 4);
    refunds.partitions = 4;
    ledger.watcher.extent(&refunds);
    process.kill();
    scatter([&ledger.deposits, &refunds], &[&deposits[3000..], &deposits[..500]].concat(), &mut clock);
    // A static member that comes back causes no rebalance, and may miss the new partitions.
    let process = Process::start_reading(&ledger, "disk", &[QUICK], 64, Reads::RefundsToo);
    wait_for("both topics", || ledger.has_drained(&[&ledger.deposits, &refunds]).then_some(()));
    process.stop();

    ledger.assert_applied_once(&deposits);
    assert!(assert_every_repeated_call_was_in_doubt(&ledger) > 0, "no kill met a running handler");
    assert_eq!(ledger.dead_letters(), [""; 0]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_topic_is_added_removed_and_added_again_with_nothing_lost() {
    let (ledger, deposits) = (Ledger::new(1), (0..12).map(|id| deposit(id, "alice", 1)).collect::<Vec<_>>());
    let refunds = refunds(&ledger, 1);
    ledger.send(&deposits[..2]);
    ledger.drain(ledger.consumer("disk")).unwrap();
    send(&refunds, &deposits[1..4]);
    drain_both(&ledger, &refunds, "disk").unwrap();

    // A member that does not know the topic keeps its cursor, by which the next one notices deleted records.
    ledger.send(&deposits[4..5]);
    send(&refunds, &deposits[5..9]);
    ledger.drain(ledger.consumer("other")).unwrap();
    delete_records_below(&ledger, &refunds, 5);
    let error = drain_both(&ledger, &refunds, "disk").unwrap_err().to_string();
    assert_says(&error, &format!("{:?}: Kafka deleted 2 records", refunds.name));
    ledger.reset_offsets_of(&refunds, 5);
    drain_both(&ledger, &refunds, "disk").unwrap();

    let mut config = cluster::config();
    config.set("group.id", &ledger.name);
    let swapped = KafkaConsumer::new(&config, &refunds.name, ledger.disk("disk"), KeyFrom::idempotency_header());
    assert_says(&ledger.refusal(swapped.add_topic(&ledger.name)), "Keep the first topic");
    assert_says(&ledger.refusal(ledger.consumer("disk").add_topic(&ledger.name)), "has it already");

    delete_topic(&refunds);
    let refunds = self::refunds(&ledger, 1);
    send(&refunds, &[&deposits[9..], &deposits[..5]].concat());
    drain_both(&ledger, &refunds, "disk").unwrap();
    ledger.assert_applied_once(&[&deposits[..5], &deposits[7..]].concat());
    assert!(ledger.receipts().iter().all(|receipt| !receipt.in_doubt));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_topic_that_never_runs_dry_starves_no_other_and_a_dead_letter_returns_to_its_topic() {
    let ledger = Ledger::new(1);
    let (refunds, long_ago) = (refunds(&ledger, 1), now_ms() - 3_600_000);
    let producer: BaseProducer = cluster::config().create().unwrap();
    (0..100).for_each(|id| produce(&producer, &ledger.name, &deposit(id, "alice", 1), long_ago));
    produce(&producer, &refunds.name, &deposit("refund", "bob", -1), now_ms());
    producer.flush(PATIENCE).unwrap();

    let (consumer, is_flooding) = (ledger.consumer("disk").add_topic(&refunds.name), Arc::new(AtomicBool::new(true)));
    let (flag, handled_first) = (is_flooding.clone(), Arc::new(AtomicI64::new(0)));
    let count = handled_first.clone();
    let running = Running::start(consumer.clone(), move |message, work| {
        if id_of(message) == "refund" {
            flag.store(false, SeqCst);
            return if work.in_doubt() { apply(message, work) } else { Err(Failure::dead_letter("not yet")) };
        }
        if flag.load(SeqCst) {
            count.fetch_add(1, SeqCst);
            produce(&producer, message.topic(), &deposit(Uuid::now_v7(), "alice", 1), long_ago);
            thread::sleep(Duration::from_millis(2));
        }
        Ok("")
    });
    wait_for("the refund", || (!is_flooding.load(SeqCst) && ledger.has_drained(&[&refunds])).then_some(()));
    assert_eq!(handled_first.load(SeqCst), 100);

    assert_eq!(KafkaOperator::new(&consumer).redrive(|_| true).unwrap(), 1);
    assert_eq!(ledger.watcher.extent(&refunds).1, 2);
    ledger.stop_after(&[&refunds], running).unwrap();
    ledger.assert_applied_once(&[deposit("refund", "bob", -1)]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_changelog_that_lost_its_tail_leaves_doubt_in_every_topic() {
    let ledger = Ledger::new(1);
    let (refunds, logs) = (refunds(&ledger, 1), ["keys", "state"].map(|log| ledger.topic(log)));
    let handle_one_of_each = || {
        [&ledger.deposits, &refunds].iter().for_each(|topic| send(topic, &[deposit(Uuid::now_v7(), "alice", 1)]));
        drain_both(&ledger, &refunds, "lost").unwrap();
    };
    handle_one_of_each();
    let heads = logs.each_ref().map(read_all);
    handle_one_of_each();
    for (log, head) in logs.iter().zip(heads) {
        delete_topic(log);
        create_log(log, &head);
    }

    let error = ledger.refusal(ledger.consumer("new").add_topic(&refunds.name));
    for topic in [&ledger.deposits, &refunds] {
        assert_says(&error, &format!("it ends at offset 1 of {:?}, and the group has committed 2", topic.name));
        ledger.reset_offsets_of(topic, 1);
    }
    drain_both(&ledger, &refunds, "new").unwrap();
    assert!(ledger.receipts()[4..].iter().map(|it| (it.balance, it.in_doubt)).eq([(3, true), (4, true)]));
}
