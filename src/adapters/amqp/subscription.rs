//! The consuming channel: taking deliveries from the queue, and acknowledging them.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicNackOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{DeliveryTag, FieldTable, ShortString};
use lapin::{Channel, ErrorKind};
use tokio::time::{Instant, timeout_at};

use super::Cause;
use super::message::AmqpMessage;
use crate::adapters::Room;

const UNREADABLE: &str = "a message has an id, another property or a header name that is not UTF-8, and lapin cannot \
    read it; fix the producer, and remove the message with the management UI or another client";

#[derive(Debug)]
pub(super) struct Subscription {
    channel: Channel,
    queue: ShortString,
    exclusive: bool,
    /// `None` until consuming starts.
    consumer: Option<Consumer>,
    /// Every message that was taken and is not yet acknowledged or requeued.
    unsettled: BTreeSet<DeliveryTag>,
}

#[derive(Debug)]
struct Consumer {
    deliveries: lapin::Consumer,
    prefetch: u16,
}

impl Subscription {
    pub fn new(channel: Channel, queue: ShortString, exclusive: bool) -> Self {
        Self { channel, queue, exclusive, consumer: None, unsettled: BTreeSet::new() }
    }

    pub fn queue(&self) -> &str {
        self.queue.as_str()
    }

    /// The prefetch, if consuming has started.
    pub fn prefetch(&self) -> Option<u16> {
        self.consumer.as_ref().map(|consumer| consumer.prefetch)
    }

    /// Starts to consume. A consumer's prefetch is fixed, so to change it, [`Self::cancel`] first.
    pub async fn start(&mut self, prefetch: u16) -> Result<(), Cause> {
        self.channel.basic_qos(prefetch, Default::default()).await.map_err(explain)?;
        let options = BasicConsumeOptions { exclusive: self.exclusive, ..Default::default() };
        let consume = self.channel.basic_consume(self.queue.clone(), "".into(), options, FieldTable::default());
        self.consumer = Some(Consumer { deliveries: consume.await.map_err(explain)?, prefetch });
        Ok(())
    }

    /// Stops consuming, and returns the messages that had arrived and were not yet taken.
    pub async fn cancel(&mut self) -> Result<Vec<AmqpMessage>, Cause> {
        let Some(Consumer { mut deliveries, .. }) = self.consumer.take() else { return Ok(Vec::new()) };
        self.channel.basic_cancel(deliveries.tag(), Default::default()).await.map_err(explain)?;
        let (mut messages, now) = (Vec::new(), Instant::now());
        while let Some(delivery) = deliveries.next().await {
            let delivery = delivery.map_err(explain)?;
            self.unsettled.insert(delivery.delivery_tag);
            messages.push(AmqpMessage::new(delivery, now));
        }
        Ok(messages)
    }

    /// Waits until `deadline` for a message, and returns those that have arrived and fit in `room`.
    pub async fn take(&mut self, mut room: Room, deadline: Instant) -> Result<Vec<AmqpMessage>, Cause> {
        let Some(Consumer { deliveries, .. }) = &mut self.consumer else { return Ok(Vec::new()) };
        let mut ready = timeout_at(deadline, deliveries.next()).await.ok();
        let (mut messages, now) = (Vec::new(), Instant::now());
        while let Some(delivery) = ready {
            let delivery = delivery.ok_or("the queue was deleted or the channel closed")?.map_err(explain)?;
            room.take(delivery.data.len());
            self.unsettled.insert(delivery.delivery_tag);
            messages.push(AmqpMessage::new(delivery, now));
            ready = if room.is_used_up() { None } else { deliveries.next().now_or_never() };
        }
        Ok(messages)
    }

    pub async fn acknowledge(&mut self, messages: &[AmqpMessage]) -> Result<(), Cause> {
        let deliveries = self.settle(messages)?;
        // One frame covers all that came before the oldest message still unsettled.
        let oldest = self.unsettled.first().copied().unwrap_or(DeliveryTag::MAX);
        let (before, after): (Vec<_>, Vec<_>) = deliveries.into_iter().partition(|it| it.delivery_tag < oldest);
        let newest = before.into_iter().max_by_key(|delivery| delivery.delivery_tag);
        let acks = newest.into_iter().map(|it| (it, true)).chain(after.into_iter().map(|it| (it, false)));
        let sent: Vec<_> = acks.map(|(it, multiple)| it.acker.ack(BasicAckOptions { multiple })).collect();
        try_join_all(sent).await.map_err(explain)?;
        Ok(())
    }

    pub async fn requeue(&mut self, messages: &[AmqpMessage]) -> Result<(), Cause> {
        for delivery in self.settle(messages)? {
            delivery.acker.nack(BasicNackOptions { requeue: true, multiple: false }).await.map_err(explain)?;
        }
        Ok(())
    }

    /// RabbitMQ then requeues whatever is unacknowledged.
    pub async fn close(self) -> Result<(), Cause> {
        self.channel.close(REPLY_SUCCESS, "stopping".into()).await.map_err(explain)
    }

    /// Marks the messages as settled. Fails if the channel that delivered one has gone: a channel that
    /// lapin recovers gives the same tags to other messages.
    fn settle<'m>(&mut self, messages: &'m [AmqpMessage]) -> Result<Vec<&'m Delivery>, Cause> {
        let deliveries: Vec<_> = messages.iter().map(AmqpMessage::delivery).collect();
        for delivery in &deliveries {
            if delivery.acker.poisoned() {
                return Err("the channel that delivered it was closed".into());
            }
            self.unsettled.remove(&delivery.delivery_tag);
        }
        Ok(deliveries)
    }
}

/// lapin closes the connection on a frame that it cannot parse, and its error names only a parser rule.
fn explain(error: lapin::Error) -> Cause {
    match error.kind() {
        ErrorKind::ParsingError(_) => UNREADABLE.into(),
        _ => error.into(),
    }
}
