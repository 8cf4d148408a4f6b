//! NATS JetStream, through [`async_nats`].

mod broker;
mod message;
mod pulls;

use async_nats::jetstream::Context;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer};

pub use self::broker::Nats;
pub use self::message::NatsMessage;
use self::pulls::Pulls;
use super::BrokerError;

/// The options of a [`Nats`] consumer.
#[derive(Clone, Debug)]
#[must_use]
pub struct NatsBuilder {
    stream: String,
    consumer: String,
    dead_letter_subject: Option<String>,
}

impl Nats {
    /// Starts to describe the use of a pull consumer, which must exist on `stream`.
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
    /// If the consumer does not exist, or could lose messages: its ack policy must be explicit, and
    /// it must have no `max_deliver` and not be `headers_only`. Also if no stream stores the
    /// dead-letter subject, or the server does not answer.
    pub async fn open(self, jetstream: &Context) -> Result<Nats, BrokerError> {
        let action = format!("use consumer {:?} of stream {:?}", self.consumer, self.stream);
        self.try_open(jetstream).await.map_err(|cause| BrokerError::new(action, cause))
    }

    async fn try_open(self, jetstream: &Context) -> Result<Nats, async_nats::Error> {
        let consumer: PullConsumer = jetstream.get_consumer_from_stream(self.consumer, self.stream).await?;
        let config = &consumer.cached_info().config;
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
        Ok(Nats {
            jetstream: jetstream.clone(),
            pulls: Pulls::new(jetstream.clone(), consumer).await?,
            dead_letter_subject: self.dead_letter_subject,
        })
    }
}
