//! A JetStream message as a [`Message`].

use std::borrow::Cow;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::message::PublishMessage;
use async_nats::{HeaderMap, HeaderName, HeaderValue};

use crate::OutboxMessage;
use crate::adapters::consumer::dead_letter::{Annotation, Detail};
use crate::adapters::consumer::text_headers::text_headers;
use crate::adapters::{Message, Reason};

/// A message from JetStream. Its [id](Message::id) is the `Nats-Msg-Id` header.
#[derive(Debug)]
pub struct NatsMessage(pub(super) async_nats::jetstream::Message);

impl NatsMessage {
    /// The message's place in its stream, and how often it was delivered. `None` if its reply subject
    /// is not one of JetStream's.
    pub fn info(&self) -> Option<async_nats::jetstream::message::Info<'_>> {
        self.0.info().ok()
    }

    pub(super) fn dead_letter(&self, reason: &Reason, detail: Detail) -> PublishMessage {
        let annotation = Annotation { reason, origin: Some(("Firstseen-Subject", self.topic())) };
        // The server acts on its own headers: it would drop a copy that repeats a Nats-Msg-Id. So they
        // are renamed, and if there is no room to spare, to names of the same length.
        let prefix = if detail == Detail::Omitted { "Orig-" } else { "Firstseen-Nats-" };
        let mut headers = HeaderMap::new();
        for (name, values) in self.0.headers.iter().flat_map(HeaderMap::iter) {
            let name: &str = name.as_ref();
            let name = name.strip_prefix("Nats-").map_or_else(|| name.to_owned(), |rest| format!("{prefix}{rest}"));
            if !annotation.replaces(&name) {
                values.iter().for_each(|value| headers.append(name.as_str(), value.clone()));
            }
        }
        annotation.headers(detail).into_iter().for_each(|(name, value)| headers.insert(name, value));
        PublishMessage::build().headers(headers).payload(self.0.payload.clone())
    }
}

/// An outbox message, with its id as the `Nats-Msg-Id` too.
pub(super) fn outbox_message(message: &OutboxMessage) -> Result<PublishMessage, async_nats::Error> {
    let mut headers = HeaderMap::new();
    for (name, value) in text_headers(message) {
        headers.insert(name.parse::<HeaderName>()?, value.parse::<HeaderValue>()?);
    }
    let outgoing = PublishMessage::build().headers(headers).message_id(message.id.to_string());
    Ok(outgoing.payload(message.payload.clone().into()))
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
