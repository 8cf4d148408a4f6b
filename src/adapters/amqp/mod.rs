//! RabbitMQ, through [`lapin`].

mod broker;
mod message;

use lapin::Connection;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::{FieldTable, ShortString};

pub use self::broker::Amqp;
pub use self::message::AmqpMessage;
use super::BrokerError;

/// The options of an [`Amqp`] queue.
#[derive(Clone, Debug)]
#[must_use]
pub struct AmqpBuilder {
    queue: String,
    dead_letter_queue: Option<String>,
    outbox_exchange: String,
    prefetch: u16,
    shared: bool,
}

impl Amqp {
    /// Starts to describe the consumption of `queue`, which must exist.
    pub fn queue(queue: impl Into<String>) -> AmqpBuilder {
        AmqpBuilder {
            queue: queue.into(),
            dead_letter_queue: None,
            outbox_exchange: String::new(),
            prefetch: 2000,
            shared: false,
        }
    }
}

impl AmqpBuilder {
    /// The queue for messages that can never be handled. It must exist.
    pub fn dead_letter_queue(mut self, queue: impl Into<String>) -> Self {
        self.dead_letter_queue = Some(queue.into());
        self
    }

    /// The exchange for outbox messages, whose topics are their routing keys. By default it is the
    /// nameless exchange, so a topic names a queue.
    pub fn outbox_exchange(mut self, exchange: impl Into<String>) -> Self {
        self.outbox_exchange = exchange.into();
        self
    }

    /// How many messages may be unacknowledged: 2,000 by default. That many must fit in memory,
    /// and the handler must get through them within RabbitMQ's `consumer_timeout`.
    pub fn prefetch(mut self, messages: u16) -> Self {
        self.prefetch = messages;
        self
    }

    /// Lets the queue have other consumers, which must all use the same store.
    ///
    /// By default this one asks to be the only one, since a repeat that went to a consumer with
    /// another store would be handled again. Quorum queues ignore that request.
    pub fn shared(mut self) -> Self {
        self.shared = true;
        self
    }

    /// Opens two channels on `connection` and starts to consume.
    ///
    /// # Errors
    ///
    /// If a queue does not exist, the queue has another consumer, it is its own dead-letter queue,
    /// or the connection fails.
    pub async fn open(self, connection: &Connection) -> Result<Amqp, BrokerError> {
        let action = format!("consume queue {:?}", self.queue);
        self.try_open(connection).await.map_err(|cause| BrokerError::new(action, cause))
    }

    async fn try_open(self, connection: &Connection) -> Result<Amqp, Box<dyn std::error::Error + Send + Sync>> {
        let queue = ShortString::try_new(self.queue)?;
        let dead_letter_queue = self.dead_letter_queue.map(ShortString::try_new).transpose()?;
        let outbox_exchange = ShortString::try_new(self.outbox_exchange)?;

        // A refused publish closes its channel, which must not take the deliveries with it.
        let publisher = connection.create_channel().await?;
        publisher.confirm_select(Default::default()).await?;
        if let Some(name) = &dead_letter_queue {
            if *name == queue {
                return Err("it is its own dead-letter queue".into());
            }
            let must_exist = QueueDeclareOptions { passive: true, ..Default::default() };
            publisher.queue_declare(name.clone(), must_exist, FieldTable::default()).await?;
        }

        let channel = connection.create_channel().await?;
        channel.basic_qos(self.prefetch, Default::default()).await?;
        let options = BasicConsumeOptions { exclusive: !self.shared, ..Default::default() };
        let deliveries = channel.basic_consume(queue, "".into(), options, FieldTable::default()).await?;
        Ok(Amqp {
            channel,
            deliveries,
            unsettled: Default::default(),
            waiting: Default::default(),
            publisher,
            dead_letter_queue,
            outbox_exchange,
        })
    }
}
