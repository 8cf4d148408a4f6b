//! Re-routing by idempotency key, for producers whose repeats reach any partition.

use std::collections::BTreeSet;
use std::fs;
use std::sync::mpsc;

use firstseen::adapters::kafka::{KafkaOperator, Route};
use firstseen::adapters::{ConsumerError, Message, REASON_HEADER};
use firstseen::{Failure, Key, Record, Status, Unfinished};
use rdkafka::Timestamp;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::changelog::delete_topic;
use crate::cluster::{self, PATIENCE, Topic, wait_for};
use crate::concurrency::assert_every_repeated_call_was_in_doubt;
use crate::growth::{QUICK, grow};
use crate::ledger::{Deposit, Ledger, Running, apply, assert_says, deposit, deposits_with_repeats, id_of};
use crate::process::{Process, Reads};
use crate::source::delete_records_below;
use crate::topics::{now_ms, refunds};

/// Gives each record a record key of its own, so that repeats go to any partition.
fn scatter(ledger: &Ledger, deposits: &[Deposit], seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    ledger.send(&deposits.iter().map(|it| deposit(&it.id, &random.u64(..).to_string(), it.amount)).collect::<Vec<_>>());
}

fn rerouted(ledger: &Ledger) -> Topic {
    Topic { partitions: ledger.deposits.partitions, ..ledger.topic("rerouted") }
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn repeats_on_any_partition_are_handled_once_through_kills_and_growth() {
    Process::serve_if_child();
    let (mut ledger, deposits) = (Ledger::new(2), deposits_with_repeats(3000));
    let settings = [QUICK, ("isolation.level", "read_uncommitted"), ("group.instance.id", "only")];
    let start =
        |ledger: &Ledger, concurrency| Process::start_reading(ledger, "disk", &settings, concurrency, Reads::Rerouted);
    for (round, concurrency) in [16, 1, 16].into_iter().enumerate() {
        let (calls, process) = (Process::calls(&ledger).len() + 300, start(&ledger, concurrency));
        scatter(&ledger, &deposits[round * 900..][..900], round as u64);
        wait_for("handlers to run", || (Process::calls(&ledger).len() >= calls).then_some(()));
        process.kill();
        fs::remove_dir_all(ledger.disk("disk")).unwrap();
    }
    // The topic may grow after this one has looked at it and before it joins, which a static member would miss.
    let process = Process::start_reading(&ledger, "disk", &settings[..2], 64, Reads::Rerouted);
    grow(&mut ledger, 4);
    scatter(&ledger, &deposits, 9);
    wait_for("both stages", || ledger.has_drained(&[&ledger.deposits, &rerouted(&ledger)]).then_some(()));
    process.stop();

    let (receipts, mut copies) = (ledger.receipts(), 0);
    let ids: BTreeSet<_> = receipts.iter().map(|it| &it.id).collect();
    assert_eq!((ids, receipts.len()), (deposits.iter().map(|it| &it.id).collect(), 3000));
    rerouted(&ledger).read(|_| copies += 1);
    assert_eq!(copies, 2700 + deposits.len());
    assert!(assert_every_repeated_call_was_in_doubt(&ledger) > 0, "no kill met a running handler");
    assert_eq!(ledger.dead_letters(), [""; 0]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn the_handler_and_the_dead_letters_have_the_original_record() {
    let (ledger, time) = (Ledger::new(3), now_ms() - 5000);
    let refunds = refunds(&ledger, 3);
    let consumer = ledger.consumer("disk").add_topic(&refunds.name).reroute();
    let operator = KafkaOperator::new(&consumer);
    let loaded = (Route::Partition { partition: 0, of: 3 }, Record::Key(Key::new("loaded").unwrap(), Status::Seen));
    operator.load([Ok::<_, ConsumerError>(loaded)]).unwrap();
    let producer: BaseProducer = cluster::config().create().unwrap();
    for (partition, id) in [(1, Some("one")), (2, None), (2, Some("loaded"))] {
        let headers = OwnedHeaders::new().insert(Header { key: "Idempotency-Key", value: id });
        let record = BaseRecord::to(&refunds.name).partition(partition).key("alice").payload("5").timestamp(time);
        producer.send(record.headers(headers.insert(Header { key: "Trace", value: Some("7") }))).unwrap();
    }
    producer.flush(PATIENCE).unwrap();

    let (seen, calls) = mpsc::channel();
    let running = Running::start(consumer, move |message, work| {
        let mut headers = Vec::new();
        message.visit_headers(&mut |name, value| headers.push(format!("{name}={}", value.escape_ascii())));
        seen.send((format!("{message:?} {}", headers.join(" ")), message.timestamp())).unwrap();
        if work.in_doubt() { apply(message, work) } else { Err(Failure::dead_letter(id_of(message))) }
    });
    let expected = format!("KafkaMessage({}/1/0) Idempotency-Key=one Trace=7", refunds.name);
    assert_eq!(calls.recv_timeout(PATIENCE).unwrap(), (expected, Timestamp::CreateTime(time)));
    let topics = [&refunds, &rerouted(&ledger)];
    wait_for("both stages", || ledger.has_drained(&topics).then_some(()));

    let mut letters = BTreeSet::new();
    let sent = operator.redrive(|letter| {
        let [reason, origin] = [REASON_HEADER, "Firstseen-Origin"].map(|name| letter.header(name).unwrap());
        letters.insert(format!("{} {}", reason[..7].escape_ascii(), origin.escape_ascii()));
        assert_eq!(letter.header("Firstseen-Rerouted"), None);
        reason.starts_with(b"poisoned")
    });
    assert_eq!(letters, [format!("keyless {}/2/0", refunds.name), format!("poisone {}/1/0", refunds.name)].into());
    assert_eq!(sent.unwrap(), 1);
    ledger.stop_after(&topics, running).unwrap();
    ledger.assert_applied_once(&[deposit("one", "alice", 5)]);
    assert_says(&ledger.refusal(ledger.consumer("disk")), "it began with `KafkaConsumer::reroute`");
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn lost_records_and_a_changelog_that_began_without_rerouting_stop_the_consumer() {
    let (ledger, deposits) =
        (Ledger::new(1), (0..5).map(|id| deposit(id, &format!("account-{id}"), 1)).collect::<Vec<_>>());
    ledger.send(&deposits[..1]);
    let plain = ledger.consumer("disk").changelog_prefix(format!("{}-plain", ledger.name));
    ledger.drain(plain.clone()).unwrap();
    assert_says(&ledger.refusal(plain.reroute()), "it began without `KafkaConsumer::reroute`");

    let (consumer, rerouted) = (ledger.consumer("disk").reroute(), rerouted(&ledger));
    ledger.send(&deposits[1..2]);
    ledger.stop_after(&[&ledger.deposits, &rerouted], Running::start(consumer.clone(), apply)).unwrap();
    ledger.send(&deposits[2..]);
    delete_records_below(&ledger, &ledger.deposits, 4);
    assert_says(&ledger.drain_error(consumer.clone()), "Kafka deleted 2 records before they were handled");

    ledger.reset_offsets(4);
    delete_topic(&rerouted);
    assert_says(&ledger.drain_error(consumer.clone()), "it was recreated or has lost its newest records");
    ledger.reset_offsets_of(&rerouted, 0);
    ledger.stop_after(&[&ledger.deposits, &rerouted], Running::start(consumer, apply)).unwrap();
    ledger.assert_applied_once(&[&deposits[..2], &deposits[4..]].concat());
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_consumer_can_stop_rerouting_without_losing_a_key_or_a_copy() {
    let (ledger, deposits) = (Ledger::new(3), deposits_with_repeats(60));
    let (consumer, rerouted) = (ledger.consumer("disk").reroute(), rerouted(&ledger));
    let export = || {
        let mut records = Vec::new();
        let exported = KafkaOperator::new(&consumer).export(|partition, record| {
            records.push(Ok::<_, ConsumerError>((Route::Partition { partition, of: 3 }, record)));
            Ok::<_, ConsumerError>(())
        });
        exported.map(|()| records)
    };
    ledger.send(&deposits);
    let failing = Running::start(consumer.clone(), |_, _| Err::<&str, _>(Failure::passing("it is down")));
    ledger.stop_after(&[&ledger.deposits], failing).unwrap();
    assert_says(&export().unwrap_err().to_string(), "has records that are not handled yet");

    ledger.stop_after(&[&ledger.deposits, &rerouted], Running::start(consumer.clone(), apply)).unwrap();
    let plain = ledger.consumer("disk").changelog_prefix(format!("{}-plain", ledger.name));
    KafkaOperator::new(&plain).load(export().unwrap()).unwrap();
    assert_says(&ledger.refusal(plain.clone()), "any records that still wait in its re-routing topic");
    ledger.reset_offsets(0);
    ledger.drain(plain).unwrap();
    assert_eq!(ledger.receipts().len(), 60);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn loading_for_rerouting_spreads_the_horizon_and_keeps_a_completion() {
    let ledger = Ledger::new(3);
    let operator = KafkaOperator::new(&ledger.consumer("disk").reroute());
    let (key, dropped) = (Key::new("order").unwrap(), Key::new(uuid::Uuid::now_v7()).unwrap());
    let stale = Status::Unfinished(Unfinished { poisoned: true, attempts: 10, ..Unfinished::default() });
    let records = [
        (0, Record::Key(key, Status::Seen)),
        (1, Record::Horizon(dropped.time().unwrap())),
        (2, Record::Key(key, stale)),
        (2, Record::Key(key, Status::Forgotten)),
    ];
    operator
        .load(records.map(|(partition, it)| Ok::<_, ConsumerError>((Route::Partition { partition, of: 3 }, it))))
        .unwrap();
    assert!(operator.inspect(key).unwrap().into_iter().map(|(_, info)| info.status).eq([Some(Status::Seen)]));
    assert!(operator.inspect(dropped).unwrap().iter().map(|(_, info)| info.expired).eq([true; 3]));
}
