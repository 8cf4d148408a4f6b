//! Publishing a store's outbox to Kafka.

use std::collections::HashMap;
use std::error::Error;
use std::fmt;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::client::OAuthToken;
use rdkafka::producer::BaseRecord;

use super::client::{Clients, Deliveries, OrderedProducer, TokenSource};
use super::outbox_headers::outbox_headers;
use crate::adapters::consumer::Shutdown;
use crate::adapters::{BrokerError, ConsumerError};
use crate::{BatchRelay, Outbox, OutboxMessage};

/// The most that is sent before waiting for Kafka, unless one message is larger. It is half of a topic's default
/// `max.message.bytes`. A partition cannot notice a gap before a producer's first record, so only this keeps later
/// records from passing a first one that is too large.
const WAVE_BYTES: usize = 512 << 10;
/// More than a record takes besides its key, its own headers and its payload.
const RECORD_OVERHEAD_BYTES: usize = 128;

const MAX_TOPIC_BYTES: usize = 249;

/// Publishes a store's outbox to Kafka, for a service that does not consume from Kafka itself, such as one behind HTTP.
///
/// ```no_run
/// use firstseen::adapters::kafka::KafkaRelay;
///
/// # async fn serve(store: firstseen::Store) {
/// let mut config = rdkafka::ClientConfig::new();
/// config.set("bootstrap.servers", "localhost:9092");
/// let relay = tokio::spawn(KafkaRelay::new(&config, &store.outbox()).run(tokio::signal::ctrl_c()));
/// # }
/// ```
///
/// Each record has the message's id as its `Idempotency-Key` header. A message with no [record key](crate::Outgoing::key)
/// has its id as that too, so that a repeat goes to the same partition. It is a [`BatchRelay`] with a producer for each topic.
#[derive(Clone)]
#[must_use]
pub struct KafkaRelay {
    relay: BatchRelay,
    config: ClientConfig,
    tokens: Option<Arc<TokenSource>>,
}

impl KafkaRelay {
    /// A relay for this outbox, which must have no other reader while it runs. `config` must have `bootstrap.servers`.
    pub fn new(config: &ClientConfig, outbox: &Outbox) -> Self {
        Self { relay: BatchRelay::new(outbox), config: config.clone(), tokens: None }
    }

    /// See [`BatchRelay::grace`].
    pub fn grace(self, grace: Duration) -> Self {
        Self { relay: self.relay.grace(grace), ..self }
    }

    /// See [`KafkaConsumer::oauth_token`](super::KafkaConsumer::oauth_token).
    pub fn oauth_token(
        self,
        generate: impl Fn(Option<&str>) -> Result<OAuthToken, Box<dyn Error>> + Send + Sync + 'static,
    ) -> Self {
        Self { tokens: Some(Arc::new(generate)), ..self }
    }

    /// The latest error that is holding a topic up. Clones share it.
    pub fn last_error(&self) -> Option<String> {
        self.relay.last_error()
    }

    /// Publishes until `shutdown` is ready, and then what is left, for the [`grace`](Self::grace) period at most.
    ///
    /// No error from Kafka ends it. A topic that is missing, unreachable or refuses a message is tried again while the
    /// others go on, and [`last_error`](Self::last_error) says why.
    ///
    /// # Errors
    ///
    /// If the client's settings are not valid, or the store is read-only, is damaged or has failed.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub async fn run(self, shutdown: impl Future) -> Result<(), ConsumerError> {
        let Self { relay, config, tokens } = self;
        if config.get("bootstrap.servers").or(config.get("metadata.broker.list")).is_none_or(str::is_empty) {
            return Err(BrokerError::new("make a Kafka client", "`bootstrap.servers` is not set").into());
        }
        let stopped = Shutdown::new(Duration::ZERO);
        let producers = Arc::new(Producers { config, tokens, idle: Mutex::default(), stopped });
        let (running, clients) = (Running(Arc::clone(&producers)), producers.clients());
        blocking(move || OrderedProducer::check_settings(&clients)).await?;
        let publish = async move |batch: &[OutboxMessage]| {
            let (producers, batch) = (Arc::clone(&running.0), batch.to_vec());
            blocking(move || producers.publish(&batch)).await
        };
        let ended = relay.run(shutdown, publish).await;
        // Closing a client waits for its threads.
        tokio::task::spawn_blocking(move || drop(producers));
        Ok(ended?)
    }
}

impl fmt::Debug for KafkaRelay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The client's settings may hold a password.
        f.debug_struct("KafkaRelay").field("last_error", &self.last_error()).finish_non_exhaustive()
    }
}

async fn blocking(call: impl FnOnce() -> Result<(), BrokerError> + Send + 'static) -> Result<(), BrokerError> {
    tokio::task::spawn_blocking(call).await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => resume_unwind(panic),
        Err(cause) => Err(BrokerError::new("publish the outbox", cause)),
    })
}

/// Cuts the producers' waits short when it is dropped.
struct Running(Arc<Producers>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stopped.request();
    }
}

/// A producer stops at its first error, so each topic has its own.
struct Producers {
    config: ClientConfig,
    tokens: Option<Arc<TokenSource>>,
    /// By topic, those that have no batch under way.
    idle: Mutex<HashMap<String, OrderedProducer>>,
    stopped: Shutdown,
}

impl Producers {
    /// New ones for each producer, since they remember a refused login for good.
    fn clients(&self) -> Clients {
        Clients::new(self.config.clone(), self.tokens.clone())
    }

    /// Sends messages of one topic, and waits until Kafka has them all.
    fn publish(&self, messages: &[OutboxMessage]) -> Result<(), BrokerError> {
        let topic = &messages[0].topic;
        let idle = self.idle.lock().remove(topic);
        let producer = idle.map_or_else(|| self.connect(topic), Ok)?;
        let mut wave_bytes = 0;
        for message in messages {
            let bytes = most_bytes(message);
            if wave_bytes + bytes > WAVE_BYTES {
                producer.flush(&self.stopped)?;
                wave_bytes = 0;
            }
            wave_bytes += bytes;
            let mut text = uuid::Uuid::encode_buffer();
            let id = message.id.to_uuid().hyphenated().encode_lower(&mut text).as_bytes();
            let record = BaseRecord::with_opaque_to(topic, Deliveries::UNTRACKED).headers(outbox_headers(message));
            producer
                .send(record.key(message.key.as_deref().unwrap_or(id)).payload(&*message.payload), &self.stopped)?;
        }
        producer.flush(&self.stopped)?;
        self.idle.lock().insert(topic.clone(), producer);
        Ok(())
    }

    fn connect(&self, topic: &str) -> Result<OrderedProducer, BrokerError> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=MAX_TOPIC_BYTES).contains(&topic.len()) || !topic.bytes().all(is_allowed) {
            let rule = format!("a topic's name is 1 to {MAX_TOPIC_BYTES} ASCII letters, digits, `.`, `_` and `-`");
            return Err(BrokerError::new(format!("use topic {topic:?}"), rule));
        }
        OrderedProducer::connect(self.clients(), topic, &self.stopped)
    }
}

fn most_bytes(message: &OutboxMessage) -> usize {
    let headers: usize = message.headers.iter().map(|(name, value)| name.len() + value.len() + 8).sum();
    RECORD_OVERHEAD_BYTES + message.key.as_ref().map_or(0, Vec::len) + headers + message.payload.len()
}
