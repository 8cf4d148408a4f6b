//! Replication and failover, on a cluster of three nodes whose default replication factor is 1.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rdkafka::admin::{ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use uuid::Uuid;

use crate::cluster::{self, PATIENCE, RETRY_AFTER, Topic, admin, wait_for};
use crate::ledger::{Deposit, Ledger, Running, apply, assert_says, deposit, deposits_with_repeats};
use crate::outage::Outage;

fn replicated_ledger(partitions: i32) -> Ledger {
    Ledger::with_topics(&Uuid::new_v4().simple().to_string(), partitions, 3, &[("min.insync.replicas", "2")])
}

/// The leader of the topic's first partition, and the fewest in-sync replicas of any.
fn leader_and_replicas(topic: &str) -> (i32, usize) {
    let client: BaseConsumer = cluster::config().create().unwrap();
    let metadata = wait_for("metadata", || client.fetch_metadata(Some(topic), RETRY_AFTER).ok());
    let partitions = metadata.topics()[0].partitions();
    (partitions[0].leader(), partitions.iter().map(|partition| partition.isr().len()).min().unwrap())
}

/// Keeps sending deposits while `scenario` runs, and returns them.
fn under_load(ledger: &Ledger, scenario: impl FnOnce()) -> Vec<Deposit> {
    let producer: BaseProducer = cluster::config().set("enable.idempotence", "true").create().unwrap();
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let sender = scope.spawn(move || {
            let mut deposits = Vec::new();
            for deposit in deposits_with_repeats(100_000) {
                if deposits.len() % 5 == 0
                    && ended.recv_timeout(Duration::from_millis(25)) != Err(RecvTimeoutError::Timeout)
                {
                    break;
                }
                let headers = OwnedHeaders::new().insert(Header { key: "Idempotency-Key", value: Some(&deposit.id) });
                let amount = deposit.amount.to_string();
                producer
                    .send(BaseRecord::to(&ledger.name).key(&deposit.account).payload(&amount).headers(headers))
                    .unwrap();
                producer.poll(Duration::ZERO);
                deposits.push(deposit);
            }
            producer.flush(PATIENCE).unwrap();
            deposits
        });
        scenario();
        drop(running);
        sender.join().unwrap()
    })
}

#[test]
#[ignore = "needs three nodes: run .ci/kafka"]
fn the_changelog_is_replicated_like_the_source_or_refused() {
    let ledger = replicated_ledger(1);
    ledger.send(&[deposit("one", "alice", 1)]);
    ledger.drain(ledger.consumer("disk")).unwrap();
    for topic in ["keys", "state", "dead-letters"].map(|suffix| ledger.topic(suffix).name) {
        assert_eq!(leader_and_replicas(&topic).1, 3, "{topic}");
        let settings =
            admin(async |admin, options| admin.describe_configs([&ResourceSpecifier::Topic(&topic)], options).await);
        assert_eq!(settings[0].as_ref().unwrap().get("min.insync.replicas").unwrap().value.as_deref(), Some("2"));
    }

    let prefix = format!("{}-fragile", ledger.name);
    Topic::create(&format!("{prefix}-state"), 1, &[("cleanup.policy", "compact")]);
    assert_says(&ledger.refusal(ledger.consumer("disk").changelog_prefix(prefix)), "its replication factor is 1");
}

#[test]
#[ignore = "needs three nodes: run .ci/kafka"]
fn every_effect_is_applied_once_while_leaders_are_killed_under_load() {
    let ledger = replicated_ledger(3);
    let consumers = ["first", "second"].map(|disk| Running::start(ledger.consumer(disk), apply));
    let await_progress = || {
        let goal = ledger.watcher.extent(&ledger.deposits).1 + 100;
        let has_ended = || consumers.iter().any(Running::has_ended);
        wait_for("progress", || (has_ended() || ledger.watcher.committed(&ledger.deposits) >= goal).then_some(()));
    };
    let deposits = under_load(&ledger, || {
        await_progress();
        // Each node leads a partition of every topic, and coordinates a third of the groups and transactions.
        for node in 1..=3 {
            let outage = Outage::begin(node);
            await_progress();
            drop(outage);
            for topic in [&ledger.name, &ledger.topic("state").name, "__consumer_offsets", "__transaction_state"] {
                wait_for("the replicas to catch up", || (leader_and_replicas(topic).1 == 3).then_some(()));
            }
        }
    });
    consumers.into_iter().try_for_each(Running::stop).unwrap();

    // A machine with no disk must find every key and balance in the changelog.
    ledger.send(&deposits);
    ledger.drain(ledger.consumer("third")).unwrap();
    ledger.assert_applied_once(&deposits);
    assert_eq!(ledger.dead_letters(), [""; 0]);
}

#[test]
#[ignore = "needs three nodes: run .ci/kafka"]
fn a_partition_with_no_leader_is_waited_for() {
    let (ledger, deposits) = (Ledger::new(1), [deposit("one", "alice", 1)]);
    let state = ledger.topic("state").name;
    let node = leader_and_replicas(&ledger.name).0 % 3 + 1;
    Topic::replicated(&state, 1, TopicReplication::Variable(&[&[node]]), &[("cleanup.policy", "compact")]);
    ledger.send(&deposits);

    let outage = Outage::begin(node);
    wait_for("the partition to lose its leader", || (leader_and_replicas(&state).0 == -1).then_some(()));
    let running = Running::start(ledger.consumer("disk"), apply);
    wait_for("the takeover", || (running.has_ended() || ledger.folder("disk", 0).exists()).then_some(()));
    drop(outage);
    wait_for("the consumer to catch up", || (running.has_ended() || ledger.pending().is_empty()).then_some(()));
    running.stop().unwrap();
    ledger.assert_applied_once(&deposits);
}
