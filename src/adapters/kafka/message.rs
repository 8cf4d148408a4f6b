//! A Kafka record as a [`Message`].

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};

use super::checkpoint::Landmark;
use crate::adapters::{Message, REASON_HEADER, Reason};

/// The header in which a dead letter carries its topic, partition and offset.
const ORIGIN_HEADER: &str = "Firstseen-Origin";

/// A record from Kafka. Its [id](Message::id) is the record's key, and a null value is an empty
/// payload.
#[derive(Debug)]
pub struct KafkaMessage<'a>(pub(super) BorrowedMessage<'a>);

impl<'a> KafkaMessage<'a> {
    /// The partition that it came from.
    pub fn partition(&self) -> i32 {
        self.0.partition()
    }

    /// Its offset in that partition.
    pub fn offset(&self) -> i64 {
        self.0.offset()
    }

    /// The client's own view of it.
    pub fn record(&self) -> &BorrowedMessage<'a> {
        &self.0
    }

    pub(super) fn landmark(&self) -> Landmark {
        Landmark { offset: self.offset().into(), timestamp_ms: self.0.timestamp().to_millis().unwrap_or(-1).into() }
    }

    pub(super) fn size(&self) -> usize {
        self.0.key_len() + self.0.payload_len()
    }

    pub(super) fn dead_letter_headers(&self, reason: &Reason) -> OwnedHeaders {
        let origin = format!("{}/{}/{}", self.topic(), self.partition(), self.offset());
        let own = self.0.headers().map_or_else(OwnedHeaders::new, |headers| headers.detach());
        own.insert(Header { key: REASON_HEADER, value: Some(&reason.to_string()) })
            .insert(Header { key: ORIGIN_HEADER, value: Some(&origin) })
    }
}

impl Message for KafkaMessage<'_> {
    fn payload(&self) -> &[u8] {
        self.0.payload().unwrap_or_default()
    }

    fn topic(&self) -> &str {
        self.0.topic()
    }

    fn id(&self) -> Option<&[u8]> {
        self.0.key()
    }

    fn visit_headers<'a>(&'a self, visit: &mut dyn FnMut(&'a str, Cow<'a, [u8]>)) {
        let Some(headers) = self.0.headers() else { return };
        for index in 0..headers.count() {
            // rdkafka panics on a name that is not UTF-8, and one such record would block its partition.
            let header = catch_unwind(AssertUnwindSafe(|| headers.try_get(index)));
            if let Ok(Some(Header { key, value: Some(value) })) = header {
                visit(key, Cow::Borrowed(value));
            }
        }
    }
}
