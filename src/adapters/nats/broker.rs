//! The loop's requests in JetStream's terms.

use std::error::Error;
use std::fmt;
use std::future::pending;
use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, AckKind, Context, ErrorCode};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::message::{NatsMessage, outbox_message};
use super::pulls::Pulls;
use super::unreadable::UnreadableSearch;
use crate::OutboxMessage;
use crate::adapters::consumer::cancel_on;
use crate::adapters::consumer::dead_letter::Detail;
use crate::adapters::deadlines::Deadlines;
use crate::adapters::{Broker, BrokerError, Message, Reason, Room};

/// Limits the last flush, which would otherwise wait for as long as the client is reconnecting.
const FLUSH_TIME: Duration = Duration::from_secs(5);

/// The server adds a delay to the current time in 64-bit nanoseconds, which must not overflow.
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 86_400);

/// A JetStream pull consumer for a [`Consumer`](crate::adapters::Consumer) to run on.
///
/// ```no_run
/// # async fn open(client: async_nats::Client) -> Result<(), Box<dyn std::error::Error>> {
/// use firstseen::adapters::nats::Nats;
///
/// let jetstream = async_nats::jetstream::new(client);
/// let broker = Nats::consumer("ORDERS", "billing").dead_letter_subject("dead.orders");
/// let broker = broker.open(&jetstream).await?;
/// # Ok(()) }
/// ```
pub struct Nats {
    jetstream: Context,
    pulls: Pulls,
    /// By reply subject.
    deadlines: Deadlines,
    unreadable: UnreadableSearch,
    dead_letter_subject: Option<String>,
}

impl Nats {
    pub(super) async fn new(
        jetstream: &Context,
        consumer: PullConsumer,
        dead_letter_subject: Option<String>,
    ) -> Result<Self, async_nats::Error> {
        let unreadable = UnreadableSearch::new(jetstream.clone(), consumer.cached_info());
        let config = &consumer.cached_info().config;
        let deadlines = Deadlines::new(config.backoff.iter().copied().fold(config.ack_wait, Duration::min));
        let pulls = Pulls::new(jetstream.clone(), consumer).await?;
        Ok(Self { jetstream: jetstream.clone(), pulls, deadlines, unreadable, dead_letter_subject })
    }

    /// Stores a copy of `message`, with as much of the reason as the size limits leave room for.
    async fn store_dead_letter(
        &self,
        subject: &str,
        message: &NatsMessage,
        reason: &Reason,
    ) -> Result<(), PublishError> {
        let mut stored = Ok(());
        for detail in Detail::DESCENDING {
            let copy = message.dead_letter(reason, detail);
            stored = async { self.jetstream.send_publish(subject.to_owned(), copy).await?.await.map(drop) }.await;
            if !stored.as_ref().is_err_and(is_too_large) {
                break;
            }
        }
        stored
    }

    /// Publishes each message to its subject, in order, and waits until streams have stored them all.
    async fn store(&self, messages: Vec<(String, PublishMessage)>) -> Result<(), BrokerError> {
        let receipts = stream::iter(messages).then(|(subject, message)| async move {
            let action = format!("publish to {subject:?}");
            match self.jetstream.send_publish(subject, message).await {
                Ok(receipt) => Ok((action, receipt)),
                Err(cause) => Err(BrokerError::new(action, cause)),
            }
        });
        // The context limits unread receipts, so a publish may be waiting for the earlier ones to be read.
        let stored = receipts.try_for_each_concurrent(None, |(action, receipt)| async {
            receipt.await.map(drop).map_err(|cause| BrokerError::new(action, cause))
        });
        stored.await
    }
}

/// Whether the server's `max_payload`, the stream's `max_msg_size` or the limit on headers refused it.
fn is_too_large(error: &PublishError) -> bool {
    let code = error.source().and_then(|cause| cause.downcast_ref()).map(jetstream::Error::error_code);
    error.kind() == PublishErrorKind::MaxPayloadExceeded
        || matches!(code, Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM | ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM))
}

impl Broker for Nats {
    type Message = NatsMessage;

    async fn receive(&mut self, room: Room) -> Result<Vec<NatsMessage>, BrokerError> {
        self.receive_until(room, pending()).await
    }

    async fn receive_until(
        &mut self,
        room: Room,
        interrupt: impl Future<Output = ()> + Send,
    ) -> Result<Vec<NatsMessage>, BrokerError> {
        if let Some(unreadable) = self.unreadable.after_reconnection(self.pulls.last_sequence()).await {
            return Err(BrokerError::new("receive", unreadable));
        }
        let messages = cancel_on(interrupt, self.pulls.next(room)).await.transpose();
        let messages = messages.map_err(|cause| BrokerError::new("receive", cause))?.unwrap_or_default();
        self.deadlines.add(messages.iter().filter_map(|message| message.reply.as_deref()));
        Ok(messages.into_iter().map(NatsMessage).collect())
    }

    async fn acknowledge(&mut self, messages: Vec<NatsMessage>) -> Result<(), BrokerError> {
        for message in messages {
            self.deadlines.remove(message.0.reply.as_deref());
            message.0.ack().await.map_err(|cause| BrokerError::new("acknowledge", cause))?;
        }
        Ok(())
    }

    async fn retry(&mut self, messages: Vec<(NatsMessage, Duration)>) -> Result<(), BrokerError> {
        for (message, delay) in messages {
            self.deadlines.remove(message.0.reply.as_deref());
            let delay = (!delay.is_zero()).then_some(delay.min(LONGEST_DELAY));
            let sent = message.0.ack_with(AckKind::Nak(delay)).await;
            sent.map_err(|cause| BrokerError::new("hand a message back", cause))?;
        }
        Ok(())
    }

    fn extension_interval(&self) -> Option<Duration> {
        self.deadlines.interval()
    }

    async fn extend_deadlines(&mut self) -> Result<(), BrokerError> {
        let client = self.jetstream.client();
        for reply in self.deadlines.take_due() {
            let sent = client.publish(reply, AckKind::Progress.into()).await;
            sent.map_err(|cause| BrokerError::new("ask for more time", cause))?;
        }
        Ok(())
    }

    async fn dead_letter(&mut self, messages: &[(NatsMessage, Reason)]) -> Result<bool, BrokerError> {
        let Some(subject) = &self.dead_letter_subject else { return Ok(false) };
        if messages.iter().any(|(message, _)| message.topic() == subject) {
            return Err(BrokerError::new(format!("publish to {subject:?}"), "the consumer reads its own dead letters"));
        }
        let copies: Vec<_> = messages.iter().map(|(it, reason)| self.store_dead_letter(subject, it, reason)).collect();
        try_join_all(copies).await.map_err(|cause| BrokerError::new(format!("publish to {subject:?}"), cause))?;
        Ok(true)
    }

    async fn publish(&mut self, messages: &[OutboxMessage]) -> Result<(), BrokerError> {
        let outgoing = messages.iter().map(|message| match outbox_message(message) {
            Ok(outgoing) => Ok((message.topic.clone(), outgoing)),
            Err(cause) => Err(BrokerError::new(format!("publish to {:?}", message.topic), cause)),
        });
        self.store(outgoing.collect::<Result<_, _>>()?).await
    }

    async fn close(self) -> Result<(), BrokerError> {
        let flushed = timeout(FLUSH_TIME, async {
            for message in self.pulls.finish().await {
                message.ack_with(AckKind::Nak(None)).await?;
            }
            Ok::<_, async_nats::Error>(self.jetstream.client().flush().await?)
        });
        let flushed = flushed.await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        flushed.map_err(|cause| BrokerError::new("send the last acknowledgements", cause))
    }

    fn deliveries(message: &NatsMessage) -> u32 {
        message.info().map_or(1, |info| info.delivered.try_into().unwrap_or(u32::MAX))
    }
}

impl fmt::Debug for Nats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nats").field("dead_letter_subject", &self.dead_letter_subject).finish_non_exhaustive()
    }
}
