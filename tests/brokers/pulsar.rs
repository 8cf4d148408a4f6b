use std::collections::BTreeSet;
use std::future::pending;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use firstseen::adapters::pulsar::{Pulsar, PulsarBuilder, PulsarMessage};
use firstseen::adapters::{Broker, Consumer, KEY_HEADER, KeyFrom, Message};
use firstseen::{Key, OutboxMessage};
use futures_util::FutureExt;
use pulsar::producer;

use crate::contract::{counting, reasons_of_dead_letters};
use crate::harness::{NEVER, header, sent, setup, take, until, up_to};
use crate::proxy::{self, replace};
use crate::servers::pulsar::{SUBSCRIPTION, Standalone, admin, path};
use crate::servers::{Sent, Server, address, new_name};

type Plain = Standalone;
type Partitioned = Standalone<4>;
type Batching<const BATCH: u32> = Standalone<0, BATCH>;

crate::contract_tests!(Plain, crash_messages: 2000);

mod in_batches_and_partitions {
    crate::with_servers! {
        async fn every_effect_is_applied_once_across_kills() {
            crate::crash::every_effect_is_applied_once::<super::Standalone<3, 40>>(module_path!(), 2000).await
        }
    }
}

fn subscription(topic: &str) -> PulsarBuilder {
    Pulsar::subscription(topic, SUBSCRIPTION)
}

/// Messages whose keys and payloads are these numbers.
fn numbered(numbers: impl Iterator<Item = usize>) -> Vec<Sent> {
    numbers.map(|number| sent(&number.to_string(), &number.to_string())).collect()
}

fn numbers(messages: &[PulsarMessage]) -> Vec<usize> {
    messages.iter().map(|message| str::from_utf8(message.payload()).unwrap().parse().unwrap()).collect()
}

async fn receive(broker: &mut Pulsar, count: usize) -> Vec<PulsarMessage> {
    let mut messages = Vec::new();
    while messages.len() < count {
        messages.extend(broker.receive(up_to(count - messages.len())).await.unwrap());
    }
    messages
}

/// Receives until there is an error, and no message may come first.
async fn failure(broker: &mut Pulsar) -> String {
    loop {
        match broker.receive(up_to(1)).await {
            Ok(messages) => assert!(messages.is_empty()),
            Err(error) => return error.to_string(),
        }
    }
}

fn outbox_message(topic: &str, key: Option<&[u8]>, payload: impl Into<Vec<u8>>) -> OutboxMessage {
    let payload = payload.into();
    OutboxMessage { key: key.map(Vec::from), ..OutboxMessage::new(0, Key::of_payload(&payload), topic, payload) }
}

/// Connects through a proxy that passes all traffic to `edit`. Also returns the sockets by which to cut it off.
async fn behind_proxy(edit: fn(&mut [u8])) -> (Plain, Receiver<TcpStream>) {
    let broker = address("PULSAR_URL").replace("pulsar://", "");
    // The broker names its own address in each lookup. Ports of the same length keep the frame whole.
    let (port, sockets) = proxy::start(broker.clone(), move |port, bytes| {
        replace(bytes, broker.as_bytes(), format!("127.0.0.1:{port}").as_bytes());
        edit(bytes);
    });
    (Plain::connect_to(&format!("pulsar://127.0.0.1:{port}")).await, sockets)
}

crate::with_servers! {
    async fn a_batch_ends_when_its_bytes_are_used_up() {
        crate::contract::a_batch_ends_when_its_bytes_are_used_up::<Plain>().await
    }

    async fn a_producers_batch_is_acknowledged_only_when_all_of_it_is_finished() {
        let server = Batching::<3>::connect().await;
        let topic = server.create(NEVER).await;
        server.send(&topic, &numbered(0..9)).await;
        let mut broker = server.open(&topic, None).await.unwrap();
        let mut messages = receive(&mut broker, 9).await;
        broker.retry(vec![(messages.remove(4), NEVER)]).await.unwrap();
        broker.acknowledge(messages).await.unwrap();
        broker.close().await.unwrap();
        assert_eq!(server.backlog(&topic).await, 1);
        assert_eq!(numbers(&take(&server, &topic, 3).await), [3, 4, 5]);
    }

    async fn acknowledgements_get_past_a_backlog_at_close() {
        let server = Batching::<500>::connect().await;
        let topic = server.create(NEVER).await;
        server.send(&topic, &numbered(0..30_000)).await;
        let mut broker = subscription(&topic).prefetch(100).open(&server.0).await.unwrap();
        let messages = receive(&mut broker, 1200).await;
        broker.acknowledge(messages).await.unwrap();
        broker.close().await.unwrap();
        assert_eq!(server.backlog(&topic).await, 58);
    }

    async fn a_cancelled_receive_loses_nothing_and_keeps_the_order() {
        let server = Batching::<7>::connect().await;
        let topic = server.create(NEVER).await;
        server.send(&topic, &numbered(0..1000)).await;
        let mut broker = subscription(&topic).prefetch(8).open(&server.0).await.unwrap();
        let (mut messages, mut cancelled) = (Vec::new(), 0);
        while messages.len() < 1000 {
            match broker.receive(up_to(3)).now_or_never() {
                Some(received) => messages.extend(received.unwrap()),
                None => cancelled += 1,
            }
            tokio::task::yield_now().await;
        }
        assert!(cancelled > 0);
        assert_eq!(numbers(&messages), Vec::from_iter(0..1000));
    }

    async fn a_reconnection_does_not_repeat_messages_that_the_consumer_still_has() {
        let server = Batching::<2>::connect().await;
        let (topic, out) = (server.create(NEVER).await, server.create(NEVER).await);
        server.send(&topic, &numbered(0..4)).await;
        let mut broker = server.open(&topic, None).await.unwrap();
        let mut messages = receive(&mut broker, 4).await;
        broker.acknowledge(messages.drain(..1).collect()).await.unwrap();
        broker.publish(&[outbox_message(&out, None, "1")]).await.unwrap();

        for name in [&topic, &out] {
            admin("PUT", &format!("{}/unload", path(name)), "").await;
        }
        server.send(&topic, &numbered(4..6)).await;
        messages.extend(receive(&mut broker, 2).await);
        assert_eq!(numbers(&messages), [1, 2, 3, 4, 5]);
        broker.publish(&[outbox_message(&out, None, "2")]).await.unwrap();
        broker.acknowledge(messages).await.unwrap();
        broker.close().await.unwrap();
        assert_eq!(server.backlog(&topic).await, 0);
        assert_eq!(numbers(&take(&server, &out, 2).await), [1, 2]);
    }

    async fn every_partition_goes_on_after_a_cut_connection() {
        let (server, (proxied, sockets)) = (Partitioned::connect().await, behind_proxy(|_| ()).await);
        let topic = server.create(NEVER).await;
        let (mut broker, mut messages) = (proxied.open(&topic, None).await.unwrap(), Vec::new());
        for first in [0, 20, 40] {
            sockets.try_iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
            server.send(&topic, &numbered(first..first + 20)).await;
            messages.extend(receive(&mut broker, 20).await);
        }
        assert_eq!(BTreeSet::from_iter(numbers(&messages)).len(), 60);
        broker.acknowledge(messages).await.unwrap();
        broker.close().await.unwrap();
        assert_eq!(server.backlog(&topic).await, 0);
    }

    async fn no_new_message_is_taken_while_too_many_wait_for_a_retry() {
        let server = Plain::connect().await;
        let topic = server.create(NEVER).await;
        server.send(&topic, &numbered(0..20)).await;
        let mut broker = subscription(&topic).prefetch(4).open(&server.0).await.unwrap();
        let delays = [NEVER, Duration::from_millis(300), Duration::MAX, NEVER];
        let failed = receive(&mut broker, 4).await.into_iter().zip(delays).collect();
        broker.retry(failed).await.unwrap();
        let retried = broker.receive(up_to(100)).await.unwrap();
        assert_eq!((numbers(&retried), Pulsar::deliveries(&retried[0])), (vec![1], 2));
        assert_eq!(numbers(&receive(&mut broker, 16).await), Vec::from_iter(4..20));
    }

    async fn a_subscription_that_another_store_reads_is_refused() {
        let server = Plain::connect().await;
        let refused = [pulsar::SubType::Exclusive, pulsar::SubType::Failover, pulsar::SubType::Shared, pulsar::SubType::KeyShared];
        let refused = refused.map(async |kind| {
            let topic = server.create(NEVER).await;
            let other = server.0.consumer().with_topic(&topic).with_subscription(SUBSCRIPTION);
            let _other = other.with_subscription_type(kind).build::<Vec<u8>>().boxed().await.unwrap();
            let error = server.open(&topic, None).await.unwrap_err().to_string();
            assert!(error.contains("has another consumer"), "{kind:?}: {error}");
        });
        futures_util::future::join_all(refused).await;
    }

    async fn settings_that_could_lose_or_spread_keys_are_refused() {
        let server = Partitioned::connect().await;
        let topic = server.create(NEVER).await;
        let first = format!("{topic}-partition-0");
        for (options, cause) in [
            (subscription(&topic).partitions([0], 3), "has 4 partitions, not 3"),
            (subscription(&topic).partitions([4], 4), "no partition 4"),
            (subscription(&topic).partitions([], 4), "no partition was chosen"),
            (subscription(&first), "name the whole topic"),
            (subscription("non-persistent://public/default/orders"), "not persistent"),
            (subscription(&topic).dead_letter_topic(format!("public/default/{topic}")), "its own dead-letter"),
            (subscription(&topic).dead_letter_topic(&first), "its own dead-letter"),
            (Pulsar::subscription(&topic, ""), "no name"),
        ] {
            let error = options.open(&server.0).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    async fn no_topic_is_created_even_where_the_broker_would() {
        let (server, namespace) = (Plain::connect().await, format!("public/{}", new_name()));
        admin("PUT", &format!("namespaces/{namespace}"), "{}").await;
        let policy = r#"{"allowAutoTopicCreation": true, "topicType": "non-partitioned"}"#;
        admin("POST", &format!("namespaces/{namespace}/autoTopicCreation"), policy).await;
        let (topic, missing) = (server.create(NEVER).await, format!("{namespace}/misspelt"));
        let errors = [
            server.open(&missing, None).await.unwrap_err(),
            server.open(&topic, Some(&missing)).await.unwrap_err(),
            server.open(&topic, None).await.unwrap().publish(&[outbox_message(&missing, None, "")]).await.unwrap_err(),
        ];
        assert!(errors.iter().all(|error| error.to_string().ends_with("does not exist")), "{errors:?}");
        assert_eq!(admin("GET", &format!("persistent/{namespace}"), "").await, serde_json::json!([]));
    }

    async fn machines_that_share_out_the_partitions_each_handle_a_key_once() {
        let server = Partitioned::connect().await;
        let topic = server.create(NEVER).await;
        let messages: Vec<_> = (0..200).map(|number| outbox_message(&topic, None, number.to_string())).collect();
        for _ in 0..2 {
            server.open(&server.create(NEVER).await, None).await.unwrap().publish(&messages).await.unwrap();
        }
        let machine = async |partitions| {
            let ((_dir, _store, consumer), handled) = (setup(), std::sync::Mutex::new(Vec::new()));
            let broker = subscription(&topic).partitions(partitions, 4).open(&server.0).await.unwrap();
            let run = consumer.run(broker, until(async || server.backlog(&topic).await == 0), async |message, _| {
                handled.lock().unwrap().extend(numbers(std::slice::from_ref(message)));
                Ok("")
            });
            run.await.unwrap();
            handled.into_inner().unwrap()
        };
        let (one, other) = tokio::join!(machine([0, 1]), machine([2, 3]));
        assert!(!one.is_empty() && !other.is_empty());
        assert_eq!(one.len() + other.len(), 200);
        assert_eq!(BTreeSet::from_iter(one.into_iter().chain(other)).len(), 200);
    }

    async fn a_record_key_goes_where_the_java_client_sends_it() {
        let server = Standalone::<7>::connect().await;
        let topic = server.create(NEVER).await;
        // Where Pulsar's Java client sent these keys, the last with `keyBytes`.
        let keys = [("alice".as_bytes(), 6), ("customer-1234567890".as_bytes(), 1), ("Zo\u{eb} \u{1f600}".as_bytes(), 2), (b"\xff\x00\xfe", 4)];
        let mut publisher = server.open(&server.create(NEVER).await, None).await.unwrap();
        publisher.publish(&keys.map(|(key, _)| outbox_message(&topic, Some(key), key))).await.unwrap();
        let arrived = take(&server, &topic, keys.len()).await;
        let arrived = BTreeSet::from_iter(arrived.iter().map(|it| (it.id().unwrap(), it.position().partition())));
        assert_eq!(arrived, keys.into());
    }

    async fn a_terminated_topic_is_drained_and_then_idle() {
        let server = Plain::connect().await;
        let topic = server.create(NEVER).await;
        server.send(&topic, &numbered(0..3)).await;
        admin("POST", &format!("{}/terminate", path(&topic)), "").await;
        let mut broker = server.open(&topic, None).await.unwrap();
        let messages = receive(&mut broker, 3).await;
        broker.acknowledge(messages).await.unwrap();
        until(async || server.backlog(&topic).await == 0).await;
        assert!(broker.receive(up_to(1)).await.unwrap().is_empty());
    }

    async fn added_partitions_end_the_run() {
        let server = Partitioned::connect().await;
        let topic = server.create(NEVER).await;
        let mut broker = server.open(&topic, None).await.unwrap();
        admin("POST", &format!("{}/partitions", path(&topic)), "5").await;
        assert!(failure(&mut broker).await.ends_with("has grown from 4 to 5 partitions"));
    }

    async fn a_dead_letter_keeps_its_keys_and_waits_to_be_read() {
        let (server, (_dir, store, _)) = (Plain::connect().await, setup());
        let (topic, dead) = (server.create(NEVER).await, new_name());
        admin("PUT", &path(&dead), "").await;
        let message = |payload: &str| producer::Message {
            payload: payload.into(),
            properties: [("firstseen-reason".into(), "old".into()), ("a".into(), "b".into())].into(),
            partition_key: Some("/wA=".into()),
            partition_key_b64_encoded: Some(true),
            ordering_key: Some(b"account".into()),
            event_time: Some(7),
            ..Default::default()
        };
        // The second dead letter is sent while the first is being read.
        let mut reader = None;
        for (count, payloads) in [(2, &["first", "mismatch"][..]), (1, &["again"])] {
            server.produce(&topic, payloads.iter().copied().map(message)).await;
            let (consumer, done) = counting(Consumer::new(&store, KeyFrom::message_id()), count);
            consumer.run(server.open(&topic, Some(&dead)).await.unwrap(), done, async |_, _| Ok("")).await.unwrap();
            if reader.is_none() {
                let stats = admin("GET", &format!("{}/stats", path(&dead)), "").await;
                assert_eq!(stats["subscriptions"]["firstseen-dead-letters"]["msgBacklog"], 1);
                reader = Some(Pulsar::subscription(&dead, "firstseen-dead-letters").open(&server.0).await.unwrap());
            }
        }
        for (letter, payload) in receive(&mut reader.unwrap(), 2).await.iter().zip(["mismatch", "again"]) {
            let metadata = letter.metadata();
            assert_eq!((letter.payload(), letter.id()), (payload.as_bytes(), Some(&b"\xff\x00"[..])));
            assert_eq!((metadata.ordering_key(), metadata.event_time(), metadata.properties.len()), (&b"account"[..], 7, 3));
            assert_eq!([header(letter, "a"), header(letter, "Firstseen-Topic")], ["b", &topic]);
            assert!(header(letter, "Firstseen-Reason").starts_with("mismatch: "));
        }
    }

    async fn a_dead_letter_at_the_size_limit_says_less_and_is_sent() {
        let server = Plain::connect().await;
        let (topic, dead) = (server.create(NEVER).await, server.create(NEVER).await);
        let largest = (5 << 20) + (9 << 10);
        let sizes = [10, largest - 50, largest];
        server.send(&topic, &sizes.map(|size| Sent { key: None, payload: "x".repeat(size) })).await;
        let reasons = reasons_of_dead_letters(&server, &topic, &dead, &sizes).await;
        assert!(reasons[0].starts_with("keyless: "));
        assert_eq!(reasons[1..], ["keyless:", ""]);
    }

    async fn a_dead_letter_fits_a_topics_own_size_limit() {
        let server = Plain::connect().await;
        let (topic, dead) = (server.create(NEVER).await, server.create(NEVER).await);
        admin("POST", &format!("{}/maxMessageSize", path(&dead)), "2000").await;
        let mut publisher = server.open(&server.create(NEVER).await, None).await.unwrap();
        // The policy takes a moment to apply.
        until(async || admin("GET", &format!("{}/maxMessageSize", path(&dead)), "").await == 2000).await;
        let error = publisher.publish(&[outbox_message(&dead, None, [0; 2000])]).await.unwrap_err().to_string();
        assert!(error.contains("Exceed maximum message size"), "{error}");
        server.send(&topic, &[Sent { key: None, payload: "x".repeat(1900) }]).await;
        assert_eq!(reasons_of_dead_letters(&server, &topic, &dead, &[1900]).await, ["keyless:"]);
    }

    async fn an_outbox_message_above_the_size_limit_is_refused_at_once() {
        let server = Plain::connect().await;
        let (topic, out) = (server.create(NEVER).await, server.create(NEVER).await);
        let mut broker = server.open(&topic, None).await.unwrap();
        let messages = [5 << 20, 6 << 20, 1].map(|size| outbox_message(&out, None, vec![0; size]));
        let error = broker.publish(&messages).await.unwrap_err().to_string();
        assert!(error.ends_with("max_message_size is 5242880"), "{error}");
        assert_eq!(header(&take(&server, &out, 1).await[0], KEY_HEADER), messages[0].id.to_string());
        assert_eq!(server.backlog(&out).await, 1);
    }

    async fn a_message_that_the_client_cannot_read_ends_the_run() {
        let (server, (_dir, _store, consumer)) = (Plain::connect().await, setup());
        let topic = server.create(NEVER).await;
        server.send(&topic, &[sent("a", "readable"), sent(proxy::NOT_UTF8, "unreadable"), sent("c", "behind")]).await;
        let broker = behind_proxy(proxy::spoil_text).await.0.open(&topic, None).await.unwrap();
        let error = consumer.run(broker, pending::<()>(), async |_, _| Ok("")).await.unwrap_err().to_string();
        assert!(error.starts_with("cannot receive"), "{error}");
        assert!(server.backlog(&topic).await >= 2);
    }

    async fn an_idle_consumer_goes_on_and_one_whose_broker_is_silent_ends() {
        static IS_SILENT: AtomicBool = AtomicBool::new(false);
        let server = Plain::connect().await;
        let (idle_topic, cut_off_topic) = (server.create(NEVER).await, server.create(NEVER).await);
        let mut idle = server.open(&idle_topic, None).await.unwrap();
        let stall = |_: &mut [u8]| while IS_SILENT.load(Ordering::Relaxed) { std::thread::sleep(NEVER) };
        let mut cut_off = behind_proxy(stall).await.0.open(&cut_off_topic, None).await.unwrap();
        IS_SILENT.store(true, Ordering::Relaxed);
        let started = Instant::now();
        assert!(failure(&mut cut_off).await.contains("no lasting connection"));
        assert!(started.elapsed() >= Duration::from_secs(10));
        cut_off.close().await.unwrap_err();
        server.send(&idle_topic, &numbered(0..1)).await;
        assert_eq!(numbers(&receive(&mut idle, 1).await), [0]);
    }
}
