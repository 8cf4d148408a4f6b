//! An outbox message, and how it is encoded.

use super::headers;
use crate::codec::{Reader, Writer};
use crate::error::{Error, Result};
use crate::key::Key;
use crate::limits::MAX_NAME_BYTES;
use crate::receiver::persistent_keys;

/// Set in the topic's length if a record key and headers follow the topic. Format version 1 has neither.
const HAS_METADATA: u32 = 1 << 31;

/// A message in the outbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutboxMessage {
    /// Rises in the order of commits.
    pub sequence: u64,
    /// The key for the next hop to deduplicate by. It is the same however often the message is sent.
    pub id: Key,
    /// Where it should go.
    pub topic: String,
    /// Its [record key](crate::Outgoing::key).
    pub key: Option<Vec<u8>>,
    /// The names and values of its [headers](crate::Outgoing::header), in the order given.
    pub headers: Vec<(String, String)>,
    /// Its body.
    pub payload: Vec<u8>,
}

impl OutboxMessage {
    /// A message with no record key and no headers, for an import or a test. Handlers use [`Work::send`](crate::Work::send).
    pub fn new(sequence: u64, id: Key, topic: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self { sequence, id, topic: topic.into(), key: None, headers: Vec::new(), payload: payload.into() }
    }

    /// The value of the header with this name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub(crate) fn content(&self) -> Content<'_> {
        Content { topic: &self.topic, key: self.key.as_deref(), headers: &self.headers, payload: &self.payload }
    }

    pub(crate) fn decode(sequence: u64, value: &[u8]) -> Result<Self> {
        let text = |fields: &mut Reader<'_>| Some(str::from_utf8(fields.bytes()?).ok()?.to_owned());
        let read = |mut fields: Reader<'_>| {
            let (id, topic, has_metadata) = read_front(&mut fields)?;
            let (key, headers) = match has_metadata {
                true => (fields.value()?.map(<[u8]>::to_vec), fields.list(|it| Some((text(it)?, text(it)?)))?),
                false => (None, Vec::new()),
            };
            Some(Self { key, headers, ..Self::new(sequence, id, topic, fields.0) })
        };
        read(Reader(value)).ok_or_else(persistent_keys::malformed)
    }
}

/// The topic of an encoded message.
pub(super) fn topic_in(value: &[u8]) -> Result<&str> {
    read_front(&mut Reader(value)).map(|(_, topic, _)| topic).ok_or_else(persistent_keys::malformed)
}

/// The id, the topic, and whether a record key and headers follow.
fn read_front<'a>(fields: &mut Reader<'a>) -> Option<(Key, &'a str, bool)> {
    let (id, word) = (fields.u128().filter(|&id| id != 0)?, fields.u32()?);
    let topic = str::from_utf8(fields.take((word & !HAS_METADATA) as usize)?).ok()?;
    Some((Key::from_id(id), topic, word & HAS_METADATA != 0))
}

/// The parts of a message that its sender chooses.
#[derive(Clone, Copy)]
pub(crate) struct Content<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub headers: &'a [(String, String)],
    pub payload: &'a [u8],
}

impl Content<'_> {
    /// Checks all but the payload, and returns how many bytes that adds to an encoded message.
    pub fn check_metadata(&self) -> Result<usize> {
        let key_bytes = self.key.map_or(0, <[u8]>::len);
        Error::check_limit("the topic", self.topic.len(), MAX_NAME_BYTES, "bytes")?;
        Error::check_limit("the record key", key_bytes, MAX_NAME_BYTES, "bytes")?;
        headers::check(self.headers).map(|()| self.metadata_bytes())
    }

    fn has_metadata(&self) -> bool {
        self.key.is_some() || !self.headers.is_empty()
    }

    fn metadata_bytes(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| 8 + name.len() + value.len()).sum();
        self.topic.len() + if self.has_metadata() { 8 + self.key.map_or(0, <[u8]>::len) + headers } else { 0 }
    }
}

/// A message as it is stored.
pub(crate) struct EncodedMessage(pub Vec<u8>);

impl EncodedMessage {
    pub fn new(id: Key, content: Content<'_>) -> Self {
        let mut value = Vec::with_capacity(20 + content.metadata_bytes() + content.payload.len());
        value.put_u128(id.id());
        value.put_u32(content.topic.len() as u32 | if content.has_metadata() { HAS_METADATA } else { 0 });
        value.put(content.topic.as_bytes());
        if content.has_metadata() {
            value.put_value(content.key);
            value.put_list(content.headers, |value, (name, text)| {
                value.put_bytes(name.as_bytes());
                value.put_bytes(text.as_bytes());
            });
        }
        value.put(content.payload);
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
