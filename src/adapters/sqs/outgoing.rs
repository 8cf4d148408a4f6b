//! Dead letters and outbox messages, fitted to what SQS accepts.

use std::collections::HashMap;

use aws_sdk_sqs::error::BuildError;
use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::builders::SendMessageBatchRequestEntryBuilder;
use aws_sdk_sqs::types::{MessageAttributeValue, SendMessageBatchRequestEntry};

use super::message::{EMPTY_BODY, HEADERS_ATTRIBUTE, PAYLOAD_ATTRIBUTE, SqsMessage, bytes_of};
use crate::adapters::Reason;
use crate::adapters::consumer::dead_letter::{Annotation, Detail};
use crate::adapters::consumer::text_headers::text_headers;
use crate::{Fingerprint, OutboxMessage};

const MAX_ATTRIBUTES: usize = 10;
const MAX_GROUP_BYTES: usize = 128;

/// The FIFO group of messages without a record key. One group keeps the order of commits.
const DEFAULT_GROUP: &str = "firstseen";

/// A message to send, with its deduplication id and group for a FIFO queue.
pub(super) struct Outgoing {
    id: String,
    group: String,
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
        Ok(Self { id: id.into(), group: DEFAULT_GROUP.into(), body: body.into(), attributes })
    }

    pub fn outbox(message: &OutboxMessage) -> Result<Self, BuildError> {
        let mut attributes = HashMap::new();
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
        add_headers(message, &mut attributes)?;
        let group = message.key.as_deref().map_or_else(|| DEFAULT_GROUP.into(), group_of);
        Ok(Self { id: message.id.to_string(), group, body: body.into(), attributes })
    }

    /// An upper bound on what a message's payload, record key and headers take, however they are escaped.
    pub fn most_bytes(message: &OutboxMessage) -> usize {
        let headers = message.headers.iter().map(|(name, value)| name.len() + 2 * value.len() + 8);
        message.payload.len() + 3 * message.key.as_ref().map_or(0, Vec::len) + headers.sum::<usize>()
    }

    /// A batch entry for the queue at `url`, still without its entry id.
    pub fn into_entry(self, url: &str) -> SendMessageBatchRequestEntryBuilder {
        let entry = SendMessageBatchRequestEntry::builder()
            .message_body(self.body)
            .set_message_attributes(Some(self.attributes));
        if is_fifo(url) { entry.message_group_id(self.group).message_deduplication_id(self.id) } else { entry }
    }
}

/// Gives each header an attribute, as far as SQS allows. The rest share one, as a JSON object.
fn add_headers(
    message: &OutboxMessage,
    attributes: &mut HashMap<String, MessageAttributeValue>,
) -> Result<(), BuildError> {
    let (mut alone, mut shared): (Vec<_>, Vec<_>) =
        text_headers(message).partition(|(_, value)| !value.is_empty() && value.chars().all(allowed_in_body));
    let room = MAX_ATTRIBUTES - attributes.len();
    if alone.len() > room || !shared.is_empty() {
        shared.extend(alone.drain(alone.len().min(room - 1)..));
        let json = serde_json::Value::from_iter(shared).to_string();
        // These two are the only characters that JSON leaves unescaped and SQS refuses.
        attributes.insert(
            HEADERS_ATTRIBUTE.into(),
            text(json.replace('\u{fffe}', r"\ufffe").replace('\u{ffff}', r"\uffff"))?,
        );
    }
    for (name, value) in alone {
        attributes.insert(name.into(), text(value)?);
    }
    Ok(())
}

/// The record key itself if SQS takes it as a group, and otherwise its hash.
fn group_of(key: &[u8]) -> String {
    match (1..=MAX_GROUP_BYTES).contains(&key.len()) && key.iter().all(u8::is_ascii_graphic) {
        true => String::from_utf8_lossy(key).into_owned(),
        false => Fingerprint::of(key).to_string(),
    }
}

pub(super) fn is_fifo(queue: &str) -> bool {
    queue.ends_with(".fifo")
}

/// Makes room for another attribute. Removes one that is not the key, the payload or several headers, and describes it.
fn move_one_to_text(attributes: &mut HashMap<String, MessageAttributeValue>) -> String {
    let movable = |name: &&String| {
        ![PAYLOAD_ATTRIBUTE, HEADERS_ATTRIBUTE].contains(&name.as_str())
            && !name.to_ascii_lowercase().ends_with("idempotency-key")
    };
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
