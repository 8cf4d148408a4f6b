//! A JetStream message as a [`Message`].

use std::borrow::Cow;

use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;

use crate::adapters::{Message, REASON_HEADER, Reason};

/// A message from JetStream. Its [id](Message::id) is the `Nats-Msg-Id` header.
#[derive(Debug)]
pub struct NatsMessage(pub(super) async_nats::jetstream::Message);

impl NatsMessage {
    /// The message's place in its stream, and how often it was delivered. `None` if its reply subject
    /// is not one of JetStream's.
    pub fn info(&self) -> Option<async_nats::jetstream::message::Info<'_>> {
        self.0.info().ok()
    }

    /// The headers of this message's dead letter.
    pub(super) fn dead_letter_headers(&self, reason: &Reason) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (name, values) in self.0.headers.iter().flat_map(HeaderMap::iter) {
            // The server acts on its own headers: it would drop a copy that repeats a Nats-Msg-Id.
            let name = match name.to_string() {
                name if name.starts_with("Nats-") => format!("Firstseen-{name}"),
                name => name,
            };
            for value in values {
                headers.append(name.as_str(), value.clone());
            }
        }
        headers.insert(REASON_HEADER, reason.to_string());
        headers.insert("Firstseen-Subject", self.topic());
        headers
    }
}

impl Message for NatsMessage {
    fn payload(&self) -> &[u8] {
        &self.0.payload
    }

    fn topic(&self) -> &str {
        &self.0.subject
    }

    fn id(&self) -> Option<&[u8]> {
        Some(self.0.headers.as_ref()?.get(NATS_MESSAGE_ID)?.as_ref())
    }

    fn visit_headers<'a>(&'a self, visit: &mut dyn FnMut(&'a str, Cow<'a, [u8]>)) {
        for (name, values) in self.0.headers.iter().flat_map(HeaderMap::iter) {
            for value in values {
                visit(name.as_ref(), Cow::Borrowed(value.as_ref()));
            }
        }
    }
}
