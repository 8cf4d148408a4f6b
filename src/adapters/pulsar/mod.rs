//! Apache Pulsar, through the [`pulsar`] crate.

mod broker;
mod entries;
mod health;
mod inbox;
mod message;
mod outgoing;
mod partition;
mod patience;
mod publisher;
mod subscription;
mod topic;

use pulsar::TokioExecutor;

pub use self::broker::Pulsar;
use self::inbox::Inbox;
pub use self::message::PulsarMessage;
use self::publisher::Publisher;
use self::topic::Topic;
use super::BrokerError;

type Cause = Box<dyn std::error::Error + Send + Sync>;
type Client = pulsar::Pulsar<TokioExecutor>;

/// The options of a [`Pulsar`] subscription.
#[derive(Clone, Debug)]
#[must_use]
pub struct PulsarBuilder {
    topic: String,
    subscription: String,
    /// The partitions to read, and how many the topic must have.
    share: Option<(Vec<u32>, u32)>,
    dead_letter_topic: Option<String>,
    prefetch: u16,
    max_message_size: usize,
}

impl Pulsar {
    /// The options for consuming `topic`, which must exist, through the subscription `name`. A new
    /// subscription starts at the oldest message that the topic has.
    ///
    /// The subscription is always `Exclusive`. The other types move keys between consumers, and a repeat
    /// that went to a consumer with another store would be handled again.
    pub fn subscription(topic: impl Into<String>, name: impl Into<String>) -> PulsarBuilder {
        PulsarBuilder {
            topic: topic.into(),
            subscription: name.into(),
            share: None,
            dead_letter_topic: None,
            prefetch: 2000,
            max_message_size: 5 << 20,
        }
    }
}

impl PulsarBuilder {
    /// Reads only these partitions, so that other machines can read the rest. By default it reads all.
    ///
    /// Producers must send every copy of a message to the same partition. Adding partitions moves keys
    /// away from the stores that remember them, so a topic that does not have exactly `total` is refused.
    pub fn partitions(mut self, partitions: impl IntoIterator<Item = u32>, total: u32) -> Self {
        self.share = Some((partitions.into_iter().collect(), total));
        self
    }

    /// The topic for messages that can never be handled. It must exist.
    ///
    /// Pulsar discards messages that no subscription waits for, so before the first dead letter this
    /// topic is given the subscription `firstseen-dead-letters`.
    pub fn dead_letter_topic(mut self, topic: impl Into<String>) -> Self {
        self.dead_letter_topic = Some(topic.into());
        self
    }

    /// About how many messages are fetched ahead: 2,000 by default. While as many are waiting for a
    /// retry, no new ones are taken. Twice this many must fit in memory.
    pub fn prefetch(mut self, messages: u16) -> Self {
        self.prefetch = messages;
        self
    }

    /// The broker's `maxMessageSize`, which the client does not report: 5 MiB by default, as in Pulsar.
    /// Larger messages are not sent, because the broker would close the connection.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = bytes;
        self
    }

    /// Subscribes. It must be called on a Tokio runtime.
    ///
    /// # Errors
    ///
    /// If a topic does not exist or is not persistent, the subscription has another consumer, the topic
    /// is its own dead-letter topic, the [partitions](Self::partitions) do not match the topic, or the
    /// broker does not answer within 10 seconds.
    pub async fn open(self, client: &pulsar::Pulsar<TokioExecutor>) -> Result<Pulsar, BrokerError> {
        let action = format!("use subscription {:?} of topic {:?}", self.subscription, self.topic);
        self.try_open(client).await.map_err(|cause| BrokerError::new(action, cause))
    }

    async fn try_open(self, client: &Client) -> Result<Pulsar, Cause> {
        if self.subscription.is_empty() {
            return Err("the subscription has no name".into());
        }
        let topic = Topic::find(client, &self.topic).await?;
        let partitions = topic.select(self.share)?;
        if let Some(name) = &self.dead_letter_topic {
            let found = Topic::find(client, name).await;
            if found.map_err(|cause| format!("dead-letter topic {name:?}: {cause}"))?.overlaps(&topic) {
                return Err("it is its own dead-letter topic".into());
            }
        }
        let inbox = Inbox::open(client, topic, partitions, &self.subscription, self.prefetch.into()).await?;
        Ok(Pulsar::new(inbox, Publisher::new(client.clone(), self.max_message_size), self.dead_letter_topic))
    }
}
