//! Failures, dead letters, large values and bad options.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use firstseen::adapters::kafka::{KafkaConsumer, KafkaMessage};
use firstseen::adapters::{KeyFrom, Message};
use firstseen::limits::MAX_VALUE_BYTES;
use firstseen::{Amended, Amendment, Failure, Key, Outcome, Work};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message as _};

use crate::cluster::{self, Topic};
use crate::ledger::{self, Ledger, Running, apply, deposit, id_of};

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_failed_message_is_retried_before_the_ones_behind_it() {
    let ledger = Ledger::new(1);
    let deposits = ["first", "flaky", "flaky", "last"].map(|id| deposit(id, "alice", 1));
    ledger.send(&deposits);
    let failures = Arc::new(Mutex::new(Vec::new()));
    let log = failures.clone();
    let consumer = ledger.consumer("disk").on_outcome(move |_, outcome| {
        if let Outcome::Failed(failure) = outcome {
            log.lock().unwrap().push(failure.to_string());
        }
    });
    let drained = ledger.drain_with(consumer, |message, work| {
        let applied = apply(message, work);
        match (&*id_of(message), work.attempt()) {
            ("flaky", 1) => Err("timeout".into()),
            ("flaky", 2) => panic!("bug"),
            _ => applied,
        }
    });
    drained.unwrap();

    ledger.assert_applied_once(&deposits);
    assert!(ledger.receipts().iter().map(|receipt| receipt.in_doubt).eq([false, true, false]));
    assert_eq!(*failures.lock().unwrap(), ["timeout", "the handler panicked: bug"]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_stale_expectation_is_a_counted_failure_that_nothing_overtakes() {
    let ledger = Ledger::new(1);
    let deposits = ["first", "stale", "last"].map(|id| deposit(id, "alice", 1));
    ledger.send(&deposits);
    let calls = Arc::new(Mutex::new(Vec::new()));
    let log = calls.clone();
    let drained = ledger.drain_with(ledger.consumer("disk").max_attempts(2), move |message, work| {
        log.lock().unwrap().push(id_of(message));
        if id_of(message) == "stale" {
            work.state().expect("alice", None)?;
        }
        apply(message, work)
    });
    drained.unwrap();
    assert_eq!(*calls.lock().unwrap(), ["first", "stale", "stale", "last"]);
    assert_eq!(ledger.dead_letters(), ["poisoned 1"]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_handler_can_reject_and_keep_its_sends_or_set_a_message_aside() {
    let ledger = Ledger::new(1);
    let [declined, aside, last] = [("declined", 1), ("aside", 2), ("last", 4)].map(|it| deposit(it.0, "alice", it.1));
    ledger.send(&[declined.clone(), aside, last.clone()]);
    let drained = ledger.drain_with(ledger.consumer("disk"), |message, work| {
        let applied = apply(message, work);
        match &*id_of(message) {
            "declined" => Err(Failure::reject_keeping_writes("no")),
            "aside" => Err(Failure::dead_letter("malformed")),
            _ => applied,
        }
    });
    drained.unwrap();
    ledger.assert_applied_once(&[declined, last]);
    assert_eq!(ledger.dead_letters(), ["poisoned 2"]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_handler_that_times_out_has_failed() {
    let ledger = Ledger::new(1);
    ledger.send(&[deposit("hangs", "alice", 1)]);
    let consumer = ledger.consumer("disk").handler_timeout(Duration::from_millis(50)).max_attempts(2);
    let running = Running::start_async(consumer, async |_, _| std::future::pending::<Result<&str, _>>().await);
    ledger.await_drained();
    running.stop().unwrap();
    assert_eq!(ledger.dead_letters(), ["poisoned 1"]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn tombstones_of_different_record_keys_are_different_messages() {
    let ledger = Ledger::new(1);
    let producer: BaseProducer = cluster::config().create().unwrap();
    for key in ["alice", "bob", "alice", "carol"] {
        producer.send(BaseRecord::<str, str>::to(&ledger.name).key(key)).unwrap();
    }
    producer.flush(cluster::PATIENCE).unwrap();

    let mut config = cluster::config();
    let consumer =
        KafkaConsumer::new(config.set("group.id", &ledger.name), &ledger.name, ledger.disk("disk"), KeyFrom::payload());
    let deleted = Arc::new(Mutex::new(Vec::new()));
    let log = deleted.clone();
    let drained = ledger.drain_with(consumer, move |message, _| {
        log.lock().unwrap().push(message.id().unwrap().escape_ascii().to_string());
        Ok("deleted")
    });
    drained.unwrap();
    assert_eq!(*deleted.lock().unwrap(), ["alice", "bob", "carol"]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_dead_letter_that_fails_again_has_only_its_new_reason() {
    let ledger = Ledger::new(1);
    let stale = ["Firstseen-Reason", "Firstseen-Origin"].map(|key| Header { key, value: Some("stale") });
    let plain = stale.into_iter().fold(OwnedHeaders::new(), OwnedHeaders::insert);
    let odd = plain.clone().insert(Header { key: latin1_name(), value: Some("odd") });
    let producer: BaseProducer = cluster::config().create().unwrap();
    for headers in [plain, odd] {
        producer.send(BaseRecord::<str, str>::to(&ledger.name).payload("1").headers(headers)).unwrap();
    }
    producer.flush(cluster::PATIENCE).unwrap();
    ledger.drain(ledger.consumer("disk")).unwrap();

    assert_eq!(ledger.dead_letters(), ["keyless 1", "keyless 1"]);
    let mut counts = Vec::new();
    ledger.topic("dead-letters").read(|letter| counts.push(letter.headers().unwrap().count()));
    assert_eq!(counts, [2, 3]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_dead_letter_near_the_size_limit_gets_fewer_headers() {
    let (ledger, limit) = (Ledger::new(1), 900_000);
    let letters = Topic::create(&ledger.topic("dead-letters").name, 1, &[("max.message.bytes", &limit.to_string())]);
    ledger.deposits.send([1000, 170, 100].map(|room| {
        let mut payload = vec![0; limit - room];
        fastrand::Rng::with_seed(1).fill(&mut payload);
        ("alice".to_owned(), None, payload)
    }));
    ledger.drain(ledger.consumer("disk")).unwrap();

    let mut found = Vec::new();
    letters.read(|letter| found.push((limit - letter.payload_len(), letter.headers().unwrap().count())));
    assert_eq!(found, [(1000, 3), (170, 2), (100, 1)]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn messages_that_can_never_be_handled_become_dead_letters() {
    let ledger = Ledger::new(1);
    let records = [(Some("a"), "1"), (None, "2"), (Some("a"), "3"), (Some("b"), "nonsense"), (Some(""), "5")];
    ledger.deposits.send(records.map(|(id, payload)| ("alice".into(), id.map(Into::into), payload.into())));
    ledger.send(&[deposit("rejected", "alice", 6), deposit("c", "alice", 7)]);
    let drained = ledger.drain_with(ledger.consumer("disk"), |message, work| {
        let applied = apply(message, work);
        if id_of(message) == "rejected" { Err(Failure::reject("no")) } else { applied }
    });
    drained.unwrap();

    ledger.assert_applied_once(&[deposit("a", "alice", 1), deposit("c", "alice", 7)]);
    assert_eq!(ledger.dead_letters(), ["keyless 2", "mismatch 3", "poisoned nonsense", "keyless 5"]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_key_that_an_operator_releases_is_handled_again_and_the_next_owner_knows() {
    let (ledger, deposits) = (Ledger::new(1), [deposit("poisoned", "alice", 1), deposit("done", "alice", 10)]);
    ledger.send(&deposits);
    let buggy = |message: &KafkaMessage, work: &mut Work| match &*id_of(message) {
        "poisoned" => Err("a bug".into()),
        _ => apply(message, work),
    };
    ledger.drain_with(ledger.consumer("owner").max_attempts(1), buggy).unwrap();

    let (owner, folder) = (Running::start(ledger.consumer("owner"), apply), ledger.folder("owner", 0));
    ledger.send(&deposits[1..]);
    ledger.await_drained();
    for (amendment, id) in [(Amendment::Retry, "poisoned"), (Amendment::Forget, "done")] {
        let amended = firstseen::amend(&folder, amendment, &[Key::new(id).unwrap()], cluster::PATIENCE);
        assert_eq!(amended.unwrap(), [Amended::Changed]);
    }
    ledger.send(&deposits);
    ledger.await_drained();
    owner.stop().unwrap();

    ledger.send(&deposits);
    ledger.drain(ledger.consumer("next")).unwrap();
    assert!(ledger.receipts().iter().map(|receipt| receipt.balance).eq([10, 11, 21]));
    assert_eq!(ledger.dead_letters(), ["poisoned 1"]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_dead_letter_keeps_null_fields_and_every_header() {
    let ledger = Ledger::new(1);
    let plain = OwnedHeaders::new().insert(Header { key: "null", value: None::<&str> });
    let odd = plain.clone().insert(Header { key: latin1_name(), value: Some("odd") });
    let producer: BaseProducer = cluster::config().create().unwrap();
    producer.send(BaseRecord::<str, str>::to(&ledger.name).key("").headers(plain)).unwrap();
    producer.send(BaseRecord::<str, str>::to(&ledger.name).payload("").headers(odd)).unwrap();
    producer.flush(cluster::PATIENCE).unwrap();
    ledger.drain(ledger.consumer("disk")).unwrap();

    let mut letters = Vec::new();
    ledger.topic("dead-letters").read(|letter| {
        let headers = letter.headers().unwrap();
        assert_eq!(headers.get(0), Header { key: "null", value: None });
        let [key, value] = [letter.key(), letter.payload()].map(|it| it.map(<[u8]>::len));
        letters.push((key, value, headers.count()));
    });
    assert_eq!(letters, [(Some(0), None, 3), (None, Some(0), 4)]);
}

fn latin1_name() -> &'static str {
    #[allow(unsafe_code, invalid_from_utf8_unchecked)]
    // SAFETY: rdkafka only passes the bytes on to C, and has no other way to send such a name.
    unsafe {
        str::from_utf8_unchecked(b"Gr\xf6\xdfe")
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_header_whose_name_is_not_utf8_does_not_block_the_partition() {
    let ledger = Ledger::new(1);
    let headers = OwnedHeaders::new().insert(Header { key: latin1_name(), value: Some("") });
    let headers = headers.insert(Header { key: "idempotency-key", value: Some("one") });
    let producer: BaseProducer = cluster::config().create().unwrap();
    producer.send(BaseRecord::to(&ledger.name).key("alice").payload("1").headers(headers)).unwrap();
    producer.flush(cluster::PATIENCE).unwrap();

    ledger.drain(ledger.consumer("disk")).unwrap();
    ledger.assert_applied_once(&[deposit("one", "alice", 1)]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn the_largest_result_and_state_value_are_restored() {
    let ledger = Ledger::new(1);
    let mut value = vec![0; MAX_VALUE_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut value);
    let (value, found) = (Arc::<[u8]>::from(value), Arc::new(Mutex::new(Vec::new())));

    for (ids, disk) in [(&["write"][..], "one"), (&["write", "read"], "other")] {
        ledger.send(&ids.iter().map(|id| deposit(id, "alice", 1)).collect::<Vec<_>>());
        let (expected, written, found) = (value.clone(), value.clone(), found.clone());
        let consumer = ledger.consumer(disk).on_outcome(move |_, outcome| {
            let is_repeat = matches!(outcome, Outcome::Duplicate(_));
            found.lock().unwrap().push((is_repeat, outcome.completion().unwrap().result() == &*expected));
        });
        let drained = ledger.drain_with(consumer, move |message, work| {
            if id_of(message) == "write" {
                work.state().put("large", &written)?;
            }
            Ok(work.state().get("large")?.unwrap_or_default())
        });
        drained.unwrap();
    }
    assert_eq!(*found.lock().unwrap(), [(false, true), (true, true), (false, true)]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn an_outbox_message_that_kafka_refuses_stops_the_consumer_and_commits_nothing() {
    let (ledger, deposits) = (Ledger::new(1), [deposit("one", "alice", 1)]);
    ledger.send(&deposits);
    for (suffix, bytes, words) in [("receipts", 2 << 20, "too large"), ("missing", 1, "nknown topic")] {
        let impatient = |config: &mut ClientConfig| _ = config.set("topic.metadata.propagation.max.ms", "500");
        let running =
            Running::start(ledger::consumer(&ledger.name, &ledger.disk("disk"), impatient), move |message, work| {
                let mut payload = vec![0; bytes];
                fastrand::Rng::with_seed(1).fill(&mut payload);
                work.send(&format!("{}-{suffix}", message.topic()), payload)?;
                apply(message, work)
            });
        let error = running.error();
        assert!(error.contains(&ledger.topic(suffix).name) && error.contains(words), "{error}");
    }
    ledger.drain(ledger.consumer("disk")).unwrap();
    ledger.assert_applied_once(&deposits);
    assert!(ledger.receipts()[0].in_doubt);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_handler_cannot_send_to_the_changelog() {
    let (ledger, deposits) = (Ledger::new(1), [deposit("one", "alice", 1)]);
    ledger.send(&deposits);
    for log in ["keys", "state"] {
        let sent = ledger.drain_with(ledger.consumer("disk"), move |message, work| {
            work.send(&format!("{}-{log}", message.topic()), "reply")?;
            apply(message, work)
        });
        let error = sent.unwrap_err().to_string();
        assert!(error.contains(&ledger.topic(log).name) && error.contains("changelog"), "{error}");
    }
    ledger.drain(ledger.consumer("empty")).unwrap();
    ledger.assert_applied_once(&deposits);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_missing_source_topic_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let error = Running::start(ledger::consumer("no-such-topic", dir.path(), |_| {}), apply).error();
    assert!(error.starts_with("cannot use topic \"no-such-topic\"") && error.contains("Unknown topic"), "{error}");
}

#[test]
fn bad_options_are_refused_before_any_connection() {
    let reader = |group, topic| {
        KafkaConsumer::new(ClientConfig::new().set("group.id", group), topic, "unused", KeyFrom::message_id())
    };
    let consumer = |group| reader(group, "orders");
    let cases = [
        (consumer(""), "no group.id"),
        (consumer("../up"), "`changelog_prefix` must be"),
        (consumer("billing").dead_letter_topic("orders"), "they come from there"),
        (consumer("billing").dead_letter_topic("firstseen-billing-orders-keys"), "the consumer's changelog"),
        (reader("billing", "orders-state").changelog_prefix("orders"), "the consumer's changelog"),
        (consumer("billing").retention(Duration::ZERO), "at least 1 second"),
    ];
    for (consumer, words) in cases {
        let error = Running::start(consumer, apply).error();
        assert!(error.contains(words), "{error}");
    }
}
