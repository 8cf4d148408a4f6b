//! RabbitMQ, through [`lapin`].

mod alarm;
mod broker;
mod inbox;
mod message;
mod publisher;
mod subscription;

use lapin::Connection;
use lapin::options::QueueDeclareOptions;
use lapin::types::{FieldTable, ShortString};

use self::alarm::{AlarmWatch, CONSUMER_BLOCKED};
pub use self::broker::Amqp;
use self::broker::Destinations;
use self::inbox::Inbox;
pub use self::message::AmqpMessage;
use self::publisher::Publisher;
use self::subscription::Subscription;
use super::BrokerError;

type Cause = Box<dyn std::error::Error + Send + Sync>;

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
    /// The options for consuming `queue`, which must exist.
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

    /// Makes two connections to `url`, and [opens the queue](Self::open_with_publisher) with them.
    ///
    /// # Errors
    ///
    /// As for [`Self::open_with_publisher`].
    pub async fn connect(self, url: &str) -> Result<Amqp, BrokerError> {
        let connect = async || {
            let connection = Connection::connect(url, Default::default()).await;
            connection.map_err(|cause| BrokerError::new("connect to RabbitMQ", cause))
        };
        // Channels keep their connections open.
        self.open_with_publisher(&connect().await?, &connect().await?).await
    }

    /// Consumes on `consuming`, and publishes the outbox and dead letters on `publishing`.
    ///
    /// During a memory or disk alarm, RabbitMQ blocks every connection that publishes. If nothing
    /// publishes on `consuming`, the consumer goes on draining the queue, and its sends wait in the outbox.
    ///
    /// # Errors
    ///
    /// If a queue does not exist, the queue has another consumer, it is its own dead-letter queue,
    /// or a connection fails.
    pub async fn open_with_publisher(
        self,
        consuming: &Connection,
        publishing: &Connection,
    ) -> Result<Amqp, BrokerError> {
        let action = format!("consume queue {:?}", self.queue);
        let (mut consuming_alarm, mut publishing_alarm) = (AlarmWatch::new(consuming), AlarmWatch::new(publishing));
        let opening = async {
            let opened =
                publishing_alarm.unless_blocked(alarm::PATIENCE, Box::pin(self.try_open(consuming, publishing))).await;
            opened.unwrap_or_else(|| Err("RabbitMQ has a memory or disk alarm, and has blocked the connection".into()))
        };
        let opened = consuming_alarm.unless_blocked(alarm::PATIENCE, opening).await;
        opened.unwrap_or_else(|| Err(CONSUMER_BLOCKED.into())).map_err(|cause| BrokerError::new(action, cause))
    }

    /// Consumes and publishes on one connection. A memory or disk alarm then blocks acknowledgements
    /// too, and ends the run after 10 seconds. [`Self::connect`] avoids that.
    ///
    /// # Errors
    ///
    /// As for [`Self::open_with_publisher`].
    pub async fn open(self, connection: &Connection) -> Result<Amqp, BrokerError> {
        self.open_with_publisher(connection, connection).await
    }

    async fn try_open(self, consuming: &Connection, publishing: &Connection) -> Result<Amqp, Cause> {
        let queue = ShortString::try_new(self.queue)?;
        let dead_letter_queue = self.dead_letter_queue.map(ShortString::try_new).transpose()?;
        let outbox_exchange = ShortString::try_new(self.outbox_exchange)?;

        let channel = consuming.create_channel().await?;
        let must_exist = QueueDeclareOptions { passive: true, ..Default::default() };
        if let Some(name) = &dead_letter_queue {
            if *name == queue {
                return Err("it is its own dead-letter queue".into());
            }
            channel.queue_declare(name.clone(), must_exist, FieldTable::default()).await?;
        }
        let found = channel.queue_declare(queue.clone(), must_exist, FieldTable::default()).await?;

        let mut subscription = Subscription::new(channel, queue, !self.shared);
        // Consuming now claims exclusive use, or finds out that another consumer has it. But a backlog
        // is left alone until the run starts: see `inbox`.
        if found.message_count() == 0 || found.consumer_count() > 0 {
            subscription.start(self.prefetch).await?;
        }
        let inbox = Inbox::new(subscription, self.prefetch, Publisher::open(publishing).await?);
        let destinations = Destinations { dead_letter_queue, outbox_exchange };
        Ok(Amqp::new(inbox, AlarmWatch::new(consuming), Publisher::open(publishing).await?, destinations))
    }
}
