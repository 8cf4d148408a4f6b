//! Dead letters and outbox messages, fitted to what SQS accepts.

use std::collections::HashMap;

use aws_sdk_sqs::error::BuildError;
use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::builders::SendMessageBatchRequestEntryBuilder;
use aws_sdk_sqs::types::{MessageAttributeValue, SendMessageBatchRequestEntry};

use super::message::{EMPTY_BODY, PAYLOAD_ATTRIBUTE, SqsMessage, bytes_of};
use crate::OutboxMessage;
use crate::adapters::consumer::dead_letter::{Annotation, Detail};
use crate::adapters::{KEY_HEADER, Reason};

const MAX_ATTRIBUTES: usize = 10;

/// A message to send, with its deduplication id for a FIFO queue.
pub(super) struct Outgoing {
    id: String,
    body: String,
    attributes: HashMap<String, MessageAttributeValue>,
}

impl Outgoing {
    pub fn dead_letter(message: &SqsMessage, reason: &Reason, detail: Detail) -> Result<Self, BuildError> {
        let (message, annotation) = (message.inner(), Annotation { reason, origin: None });
        let mut attributes = message.message_attributes.clone().unwrap_or_default();
        attributes.retain(|name, _| !annotation.replaces(name));
        for (name, mut value) in annotation.headers(detail) {
            if attributes.len() >= MAX_ATTRIBUTES {
                value += &move_one_to_text(&mut attributes);
            }
            attributes.insert(name.into(), text(value)?);
        }
        let (id, body) = (message.message_id().unwrap_or_default(), message.body().unwrap_or_default());
        Ok(Self { id: id.into(), body: body.into(), attributes })
    }

    pub fn outbox(message: &OutboxMessage) -> Result<Self, BuildError> {
        let id = message.id.to_string();
        let mut attributes = HashMap::from([(KEY_HEADER.into(), text(&id)?)]);
        let body = match str::from_utf8(&message.payload) {
            Ok("") => {
                attributes.insert(PAYLOAD_ATTRIBUTE.into(), text("empty")?);
                EMPTY_BODY
            }
            Ok(body) if body.chars().all(allowed_in_body) => body,
            _ => {
                let binary = MessageAttributeValue::builder().data_type("Binary");
                let binary = binary.binary_value(Blob::new(&*message.payload)).build()?;
                attributes.insert(PAYLOAD_ATTRIBUTE.into(), binary);
                "(see Firstseen-Payload)"
            }
        };
        Ok(Self { id, body: body.into(), attributes })
    }

    /// A batch entry for the queue at `url`, still without its entry id.
    pub fn into_entry(self, url: &str) -> SendMessageBatchRequestEntryBuilder {
        let entry = SendMessageBatchRequestEntry::builder()
            .message_body(self.body)
            .set_message_attributes(Some(self.attributes));
        if is_fifo(url) {
            // One group keeps the order of commits.
            entry.message_group_id("firstseen").message_deduplication_id(self.id)
        } else {
            entry
        }
    }
}

pub(super) fn is_fifo(queue: &str) -> bool {
    queue.ends_with(".fifo")
}

/// Makes room for another attribute. Removes one that is neither the key nor the payload, and describes it.
fn move_one_to_text(attributes: &mut HashMap<String, MessageAttributeValue>) -> String {
    let movable =
        |name: &&String| *name != PAYLOAD_ATTRIBUTE && !name.to_ascii_lowercase().ends_with("idempotency-key");
    let last = attributes.keys().filter(movable).max().cloned();
    let Some((name, value)) = last.and_then(|name| attributes.remove_entry(&name)) else { return String::new() };
    format!("; attribute {name} was \"{}\"", bytes_of(&value).escape_ascii())
}

fn text(value: impl Into<String>) -> Result<MessageAttributeValue, BuildError> {
    MessageAttributeValue::builder().data_type("String").string_value(value).build()
}

fn allowed_in_body(c: char) -> bool {
    matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}
