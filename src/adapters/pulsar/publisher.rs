//! Publishing with receipts.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use pulsar::error::ConnectionError;
use pulsar::producer::{Message as Outgoing, SendFuture};
use pulsar::proto::ServerError;
use pulsar::routing_policy::RoutingPolicy;
use pulsar::{Producer, ProducerOptions, SubType, TokioExecutor};
use tokio::time::timeout;

use super::outgoing::{self, JavaRouting};
use super::patience::answer;
use super::subscription::durable_consumer;
use super::topic::Topic;
use super::{Cause, Client};

/// The broker takes frames of up to 10 KiB more than `maxMessageSize`. The client's own fields need under 1 KiB.
const FRAME_PADDING: usize = 9 << 10;

/// How the broker's refusal reads when a topic has a size limit of its own.
const TOO_LARGE: &str = "Exceed maximum message size";

/// The client does not report that a subscription is busy, and so exists: it goes on asking.
const BUSY_AFTER: Duration = Duration::from_secs(2);

const NO_RECEIPT: &str = "the broker is out of reach, the topic is over its backlog quota, or the message is \
                          above the broker's maxMessageSize";

pub(super) struct Publisher {
    client: Client,
    producers: HashMap<String, Producer<TokioExecutor>>,
    max_message_size: usize,
}

/// A message that is on its way.
pub(super) struct Receipt(SendFuture);

impl Receipt {
    /// Waits until the broker has stored the message.
    pub async fn stored(self) -> Result<(), Cause> {
        answer(self.0, NO_RECEIPT).await.map(drop)
    }
}

/// Whether a smaller message might be accepted.
pub(super) fn is_too_large(cause: &Cause) -> bool {
    cause.to_string().contains(TOO_LARGE)
}

impl Publisher {
    pub fn new(client: Client, max_message_size: usize) -> Self {
        Self { client, producers: HashMap::new(), max_message_size }
    }

    /// Sends a message after all earlier ones to its partition.
    pub async fn send(&mut self, topic: &str, message: Outgoing) -> Result<Receipt, Cause> {
        let (size, limit) = (outgoing::size(&message), self.max_message_size);
        if size > limit.saturating_add(FRAME_PADDING) {
            return Err(format!("{TOO_LARGE}: it has {size} bytes, and max_message_size is {limit}").into());
        }
        let producer = match self.producers.entry(topic.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(open_producer(&self.client, topic).await?),
        };
        Ok(Receipt(answer(producer.send_non_blocking(message), NO_RECEIPT).await?))
    }

    /// Creates a subscription if it is missing, so that the topic keeps its messages until they are read.
    pub async fn ensure_subscription(&self, topic: &str, subscription: &str) -> Result<(), Cause> {
        let partitions = Topic::find(&self.client, topic).await?.partition_names();
        try_join_all(partitions.into_iter().map(|name| subscribe_briefly(&self.client, name, subscription))).await?;
        Ok(())
    }
}

async fn subscribe_briefly(client: &Client, partition: String, subscription: &str) -> Result<(), pulsar::Error> {
    let consumer = durable_consumer(client, &partition, subscription, 1).with_subscription_type(SubType::Shared);
    // Dropping the consumer closes it.
    match timeout(BUSY_AFTER, Box::pin(consumer.build::<Vec<u8>>())).await {
        Ok(Err(pulsar::Error::Connection(ConnectionError::PulsarError(Some(ServerError::ConsumerBusy), _)))) => Ok(()),
        Ok(built) => built.map(drop),
        Err(_busy) => Ok(()),
    }
}

async fn open_producer(client: &Client, topic: &str) -> Result<Producer<TokioExecutor>, Cause> {
    let topic = Topic::find(client, topic).await?;
    let routing_policy = Some(RoutingPolicy::Custom(Arc::new(JavaRouting)));
    let options = ProducerOptions { block_queue_if_full: true, routing_policy, ..Default::default() };
    let producer = client.producer().with_topic(topic.full_name()).with_options(options);
    answer(producer.build(), "the topic is over its backlog quota, or has as many producers as it allows").await
}
