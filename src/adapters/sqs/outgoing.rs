//! Dead letters and outbox messages, fitted to what SQS accepts.

use std::collections::HashMap;

use aws_sdk_sqs::error::BuildError;
use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::builders::SendMessageBatchRequestEntryBuilder;
use aws_sdk_sqs::types::{MessageAttributeValue, SendMessageBatchRequestEntry};

use super::message::{EMPTY_BODY, PAYLOAD_ATTRIBUTE, SqsMessage, bytes_of};
use crate::OutboxMessage;
use crate::adapters::{KEY_HEADER, REASON_HEADER, Reason};

const MAX_ATTRIBUTES: usize = 10;

/// A message to send, with the id by which a FIFO queue tells repeats.
pub(super) struct Outgoing {
    id: String,
    body: String,
    attributes: HashMap<String, MessageAttributeValue>,
}

impl Outgoing {
    pub fn dead_letter(message: &SqsMessage, reason: &Reason) -> Result<Self, BuildError> {
        let mut attributes = message.inner.message_attributes.clone().unwrap_or_default();
        attributes.remove(REASON_HEADER);
        let mut reason = reason.to_string();
        if attributes.len() >= MAX_ATTRIBUTES {
            // One has to make room, and moves into the reason's text.
            let spare =
                |name: &&String| *name != PAYLOAD_ATTRIBUTE && !name.to_ascii_lowercase().ends_with("idempotency-key");
            let last = attributes.keys().filter(spare).max().cloned();
            if let Some((name, value)) = last.and_then(|name| attributes.remove_entry(&name)) {
                reason += &format!("; attribute {name} was \"{}\"", bytes_of(&value).escape_ascii());
            }
        }
        attributes.insert(REASON_HEADER.into(), text(reason)?);
        Ok(Self {
            id: message.inner.message_id().unwrap_or_default().into(),
            body: message.inner.body().unwrap_or_default().into(),
            attributes,
        })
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
        if url.ends_with(".fifo") {
            // One group keeps the order of commits.
            entry.message_group_id("firstseen").message_deduplication_id(self.id)
        } else {
            entry
        }
    }
}

fn text(value: impl Into<String>) -> Result<MessageAttributeValue, BuildError> {
    MessageAttributeValue::builder().data_type("String").string_value(value).build()
}

fn allowed_in_body(c: char) -> bool {
    matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}
