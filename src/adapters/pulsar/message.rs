//! A Pulsar message as a [`Message`].

use std::borrow::Cow;
use std::sync::Arc;

use pulsar::proto::{MessageIdData, MessageMetadata};

use super::entries::EntryId;
use crate::adapters::Message;

pub(super) type Delivery = pulsar::consumer::Message<Vec<u8>>;

/// A message from Pulsar. Its [id](Message::id) is the message key, and its headers are its properties.
#[derive(Debug)]
pub struct PulsarMessage {
    delivery: Delivery,
    /// The key, if the producer sent it as Base64.
    binary_key: Option<Vec<u8>>,
    topic: Arc<str>,
    /// Which of the inbox's partitions it came from.
    source: usize,
    deliveries: u32,
}

impl PulsarMessage {
    /// Fails with the reason if the delivery is not a whole, readable message.
    pub(super) fn new(delivery: Delivery, topic: Arc<str>, source: usize) -> Result<Self, String> {
        let metadata = delivery.metadata();
        let flaw = if metadata.num_chunks_from_msg() > 1 {
            "is a chunk of a larger message, and the client cannot join chunks"
        } else if !metadata.encryption_keys.is_empty() {
            "is encrypted, and the client cannot decrypt it"
        } else {
            let binary_key = delivery.has_base64_encoded_key().then(|| delivery.key_bytes().ok()?).flatten();
            return Ok(Self { delivery, binary_key, topic, source, deliveries: 1 });
        };
        let MessageIdData { ledger_id, entry_id, .. } = delivery.message_id();
        Err(format!(
            "message {ledger_id}:{entry_id} {flaw}; fix the producer, save the message, and remove it with \
             `pulsar-admin topics skip`"
        ))
    }

    /// Its publish time, event time, ordering key, schema version and the like.
    pub fn metadata(&self) -> &MessageMetadata {
        self.delivery.metadata()
    }

    /// Its position in the topic. A producer's retry has another.
    pub fn position(&self) -> &MessageIdData {
        self.delivery.message_id()
    }

    pub(super) fn entry(&self) -> EntryId {
        EntryId { ledger: self.position().ledger_id, entry: self.position().entry_id }
    }

    pub(super) fn source(&self) -> usize {
        self.source
    }

    pub(super) fn deliveries(&self) -> u32 {
        self.deliveries
    }

    pub(super) fn retried(self) -> Self {
        Self { deliveries: self.deliveries.saturating_add(1), ..self }
    }
}

impl Message for PulsarMessage {
    fn payload(&self) -> &[u8] {
        &self.delivery.payload.data
    }

    fn topic(&self) -> &str {
        &self.topic
    }

    fn id(&self) -> Option<&[u8]> {
        self.binary_key.as_deref().or(self.metadata().partition_key.as_deref().map(str::as_bytes))
    }

    fn visit_headers<'a>(&'a self, visit: &mut dyn FnMut(&'a str, Cow<'a, [u8]>)) {
        for property in &self.metadata().properties {
            visit(&property.key, property.value.as_bytes().into());
        }
    }
}

#[cfg(test)]
mod tests {
    use pulsar::Payload;
    use pulsar::consumer::data::MessageData;

    use super::*;

    fn receive(metadata: MessageMetadata) -> Result<PulsarMessage, String> {
        let id = MessageIdData { ledger_id: 3, entry_id: 7, ..Default::default() };
        let payload = Payload { metadata, data: Vec::new() };
        PulsarMessage::new(Delivery::new("orders", MessageData { id, batch_size: None }, payload), "orders".into(), 0)
    }

    #[test]
    fn a_chunk_or_ciphertext_is_not_taken_for_a_message() {
        let chunk = MessageMetadata { num_chunks_from_msg: Some(2), ..Default::default() };
        assert!(receive(chunk).unwrap_err().starts_with("message 3:7 is a chunk"));
        let encrypted = MessageMetadata { encryption_keys: vec![Default::default()], ..Default::default() };
        assert!(receive(encrypted).unwrap_err().starts_with("message 3:7 is encrypted"));
        assert!(receive(MessageMetadata { num_chunks_from_msg: Some(1), ..Default::default() }).is_ok());
    }
}
