use std::sync::{Arc, Mutex};
use std::time::Duration;

use firstseen::adapters::{Compare, Consumer, ConsumerError, KeyFrom, Reason};
use firstseen::{Failure, Key, ManualClock, Store};
use uuid::Uuid;

use crate::memory::{Memory, letter, setup};

async fn accept_all(consumer: &Consumer, broker: &Memory) -> Result<(), ConsumerError> {
    consumer.run(broker.clone(), broker.drained(), async |_, _| Ok("")).await
}

#[tokio::test]
async fn keyless_mismatched_and_poisoned_messages_leave_with_their_reasons() {
    let (_dir, _store, consumer) = setup();
    let broker = Memory::new([letter("", "unset"), letter("a", "first"), letter("a", "other"), letter("b", "bad")]);
    let run = consumer.run(broker.clone(), broker.drained(), async |letter, _| match &*letter.payload {
        "bad" => Err("no\namount".into()),
        _ => Ok(""),
    });
    run.await.unwrap();
    let (a, b, books) = (Key::new("a").unwrap(), Key::new("b").unwrap(), broker.books());
    assert_eq!(
        books.dead.iter().map(|(payload, reason)| format!("{payload} {reason}")).collect::<Vec<_>>(),
        [
            r#"unset keyless: header "Idempotency-Key": the key is empty"#.to_owned(),
            format!("other mismatch: key {a} was first seen with another payload"),
            format!(r#"bad poisoned: key {b} has used up its attempts; the last failed with "no\namount""#),
        ]
    );
    assert_eq!(books.acknowledged, ["first", "unset", "other", "bad"]);
}

#[tokio::test]
async fn a_poisoned_key_is_labelled_with_its_id() {
    let (_dir, store, consumer) = setup();
    let broker = Memory::new([letter("order-42", "a"), letter(&"é".repeat(100_000), "b")]);
    consumer.run(broker.clone(), broker.drained(), async |_, _| Err::<&str, _>("no".into())).await.unwrap();
    let mut labels: Vec<_> = store.unfinished().unwrap().into_iter().map(|(_, claim)| claim.label).collect();
    labels.sort();
    assert_eq!(labels, ["order-42".to_owned(), "é".repeat(100)]);
}

#[tokio::test]
async fn a_key_that_has_aged_out_is_not_handled_again() {
    let (dir, clock, id) = (tempfile::tempdir().unwrap(), ManualClock::new(), Uuid::now_v7());
    let broker = Memory::new([]);
    for _ in 0..2 {
        let store = Store::builder().clock(&clock).retention(Duration::from_secs(3600)).open(&dir).unwrap();
        broker.books().queue.push_back(letter(&id.to_string(), "old"));
        accept_all(&Consumer::new(&store, KeyFrom::idempotency_header()), &broker).await.unwrap();
        drop(store);
        clock.advance(Duration::from_secs(86_400));
    }
    assert_eq!(broker.books().dead, [("old".into(), Reason::Expired(Key::new(id).unwrap()))]);
}

#[tokio::test]
async fn what_counts_as_another_payload_can_be_chosen() {
    let payloads = [r#"{"a":1,"b":2}"#, r#"{"b": 2, "a": 1}"#, r#"{"a":3}"#, "not JSON"];
    for (compare, mismatches) in [(Compare::Bytes, 3), (Compare::Json, 2), (Compare::Nothing, 0)] {
        let (_dir, _store, consumer) = setup();
        let broker = Memory::new(payloads.map(|payload| letter("a", payload)));
        accept_all(&consumer.compare(compare), &broker).await.unwrap();
        assert_eq!(broker.books().dead.len(), mismatches, "{compare:?}");
    }
}

#[tokio::test]
async fn a_dead_letter_with_nowhere_to_go_stops_the_consumer_and_stays_with_the_broker() {
    for expected in ["none is set: keyless", "cannot publish: refused", "cannot keep a dead letter: full"] {
        let (_dir, _store, mut consumer) = setup();
        let broker = Memory::new([letter("", "keyless"), letter("a", "good")]);
        match expected {
            "none is set: keyless" => broker.books().has_no_dead_letter_queue = true,
            "cannot publish: refused" => broker.books().refuses_to_publish = true,
            _ => consumer = consumer.on_dead_letter(|_, _| Err("full".into())),
        }
        let error = accept_all(&consumer, &broker).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(broker.books().acknowledged, ["good"]);
        assert_eq!(broker.books().retried, [("keyless".into(), Duration::ZERO)]);
    }
}

#[tokio::test]
async fn a_closure_can_take_the_dead_letters() {
    let (_dir, _store, consumer) = setup();
    let (broker, kept) = (Memory::new([letter("", "keyless")]), Arc::new(Mutex::new(Vec::new())));
    let sink = Arc::clone(&kept);
    let consumer = consumer.on_dead_letter(move |message, _| {
        sink.lock().unwrap().extend_from_slice(message.payload());
        Ok(())
    });
    accept_all(&consumer, &broker).await.unwrap();
    assert_eq!(*kept.lock().unwrap(), b"keyless");
    assert_eq!(broker.books().dead, []);
    assert_eq!(broker.books().acknowledged, ["keyless"]);
}

#[tokio::test]
async fn a_handler_can_set_a_message_aside_at_once_with_its_reason() {
    let (_dir, _store, consumer) = setup();
    let broker = Memory::new([letter("a", "garbled")]);
    let set_aside = async |_: &_, _: &mut _| Err::<&str, _>(Failure::dead_letter("not an order"));
    consumer.run(broker.clone(), broker.drained(), set_aside).await.unwrap();
    let (key, books) = (Key::new("a").unwrap(), broker.books());
    assert_eq!(books.dead[0].1.to_string(), format!(r#"poisoned: the handler set key {key} aside: "not an order""#));
    assert_eq!((books.retried.len(), books.acknowledged.len()), (0, 1));
}
