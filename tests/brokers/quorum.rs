//! RabbitMQ's quorum queues drop a message that has been returned to them too often.

use std::future::pending;

use firstseen::adapters::{Backoff, Broker, Message};
use firstseen::{Failure, Key};
use lapin::BasicProperties;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use tokio::sync::Notify;

use crate::amqp::{publish, table};
use crate::contract::counting;
use crate::harness::{NEVER, header, sent, setup, take, until, up_to};
use crate::proxy::NOT_UTF8;
use crate::servers::{Sent, Server, amqp::RabbitMq, new_name};

/// More than RabbitMQ's default delivery limit.
const RESTARTS: usize = 24;

fn limit(deliveries: i32) -> FieldTable {
    table("x-delivery-limit", AMQPValue::LongInt(deliveries))
}

async fn create(server: &RabbitMq, mut arguments: FieldTable) -> String {
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    let (name, durable) = (new_name(), QueueDeclareOptions { durable: true, ..Default::default() });
    server.channel.queue_declare(name.as_str().into(), durable, arguments).await.unwrap();
    name
}

fn numbered(count: usize) -> Vec<Sent> {
    (0..count).map(|n| sent(&format!("key {n}"), &n.to_string())).collect()
}

/// The sorted payloads of all the messages in `queue`, each once.
async fn left_in(server: &RabbitMq, queue: &str) -> Vec<String> {
    let messages = take(server, queue, server.backlog(queue).await).await;
    let mut payloads: Vec<_> = messages.iter().map(|it| it.payload().escape_ascii().to_string()).collect();
    payloads.sort_by_key(|payload| payload.parse::<usize>().ok());
    payloads.dedup();
    payloads
}

fn payloads(messages: &[Sent]) -> Vec<String> {
    messages.iter().map(|message| message.payload.clone()).collect()
}

crate::with_servers! {
    async fn an_outbox_that_fails_at_each_start_costs_no_message_and_keeps_the_order() {
        let (server, (_dir, store, consumer)) = (RabbitMq::connect().await, setup());
        let (queue, messages) = (create(&server, FieldTable::default()).await, numbered(50));
        server.send(&queue, &messages).await;
        let _ = store.process(Key::new("a").unwrap(), None, |work| Ok(work.send("nowhere", "")?.to_string())).unwrap();
        for _ in 0..RESTARTS {
            let run = consumer.run(server.open(&queue, None).await.unwrap(), pending::<()>(), async |_, _| Ok(""));
            assert!(run.await.unwrap_err().to_string().contains("nowhere"));
            assert_eq!(server.backlog(&queue).await, 50);
        }
        let left = take(&server, &queue, 50).await;
        assert!(left.iter().map(Message::payload).eq(messages.iter().map(|message| message.payload.as_bytes())));
    }

    async fn a_dead_letter_that_ends_each_run_is_not_dropped() {
        for arguments in [FieldTable::default(), limit(1)] {
            let (server, (_dir, _store, consumer)) = (RabbitMq::connect().await, setup());
            let queue = create(&server, arguments).await;
            let messages: Vec<_> = numbered(20).into_iter().map(|it| Sent { key: None, ..it }).collect();
            server.send(&queue, &messages).await;
            let consumer = consumer.batch_size(3);
            for _ in 0..RESTARTS {
                let run = consumer.run(server.open(&queue, None).await.unwrap(), pending::<()>(), async |_, _| Ok(""));
                assert!(run.await.unwrap_err().to_string().contains("keyless"));
                assert_eq!(server.backlog(&queue).await, 20);
            }
            assert_eq!(left_in(&server, &queue).await, payloads(&messages));
        }
    }

    async fn a_consumer_that_keeps_dying_loses_no_message() {
        let server = RabbitMq::connect().await;
        let (queue, messages) = (create(&server, limit(2)).await, numbered(20));
        server.send(&queue, &messages).await;
        for _ in 0..8 {
            let doomed = RabbitMq::connect().await;
            let mut broker = doomed.open(&queue, None).await.unwrap();
            while broker.receive(up_to(1)).await.unwrap().is_empty() {}
            doomed.connection.close(200, "killed".into()).await.unwrap();
            assert!(server.backlog(&queue).await >= 20);
        }
        assert_eq!(left_in(&server, &queue).await, payloads(&messages));
    }

    async fn a_message_outlasts_a_long_outage_with_its_routing_key_and_properties() {
        let (server, (_dir, _store, consumer)) = (RabbitMq::connect().await, setup());
        let (queue, routing_key) = (create(&server, limit(2)).await, new_name());
        let (options, arguments) = Default::default();
        let (exchange, key) = ("amq.direct".into(), routing_key.as_str().into());
        server.channel.queue_bind(queue.as_str().into(), exchange, key, options, arguments).await.unwrap();
        let properties = BasicProperties::default()
            .with_headers(table("Idempotency-Key", AMQPValue::LongString("a".into())))
            .with_expiration("600000".into())
            .with_correlation_id("call 7".into());
        publish(&server, "amq.direct", &routing_key, "order", properties).await;

        let consumer = consumer.backoff(Backoff::new(NEVER, NEVER));
        for _ in 0..8 {
            let failed = Notify::new();
            let run = consumer.run(server.open(&queue, None).await.unwrap(), failed.notified(), async |_, _| {
                failed.notify_one();
                Err::<&str, _>(Failure::passing("the gateway is down"))
            });
            run.await.unwrap();
            assert_eq!(server.backlog(&queue).await, 1);
        }
        let message = take(&server, &queue, 1).await.remove(0);
        assert_eq!((message.topic(), &*header(&message, "Idempotency-Key")), (&*routing_key, "a"));
        assert_eq!(message.properties().correlation_id(), &Some("call 7".into()));
        assert_eq!(message.properties().expiration(), &Some("600000".into()));
    }

    async fn an_unreadable_message_does_not_take_its_neighbours_with_it() {
        let (server, (_dir, _store, consumer)) = (RabbitMq::connect().await, setup());
        let (queue, messages) = (create(&server, limit(3)).await, numbered(20));
        crate::amqp::publish_binary(&queue, BasicProperties::default().with_message_id(NOT_UTF8.into())).await;
        server.send(&queue, &messages).await;
        let (consumer, done) = counting(consumer, 20);
        let mut done = std::pin::pin!(done);
        loop {
            let Ok(broker) = RabbitMq::connect().await.open(&queue, None).await else { continue };
            if consumer.run(broker, done.as_mut(), async |_, _| Ok("")).await.is_ok() {
                break;
            }
            assert!(server.backlog(&queue).await >= 20);
        }
    }

    async fn a_standby_gets_nothing_while_the_single_active_consumer_runs() {
        let server = RabbitMq::connect().await;
        let queue = create(&server, table("x-single-active-consumer", AMQPValue::Boolean(true))).await;
        server.send(&queue, &numbered(20)).await;
        let (mut active, mut held) = (server.open(&queue, None).await.unwrap(), Vec::new());
        while held.len() < 20 {
            held.extend(active.receive(up_to(100)).await.unwrap());
        }
        let mut standby = server.open(&queue, None).await.unwrap();
        server.send(&queue, &numbered(1)).await;
        until(async || !active.receive(up_to(100)).await.unwrap().is_empty()).await;
        assert!(standby.receive(up_to(100)).await.unwrap().is_empty());
        active.close().await.unwrap();
        until(async || !standby.receive(up_to(100)).await.unwrap().is_empty()).await;
    }
}
