//! The loop's requests in AMQP 0-9-1.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, BasicNackOptions, BasicPublishOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{DeliveryTag, ShortString};
use lapin::{BasicProperties, Channel, Confirmation};
use tokio::time::{Instant, timeout_at};

use super::message::{AmqpMessage, outbox_properties};
use crate::OutboxMessage;
use crate::adapters::{Broker, BrokerError, Message, Reason, Room};

/// A message held for this long is requeued, well within the default `consumer_timeout` of 30
/// minutes after which RabbitMQ closes the channel.
const LONGEST_HOLD: Duration = Duration::from_secs(15 * 60);

/// A RabbitMQ queue for a [`Consumer`](crate::adapters::Consumer) to run on.
///
/// ```no_run
/// # async fn open(connection: lapin::Connection) -> Result<(), Box<dyn std::error::Error>> {
/// use firstseen::adapters::amqp::Amqp;
///
/// let broker = Amqp::queue("orders").dead_letter_queue("orders.dead").open(&connection).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Amqp {
    pub(super) channel: Channel,
    pub(super) deliveries: lapin::Consumer,
    /// Every message taken from `deliveries` and not yet acknowledged or requeued.
    pub(super) unsettled: BTreeSet<DeliveryTag>,
    /// AMQP cannot requeue with a delay, so retries wait here, unacknowledged, by due time.
    pub(super) waiting: BTreeMap<(Instant, DeliveryTag), AmqpMessage>,
    pub(super) publisher: Channel,
    pub(super) dead_letter_queue: Option<ShortString>,
    pub(super) outbox_exchange: ShortString,
}

impl Amqp {
    async fn due_retries(&mut self, mut room: Room) -> Result<Vec<AmqpMessage>, BrokerError> {
        let now = Instant::now();
        let mut due = Vec::new();
        while !room.is_used_up()
            && let Some(entry) = self.waiting.first_entry().filter(|entry| entry.key().0 <= now)
        {
            let ((_, tag), mut message) = entry.remove_entry();
            if now < message.received + LONGEST_HOLD {
                message.deliveries += 1;
                room.take(message.payload().len());
                due.push(message);
                continue;
            }
            message.check_channel("requeue a message")?;
            let sent = message.delivery.acker.nack(BasicNackOptions { requeue: true, multiple: false }).await;
            sent.map_err(|cause| BrokerError::new("requeue a message", cause))?;
            self.unsettled.remove(&tag);
        }
        Ok(due)
    }

    async fn publish_confirmed(
        &self,
        exchange: &ShortString,
        messages: Vec<(&str, &[u8], BasicProperties)>,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        // Without `mandatory`, RabbitMQ confirms a message that no queue took.
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let mut confirms = Vec::with_capacity(messages.len());
        for (topic, payload, properties) in messages {
            let (exchange, key) = (exchange.clone(), ShortString::try_new(topic)?);
            confirms.push(self.publisher.basic_publish(exchange, key, options, payload, properties).await?);
        }
        for confirmation in try_join_all(confirms).await? {
            match confirmation {
                Confirmation::Ack(None) => {}
                Confirmation::Ack(Some(returned)) => {
                    let key = returned.delivery.routing_key.as_str();
                    return Err(format!("no queue takes routing key {key:?}").into());
                }
                _ => return Err("the broker refused it; the queue may be full".into()),
            }
        }
        Ok(())
    }
}

impl Broker for Amqp {
    type Message = AmqpMessage;

    async fn receive(&mut self, mut room: Room) -> Result<Vec<AmqpMessage>, BrokerError> {
        let due = self.due_retries(room).await?;
        if !due.is_empty() {
            return Ok(due);
        }
        let idle = Instant::now() + Duration::from_secs(1);
        let until = self.waiting.first_key_value().map_or(idle, |((due, _), _)| idle.min(*due));
        let mut ready = timeout_at(until, self.deliveries.next()).await.ok();
        let (mut messages, received) = (Vec::new(), Instant::now());
        while let Some(delivery) = ready {
            let delivery =
                delivery.ok_or_else(|| BrokerError::new("receive", "the queue was deleted or the channel closed"))?;
            let delivery = delivery.map_err(|cause| BrokerError::new("receive", cause))?;
            room.take(delivery.data.len());
            self.unsettled.insert(delivery.delivery_tag);
            messages.push(AmqpMessage { delivery, deliveries: 1, received });
            ready = if room.is_used_up() { None } else { self.deliveries.next().now_or_never() };
        }
        Ok(messages)
    }

    async fn acknowledge(&mut self, messages: Vec<AmqpMessage>) -> Result<(), BrokerError> {
        for message in &messages {
            message.check_channel("acknowledge")?;
            self.unsettled.remove(&message.delivery.delivery_tag);
        }
        // One frame covers all that came before the oldest message still unsettled.
        let oldest = self.unsettled.first().copied().unwrap_or(DeliveryTag::MAX);
        let (before, after): (Vec<_>, Vec<_>) =
            messages.iter().map(|message| &message.delivery).partition(|d| d.delivery_tag < oldest);
        let newest = before.into_iter().max_by_key(|delivery| delivery.delivery_tag);
        let acks = newest.into_iter().map(|d| (d, true)).chain(after.into_iter().map(|d| (d, false)));
        let sent: Vec<_> = acks.map(|(d, multiple)| d.acker.ack(BasicAckOptions { multiple })).collect();
        try_join_all(sent).await.map_err(|cause| BrokerError::new("acknowledge", cause))?;
        Ok(())
    }

    async fn retry(&mut self, messages: Vec<(AmqpMessage, Duration)>) -> Result<(), BrokerError> {
        let now = Instant::now();
        for (message, delay) in messages {
            let due = now + delay.min(LONGEST_HOLD);
            self.waiting.insert((due, message.delivery.delivery_tag), message);
        }
        Ok(())
    }

    async fn dead_letter(&mut self, messages: &[(AmqpMessage, Reason)]) -> Result<bool, BrokerError> {
        let Some(queue) = &self.dead_letter_queue else { return Ok(false) };
        let copies = messages.iter().map(|(m, why)| (queue.as_str(), m.payload(), m.dead_letter_properties(why)));
        let sent = self.publish_confirmed(&ShortString::default(), copies.collect()).await;
        sent.map_err(|cause| BrokerError::new("publish a dead letter", cause))?;
        Ok(true)
    }

    async fn publish(&mut self, messages: &[OutboxMessage]) -> Result<(), BrokerError> {
        let messages = messages.iter().map(|m| (&*m.topic, &*m.payload, outbox_properties(m.id)));
        let sent = self.publish_confirmed(&self.outbox_exchange, messages.collect()).await;
        sent.map_err(|cause| BrokerError::new("publish an outbox message", cause))
    }

    /// Closing the channel requeues whatever is unacknowledged.
    async fn close(self) -> Result<(), BrokerError> {
        let closed = self.channel.close(REPLY_SUCCESS, "stopping".into()).await;
        closed.map_err(|cause| BrokerError::new("close the channel", cause))
    }

    fn deliveries(message: &AmqpMessage) -> u32 {
        message.deliveries
    }
}
