//! During a memory or disk alarm, RabbitMQ stops reading from every connection that publishes.

use std::future::pending;
use std::process::Command;
use std::time::Duration;

use firstseen::adapters::amqp::Amqp;
use firstseen::adapters::{Backoff, Message};
use tokio::time::timeout;

use crate::harness::{NEVER, PATIENCE, SERVERS, sent, setup, take, until};
use crate::servers::{Sent, Server, address, amqp::RabbitMq};

/// A memory alarm, until it is dropped.
struct Alarm;

impl Alarm {
    fn raise() -> Self {
        set_memory_limit("0");
        Self
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        set_memory_limit("0.6");
    }
}

fn set_memory_limit(fraction: &str) {
    let mut command = Command::new(address("RABBITMQ_RUN"));
    let output = command.args(["rabbitmqctl", "set_vm_memory_high_watermark", fraction]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers that .ci/brokers starts"]
async fn with_two_connections_the_backlog_drains_and_sends_follow_when_the_alarm_ends() {
    let _alone = SERVERS.write().await;
    let (server, (_dir, store, consumer)) = (RabbitMq::connect().await, setup());
    let (queue, out, dead) = (server.create(NEVER).await, server.create(NEVER).await, server.create(NEVER).await);
    let mut messages: Vec<_> = (0..100).map(|n| sent(&format!("key {n}"), &n.to_string())).collect();
    messages.insert(50, Sent { key: None, payload: "keyless".into() });
    server.send(&queue, &messages).await;

    let alarm = Alarm::raise();
    // The prefetch is far below the backlog, so the run gets through it only if RabbitMQ reads its acks.
    let broker = Amqp::queue(&queue).dead_letter_queue(&dead).prefetch(10).connect(&address("AMQP_URL")).await.unwrap();
    let done = async {
        until(async || store.outbox().read(1000).unwrap().len() == 100).await;
        drop(alarm);
        until(async || store.outbox().read(1).unwrap().is_empty()).await;
        assert_eq!(take(&server, &dead, 1).await[0].payload(), b"keyless");
    };
    let consumer = consumer.backoff(Backoff::new(Duration::from_millis(50), Duration::from_millis(50)));
    let run = consumer.run(broker, done, async |message, work| Ok(work.send(&out, message.payload())?.to_string()));
    timeout(PATIENCE, run).await.expect("the consumer hangs").unwrap();

    let receipts = take(&server, &out, server.backlog(&out).await).await;
    assert!((0..100).all(|n| receipts.iter().any(|receipt| receipt.payload() == n.to_string().as_bytes())));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers that .ci/brokers starts"]
async fn with_one_connection_the_run_ends_with_the_cause_and_the_fix() {
    let _alone = SERVERS.write().await;
    let (server, (_dir, store, consumer)) = (RabbitMq::connect().await, setup());
    let (queue, out) = (server.create(NEVER).await, server.create(NEVER).await);
    server.send(&queue, &["a", "b", "c"].map(|name| sent(name, name))).await;

    let alarm = Alarm::raise();
    let broker = RabbitMq::connect().await.open(&queue, None).await.unwrap();
    let run = consumer.run(broker, pending::<()>(), async |_, work| Ok(work.send(&out, "")?.to_string()));
    let error = timeout(PATIENCE, run).await.expect("the consumer hangs").unwrap_err().to_string();
    assert!(error.contains("memory or disk alarm") && error.contains("`connect`"), "{error}");
    drop(alarm);

    let done = until(async || server.backlog(&out).await >= 3 && store.outbox().read(1).unwrap().is_empty());
    let broker = Amqp::queue(&queue);
    let broker = loop {
        // RabbitMQ may not have noticed yet that the first consumer has gone.
        if let Ok(broker) = broker.clone().connect(&address("AMQP_URL")).await {
            break broker;
        }
    };
    let run = consumer.run(broker, done, async |_, work| Ok(work.send(&out, "")?.to_string()));
    timeout(PATIENCE, run).await.expect("a send was lost").unwrap();
}
