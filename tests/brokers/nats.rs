use std::future::pending;
use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::context::ContextBuilder;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream;
use firstseen::adapters::nats::Nats;
use firstseen::adapters::{Broker, Message};
use firstseen::{Key, OutboxMessage};

use crate::contract::reasons_of_dead_letters;
use crate::harness::{NEVER, header, sent, setup, take, until, up_to};
use crate::servers::{Sent, Server, address, nats::JetStream, new_name};

crate::contract_tests!(JetStream, crash_messages: 4000);

async fn open(server: &JetStream, stream: &str, config: pull::Config) -> Result<Nats, String> {
    let config = pull::Config { durable_name: Some(new_name()), ..config };
    let consumer = server.0.create_consumer_on_stream(config, stream).await.unwrap();
    Nats::consumer(stream, &consumer.cached_info().name).open(&server.0).await.map_err(|error| error.to_string())
}

/// Publishes over a bare socket, as async-nats sends no header that is not UTF-8.
async fn publish_raw_header(server: &JetStream, stream: &str, header: &[u8]) {
    let before = server.backlog(stream).await;
    let headers = [b"NATS/1.0\r\n", header, b"\r\n\r\n"].concat();
    let start = format!("CONNECT {{\"headers\":true}}\r\nHPUB {stream} {0} {0}\r\n", headers.len());
    let mut socket = TcpStream::connect(address("NATS_URL").trim_start_matches("nats://")).unwrap();
    socket.write_all(&[start.as_bytes(), &headers, b"\r\n"].concat()).unwrap();
    until(async || server.backlog(stream).await > before).await;
}

crate::with_servers! {
    async fn a_batch_ends_when_its_bytes_are_used_up() {
        crate::contract::a_batch_ends_when_its_bytes_are_used_up::<JetStream>().await
    }

    async fn a_consumer_that_could_lose_messages_is_refused() {
        let server = JetStream::connect().await;
        let stream = server.create(NEVER).await;
        for (config, setting) in [
            (pull::Config { ack_policy: AckPolicy::All, ..Default::default() }, "ack_policy"),
            (pull::Config { max_deliver: 5, ..Default::default() }, "max_deliver"),
            (pull::Config { headers_only: true, ..Default::default() }, "headers_only"),
            (pull::Config { inactive_threshold: NEVER, ..Default::default() }, "inactive_threshold"),
        ] {
            assert!(open(&server, &stream, config).await.unwrap_err().contains(setting));
        }
    }

    async fn a_consumer_that_limits_its_pulls_is_obeyed() {
        let server = JetStream::connect().await;
        let stream = server.create(NEVER).await;
        server.send(&stream, &vec![sent("a", "a"); 10]).await;
        let config = pull::Config { max_batch: 2, max_expires: Duration::from_secs(2), ..Default::default() };
        let (mut broker, mut received) = (open(&server, &stream, config).await.unwrap(), 0);
        while received < 10 {
            received += broker.receive(up_to(100)).await.unwrap().len();
        }
        assert_eq!(received, 10);
    }

    async fn large_messages_stay_on_the_server_until_there_is_room() {
        let server = JetStream::connect().await;
        let stream = server.create(NEVER).await;
        server.send(&stream, &vec![sent("a", &"x".repeat(1_000_000)); 60]).await;
        let mut broker = server.open(&stream, None).await.unwrap();
        while broker.receive(up_to(1)).await.unwrap().is_empty() {}
        tokio::time::sleep(Duration::from_secs(1)).await;
        let consumer: PullConsumer = server.0.get_consumer_from_stream(&stream, &stream).await.unwrap();
        assert!(consumer.cached_info().num_ack_pending <= 2 * 16, "at most two pulls are in memory");
    }

    async fn a_consumer_whose_max_bytes_is_below_a_message_is_an_error() {
        let server = JetStream::connect().await;
        let stream = server.create(NEVER).await;
        server.send(&stream, &[sent("a", "small"), sent("b", &"x".repeat(2000))]).await;
        let config = pull::Config { max_bytes: 1000, ..Default::default() };
        let (mut broker, mut received) = (open(&server, &stream, config).await.unwrap(), 0);
        let error = loop {
            match broker.receive(up_to(10)).await {
                Ok(messages) => received += messages.len(),
                Err(error) => break error.to_string(),
            }
        };
        assert!(received == 1 && error.contains("Exceeds MaxBytes"), "{error}");
    }

    async fn messages_that_were_fetched_ahead_outlast_a_slow_batch() {
        let server = JetStream::connect().await;
        let stream = server.create(NEVER).await;
        server.send(&stream, &vec![sent("a", "a"); 2]).await;
        let one_by_one = pull::Config { max_batch: 1, ack_wait: NEVER, ..Default::default() };
        let mut broker = open(&server, &stream, one_by_one).await.unwrap();
        while broker.receive(up_to(1)).await.unwrap().is_empty() {}
        tokio::time::sleep(Duration::from_secs(6)).await;
        assert_eq!(broker.receive(up_to(1)).await.unwrap().len(), 1);
    }

    async fn the_outbox_goes_in_order_through_a_context_that_allows_few_publishes_at_once() {
        let server = JetStream::connect().await;
        let (stream, out) = (server.create(NEVER).await, server.create(NEVER).await);
        let narrow = JetStream(ContextBuilder::new().max_ack_inflight(8).build(server.0.client()));
        let message = |sequence: u64| {
            let payload = sequence.to_string().into_bytes();
            OutboxMessage::new(sequence, Key::of_payload(&payload), &out, payload)
        };
        let messages: Vec<_> = (0..300).map(message).collect();
        narrow.open(&stream, None).await.unwrap().publish(&messages).await.unwrap();
        let arrived = take(&server, &out, messages.len()).await;
        assert!(arrived.iter().map(Message::payload).eq(messages.iter().map(|message| &message.payload)));
    }

    async fn the_server_does_not_drop_dead_letters_that_share_a_message_id() {
        let (server, (_dir, _store, consumer)) = (JetStream::connect().await, setup());
        let (dead, mut letters) = (server.create(NEVER).await, Vec::new());
        for count in 1..=2 {
            let stream = server.create(NEVER).await;
            let message = PublishMessage::build().message_id("same").expected_stream(&stream);
            server.0.send_publish(stream.clone(), message).await.unwrap().await.unwrap();
            let done = async { letters.extend(take(&server, &dead, 1).await) };
            consumer.run(server.open(&stream, Some(&dead)).await.unwrap(), done, async |_, _| Ok("")).await.unwrap();
            assert_eq!(server.backlog(&dead).await, count);
            assert_eq!(header(&letters[count - 1], "Firstseen-Nats-Msg-Id"), "same");
        }
    }

    async fn a_partitioning_mapping_sends_each_key_to_one_consumer() {
        let server = JetStream::connect().await;
        let config = stream::Config { name: "SHARDED".into(), subjects: vec!["sharded.>".into()], ..Default::default() };
        server.0.create_stream(config).await.unwrap();
        for key in (0..40).map(|n| (n % 20).to_string()) {
            server.0.publish(format!("orders.{key}"), key.into()).await.unwrap().await.unwrap();
        }
        let shard = pull::Config { filter_subject: "sharded.0.*".into(), ..Default::default() };
        let (mut broker, mut first) = (open(&server, "SHARDED", shard).await.unwrap(), Vec::new());
        while first.last().is_none_or(|last: &<Nats as Broker>::Message| last.info().unwrap().pending > 0) {
            first.extend(broker.receive(up_to(100)).await.unwrap());
        }
        assert!(first.len() < 40);
        assert!(first.iter().all(|a| first.iter().filter(|b| a.payload() == b.payload()).count() == 2));
    }

    async fn an_ephemeral_consumer_is_refused() {
        let server = JetStream::connect().await;
        let stream = server.create(NEVER).await;
        let consumer = server.0.create_consumer_on_stream(pull::Config::default(), &stream).await.unwrap();
        let error = Nats::consumer(&stream, &consumer.cached_info().name).open(&server.0).await.unwrap_err();
        assert!(error.to_string().contains("durable_name"), "{error}");
    }

    async fn a_header_that_the_client_cannot_read_ends_the_run_and_names_the_message() {
        for header in [&b"Nats-Msg-Id: \xff\xfe"[..], b"Two Words: x"] {
            let (server, (_dir, store, consumer)) = (JetStream::connect().await, setup());
            let stream = server.create(Duration::from_secs(2)).await;
            let numbered: Vec<_> = (0..200).map(|n| sent(&format!("key {n}"), "")).collect();
            server.send(&stream, &numbered[..100]).await;
            publish_raw_header(&server, &stream, header).await;
            server.send(&stream, &numbered[100..]).await;

            // The second run meets the message as a redelivery.
            for _ in 0..2 {
                let broker = server.open(&stream, None).await.unwrap();
                let error = consumer.run(broker, pending::<()>(), async |_, _| Ok("")).await.unwrap_err().to_string();
                assert!(error.contains("message 101 of stream") && error.contains("not UTF-8"), "{error}");
            }
            server.0.get_stream(&stream).await.unwrap().delete_message(101).await.unwrap();
            let broker = server.open(&stream, None).await.unwrap();
            let all_handled = until(async || store.contains(Key::new("key 199").unwrap()).unwrap());
            consumer.run(broker, all_handled, async |_, _| Ok("")).await.unwrap();
        }
    }

    async fn a_dead_letter_at_the_servers_size_limit_says_less_and_is_sent() {
        let server = JetStream::connect().await;
        let (stream, dead) = (server.create(NEVER).await, server.create(NEVER).await);
        let sizes = [1000, 60, 0].map(|spare| server.0.client().max_payload() - spare);
        server.send(&stream, &sizes.map(|size| Sent { key: None, payload: "x".repeat(size) })).await;
        let reasons = reasons_of_dead_letters(&server, &stream, &dead, &sizes).await;
        assert!(reasons[0].starts_with("keyless: nothing in header"));
        assert_eq!(reasons[1..], ["keyless:", ""]);
    }

    async fn a_dead_letter_at_its_streams_size_limit_keeps_its_message_id() {
        let server = JetStream::connect().await;
        let (stream, dead) = (server.create(NEVER).await, server.create(NEVER).await);
        let limited = stream::Config { name: dead.clone(), max_message_size: 1000, ..Default::default() };
        server.0.update_stream(limited).await.unwrap();
        let size = 1000 - "NATS/1.0\r\nNats-Msg-Id: 7\r\n\r\n".len();
        let message = PublishMessage::build().message_id("7").payload(vec![0; size].into());
        server.0.send_publish(stream.clone(), message).await.unwrap().await.unwrap();
        assert_eq!(reasons_of_dead_letters(&server, &stream, &dead, &[size]).await, [""]);
        let stored = server.0.get_stream(&dead).await.unwrap().get_raw_message(1).await.unwrap();
        assert_eq!(stored.headers.get("Orig-Msg-Id").unwrap().as_str(), "7");
    }
}
