//! Replication and failover, on a cluster of three nodes whose default replication factor is 1.

use std::thread;
use std::time::Duration;

use rdkafka::admin::{ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use uuid::Uuid;

use crate::cluster::{self, RETRY_AFTER, Topic, admin, wait_for};
use crate::ledger::{Ledger, Running, apply, assert_says, deposit, deposits_with_repeats};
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
    let (ledger, mut deposits) = (replicated_ledger(3), Vec::new());
    let start = |disk| {
        Running::start(ledger.consumer(disk).batch_size(200), |message, work| {
            thread::sleep(Duration::from_millis(2));
            apply(message, work)
        })
    };
    let consumers = ["first", "second"].map(start);
    let await_progress = || {
        let goal = ledger.pending().start + 300;
        wait_for("progress", || {
            (ledger.pending().start >= goal || consumers.iter().any(Running::has_ended)).then_some(())
        });
    };

    // Each node leads a partition of every topic, and coordinates a third of the groups and transactions.
    for node in 1..=3 {
        let more = deposits_with_repeats(6000);
        ledger.send(&more);
        deposits.extend(more);
        await_progress();
        assert!(!ledger.pending().is_empty(), "the kill must come mid-stream");
        let outage = Outage::begin(node);
        wait_for("a failover", || (leader_and_replicas(&ledger.name).1 == 2).then_some(()));
        let more = deposits_with_repeats(300);
        ledger.send(&more);
        deposits.extend(more);
        await_progress();
        drop(outage);
        for topic in [&ledger.name, &ledger.topic("state").name, "__consumer_offsets", "__transaction_state"] {
            wait_for("the replicas to catch up", || (leader_and_replicas(topic).1 == 3).then_some(()));
        }
    }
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
