//! The messages on their way from the queue to the loop, kept clear of the queue's delivery limit.
//!
//! A quorum queue counts how often each message is returned to it, and drops the message past its
//! limit: 20 by default from RabbitMQ 4.0. A channel that closes returns all that was prefetched, so a
//! consumer that keeps restarting would destroy healthy messages. A client can neither read the limit
//! nor reset the count. It can *renew* a message: publish a copy to the back of the queue, and
//! acknowledge the original. So:
//!
//! - A queue with a backlog is not consumed until the first `receive`. A run that fails earlier returns nothing.
//! - The first message is fetched alone, and so is each next one while they need renewing. Returned
//!   messages wait at the front, so a crash at this stage counts against one message only.
//! - A message that arrives after two returns is renewed before it is handled.
//! - A message is renewed instead of being returned a second time.
//!
//! One return costs a message nothing, so an ordinary restart keeps the queue's order.

use std::time::Duration;

use lapin::types::ShortString;
use tokio::time::Instant;

use super::Cause;
use super::message::AmqpMessage;
use super::publisher::{Outgoing, Publisher};
use super::subscription::Subscription;
use crate::adapters::consumer::cancel_on;
use crate::adapters::held_retries::HeldRetries;
use crate::adapters::{Message, Room};
use crate::telemetry::trace;

/// A message held for this long is given back, well within the default `consumer_timeout` of 30
/// minutes after which RabbitMQ closes the channel.
const LONGEST_HOLD: Duration = Duration::from_secs(15 * 60);

/// How long `receive` waits for a message, so that an idle consumer still relays the outbox.
const IDLE_WAIT: Duration = Duration::from_secs(1);

const RETURNS_TO_RENEW_ON_ARRIVAL: i64 = 2;

#[derive(Debug)]
pub(super) struct Inbox {
    subscription: Subscription,
    prefetch: u16,
    /// Apart from the outbox's publisher, so that a refusal on either does not close the other.
    renewer: Publisher,
    /// AMQP cannot requeue with a delay, so retries wait here.
    waiting: HeldRetries<AmqpMessage>,
}

impl Inbox {
    pub fn new(subscription: Subscription, prefetch: u16, renewer: Publisher) -> Self {
        Self { subscription, prefetch, renewer, waiting: HeldRetries::new() }
    }

    pub fn queue(&self) -> &str {
        self.subscription.queue()
    }

    /// `interrupt` ends only the wait for a message, since the other steps cannot be left half done.
    pub async fn receive(&mut self, room: Room, interrupt: impl Future) -> Result<Vec<AmqpMessage>, Cause> {
        let due = self.due_retries(room).await?;
        if !due.is_empty() {
            return Ok(due);
        }
        if self.subscription.prefetch().is_none() {
            self.subscription.start(1).await?;
        }
        let deadline = self.waiting.wait_deadline(IDLE_WAIT);
        let Some(taken) = cancel_on(interrupt, self.subscription.take(room, deadline)).await else {
            return Ok(Vec::new());
        };
        let mut messages = taken?;
        let worn: Vec<_> = messages.extract_if(.., |it| it.returns() >= RETURNS_TO_RENEW_ON_ARRIVAL).collect();
        if !worn.is_empty() {
            if !self.renew(&worn).await? {
                messages.splice(..0, worn);
            } else if messages.is_empty() {
                return Ok(messages);
            }
        }
        if self.subscription.prefetch() != Some(self.prefetch) {
            messages.extend(self.subscription.cancel().await?);
            self.subscription.start(self.prefetch).await?;
        }
        Ok(messages)
    }

    pub async fn acknowledge(&mut self, messages: &[AmqpMessage]) -> Result<(), Cause> {
        self.subscription.acknowledge(messages).await
    }

    pub fn retry(&mut self, message: AmqpMessage, delay: Duration) {
        self.waiting.hold(message, delay.min(LONGEST_HOLD));
    }

    pub async fn close(mut self) -> Result<(), Cause> {
        let mut held = self.subscription.cancel().await?;
        held.extend(self.waiting.take_all());
        self.renew_returned(held).await?;
        self.subscription.close().await
    }

    async fn due_retries(&mut self, mut room: Room) -> Result<Vec<AmqpMessage>, Cause> {
        let (now, mut due, mut held_too_long) = (Instant::now(), Vec::new(), Vec::new());
        while !room.is_used_up()
            && let Some(message) = self.waiting.pop_due(now)
        {
            if message.received() + LONGEST_HOLD <= now {
                held_too_long.push(message);
            } else {
                room.take(message.payload().len());
                due.push(message.retried());
            }
        }
        let others = self.renew_returned(held_too_long).await?;
        self.subscription.requeue(&others).await?;
        Ok(due)
    }

    /// Of messages that are about to be given back, renews those that have been returned before.
    /// Returns the others.
    async fn renew_returned(&mut self, mut messages: Vec<AmqpMessage>) -> Result<Vec<AmqpMessage>, Cause> {
        let mut returned: Vec<_> = messages.extract_if(.., |message| message.returns() > 0).collect();
        returned.sort_by_key(|message| message.delivery().delivery_tag);
        if !returned.is_empty() && !self.renew(&returned).await? {
            messages.append(&mut returned);
        }
        Ok(messages)
    }

    /// Returns `false` if the queue does not take the copies, as when it is full. That must not end the
    /// run, which would return the messages once more.
    async fn renew(&mut self, messages: &[AmqpMessage]) -> Result<bool, Cause> {
        let copies: Vec<_> = messages
            .iter()
            .map(|message| Outgoing {
                routing_key: self.subscription.queue(),
                payload: message.payload(),
                properties: message.renewal_properties(|properties| self.renewer.fits(properties)),
            })
            .collect();
        match self.renewer.publish("renew a message", &ShortString::default(), copies).await {
            Ok(()) => self.subscription.acknowledge(messages).await.map(|()| true),
            Err(_error) => {
                trace!(warn, queue = self.queue(), error = %_error, "a message stays near the queue's delivery limit");
                Ok(false)
            }
        }
    }
}
