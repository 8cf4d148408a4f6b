//! An outbox message, and how it is encoded.

use crate::codec::{Reader, Writer};
use crate::commit::Change;
use crate::error::Result;
use crate::key::Key;
use crate::receiver::persistent_keys;

/// A message in the outbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutboxMessage {
    /// Rises in the order of commits.
    pub sequence: u64,
    /// The key to give the next hop. It is the same however often the message is sent.
    pub id: Key,
    /// Where it should go.
    pub topic: String,
    /// Its body.
    pub payload: Vec<u8>,
}

impl OutboxMessage {
    pub(crate) fn decode(sequence: u64, value: &[u8]) -> Result<Self> {
        let read = |mut fields: Reader<'_>| {
            let id = Key::from_id(fields.u128().filter(|&id| id != 0)?);
            let topic = str::from_utf8(fields.bytes()?).ok()?.to_owned();
            Some(Self { sequence, id, topic, payload: fields.0.to_vec() })
        };
        read(Reader(value)).ok_or_else(persistent_keys::malformed)
    }
}

/// A message as it is stored.
pub(crate) struct EncodedMessage(pub Vec<u8>);

impl EncodedMessage {
    pub fn new(id: Key, topic: &str, payload: &[u8]) -> Self {
        let mut value = Vec::with_capacity(20 + topic.len() + payload.len());
        value.put_u128(id.id());
        value.put_bytes(topic.as_bytes());
        value.put(payload);
        Self(value)
    }

    /// The id of a handler's message number `index`. It is no UUIDv7: the message may wait for longer than the
    /// next hop's retention, and would be `Expired` there.
    pub fn id_for(cause: Key, index: u32) -> Key {
        let mut input = *b"firstseen.outbox................####";
        input[16..32].copy_from_slice(cause.to_uuid().as_bytes());
        input[32..].copy_from_slice(&index.to_be_bytes());
        Key::of_payload(input)
    }
}

/// The changes that remove these messages.
pub(super) fn tombstones<'a>(messages: impl IntoIterator<Item = &'a OutboxMessage>) -> Vec<u8> {
    let mut changes = Vec::new();
    messages
        .into_iter()
        .for_each(|it| Change::put_persistent(&mut changes, &persistent_keys::outbox(it.sequence), None));
    changes
}
