//! NATS JetStream, through [`async_nats`].

mod broker;
mod message;
mod pulls;
mod unreadable;

use std::time::Duration;

use async_nats::jetstream::Context;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer};

pub use self::broker::Nats;
pub use self::message::NatsMessage;
use super::BrokerError;

/// The server deletes a consumer that is unused for its `inactive_threshold`. It must outlast an outage.
const MIN_INACTIVE_THRESHOLD: Duration = Duration::from_secs(86_400);

/// The options of a [`Nats`] consumer.
#[derive(Clone, Debug)]
#[must_use]
pub struct NatsBuilder {
    stream: String,
    consumer: String,
    dead_letter_subject: Option<String>,
}

impl Nats {
    /// The options for using a durable pull consumer, which must exist on `stream`.
    pub fn consumer(stream: impl Into<String>, consumer: impl Into<String>) -> NatsBuilder {
        NatsBuilder { stream: stream.into(), consumer: consumer.into(), dead_letter_subject: None }
    }
}

impl NatsBuilder {
    /// The subject for messages that can never be handled. A stream must store it, and this
    /// consumer must not read it.
    pub fn dead_letter_subject(mut self, subject: impl Into<String>) -> Self {
        self.dead_letter_subject = Some(subject.into());
        self
    }

    /// Looks the consumer up and checks its settings.
    ///
    /// # Errors
    ///
    /// If the consumer does not exist, or could lose messages: it must be durable, with explicit
    /// acks, no `max_deliver`, no `inactive_threshold` below a day, and not `headers_only`. Also if no
    /// stream stores the dead-letter subject, or the server does not answer.
    pub async fn open(self, jetstream: &Context) -> Result<Nats, BrokerError> {
        let action = format!("use consumer {:?} of stream {:?}", self.consumer, self.stream);
        self.try_open(jetstream).await.map_err(|cause| BrokerError::new(action, cause))
    }

    async fn try_open(self, jetstream: &Context) -> Result<Nats, async_nats::Error> {
        let consumer: PullConsumer = jetstream.get_consumer_from_stream(self.consumer, self.stream).await?;
        let config = &consumer.cached_info().config;
        if config.durable_name.is_none() {
            return Err("it is ephemeral, so it would lose its place at a restart; give it a durable_name".into());
        }
        if !config.inactive_threshold.is_zero() && config.inactive_threshold < MIN_INACTIVE_THRESHOLD {
            return Err("its inactive_threshold is below a day, so an outage would delete it with its place".into());
        }
        if config.ack_policy != AckPolicy::Explicit {
            return Err("its ack_policy is not explicit, so it would lose messages that fail".into());
        }
        if config.max_deliver > 0 {
            return Err("its max_deliver would drop messages silently; the store limits attempts".into());
        }
        if config.headers_only {
            return Err("it is headers_only, so dead letters would lose their payloads".into());
        }
        if let Some(subject) = &self.dead_letter_subject {
            let stream = jetstream.stream_by_subject(subject).await;
            stream.map_err(|cause| format!("dead-letter subject {subject:?}: {cause}"))?;
        }
        Nats::new(jetstream, consumer, self.dead_letter_subject).await
    }
}
