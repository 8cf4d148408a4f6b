//! What happens to the topics while consumers are away.

use std::fs;
use std::time::{Duration, SystemTime};

use firstseen::Work;
use firstseen::adapters::kafka::KafkaMessage;
use rdkafka::admin::{AlterConfig, ResourceSpecifier};
use rdkafka::{Message, Offset};
use uuid::Uuid;

use crate::cluster::{Topic, admin, wait_for};
use crate::ledger::{Ledger, Running, apply, assert_says, deposit, id_of};
use crate::records::{create_log, read_all};

fn uuid_at(time: SystemTime) -> Uuid {
    let ms = time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64;
    uuid::Builder::from_unix_timestamp_millis(ms, Uuid::new_v4().as_bytes().last_chunk().unwrap()).into_uuid()
}

pub fn delete_topic(topic: &Topic) {
    admin(async |admin, options| admin.delete_topics(&[&topic.name], options).await).remove(0).unwrap();
}

/// Has the same effect as the expiry of its offsets.
pub fn delete_group(ledger: &Ledger) {
    admin(async |admin, options| admin.delete_groups(&[&ledger.name], options).await).remove(0).unwrap();
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn the_promises_hold_after_kafka_deleted_old_keys_and_offsets() {
    let (ledger, then) = (Ledger::new(1), SystemTime::now() - Duration::from_secs(60));
    let drain = |disk| ledger.drain(ledger.consumer(disk).retention(Duration::from_secs(2))).unwrap();
    let old = deposit(uuid_at(then), "alice", 1);
    let from_a_fast_clock = deposit(uuid_at(then + Duration::from_secs(86_400)), "alice", 10);
    let handled = [old.clone(), from_a_fast_clock, deposit("no-time", "alice", 100)];
    ledger.send(&handled);
    drain("first");

    let is_empty = |(low, high)| (low == high && high > 0).then_some(());
    wait_for("Kafka to delete the keys", || is_empty(ledger.watcher.extent(&ledger.topic("keys"))));
    delete_group(&ledger);

    // This one is older than retention, but newer than all that was dropped.
    let backlog = deposit(uuid_at(then + Duration::from_millis(1)), "alice", 1000);
    ledger.send(&[old.clone(), backlog.clone()]);
    drain("second");
    ledger.assert_applied_once(&[&handled[..], &[backlog]].concat());
    assert_eq!(ledger.dead_letters(), ["expired 1"]);

    // Now newer keys follow the gap.
    ledger.send(&[old]);
    drain("third");
    assert_eq!(ledger.dead_letters(), ["expired 1", "expired 1"]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn an_old_local_copy_does_not_bring_back_a_value_whose_tombstone_is_gone() {
    let ledger = Ledger::new(1);
    let eager = [("delete.retention.ms", "100"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let state = Topic::create(&ledger.topic("state").name, 1, &[&eager[..], &[("cleanup.policy", "compact")]].concat());
    let mut deposits = vec![deposit("open", "alice", 5), deposit("close", "alice", -5)];
    ledger.send(&deposits[..1]);
    ledger.drain(ledger.consumer("old")).unwrap();

    ledger.send(&deposits[1..]);
    let running = Running::start(ledger.consumer("new"), apply);
    wait_for("compaction", || {
        // Only writes close segments.
        deposits.push(deposit(Uuid::now_v7(), "bob", 1));
        ledger.send(&deposits[deposits.len() - 1..]);
        let mut has_alice = false;
        state.read(|record| has_alice |= record.key().unwrap().ends_with(b"alice"));
        (!has_alice).then_some(())
    });
    running.stop().unwrap();

    let last = [deposit("reopen", "alice", 7), deposit("more", "bob", 1)];
    ledger.send(&last);
    ledger.drain(ledger.consumer("old")).unwrap();
    ledger.assert_applied_once(&[&deposits[..], &last].concat());
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_local_copy_catches_up_and_a_damaged_one_is_restored() {
    let ledger = Ledger::new(1);
    let deposits: Vec<_> = (1..=4).map(|id| deposit(id, "alice", id)).collect();
    let folder = ledger.folder("one", 0);
    let drain = |count, disk| {
        ledger.send(&deposits[..count]);
        ledger.drain(ledger.consumer(disk)).unwrap();
    };
    drain(1, "one");
    drain(2, "other");
    fs::write(folder.join("witness"), "").unwrap();
    drain(3, "one");
    fs::remove_file(folder.join("witness")).expect("the copy is kept");

    for file in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = fs::read(&file).unwrap();
        bytes.iter_mut().skip(16).for_each(|byte| *byte ^= 1);
        fs::write(file, bytes).unwrap();
    }
    drain(4, "one");
    ledger.assert_applied_once(&deposits);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn another_topics_changelog_is_refused() {
    let (first, second) = (Ledger::new(1), Ledger::new(1));
    let shared = |ledger: &Ledger| ledger.consumer("disk").changelog_prefix(format!("{}-shared", first.name));
    [&first, &second].iter().for_each(|ledger| ledger.send(&[deposit("one", "alice", 1)]));
    first.drain(shared(&first)).unwrap();
    assert_says(&second.refusal(shared(&second)), "it belongs to another topic");
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_changelog_that_lost_records_is_refused() {
    let (ledger, deposits) = (Ledger::new(1), [deposit("one", "alice", 1)]);
    ledger.send(&deposits);
    ledger.drain(ledger.consumer("disk")).unwrap();
    let refusal = |disk| ledger.refusal(ledger.consumer(disk));

    delete_topic(&ledger.topic("state"));
    assert_says(&refusal("disk"), "was deleted or lost records");
    assert_says(&refusal("empty"), "does not account for; to go on");

    let ledger = Ledger::new(1);
    ledger.send(&deposits);
    ledger.drain(ledger.consumer("disk")).unwrap();
    admin(async |admin, options| admin.delete_records(&ledger.topic("keys").at(Offset::End), options).await);
    assert_says(&ledger.refusal(ledger.consumer("empty")), "their repeats would run again");
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_changelog_that_was_emptied_is_not_taken_for_a_new_one() {
    let ledger = Ledger::new(1);
    ledger.send(&[deposit("one", "alice", 1)]);
    ledger.drain(ledger.consumer("disk")).unwrap();

    // Kafka deletes no records from a topic that is only compacted.
    let state = ledger.topic("state");
    let set_policy = |policy| {
        let change = AlterConfig::new(ResourceSpecifier::Topic(&state.name)).set("cleanup.policy", policy);
        admin(async |admin, options| admin.alter_configs([&change], options).await).remove(0).unwrap();
    };
    set_policy("delete");
    for log in [&ledger.topic("keys"), &state] {
        wait_for("the topic to be empty", || {
            admin(async |admin, options| admin.delete_records(&log.at(Offset::End), options).await);
            Some(ledger.watcher.extent(log)).filter(|(low, high)| low == high)
        });
    }
    set_policy("compact");

    ledger.send(&[deposit("two", "alice", 1)]);
    for disk in ["disk", "empty"] {
        assert_says(&ledger.drain(ledger.consumer(disk)).unwrap_err().to_string(), "were deleted");
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_copy_of_an_earlier_changelog_is_discarded() {
    let ledger = Ledger::new(1);
    ledger.send(&[deposit("one", "alice", 1)]);
    ledger.drain(ledger.consumer("earlier")).unwrap();
    ["keys", "state"].iter().for_each(|log| delete_topic(&ledger.topic(log)));
    ledger.reset_offsets(1);
    for id in 0..3 {
        ledger.send(&[deposit(id, "bob", 1)]);
        ledger.drain(ledger.consumer("later")).unwrap();
    }
    ledger.send(&[deposit("two", "alice", 10), deposit(0, "bob", 1)]);
    ledger.drain(ledger.consumer("earlier")).unwrap();
    assert!(ledger.receipts().iter().map(|receipt| receipt.balance).eq([1, 1, 2, 3, 10]));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_source_topic_that_was_made_anew_is_read_from_its_start_and_not_in_doubt() {
    let ledger = Ledger::new(1);
    let deposits: Vec<_> = (0..9).map(|id| deposit(id, "alice", 1)).collect();
    ledger.send(&deposits[..3]);
    ledger.drain(ledger.consumer("disk")).unwrap();

    delete_group(&ledger);
    delete_topic(&ledger.deposits);
    Topic::create(&ledger.name, 1, &[]);
    ledger.send(&deposits[2..]);
    ledger.drain(ledger.consumer("disk")).unwrap();
    ledger.assert_applied_once(&deposits);
    assert!(ledger.receipts().iter().all(|receipt| !receipt.in_doubt), "the old topic's offsets mean nothing");
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn offsets_that_finished_out_of_order_mean_nothing_in_a_topic_that_was_made_anew() {
    let ledger = Ledger::new(1);
    let deposits: Vec<_> = (0..14).map(|id| deposit(id, "alice", 1)).collect();
    ledger.send(&[&[deposit("stuck", "bob", 1)], &deposits[..10]].concat());
    let running = Running::start(ledger.consumer("disk").concurrency(2), |message, work| match &*id_of(message) {
        "stuck" => Err(firstseen::Failure::passing("it is down")),
        _ => apply(message, work),
    });
    wait_for("the other account", || (ledger.receipts().len() == 10).then_some(()));
    running.stop().unwrap();

    delete_group(&ledger);
    delete_topic(&ledger.deposits);
    Topic::create(&ledger.name, 1, &[]);
    ledger.send(&deposits[10..]);
    ledger.drain(ledger.consumer("disk")).unwrap();
    ledger.assert_applied_once(&deposits);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn settings_that_would_lose_records_are_refused() {
    let ledger = Ledger::new(1);
    let cases = [
        ("keys", ("retention.ms", "3600000"), "its retention.ms is 3600000, and the store's retention needs 756000000"),
        ("keys", ("retention.bytes", "1000"), "its retention.bytes is 1000, and must be -1"),
        ("keys", ("cleanup.policy", "compact"), "its cleanup.policy is compact, and must be delete"),
        ("state", ("cleanup.policy", "compact,delete"), "its cleanup.policy is compact,delete, and must be compact"),
    ];
    for (at, (log, setting, words)) in cases.into_iter().enumerate() {
        let prefix = format!("{}-{at}", ledger.name);
        Topic::create(&format!("{prefix}-{log}"), 1, &[setting]);
        assert_says(&ledger.refusal(ledger.consumer("disk").changelog_prefix(prefix)), words);
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_lost_tail_is_refused_until_an_operator_moves_the_offsets() {
    let (ledger, deposits) = (Ledger::new(1), [1, 10, 100].map(|amount| deposit(amount, "alice", amount)));
    let logs = ["keys", "state"].map(|log| ledger.topic(log));
    ledger.send(&deposits[..1]);
    ledger.drain(ledger.consumer("lost")).unwrap();
    let heads = logs.each_ref().map(read_all);
    ledger.send(&deposits[1..2]);
    ledger.drain(ledger.consumer("lost")).unwrap();
    for (log, head) in logs.iter().zip(heads) {
        delete_topic(log);
        create_log(log, &head);
    }

    ledger.send(&deposits[2..]);
    for disk in ["new", "newer"] {
        let words = format!("it ends at offset 1 of {:?}, and the group has committed 2", ledger.name);
        assert_says(&ledger.drain_error(ledger.consumer(disk)), &words);
    }
    ledger.reset_offsets(1);
    ledger.drain(ledger.consumer("new")).unwrap();
    let receipts = ledger.receipts();
    assert!(receipts.iter().map(|it| it.balance).eq([1, 11, 11, 111]));
    assert!(receipts[2].in_doubt && receipts.is_sorted_by(|earlier, later| earlier.token < later.token));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_changelog_that_vanished_is_not_taken_for_a_new_one() {
    let ledger = Ledger::new(1);
    ledger.send(&[deposit("one", "alice", 1)]);
    ledger.drain(ledger.consumer("lost")).unwrap();
    ["keys", "state"].iter().for_each(|log| delete_topic(&ledger.topic(log)));
    ledger.send(&[deposit("two", "alice", 1)]);
    assert_says(&ledger.drain_error(ledger.consumer("new")), "it was deleted or has lost all its records");
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn damage_that_shows_while_running_leads_to_a_restore() {
    let ledger = Ledger::new(1);
    let consumer = || ledger.consumer("disk").memory_budget(1 << 20);
    // A new UUIDv7 needs no search of older segments, so only a merge reads the damaged one.
    let send = |count| ledger.send(&(0..count).map(|_| deposit(Uuid::now_v7(), "alice", 1)).collect::<Vec<_>>());
    let handler = |_: &KafkaMessage, _: &mut Work| Ok([7; 200]);
    send(2000);
    ledger.drain_with(consumer(), handler).unwrap();

    let files = fs::read_dir(ledger.folder("disk", 0)).unwrap().map(|entry| entry.unwrap().path());
    let segments = files.filter(|file| file.extension().is_some_and(|it| it == "segment"));
    let segment = segments.max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&segment, bytes).unwrap();
    let witness = ledger.folder("disk", 0).join("witness");
    fs::write(&witness, "").unwrap();

    let running = Running::start(consumer(), handler);
    wait_for("the store to be replaced", || {
        if ledger.pending().is_empty() {
            send(5000);
        }
        (running.has_ended() || !witness.exists()).then_some(())
    });
    send(1);
    wait_for("the consumer to catch up", || (running.has_ended() || ledger.pending().is_empty()).then_some(()));
    running.stop().unwrap();
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn the_old_store_of_a_partition_that_moved_away_is_deleted_unless_it_is_locked_or_an_import() {
    let ledger = Ledger::new(1);
    Topic::create(&ledger.topic("state").name, 1, &[("delete.retention.ms", "100"), ("cleanup.policy", "compact")]);
    ledger.send(&[deposit("one", "alice", 5)]);
    ledger.drain(ledger.consumer("disk")).unwrap();
    // These stand for partitions that the consumer is not given.
    let [owned, old, locked, imported] = [0, 1, 2, 3].map(|partition| ledger.folder("disk", partition));
    std::fs::rename(&owned, &locked).unwrap();
    ledger.drain(ledger.consumer("disk")).unwrap();
    let lock = firstseen::Store::open(&locked).unwrap();
    _ = firstseen::Store::open(&imported).unwrap().insert(firstseen::Key::new("two").unwrap()).unwrap();
    ledger.send(&[deposit("three", "alice", 1)]);
    ledger.drain(ledger.consumer("other")).unwrap();
    std::fs::rename(ledger.folder("other", 0), &old).unwrap();

    let running = Running::start(ledger.consumer("disk"), apply);
    wait_for("the old store to go", || (!old.exists()).then_some(()));
    ledger.send(&[deposit("four", "alice", 1)]);
    ledger.await_drained();
    assert!(locked.exists());
    drop(lock);
    wait_for("the unlocked store to go", || (!locked.exists()).then_some(()));
    running.stop().unwrap();
    assert!(owned.exists() && imported.exists());
}
