//! An SQS message as a [`Message`].

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use aws_sdk_sqs::types::{self, MessageAttributeValue, MessageSystemAttributeName};

use super::sns::Notification;
use crate::adapters::{Message, REASON_HEADER};

/// The attribute that carries a payload which SQS does not allow as a body.
pub(super) const PAYLOAD_ATTRIBUTE: &str = "Firstseen-Payload";

/// The attribute that carries, as a JSON object, the headers that SQS does not allow as attributes of their own.
pub(super) const HEADERS_ATTRIBUTE: &str = "Firstseen-Headers";

/// The body of a message whose payload is empty, since SQS needs one.
pub(super) const EMPTY_BODY: &str = "(Firstseen-Payload is empty)";

/// A message from SQS. Its headers are its message attributes. If it came in an SNS envelope, its
/// payload and headers are those that were published to SNS.
///
/// Its [id](Message::id) is the one that SQS gave it. A redelivery has the same id, but a message
/// that the producer sent twice has two.
#[derive(Debug)]
pub struct SqsMessage {
    inner: types::Message,
    queue_url: Arc<str>,
    notification: Option<Notification>,
    /// What [`HEADERS_ATTRIBUTE`] holds.
    more_headers: BTreeMap<String, String>,
}

impl SqsMessage {
    /// One of the attributes that SQS itself keeps, such as the time of sending.
    pub fn system_attribute(&self, name: &MessageSystemAttributeName) -> Option<&str> {
        Some(self.inner.attributes()?.get(name)?)
    }

    pub(super) fn new(inner: types::Message, queue_url: Arc<str>, opens_envelopes: bool) -> Self {
        // SNS puts no attributes on an envelope. A message that has some was sent by a program that
        // forwards envelopes, and those attributes are the ones that identify it.
        let is_bare = inner.message_attributes().into_iter().flatten().all(|(name, _)| name == REASON_HEADER);
        let notification = inner.body().filter(|_| opens_envelopes && is_bare).and_then(Notification::parse);
        let packed = inner.message_attributes().and_then(|all| all.get(HEADERS_ATTRIBUTE));
        let more_headers = packed.and_then(|it| serde_json::from_slice(bytes_of(it)).ok()).unwrap_or_default();
        Self { inner, queue_url, notification, more_headers }
    }

    /// The message as SQS delivered it.
    pub(super) fn inner(&self) -> &types::Message {
        &self.inner
    }
}

pub(super) fn bytes_of(value: &MessageAttributeValue) -> &[u8] {
    let binary = || value.binary_value().map(AsRef::as_ref);
    value.string_value().map(str::as_bytes).or_else(binary).unwrap_or_default()
}

impl Message for SqsMessage {
    fn payload(&self) -> &[u8] {
        if let Some(notification) = &self.notification {
            return notification.message.as_bytes();
        }
        let carried = self.inner.message_attributes().and_then(|all| all.get(PAYLOAD_ATTRIBUTE));
        match (carried, self.inner.body()) {
            (Some(_), Some(EMPTY_BODY)) => &[],
            (Some(payload), _) => bytes_of(payload),
            (None, body) => body.unwrap_or_default().as_bytes(),
        }
    }

    fn topic(&self) -> &str {
        self.queue_url.rsplit('/').next().unwrap_or_default()
    }

    fn id(&self) -> Option<&[u8]> {
        self.inner.message_id().map(str::as_bytes)
    }

    fn visit_headers<'a>(&'a self, visit: &mut dyn FnMut(&'a str, Cow<'a, [u8]>)) {
        for (name, value) in self.inner.message_attributes().into_iter().flatten() {
            visit(name, bytes_of(value).into());
        }
        for (name, value) in &self.more_headers {
            visit(name, value.as_bytes().into());
        }
        for (name, value) in self.notification.iter().flat_map(|notification| &notification.attributes) {
            visit(name, value.into());
        }
    }
}
