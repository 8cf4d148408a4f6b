//! One face for the servers that `.ci/brokers` starts, for tests and benchmarks.

pub mod amqp;
pub mod nats;
pub mod pulsar;
pub mod sqs;

use std::time::Duration;

use firstseen::adapters::{Broker, BrokerError};

/// A message to send, with its `Idempotency-Key` header if it has one.
#[derive(Clone)]
pub struct Sent {
    pub key: Option<String>,
    pub payload: String,
}

pub trait Server {
    type Broker: Broker + Send + 'static;

    /// Whether an outbox message's record key is the message's id. Otherwise it is a header.
    const HAS_RECORD_KEYS: bool = false;

    async fn connect() -> Self;

    /// Creates a queue with a new name, which is also the topic that reaches it. The broker sends
    /// unacknowledged messages again after `redeliver`, if it goes by time.
    async fn create(&self, redeliver: Duration) -> String;

    async fn delete(&self, queue: &str);

    /// Returns once the broker has all the messages.
    async fn send(&self, queue: &str, messages: &[Sent]);

    async fn open(&self, queue: &str, dead_letters: Option<&str>) -> Result<Self::Broker, BrokerError>;

    /// How many messages are not yet acknowledged. On RabbitMQ this waits for the consumers to go.
    async fn backlog(&self, queue: &str) -> usize;

    /// Receives and acknowledges `count` messages with the client alone, batched like the adapter.
    async fn consume_plainly(&self, queue: &str, count: usize, handler: impl FnMut(&[u8]));
}

pub fn new_name() -> String {
    format!("q{}", uuid::Uuid::new_v4().simple())
}

pub fn address(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run under .ci/brokers"))
}
