use std::time::Duration;

use firstseen::adapters::BrokerError;
use firstseen::adapters::pulsar::Pulsar;
use futures_util::{FutureExt, StreamExt};
use pulsar::consumer::InitialPosition;
use pulsar::{ConsumerOptions, OperationRetryOptions, ProducerOptions, SubType, TokioExecutor, producer};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Sent, Server, address, new_name};

pub const SUBSCRIPTION: &str = "billing";

/// A queue here is a topic with the one subscription. It has `PARTITIONS`, and is sent to in batches of `BATCH`.
pub struct Standalone<const PARTITIONS: u32 = 0, const BATCH: u32 = 1>(pub pulsar::Pulsar<TokioExecutor>);

/// Calls the admin API, and returns the body of its answer.
pub async fn admin(method: &str, path: &str, body: &str) -> Value {
    let (host, length, mut answer) = (address("PULSAR_ADMIN"), body.len(), String::new());
    let headers = format!("Host: {host}\r\nContent-Type: application/json\r\nContent-Length: {length}");
    let mut socket = TcpStream::connect(&host).await.unwrap();
    socket
        .write_all(format!("{method} /admin/v2/{path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())
        .await
        .unwrap();
    socket.read_to_string(&mut answer).await.unwrap();
    assert!(answer.split(' ').nth(1).is_some_and(|status| status.starts_with('2')), "{method} {path}: {answer}");
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap_or_default()
}

/// Where the admin API has this topic.
pub fn path(topic: &str) -> String {
    format!("persistent/public/default/{topic}")
}

impl<const PARTITIONS: u32, const BATCH: u32> Standalone<PARTITIONS, BATCH> {
    pub async fn connect_to(url: &str) -> Self {
        // A killed consumer's subscription is busy for a moment, and the default is to ask again after 5 seconds.
        let retries = OperationRetryOptions { retry_delay: Duration::from_millis(100), ..Default::default() };
        let client = pulsar::Pulsar::builder(url, TokioExecutor).with_operation_retry_options(retries);
        // The client's futures are too large for a test's stack.
        Self(client.build().boxed().await.unwrap())
    }

    pub async fn produce(&self, topic: &str, messages: impl IntoIterator<Item = producer::Message>) {
        let options = ProducerOptions { batch_size: Some(BATCH), block_queue_if_full: true, ..Default::default() };
        let mut producer = self.0.producer().with_topic(topic).with_options(options).build().boxed().await.unwrap();
        let receipts = producer.send_all(Vec::from_iter(messages)).await.unwrap();
        if BATCH > 1 {
            producer.send_batch().await.unwrap();
        }
        for receipt in receipts {
            receipt.await.unwrap();
        }
        producer.close().await.unwrap();
    }
}

impl<const PARTITIONS: u32, const BATCH: u32> Server for Standalone<PARTITIONS, BATCH> {
    type Broker = Pulsar;

    const HAS_RECORD_KEYS: bool = true;

    async fn connect() -> Self {
        Self::connect_to(&address("PULSAR_URL")).await
    }

    async fn create(&self, _redeliver: Duration) -> String {
        let name = new_name();
        match PARTITIONS {
            0 => admin("PUT", &path(&name), "").await,
            count => admin("PUT", &format!("{}/partitions", path(&name)), &count.to_string()).await,
        };
        admin("PUT", &format!("{}/subscription/{SUBSCRIPTION}", path(&name)), "").await;
        name
    }

    async fn delete(&self, queue: &str) {
        let partitions = if PARTITIONS > 0 { "/partitions" } else { "" };
        admin("DELETE", &format!("{}{partitions}?force=true", path(queue)), "").await;
    }

    async fn send(&self, queue: &str, messages: &[Sent]) {
        let messages = messages.iter().cloned().map(|Sent { key, payload }| producer::Message {
            payload: payload.into(),
            properties: key.map(|key| ("Idempotency-Key".to_owned(), key)).into_iter().collect(),
            ..Default::default()
        });
        self.produce(queue, messages).await;
    }

    async fn open(&self, queue: &str, dead_letters: Option<&str>) -> Result<Pulsar, BrokerError> {
        let subscription = Pulsar::subscription(queue, SUBSCRIPTION);
        dead_letters.into_iter().fold(subscription, |it, dead| it.dead_letter_topic(dead)).open(&self.0).await
    }

    /// A batch counts as one.
    async fn backlog(&self, queue: &str) -> usize {
        let stats = if PARTITIONS > 0 { "partitioned-stats" } else { "stats" };
        let stats = admin("GET", &format!("{}/{stats}?getPreciseBacklog=true", path(queue)), "").await;
        stats["subscriptions"][SUBSCRIPTION]["msgBacklog"].as_u64().unwrap() as usize
    }

    async fn consume_plainly(&self, queue: &str, count: usize, mut handler: impl FnMut(&[u8])) {
        let options = ConsumerOptions::default().with_initial_position(InitialPosition::Earliest);
        let consumer = self.0.consumer().with_topic(queue).with_subscription(SUBSCRIPTION).with_options(options);
        let mut consumer =
            consumer.with_subscription_type(SubType::Exclusive).build::<Vec<u8>>().boxed().await.unwrap();
        for _ in 0..count {
            let message = consumer.next().await.unwrap().unwrap();
            handler(&message.payload.data);
            consumer.ack(&message).await.unwrap();
        }
        consumer.close().await.unwrap();
    }
}
