//! What happens to the source topic.

use std::sync::{Arc, Barrier};

use rdkafka::Offset;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use uuid::Uuid;

use crate::changelog::delete_group;
use crate::cluster::{self, PATIENCE, Topic, admin, wait_for};
use crate::ledger::{self, Ledger, Running, apply, assert_says, deposit, id_of};

pub fn delete_records_below(ledger: &Ledger, topic: &Topic, offset: i64) {
    admin(async |admin, options| admin.delete_records(&topic.at(Offset::Offset(offset)), options).await);
    assert_eq!(ledger.watcher.extent(topic).0, offset);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn records_that_were_deleted_before_they_were_handled_stop_the_consumer() {
    let ledger = Ledger::new(1);
    let deposits: Vec<_> = (0..12).map(|id| deposit(id, "alice", 1)).collect();
    ledger.send(&deposits[..3]);
    ledger.drain(ledger.consumer("disk")).unwrap();
    ledger.send(&deposits[3..]);
    delete_records_below(&ledger, &ledger.deposits, 10);

    let error = ledger.drain_error(ledger.consumer("disk"));
    assert_says(&error, "Kafka deleted 7 records before they were handled");
    assert_says(&error, "reset the group's offset to 10");
    delete_group(&ledger);
    assert_eq!(ledger.drain_error(ledger.consumer("disk")), error);

    ledger.reset_offsets(10);
    ledger.drain(ledger.consumer("disk")).unwrap();
    ledger.assert_applied_once(&[&deposits[..3], &deposits[10..]].concat());
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn records_that_are_deleted_ahead_of_a_running_consumer_stop_it() {
    let ledger = Ledger::new(1);
    let deposits: Vec<_> = (0..500).map(|id| deposit(id, "alice", 1)).collect();
    ledger.send_with(cluster::config().set("batch.num.messages", "10"), &deposits);
    let consumer = ledger::consumer(&ledger.name, &ledger.disk("disk"), |config| {
        config.set("queued.min.messages", "1").set("max.partition.fetch.bytes", "1");
    });
    let pause = Arc::new(Barrier::new(2));
    let handler_pause = pause.clone();
    let running = Running::start(consumer, move |message, work| {
        if id_of(message) == "0" {
            handler_pause.wait();
            handler_pause.wait();
        }
        apply(message, work)
    });
    pause.wait();
    delete_records_below(&ledger, &ledger.deposits, 400);
    pause.wait();

    wait_for("a verdict", || (running.has_ended() || ledger.pending().is_empty()).then_some(()));
    let (error, handled) = (running.stop().unwrap_err().to_string(), ledger.receipts().len());
    assert_says(&error, &format!("Kafka deleted {} records", 400 - handled));
    ledger.assert_applied_once(&deposits[..handled]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn deleted_transaction_markers_and_aborted_records_are_no_loss() {
    let ledger = Ledger::new(1);
    let producer: BaseProducer = cluster::config().set("transactional.id", &ledger.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let begin = |id| {
        producer.begin_transaction().unwrap();
        let headers = OwnedHeaders::new().insert(Header { key: "Idempotency-Key", value: Some(id) });
        producer.send(BaseRecord::to(&ledger.name).key("alice").payload("1").headers(headers)).unwrap();
        producer.flush(PATIENCE).unwrap();
    };
    let running = Running::start(ledger.consumer("disk"), apply);
    begin("committed");
    producer.commit_transaction(PATIENCE).unwrap();
    begin("aborted");
    producer.abort_transaction(PATIENCE).unwrap();
    wait_for("the consumer to pass both markers", || (ledger.pending() == (4..4)).then_some(()));
    running.stop().unwrap();

    delete_records_below(&ledger, &ledger.deposits, 4);
    ledger.send(&[deposit("later", "alice", 1)]);
    ledger.drain(ledger.consumer("disk")).unwrap();
    ledger.assert_applied_once(&["committed", "later"].map(|id| deposit(id, "alice", 1)));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_group_that_starts_at_the_end_misses_nothing_over_a_restart() {
    let ledger = Ledger::new(1);
    let consumer =
        || ledger::consumer(&ledger.name, &ledger.disk("disk"), |it| _ = it.set("auto.offset.reset", "latest"));
    let deposits = ["before", "between"].map(|id| deposit(id, "alice", 1));
    ledger.send(&deposits[..1]);
    ledger.drain(consumer()).unwrap();
    ledger.send(&deposits[1..]);
    ledger.drain(consumer()).unwrap();
    ledger.assert_applied_once(&deposits[1..]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_missing_codec_is_named() {
    let ledger = Ledger::with_topics(&Uuid::new_v4().to_string(), 1, 1, &[("compression.type", "zstd")]);
    ledger.send(&[deposit("one", "alice", 1)]);
    assert_says(&ledger.drain_error(ledger.consumer("disk")), "turn on the `zstd` feature of the rdkafka crate");
}
