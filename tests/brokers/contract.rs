//! What every adapter must do.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use firstseen::adapters::{
    Backoff, Broker, Consumer, ConsumerError, KEY_HEADER, KeyFrom, Message, REASON_HEADER, RECORD_KEY_HEADER, Room,
};
use firstseen::limits::{MAX_HEADER_BYTES, MAX_HEADERS, MAX_NAME_BYTES};
use firstseen::{Action, Failure, Key, Outcome, Outgoing};
use tokio::sync::Notify;

use crate::harness::{NEVER, header, sent, setup, take, until};
use crate::servers::{Sent, Server};

/// The future is ready once `count` messages with keys have met a final outcome.
pub fn counting(consumer: Consumer, count: usize) -> (Consumer, impl Future) {
    let (left, done) = (AtomicUsize::new(count), Arc::new(Notify::new()));
    let finished = Arc::clone(&done).notified_owned();
    let consumer = consumer.on_outcome(move |_, outcome| {
        if outcome.action() != Action::Retry && left.fetch_sub(1, Ordering::Relaxed) == 1 {
            done.notify_one();
        }
    });
    (consumer, finished)
}

pub async fn each_message_meets_its_fate<S: Server>() {
    let (server, (_dir, _store, consumer)) = (S::connect().await, setup());
    let (queue, dead) = (server.create(NEVER).await, server.create(NEVER).await);
    let keyless = Sent { key: None, payload: "keyless".into() };
    let messages = [
        sent("a", "good"),
        sent("b", "flaky"),
        keyless,
        sent("a", "good"),
        sent("a", "mismatch"),
        sent("c", "poisoned"),
    ];
    server.send(&queue, &messages).await;

    let (wait, mut runs) = (Duration::from_secs(1), Vec::new());
    let (consumer, done) = counting(consumer.backoff(Backoff::new(wait, wait)), 5);
    let run = consumer.run(server.open(&queue, Some(&dead)).await.unwrap(), done, async |message, work| {
        runs.push((message.payload().to_vec(), Instant::now()));
        match (message.payload(), work.attempt()) {
            (b"poisoned", _) | (b"flaky", 1) => Err("no\r\nX-Injected: yes".into()),
            _ => Ok(""),
        }
    });
    run.await.unwrap();

    let times = |payload: &str| runs.iter().filter(|run| run.0 == payload.as_bytes()).map(|run| run.1).collect();
    let [good, flaky, poisoned]: [Vec<Instant>; 3] = ["good", "flaky", "poisoned"].map(times);
    assert_eq!((good.len(), flaky.len(), poisoned.len(), runs.len()), (1, 2, 2, 5));
    assert!(flaky[1] - flaky[0] >= wait);
    until(async || server.backlog(&queue).await == 0).await;

    let letters = take(&server, &dead, 3).await;
    let describe = |letter: &<S::Broker as Broker>::Message| {
        let reason = header(letter, REASON_HEADER);
        assert_eq!(reason.split(':').next().unwrap().as_bytes(), letter.payload());
        assert_eq!(header(letter, "X-Injected"), "");
        format!("{} {}", letter.payload().escape_ascii(), header(letter, KEY_HEADER))
    };
    assert_eq!(letters.iter().map(describe).collect::<Vec<_>>(), ["keyless ", "mismatch a", "poisoned c"]);
}

pub async fn an_unfinished_message_stays_with_the_broker<S: Server>() {
    let (server, (_dir, _store, consumer)) = (S::connect().await, setup());
    let queue = server.create(NEVER).await;
    server.send(&queue, &["a", "waiting", "c", "last", "untouched"].map(|name| sent(name, name))).await;

    let (consumer, shutdown) = (consumer.backoff(Backoff::new(NEVER, NEVER)), Notify::new());
    let run = consumer.run(server.open(&queue, None).await.unwrap(), shutdown.notified(), async |message, _| {
        if message.payload() == b"last" {
            shutdown.notify_one();
        }
        if message.payload() == b"waiting" { Err("not yet".into()) } else { Ok("") }
    });
    run.await.unwrap();

    until(async || server.backlog(&queue).await == 2).await;
    // RabbitMQ forgets the delay along with the consumer.
    let left = take(&server, &queue, 1).await;
    assert!(left.iter().all(|message| matches!(message.payload(), b"waiting" | b"untouched")));
}

pub async fn a_group_keeps_its_order_while_it_waits_past_the_brokers_timeout<S: Server>() {
    const TIMEOUT: Duration = Duration::from_secs(4);
    let (server, (_dir, _store, consumer)) = (S::connect().await, setup());
    let queue = server.create(TIMEOUT).await;
    let payloads = [("fails", "alice"), ("behind", "alice"), ("other", "bob")];
    server.send(&queue, &payloads.map(|(key, account)| sent(key, account))).await;

    let (outcomes, started) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let log = outcomes.clone();
    let consumer = consumer.concurrency(4).group_by(KeyFrom::payload()).backoff(Backoff::new(TIMEOUT / 8, TIMEOUT / 8));
    let consumer = consumer.on_outcome(move |message, outcome| {
        if outcome.completion().is_some() {
            log.lock().unwrap().push((header(message, KEY_HEADER), matches!(outcome, Outcome::Duplicate(_))));
        }
    });
    let all_done = async {
        until(async || outcomes.lock().unwrap().len() >= 3).await;
        tokio::time::sleep(TIMEOUT / 8).await;
    };
    let run = consumer.run(server.open(&queue, None).await.unwrap(), all_done, async |message, _| {
        let is_down = header(message, KEY_HEADER) == "fails" && started.elapsed() < TIMEOUT * 3 / 2;
        if is_down { Err(Failure::passing("it is down")) } else { Ok("") }
    });
    run.await.unwrap();
    assert_eq!(*outcomes.lock().unwrap(), ["other", "fails", "behind"].map(|key| (key.to_owned(), false)));
    until(async || server.backlog(&queue).await == 0).await;
}

pub async fn any_outbox_payload_arrives_intact<S: Server>() {
    let (server, (_dir, store, consumer)) = (S::connect().await, setup());
    let (queue, out) = (server.create(NEVER).await, server.create(NEVER).await);
    server.send(&queue, &[sent("a", "a"), sent("a", "a")]).await;

    let mut payloads = vec![b"text \xc3\xa9\r\n".to_vec(), vec![], vec![0], vec![0xff, 0xfe]];
    payloads.extend((b'a'..b'm').map(|byte| vec![byte; 120_000]));
    let ((consumer, done), mut ids) = (counting(consumer, 2), Vec::new());
    let run = consumer.run(server.open(&queue, None).await.unwrap(), done, async |_, work| {
        ids = payloads.iter().map(|payload| work.send(&out, payload)).collect::<Result<_, _>>()?;
        Ok("")
    });
    run.await.unwrap();

    let arrived = take(&server, &out, payloads.len()).await;
    assert!(arrived.iter().map(Message::payload).eq(&payloads));
    assert_eq!(arrived.iter().map(|it| Key::new(header(it, KEY_HEADER)).unwrap()).collect::<Vec<_>>(), ids);
    assert_eq!(store.outbox().read(1).unwrap(), []);
}

pub async fn record_keys_and_headers_arrive_intact<S: Server>() {
    let (server, (_dir, store, _)) = (S::connect().await, setup());
    let out = server.create(NEVER).await;
    let pairs = |all: &[(&str, &str)]| Vec::from_iter(all.iter().map(|&(name, it)| (name.to_owned(), it.to_owned())));
    let numbered = |count, value: &str| Vec::from_iter((0..count).map(|n| (format!("h{n}"), value.to_owned())));
    let longest_key = "%FF".repeat(MAX_NAME_BYTES);
    // A record key, the header that carries it, and the message's own headers.
    let cases = [
        (&b"alice"[..], "alice", pairs(&[("traceparent", "00-4bf9-00f0-01"), ("Content-Type", "text/plain; a=\"b\"")])),
        (
            b"a b%\r\n\xff",
            "a%20b%25%0D%0A%FF",
            pairs(&[("ce-subject", "Zo\u{eb}: 1"), ("a.b_c", ""), ("d", "\u{ffff}")]),
        ),
        (b"", "", numbered(9, "one more than SQS has room for")),
        (
            &[0xff; MAX_NAME_BYTES],
            &longest_key,
            numbered(MAX_HEADERS, &"\"".repeat(MAX_HEADER_BYTES / MAX_HEADERS - 3)),
        ),
    ];
    let queued = store.process(Key::new("a").unwrap(), None, |work| {
        for (key, _, headers) in &cases {
            let message = Outgoing::new(&out, [0xff]).key(key);
            work.send_message(headers.iter().fold(message, |message, (name, value)| message.header(name, value)))?;
        }
        Ok("")
    });
    assert!(matches!(queued, Ok(firstseen::Outcome::Processed(_))), "{queued:?}");
    let messages = store.outbox().read(10).unwrap();
    let mut publisher = server.open(&server.create(NEVER).await, None).await.unwrap();
    publisher.publish(&messages).await.unwrap();

    let arrived = take(&server, &out, cases.len()).await;
    for ((message, sent), (key, key_header, headers)) in arrived.iter().zip(&messages).zip(&cases) {
        assert_eq!((message.payload(), header(message, KEY_HEADER)), (&[0xff][..], sent.id.to_string()));
        match S::HAS_RECORD_KEYS {
            true => assert_eq!(message.id(), Some(*key)),
            false => assert_eq!(message.header(RECORD_KEY_HEADER).as_deref(), Some(key_header.as_bytes())),
        }
        for (name, value) in headers {
            assert_eq!(message.header(name).as_deref(), Some(value.as_bytes()), "{name}");
        }
    }
}

pub async fn a_missing_destination_is_an_error<S: Server>() {
    let (server, (_dir, store, consumer)) = (S::connect().await, setup());
    let (queue, dead) = (server.create(NEVER).await, server.create(NEVER).await);
    for (queue, dead) in [("nowhere", None), (&queue, Some("nowhere"))] {
        let error = server.open(queue, dead).await.err().unwrap().to_string();
        assert!(error.contains("nowhere"), "{error}");
    }
    let run = async |broker| {
        let handler = async |_: &_, work: &mut firstseen::Work| Ok(work.send("nowhere", "receipt")?.to_string());
        consumer.run(broker, std::future::pending::<()>(), handler).await.unwrap_err()
    };

    server.send(&queue, &[Sent { key: None, payload: "keyless".into() }]).await;
    let error = run(server.open(&queue, None).await.unwrap()).await;
    assert!(matches!(error, ConsumerError::NoDeadLetter(_)), "{error}");
    assert_eq!(server.backlog(&queue).await, 1);

    let broker = server.open(&queue, Some(&dead)).await.unwrap();
    server.delete(&dead).await;
    let error = run(broker).await.to_string();
    assert!(error.contains(&dead), "{error}");
    assert_eq!(server.backlog(&queue).await, 1);

    let queue = server.create(NEVER).await;
    server.send(&queue, &[sent("a", "a")]).await;
    let error = run(server.open(&queue, None).await.unwrap()).await.to_string();
    assert!(error.contains("nowhere"), "{error}");
    let unsent = store.outbox().read(10).unwrap();
    assert_eq!(unsent.len(), 1);

    store.outbox().acknowledge(&unsent).unwrap();
    let broker = server.open(&queue, None).await.unwrap();
    server.delete(&queue).await;
    let error = run(broker).await.to_string();
    assert!(error.starts_with("cannot receive"), "{error}");
}

/// For brokers whose messages can be large enough to matter.
pub async fn a_batch_ends_when_its_bytes_are_used_up<S: Server>() {
    let server = S::connect().await;
    let (queue, payload) = (server.create(NEVER).await, "x".repeat(1_000_000));
    server.send(&queue, &vec![sent("a", &payload); 40]).await;
    let (mut broker, mut sizes) = (server.open(&queue, None).await.unwrap(), Vec::new());
    while sizes.iter().sum::<usize>() < 40 {
        let batch = broker.receive(Room { messages: 1000, bytes: 2_500_000 }).await.unwrap();
        assert!(batch.iter().all(|message| S::Broker::deliveries(message) == 1));
        sizes.push(batch.len());
        broker.acknowledge(batch).await.unwrap();
        // More arrive meanwhile.
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(sizes.iter().max(), Some(&3), "{sizes:?}");
}

/// Dead-letters the keyless messages in `queue`, whose payloads have these sizes. Returns the reason
/// that each copy carries.
pub async fn reasons_of_dead_letters<S: Server>(server: &S, queue: &str, dead: &str, sizes: &[usize]) -> Vec<String> {
    let ((_dir, _store, consumer), mut letters) = (setup(), Vec::new());
    let (broker, done) = (server.open(queue, Some(dead)).await.unwrap(), async {
        letters = take(server, dead, sizes.len()).await;
    });
    consumer.run(broker, done, async |_, _| Ok("")).await.unwrap();
    until(async || server.backlog(queue).await == 0).await;
    let reason = |size: &usize| {
        let letter = letters.iter().find(|letter| letter.payload().len() == *size).expect("each payload is whole");
        header(letter, REASON_HEADER)
    };
    sizes.iter().map(reason).collect()
}
