//! Adding partitions to the source topic.

use firstseen::adapters::kafka::{KafkaConsumer, Partitioner};
use rdkafka::admin::NewPartitions;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::cluster::{self, PATIENCE, admin, wait_for};
use crate::ledger::{self, Deposit, Ledger, Running, apply, assert_says, deposit, deposits_with_repeats};
use crate::process::Process;
use crate::takeover::await_progress;

/// How long the consumers give producers to learn a new count.
pub const QUICK: (&str, &str) = ("topic.metadata.refresh.interval.ms", "500");

pub fn consumer(ledger: &Ledger, disk: &str) -> KafkaConsumer {
    ledger::consumer(&ledger.name, &ledger.disk(disk), |config| _ = config.set(QUICK.0, QUICK.1))
}

pub fn grow_topic(topic: &str, partitions: i32) {
    let more = NewPartitions::new(topic, partitions as usize);
    admin(async |admin, options| admin.create_partitions([&more], options).await).remove(0).unwrap();
}

pub fn grow(ledger: &mut Ledger, partitions: i32) {
    grow_topic(&ledger.name, partitions);
    ledger.deposits.partitions = partitions;
    ledger.watcher.extent(&ledger.deposits);
}

/// Sends as a producer does that still takes the topic to have `count` partitions.
fn send_by_old_count(ledger: &Ledger, count: u32, deposits: &[Deposit]) {
    let producer: BaseProducer = cluster::config().set("enable.idempotence", "true").create().unwrap();
    for Deposit { id, account, amount } in deposits {
        let headers = OwnedHeaders::new().insert(Header { key: "Idempotency-Key", value: Some(id) });
        let (partition, amount) = (crc32fast::hash(account.as_bytes()) % count, amount.to_string());
        let record = BaseRecord::to(&ledger.name).partition(partition as i32).key(account).payload(&amount);
        producer.send(record.headers(headers)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn two_partitions_grow_to_eight_under_traffic_with_repeats_and_kills() {
    Process::serve_if_child();
    let (mut ledger, deposits) = (Ledger::new(2), deposits_with_repeats(4000));
    let (old, new) = deposits.split_at(3000);
    let start = |ledger: &Ledger, disk| Process::start(ledger, disk, &[QUICK]);
    ledger.send(old);
    let (first, second) = (start(&ledger, "first"), start(&ledger, "second"));
    await_progress(&ledger, 100);

    grow(&mut ledger, 8);
    ledger.send(new);
    let has_grown = || (2..8).any(|partition| ledger.folder("first", partition).exists());
    wait_for("a new partition to be assigned", || has_grown().then_some(()));
    first.kill();
    let third = start(&ledger, "third");
    ledger.await_drained();
    second.kill();

    ledger.send(&deposits);
    ledger.await_drained();
    third.stop();
    ledger.assert_applied_once(&deposits);
    assert_eq!(ledger.dead_letters(), [""; 0]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn producers_have_time_to_learn_the_count_and_a_later_record_is_not_handled_twice() {
    let (mut ledger, deposits) = (Ledger::new(2), deposits_with_repeats(300));
    let consumer = |ledger: &Ledger, refresh_ms| {
        let settings =
            |config: &mut rdkafka::ClientConfig| _ = config.set(QUICK.0, refresh_ms).set("auto.offset.reset", "latest");
        ledger::consumer(&ledger.name, &ledger.disk("disk"), settings).partitioner(Partitioner::Crc32)
    };
    ledger.reset_offsets(0);
    ledger.send(&deposits[..100]);
    ledger.drain(consumer(&ledger, "500")).unwrap();

    // An up-to-date producer's records reach the new partitions before a slow one's earlier records arrive.
    grow(&mut ledger, 4);
    let running = Running::start(consumer(&ledger, "300000"), apply);
    wait_for("the new partitions", || (running.has_ended() || ledger.folder("disk", 3).exists()).then_some(()));
    send_by_old_count(&ledger, 2, &deposits[100..200]);
    ledger.send(&deposits[150..]);
    wait_for("the old partitions to catch up", || (running.has_ended() || ledger.pending().start > 200).then_some(()));
    running.stop().unwrap();
    assert!(!ledger.pending().is_empty(), "the new partitions must wait");

    ledger.drain(consumer(&ledger, "500")).unwrap();
    ledger.assert_applied_once(&deposits);
    assert_eq!(ledger.dead_letters(), [""; 0]);

    let late: Vec<_> = (0..20).map(|id| deposit(id, &format!("account-{id}"), 1)).collect();
    ledger.send(&late);
    send_by_old_count(&ledger, 2, &late);
    ledger.drain(consumer(&ledger, "500")).unwrap();
    ledger.assert_applied_once(&[deposits, late].concat());
    let letters = ledger.dead_letters();
    assert!(!letters.is_empty() && letters.iter().all(|letter| letter == "misrouted 1"), "{letters:?}");
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn an_idle_topic_grows_twice_and_an_operator_may_grow_the_changelog_first() {
    let (mut ledger, deposits) = (Ledger::new(1), deposits_with_repeats(300));
    ledger.send(&deposits[..100]);
    ledger.drain(consumer(&ledger, "disk")).unwrap();
    ["keys", "state"].iter().for_each(|log| grow_topic(&ledger.topic(log).name, 2));
    grow(&mut ledger, 2);
    ledger.send(&deposits[..200]);

    let running = Running::start(consumer(&ledger, "disk"), apply);
    ledger.await_drained();
    grow(&mut ledger, 6);
    let client: BaseProducer = cluster::config().create().unwrap();
    let has_begun = |partition| {
        let state = ledger.topic("state").name;
        let marks = client
            .client()
            .fetch_metadata(Some(&state), PATIENCE)
            .and_then(|_| client.client().fetch_watermarks(&state, partition, PATIENCE));
        marks.is_ok_and(|(_, end)| end > 0)
    };
    wait_for("the new partitions to start", || (running.has_ended() || (2..6).all(has_begun)).then_some(()));
    running.stop().unwrap();

    ledger.send(&deposits);
    ledger.drain(consumer(&ledger, "empty")).unwrap();
    // The old partitions still have records whose keys have moved, and those are repeats.
    ledger.reset_offsets(0);
    ledger.drain(consumer(&ledger, "empty")).unwrap();
    ledger.assert_applied_once(&deposits);
    assert_eq!(ledger.dead_letters(), [""; 0]);
    let tokens_rise =
        |account: &str| ledger.receipts().iter().filter(|it| it.account == account).is_sorted_by_key(|it| it.token);
    assert!(deposits[..5].iter().all(|deposit| tokens_rise(&deposit.account)));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn another_count_is_refused_with_the_count_to_grow_to() {
    let (mut ledger, deposits) = (Ledger::new(2), deposits_with_repeats(100));
    ledger.send(&deposits);
    let running = Running::start(consumer(&ledger, "disk"), apply);
    ledger.await_drained();

    grow(&mut ledger, 3);
    ledger.send(&deposits);
    for error in [running.error(), ledger.refusal(consumer(&ledger, "disk"))] {
        assert_says(&error, &format!("the partition count of {:?} changed from 2 to 3", ledger.name));
        assert_says(&error, "grow it to 4, a multiple of 2");
    }
    grow(&mut ledger, 4);
    assert_says(&ledger.refusal(consumer(&ledger, "disk").partitioner(Partitioner::Custom)), "the count cannot change");
    ledger.drain(consumer(&ledger, "disk").partitioner(Partitioner::Crc32)).unwrap();
    ledger.assert_applied_once(&deposits);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_static_member_that_was_down_while_the_topic_grew_is_given_the_new_partitions() {
    let (mut ledger, deposits) = (Ledger::new(2), deposits_with_repeats(200));
    let consumer = ledger::consumer(&ledger.name, &ledger.disk("disk"), |config| {
        // The group remembers a static member for its session, which the tests otherwise keep short.
        config.set(QUICK.0, QUICK.1).set("group.instance.id", "only");
        config.set("group.protocol", "classic").set("session.timeout.ms", "120000").set("heartbeat.interval.ms", "200");
    });
    ledger.send(&deposits[..100]);
    ledger.drain(consumer.clone()).unwrap();
    grow(&mut ledger, 4);
    ledger.send(&deposits[100..]);
    ledger.drain(consumer).unwrap();
    ledger.assert_applied_once(&deposits);
}
