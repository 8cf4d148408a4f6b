//! The loop's requests in AMQP 0-9-1.

use std::future::pending;
use std::time::Duration;

use lapin::types::ShortString;

use super::Cause;
use super::alarm::{self, AlarmWatch, CONSUMER_BLOCKED};
use super::inbox::Inbox;
use super::message::{AmqpMessage, outbox_properties};
use super::publisher::{Outgoing, Publisher};
use crate::OutboxMessage;
use crate::adapters::{Broker, BrokerError, Message, Reason, Room};

/// A RabbitMQ queue for a [`Consumer`](crate::adapters::Consumer) to run on.
///
/// ```no_run
/// # async fn open() -> Result<(), Box<dyn std::error::Error>> {
/// use firstseen::adapters::amqp::Amqp;
///
/// let broker = Amqp::queue("orders").dead_letter_queue("orders.dead");
/// let broker = broker.connect("amqp://localhost:5672/%2f").await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Amqp {
    inbox: Inbox,
    /// Watches the connection that `inbox` consumes on.
    alarm: AlarmWatch,
    publisher: Publisher,
    destinations: Destinations,
}

#[derive(Debug)]
pub(super) struct Destinations {
    pub dead_letter_queue: Option<ShortString>,
    pub outbox_exchange: ShortString,
}

impl Amqp {
    pub(super) fn new(inbox: Inbox, alarm: AlarmWatch, publisher: Publisher, destinations: Destinations) -> Self {
        Self { inbox, alarm, publisher, destinations }
    }
}

impl Broker for Amqp {
    type Message = AmqpMessage;

    async fn receive(&mut self, room: Room) -> Result<Vec<AmqpMessage>, BrokerError> {
        self.receive_until(room, pending()).await
    }

    async fn receive_until(
        &mut self,
        room: Room,
        interrupt: impl Future<Output = ()> + Send,
    ) -> Result<Vec<AmqpMessage>, BrokerError> {
        let received = self.alarm.unless_blocked(alarm::PATIENCE, self.inbox.receive(room, interrupt)).await;
        let received = received.unwrap_or_else(|| Err(CONSUMER_BLOCKED.into()));
        received.map_err(|cause| BrokerError::new(format!("receive from queue {:?}", self.inbox.queue()), cause))
    }

    async fn acknowledge(&mut self, messages: Vec<AmqpMessage>) -> Result<(), BrokerError> {
        let sent = self.alarm.unless_blocked(alarm::PATIENCE, self.inbox.acknowledge(&messages)).await;
        sent.unwrap_or_else(|| Err(CONSUMER_BLOCKED.into())).map_err(|cause| BrokerError::new("acknowledge", cause))
    }

    async fn retry(&mut self, messages: Vec<(AmqpMessage, Duration)>) -> Result<(), BrokerError> {
        messages.into_iter().for_each(|(message, delay)| self.inbox.retry(message, delay));
        Ok(())
    }

    async fn dead_letter(&mut self, messages: &[(AmqpMessage, Reason)]) -> Result<bool, BrokerError> {
        let Some(queue) = &self.destinations.dead_letter_queue else { return Ok(false) };
        let copies = messages.iter().map(|(message, reason)| {
            let properties = message.dead_letter_properties(reason, |it| self.publisher.fits(it));
            Outgoing { routing_key: queue.as_str(), payload: message.payload(), properties }
        });
        let copies = copies.collect();
        self.publisher.publish("publish a dead letter", &ShortString::default(), copies).await?;
        Ok(true)
    }

    async fn publish(&mut self, messages: &[OutboxMessage]) -> Result<(), BrokerError> {
        let action = "publish an outbox message";
        let outgoing = messages.iter().map(|message| {
            let properties = outbox_properties(message)?;
            // RabbitMQ would close the whole connection.
            if !self.publisher.fits(&properties) {
                return Err(format!("the headers of {} do not fit in the connection's frame_max", message.id).into());
            }
            Ok(Outgoing { routing_key: &message.topic, payload: &message.payload, properties })
        });
        let outgoing = outgoing.collect::<Result<_, Cause>>().map_err(|cause| BrokerError::new(action, cause))?;
        self.publisher.publish(action, &self.destinations.outbox_exchange, outgoing).await
    }

    async fn close(mut self) -> Result<(), BrokerError> {
        let closed = self.alarm.unless_blocked(Duration::ZERO, self.inbox.close()).await;
        let closed = closed.unwrap_or_else(|| Err(CONSUMER_BLOCKED.into()));
        closed.map_err(|cause| BrokerError::new("close the channel", cause))
    }

    fn deliveries(message: &AmqpMessage) -> u32 {
        message.deliveries()
    }
}
