//! The headers of an outbox message's record.

use rdkafka::message::{Header, OwnedHeaders};

use crate::OutboxMessage;
use crate::adapters::KEY_HEADER;

/// The message's id as its `Idempotency-Key`, and then its own headers.
pub(super) fn outbox_headers(message: &OutboxMessage) -> OwnedHeaders {
    let mut text = uuid::Uuid::encode_buffer();
    let id = &*message.id.to_uuid().hyphenated().encode_lower(&mut text);
    let own = message.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let empty = OwnedHeaders::new_with_capacity(1 + message.headers.len());
    [(KEY_HEADER, id)]
        .into_iter()
        .chain(own)
        .fold(empty, |all, (key, value)| all.insert(Header { key, value: Some(value) }))
}
