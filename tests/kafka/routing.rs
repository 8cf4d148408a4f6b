//! Repeats that reach different partitions.

use firstseen::adapters::kafka::Partitioner;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::cluster::{self, PATIENCE};
use crate::ledger::{Deposit, Ledger, Running, apply, assert_says, deposit};

fn one_each(ids: std::ops::Range<usize>) -> Vec<Deposit> {
    ids.map(|id| deposit(id, &format!("account-{id}"), 1)).collect()
}

fn send_by(ledger: &Ledger, partitioner: &str, deposits: &[Deposit]) {
    ledger.send_with(cluster::config().set("partitioner", partitioner), deposits);
}

/// Sends a deposit of 1 straight to a partition.
fn send_to(ledger: &Ledger, records: &[(i32, Option<&str>, &str)]) {
    let producer: BaseProducer = cluster::config().create().unwrap();
    for &(partition, key, id) in records {
        let headers = OwnedHeaders::new().insert(Header { key: "Idempotency-Key", value: Some(id) });
        let record = BaseRecord::<str, str>::to(&ledger.name).partition(partition).payload("1").headers(headers);
        producer.send(BaseRecord { key, ..record }).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn producers_that_agree_on_any_common_partitioner_need_no_option() {
    for partitioner in ["murmur2_random", "consistent_random", "fnv1a_random"] {
        let (ledger, deposits) = (Ledger::new(3), one_each(0..100));
        send_by(&ledger, partitioner, &[&deposits[..], &deposits].concat());
        ledger.drain(ledger.consumer("disk")).unwrap();
        ledger.assert_applied_once(&deposits);
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn producers_that_disagree_stop_the_consumer_until_it_is_told_which_is_right() {
    let (ledger, deposits) = (Ledger::new(4), one_each(0..40));
    send_by(&ledger, "consistent_random", &deposits);
    send_by(&ledger, "murmur2_random", &deposits);
    assert_says(&ledger.drain_error(ledger.consumer("disk")), "`partitioner=consistent_random`");

    ledger.drain(ledger.consumer("disk").partitioner(Partitioner::Crc32)).unwrap();
    ledger.assert_applied_once(&deposits);
    assert!(ledger.receipts().iter().all(|receipt| !receipt.in_doubt));
    let letters = ledger.dead_letters();
    assert!(letters.len() > 20 && letters.iter().all(|letter| letter == "misrouted 1"), "{letters:?}");
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn two_machines_do_not_each_accept_another_partitioner() {
    let ledger = Ledger::new(2);
    let machines = ["first", "second"].map(|disk| Running::start(ledger.consumer(disk), apply));
    cluster::wait_for("both to own a partition", || {
        (ledger.disk("first").exists() && ledger.disk("second").exists()).then_some(())
    });
    // Each partition alone sees nothing amiss: of two partitions, some partitioner picks either for this key.
    send_to(&ledger, &[(0, Some("kafka"), "one"), (1, Some("kafka"), "one")]);
    let has_stopped = || machines.iter().any(Running::has_ended);
    cluster::wait_for("a verdict", || (has_stopped() || ledger.pending().is_empty()).then_some(()));
    let error = machines.map(Running::stop).into_iter().find_map(Result::err).expect("both went on");
    assert_says(&error.to_string(), "give every producer the same `partitioner` setting");
    assert_says(&error.to_string(), "use `KafkaConsumer::reroute`");
    assert!(ledger.receipts().len() <= 1);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn once_the_partitioner_is_clear_a_stray_record_is_a_dead_letter_on_any_machine() {
    let (ledger, deposits) = (Ledger::new(2), one_each(0..2400));
    send_by(&ledger, "murmur2_random", &deposits);
    ledger.drain(ledger.consumer("first")).unwrap();

    send_to(&ledger, &[(0, None, "0"), (1, None, "0")]);
    send_by(&ledger, "consistent_random", &deposits[..40]);
    ledger.drain(ledger.consumer("second")).unwrap();
    ledger.assert_applied_once(&deposits);
    let letters = ledger.dead_letters();
    assert!(letters.len() > 10 && letters.iter().all(|letter| letter == "misrouted 1"), "{letters:?}");
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn records_without_a_record_key_need_the_option_for_custom_routing() {
    let ledger = Ledger::new(2);
    send_to(&ledger, &[(0, None, "even"), (1, None, "odd"), (0, None, "even")]);
    let (calls, called) = std::sync::mpsc::channel();
    let drain = |consumer| {
        let calls = calls.clone();
        ledger.drain_with(consumer, move |_, _| Ok(calls.send(()).map(|()| "handled")?))
    };
    assert_says(&drain(ledger.consumer("disk")).unwrap_err().to_string(), "it has no record key");
    assert_eq!(called.try_iter().count(), 0);
    drain(ledger.consumer("disk").partitioner(Partitioner::Custom)).unwrap();
    assert_eq!(called.try_iter().count(), 2);
}
