//! The loop's requests in Pulsar's terms.

use std::fmt;
use std::time::Duration;

use super::inbox::Inbox;
use super::message::PulsarMessage;
use super::publisher::{Publisher, is_too_large};
use super::{Cause, outgoing};
use crate::OutboxMessage;
use crate::adapters::consumer::dead_letter::Detail;
use crate::adapters::{Broker, BrokerError, Reason, Room};

/// It keeps dead letters in their topic until someone reads them.
const DEAD_LETTER_SUBSCRIPTION: &str = "firstseen-dead-letters";

/// A Pulsar subscription for a [`Consumer`](crate::adapters::Consumer) to run on.
///
/// ```no_run
/// # async fn open() -> Result<(), Box<dyn std::error::Error>> {
/// use firstseen::adapters::pulsar::Pulsar;
///
/// let client = pulsar::Pulsar::builder("pulsar://localhost:6650", pulsar::TokioExecutor).build().await?;
/// let broker = Pulsar::subscription("orders", "billing").dead_letter_topic("orders.dead");
/// let broker = broker.open(&client).await?;
/// # Ok(()) }
/// ```
pub struct Pulsar {
    inbox: Inbox,
    publisher: Publisher,
    dead_letter_topic: Option<String>,
    has_dead_letter_subscription: bool,
}

impl Pulsar {
    pub(super) fn new(inbox: Inbox, publisher: Publisher, dead_letter_topic: Option<String>) -> Self {
        Self { inbox, publisher, dead_letter_topic, has_dead_letter_subscription: false }
    }

    /// Stores a copy of each message, with as much of the reason as the size limits leave room for.
    async fn store_dead_letters(&mut self, topic: &str, messages: &[(PulsarMessage, Reason)]) -> Result<(), Cause> {
        if !self.has_dead_letter_subscription {
            self.publisher.ensure_subscription(topic, DEAD_LETTER_SUBSCRIPTION).await?;
            self.has_dead_letter_subscription = true;
        }
        let mut unsent: Vec<_> = messages.iter().collect();
        for detail in Detail::DESCENDING {
            let mut sent = Vec::with_capacity(unsent.len());
            for letter @ (message, reason) in unsent.split_off(0) {
                match self.publisher.send(topic, outgoing::dead_letter(message, reason, detail)).await {
                    Err(cause) if !is_too_large(&cause) => return Err(cause),
                    receipt => sent.push((letter, receipt)),
                }
            }
            for (letter, receipt) in sent {
                match async { receipt?.stored().await }.await {
                    Err(cause) if is_too_large(&cause) && detail != Detail::Omitted => unsent.push(letter),
                    stored => stored?,
                }
            }
        }
        Ok(())
    }
}

fn cannot_publish(topic: &str, cause: Cause) -> BrokerError {
    BrokerError::new(format!("publish to {topic:?}"), cause)
}

impl Broker for Pulsar {
    type Message = PulsarMessage;

    async fn receive(&mut self, room: Room) -> Result<Vec<PulsarMessage>, BrokerError> {
        self.inbox.receive(room).await.map_err(|cause| BrokerError::new("receive", cause))
    }

    async fn acknowledge(&mut self, messages: Vec<PulsarMessage>) -> Result<(), BrokerError> {
        messages.iter().for_each(|message| self.inbox.acknowledge(message));
        Ok(())
    }

    async fn retry(&mut self, messages: Vec<(PulsarMessage, Duration)>) -> Result<(), BrokerError> {
        messages.into_iter().for_each(|(message, delay)| self.inbox.retry(message, delay));
        Ok(())
    }

    async fn dead_letter(&mut self, messages: &[(PulsarMessage, Reason)]) -> Result<bool, BrokerError> {
        let Some(topic) = self.dead_letter_topic.clone() else { return Ok(false) };
        self.store_dead_letters(&topic, messages).await.map_err(|cause| cannot_publish(&topic, cause))?;
        Ok(true)
    }

    async fn publish(&mut self, messages: &[OutboxMessage]) -> Result<(), BrokerError> {
        let mut receipts = Vec::with_capacity(messages.len());
        for message in messages {
            let sent = self.publisher.send(&message.topic, outgoing::from_outbox(message)).await;
            receipts.push(sent.map_err(|cause| cannot_publish(&message.topic, cause))?);
        }
        for (message, receipt) in messages.iter().zip(receipts) {
            receipt.stored().await.map_err(|cause| cannot_publish(&message.topic, cause))?;
        }
        Ok(())
    }

    async fn close(self) -> Result<(), BrokerError> {
        self.inbox.close().await.map_err(|cause| BrokerError::new("send the last acknowledgements", cause))
    }

    fn deliveries(message: &PulsarMessage) -> u32 {
        message.deliveries()
    }

    /// Pulsar's own `Key_Shared` subscriptions choose between the two keys like this.
    fn ordering_key(message: &PulsarMessage) -> Option<&[u8]> {
        message.metadata().ordering_key.as_deref().or_else(|| crate::adapters::Message::id(message))
    }
}

impl fmt::Debug for Pulsar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pulsar").field("dead_letter_topic", &self.dead_letter_topic).finish_non_exhaustive()
    }
}
