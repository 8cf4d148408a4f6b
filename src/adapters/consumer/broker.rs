//! What the loop needs from a broker.

use std::time::Duration;

use super::error::BrokerError;
use super::message::Message;
use super::reason::Reason;
use super::room::Room;
use super::shutdown::cancel_on;
use crate::OutboxMessage;

/// A source of messages that delivers each one again until it is acknowledged.
///
/// The adapters implement this; implement it to run a [`Consumer`](super::Consumer) on another
/// broker. A list of messages may be empty. An error from any method ends the consumer's run, unless
/// it is [`BrokerError::paused`].
pub trait Broker {
    /// The messages it delivers.
    type Message: Message;

    /// Waits for messages, and returns those that have arrived and fit in `room`, which may be none.
    ///
    /// The future is dropped at shutdown, and no message may be lost by that.
    fn receive(&mut self, room: Room) -> impl Future<Output = Result<Vec<Self::Message>, BrokerError>> + Send;

    /// Like [`Self::receive`], but returns soon after `interrupt` is ready, with no messages if none have come.
    ///
    /// A consumer with [`concurrency`](super::Consumer::concurrency) or [`group_by`](super::Consumer::group_by) calls
    /// this instead, while its handlers run, and interrupts it to acknowledge. The default drops the future of
    /// `receive`. Override it if that could delay or reorder a message.
    fn receive_until(
        &mut self,
        room: Room,
        interrupt: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = Result<Vec<Self::Message>, BrokerError>> + Send {
        let receive = self.receive(room);
        async move { cancel_on(interrupt, receive).await.unwrap_or_else(|| Ok(Vec::new())) }
    }

    /// Tells the broker that these messages are finished.
    fn acknowledge(&mut self, messages: Vec<Self::Message>) -> impl Future<Output = Result<(), BrokerError>> + Send;

    /// Arranges for each message to be delivered again after its delay.
    fn retry(
        &mut self,
        messages: Vec<(Self::Message, Duration)>,
    ) -> impl Future<Output = Result<(), BrokerError>> + Send;

    /// How often to call [`Self::extend_deadlines`], for a broker that delivers a message again after a time.
    fn extension_interval(&self) -> Option<Duration> {
        None
    }

    /// Asks for more time for the messages that were received, and have not been acknowledged or handed back.
    fn extend_deadlines(&mut self) -> impl Future<Output = Result<(), BrokerError>> + Send {
        async { Ok(()) }
    }

    /// Copies messages to the dead-letter destination, and waits until the broker has them all.
    /// Returns `false` if there is no such destination.
    fn dead_letter(
        &mut self,
        messages: &[(Self::Message, Reason)],
    ) -> impl Future<Output = Result<bool, BrokerError>> + Send;

    /// Publishes outbox messages in order, and waits until the broker has them all.
    fn publish(&mut self, messages: &[OutboxMessage]) -> impl Future<Output = Result<(), BrokerError>> + Send;

    /// Sends any acknowledgements that are still buffered, and gives back the messages that were
    /// fetched ahead.
    fn close(self) -> impl Future<Output = Result<(), BrokerError>> + Send;

    /// How many times this message has been delivered, this time included.
    fn deliveries(message: &Self::Message) -> u32;

    /// The group within which the broker keeps messages in order, even across retries. When a message
    /// is to be retried, the later ones of its group go back with it, unhandled and with no delay.
    fn group(_message: &Self::Message) -> Option<&str> {
        None
    }

    /// A key whose messages the broker delivers in order, though not across retries. A consumer with
    /// [`concurrency`](super::Consumer::concurrency) handles them one at a time, and holds their retries itself.
    fn ordering_key(_message: &Self::Message) -> Option<&[u8]> {
        None
    }
}
