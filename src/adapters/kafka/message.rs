//! A Kafka record as a [`Message`].
//!
//! The client makes five allocations for a record, and a batch of those outgrows the processor's
//! caches. So each record is copied at once, into a block that it shares with its neighbours.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, iter};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::{Message as _, Timestamp};

use super::client::remove_header;
use crate::adapters::consumer::dead_letter::{Annotation, Detail};
use crate::adapters::{Message, REASON_HEADER, Reason};

/// The header in which a dead letter carries its topic, partition and offset.
const ORIGIN_HEADER: &str = "Firstseen-Origin";

/// The header that marks a dead letter which an operator has sent again.
const REDRIVE_HEADER: &str = "Firstseen-Redrive";

/// The last header of a record in the re-routing topic. It holds the [`Original`].
const REROUTED_HEADER: &str = "Firstseen-Rerouted";

/// A copy of a record gets these headers anew, or not at all.
const OWN_HEADERS: [&str; 3] = [REASON_HEADER, ORIGIN_HEADER, REDRIVE_HEADER];

/// At least what Kafka adds to a record's fields and two more headers, in a batch of its own.
const FRAMING_BYTES: usize = 100;

const BLOCK_BYTES: usize = 64 << 10;

/// A record from Kafka. Its [id](Message::id) is the record's key, and a null value is an empty
/// payload.
pub struct KafkaMessage {
    partition: i32,
    offset: i64,
    timestamp: Timestamp,
    /// The key, the value, the topic, and each header's name and value.
    fields: Bytes,
    /// The headers that a copy keeps, if `fields` lacks one because its name is not UTF-8.
    raw_headers: Option<OwnedHeaders>,
    is_redriven: bool,
    /// Which of the consumer's inputs it was read from.
    input: u16,
    /// Its offset there. That is `offset`, unless it was re-routed.
    position: i64,
}

/// What a re-routed record's copy lacks of the original.
struct Original<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: Timestamp,
}

impl<'a> Original<'a> {
    fn text(&self) -> String {
        let Self { topic, partition, offset, timestamp } = self;
        let (kind, ms) = match *timestamp {
            Timestamp::NotAvailable => ("none", -1),
            Timestamp::CreateTime(ms) => ("create", ms),
            Timestamp::LogAppendTime(ms) => ("append", ms),
        };
        format!("{topic}/{partition}/{offset}/{kind}/{ms}")
    }

    fn in_copy(record: &'a BorrowedMessage<'_>) -> Option<Self> {
        let headers = record.headers()?;
        let last = header_at(headers, headers.count().checked_sub(1)?).filter(|it| it.key == REROUTED_HEADER)?;
        let mut parts = str::from_utf8(last.value?).ok()?.split('/');
        let (topic, partition, offset) = (parts.next()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let timestamp = match (parts.next()?, parts.next()?.parse().ok()?) {
            ("create", ms) => Timestamp::CreateTime(ms),
            ("append", ms) => Timestamp::LogAppendTime(ms),
            _ => Timestamp::NotAvailable,
        };
        Some(Self { topic, partition, offset, timestamp })
    }
}

/// `None` if its name is not UTF-8. rdkafka panics on that, and one such record would block its partition.
fn header_at(headers: &BorrowedHeaders, index: usize) -> Option<Header<'_, &[u8]>> {
    catch_unwind(AssertUnwindSafe(|| headers.get(index))).ok()
}

impl KafkaMessage {
    /// The partition that it came from.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Its offset in that partition.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// When it was made, or when the broker appended it.
    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    /// The record's value, or `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.fields().nth(1).flatten()
    }

    /// Copies a record of `topic` to the end of `block`, which is replaced when it is full.
    pub(super) fn copy(record: BorrowedMessage<'_>, topic: &str, block: &mut BytesMut) -> Self {
        Self::copy_input(record, topic, 0, false, block)
    }

    /// [`Self::copy`], for one of an owner's inputs. A record that `is_rerouted` becomes the original again.
    pub(super) fn copy_input(
        mut record: BorrowedMessage<'_>,
        topic: &str,
        input: u16,
        is_rerouted: bool,
        block: &mut BytesMut,
    ) -> Self {
        let (position, original) = (record.offset(), is_rerouted.then(|| Original::in_copy(&record)).flatten());
        let is_copy = original.is_some();
        let Original { topic, partition, offset, timestamp } = original.unwrap_or_else(|| Original {
            topic,
            partition: record.partition(),
            offset: position,
            timestamp: record.timestamp(),
        });
        let mut put = |field: Option<&[u8]>| {
            let bytes = field.unwrap_or_default();
            if block.capacity() - block.len() < size_of::<i32>() + bytes.len() {
                block.reserve(BLOCK_BYTES + bytes.len());
            }
            block.put_i32_ne(field.map_or(-1, |_| bytes.len() as i32));
            block.extend_from_slice(bytes);
        };
        put(record.key());
        put(record.payload());
        put(Some(topic.as_bytes()));
        let (mut has_unreadable_name, mut is_redriven) = (false, false);
        if let Some(headers) = record.headers() {
            for index in 0..headers.count() - usize::from(is_copy) {
                match header_at(headers, index) {
                    Some(Header { key, value }) => {
                        is_redriven |= key == REDRIVE_HEADER;
                        [Some(key.as_bytes()), value].into_iter().for_each(&mut put);
                    }
                    None => has_unreadable_name = true,
                }
            }
        }
        let mut raw_headers = None;
        if has_unreadable_name {
            OWN_HEADERS
                .into_iter()
                .chain(is_copy.then_some(REROUTED_HEADER))
                .for_each(|name| remove_header(&mut record, name));
            raw_headers = record.headers().map(BorrowedHeaders::detach);
        }
        Self { partition, offset, timestamp, fields: block.split().freeze(), raw_headers, is_redriven, input, position }
    }

    /// The index of the input that it was read from.
    pub(super) fn input(&self) -> usize {
        self.input.into()
    }

    /// Its offset in that input.
    pub(super) fn position(&self) -> i64 {
        self.position
    }

    /// Gives it memory of its own. One that may outlast its neighbours would otherwise keep their whole block.
    pub(super) fn leave_block(&mut self) {
        self.fields = Bytes::copy_from_slice(&self.fields);
    }

    pub(super) fn size(&self) -> usize {
        self.fields.len()
    }

    pub(super) fn is_redriven(&self) -> bool {
        self.is_redriven
    }

    /// The topic and partition that a dead letter came from, unless it had no room to say so.
    pub(super) fn origin(&self) -> Option<(&str, i32)> {
        let origin = self.headers().filter(|header| header.key == ORIGIN_HEADER).last()?.value?;
        let mut parts = str::from_utf8(origin).ok()?.split('/');
        Some((parts.next()?, parts.next()?.parse().ok()?))
    }

    /// The headers of this dead letter when it is sent to its topic again.
    pub(super) fn redrive_headers(&self) -> OwnedHeaders {
        self.kept_headers().insert(Header { key: REDRIVE_HEADER, value: None::<&[u8]> })
    }

    /// The headers of this message's copy in the re-routing topic.
    pub(super) fn rerouted_headers(&self) -> OwnedHeaders {
        let headers = match &self.raw_headers {
            None => self.headers().fold(OwnedHeaders::new(), OwnedHeaders::insert),
            Some(_) if self.is_redriven => self.redrive_headers(),
            Some(raw) => raw.clone(),
        };
        let &Self { partition, offset, timestamp, .. } = self;
        let original = Original { topic: self.topic(), partition, offset, timestamp };
        headers.insert(Header { key: REROUTED_HEADER, value: Some(&original.text()) })
    }

    /// The headers of this message as a dead letter, for a topic that takes records of up to `max_bytes`.
    pub(super) fn dead_letter_headers(&self, reason: &Reason, max_bytes: usize) -> OwnedHeaders {
        let origin = format!("{}/{}/{}", self.topic(), self.partition, self.offset);
        let annotation = Annotation { reason, origin: Some((ORIGIN_HEADER, &origin)) };

        let bytes = self.size() - self.topic().len();
        let fits = |added: &Vec<(&str, String)>| {
            let added_bytes: usize = added.iter().map(|(name, value)| name.len() + value.len()).sum();
            added.is_empty() || bytes + FRAMING_BYTES + added_bytes <= max_bytes
        };
        // A record above the limit reached its topic compressed, and a few headers then make no difference.
        let mut choices = Detail::DESCENDING.into_iter().map(|detail| annotation.headers(detail));
        let added = choices.find(|added| bytes > max_bytes || fits(added)).unwrap_or_default();
        added
            .iter()
            .fold(self.kept_headers(), |headers, (key, value)| headers.insert(Header { key, value: Some(value) }))
    }

    fn kept_headers(&self) -> OwnedHeaders {
        let kept = self.headers().filter(|header| !OWN_HEADERS.iter().any(|own| own.eq_ignore_ascii_case(header.key)));
        self.raw_headers.clone().unwrap_or_else(|| kept.fold(OwnedHeaders::new(), OwnedHeaders::insert))
    }

    fn fields(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut rest = &self.fields[..];
        iter::from_fn(move || {
            let length = usize::try_from(rest.try_get_i32_ne().ok()?).ok();
            Some(length.and_then(|length| rest.split_off(..length)))
        })
    }

    fn headers(&self) -> impl Iterator<Item = Header<'_, &[u8]>> {
        let mut fields = self.fields().skip(3);
        iter::from_fn(move || Some(Header { key: str::from_utf8(fields.next()??).ok()?, value: fields.next()? }))
    }
}

impl Message for KafkaMessage {
    fn payload(&self) -> &[u8] {
        self.value().unwrap_or_default()
    }

    fn is_tombstone(&self) -> bool {
        self.value().is_none()
    }

    fn topic(&self) -> &str {
        self.fields().nth(2).flatten().and_then(|topic| str::from_utf8(topic).ok()).expect("it was copied from text")
    }

    fn id(&self) -> Option<&[u8]> {
        self.fields().next().flatten()
    }

    fn visit_headers<'a>(&'a self, visit: &mut dyn FnMut(&'a str, Cow<'a, [u8]>)) {
        for Header { key, value } in self.headers() {
            value.inspect(|&value| visit(key, Cow::Borrowed(value)));
        }
    }
}

impl fmt::Debug for KafkaMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KafkaMessage({}/{}/{})", self.topic(), self.partition, self.offset)
    }
}
