//! A message that a handler is about to queue.

use super::message::Content;

/// A message with a record key or headers, for [`Work::send_message`](crate::Work::send_message).
///
/// ```
/// use firstseen::{Key, Outgoing};
///
/// # let dir = tempfile::tempdir()?;
/// # let store = firstseen::Store::open(&dir)?;
/// let outcome = store.process(Key::new("order-42")?, None, |work| {
///     work.send_message(Outgoing::new("orders", "two coffees").key("alice").header("ce_type", "order.placed"))?;
///     Ok("accepted")
/// })?;
/// assert_eq!(store.outbox().read(1)?[0].header("ce_type"), Some("order.placed"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "pass it to `Work::send_message`"]
pub struct Outgoing<P> {
    topic: String,
    payload: P,
    key: Option<Vec<u8>>,
    headers: Vec<(String, String)>,
}

impl<P: AsRef<[u8]>> Outgoing<P> {
    /// A message with no record key and no headers.
    pub fn new(topic: impl Into<String>, payload: P) -> Self {
        Self { topic: topic.into(), payload, key: None, headers: Vec::new() }
    }

    /// Sets the record key, which chooses the Kafka or Pulsar partition, or the group on an SQS FIFO queue.
    /// It names what the message is about, such as an account, and plays no part in deduplication.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.key = Some(key.as_ref().to_vec());
        self
    }

    /// Adds a header.
    ///
    /// So that every broker can carry it, a name is up to 255 ASCII letters, digits, `-` and `_`, with single dots
    /// between them, and is used once, in any letter case. A value has no control characters. Names that firstseen or
    /// a broker acts on are reserved, such as `Idempotency-Key`, `Nats-Rollup` and RabbitMQ's `CC`.
    /// [`Work::send_message`](crate::Work::send_message) checks all this.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub(crate) fn content(&self) -> Content<'_> {
        Content { topic: &self.topic, key: self.key.as_deref(), headers: &self.headers, payload: self.payload.as_ref() }
    }
}
