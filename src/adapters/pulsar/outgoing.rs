//! Outbox messages and dead letters in Pulsar's terms, and the partition that each goes to.

use base64::prelude::{BASE64_STANDARD, Engine};
use pulsar::producer::Message as Outgoing;
use pulsar::routing_policy::CustomRoutingPolicy;

use super::message::PulsarMessage;
use crate::OutboxMessage;
use crate::adapters::consumer::dead_letter::{Annotation, Detail};
use crate::adapters::{KEY_HEADER, Message, Reason};

/// At most what protobuf adds to a property: three tags and three lengths.
const PROPERTY_OVERHEAD: usize = 15;

/// Without a record key, the id is the message key, so that a repeat reaches the same partition.
pub(super) fn from_outbox(message: &OutboxMessage) -> Outgoing {
    let id = message.id.to_string();
    let (key, is_base64) = match message.key.as_deref() {
        None => (id.clone(), false),
        Some(key) => str::from_utf8(key).map_or_else(|_| (BASE64_STANDARD.encode(key), true), |it| (it.into(), false)),
    };
    Outgoing {
        payload: message.payload.clone(),
        properties: message.headers.iter().cloned().chain([(KEY_HEADER.to_owned(), id)]).collect(),
        partition_key: Some(key),
        partition_key_b64_encoded: Some(is_base64),
        ..Default::default()
    }
}

/// The copy has no schema version, which means something only in its own topic.
pub(super) fn dead_letter(message: &PulsarMessage, reason: &Reason, detail: Detail) -> Outgoing {
    let annotation = Annotation { reason, origin: Some(("Firstseen-Topic", message.topic())) };
    let metadata = message.metadata();
    let kept = metadata.properties.iter().filter(|property| !annotation.replaces(&property.key));
    let kept = kept.map(|property| (property.key.clone(), property.value.clone()));
    let added = annotation.headers(detail).into_iter().map(|(name, value)| (name.to_owned(), value));
    Outgoing {
        payload: message.payload().to_vec(),
        properties: kept.chain(added).collect(),
        partition_key: metadata.partition_key.clone(),
        partition_key_b64_encoded: metadata.partition_key_b64_encoded,
        ordering_key: metadata.ordering_key.clone(),
        event_time: metadata.event_time,
        ..Default::default()
    }
}

/// The bytes of its payload, keys and properties on the wire.
pub(super) fn size(message: &Outgoing) -> usize {
    let properties = message.properties.iter().map(|(name, value)| name.len() + value.len() + PROPERTY_OVERHEAD);
    let keys =
        message.partition_key.as_ref().map_or(0, String::len) + message.ordering_key.as_ref().map_or(0, Vec::len);
    message.payload.len() + keys + properties.sum::<usize>()
}

/// Sends a key to the partition that the Java client picks by default. The Rust client's default ignores keys.
pub(super) struct JavaRouting;

impl CustomRoutingPolicy for JavaRouting {
    fn route(&self, message: &Outgoing, partitions: usize) -> usize {
        let key = message.partition_key.as_deref().unwrap_or_default();
        let hash_code = key.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        (hash_code & 0x7fff_ffff) as usize % partitions
    }
}
