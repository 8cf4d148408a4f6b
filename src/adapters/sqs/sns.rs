//! The JSON envelope in which SNS delivers a message, unless the subscription has raw message delivery.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

/// What was published to SNS.
#[derive(Debug)]
pub(super) struct Notification {
    pub message: String,
    pub attributes: Vec<(String, Vec<u8>)>,
}

impl Notification {
    /// `None` if `body` is not an envelope.
    pub fn parse(body: &str) -> Option<Self> {
        // Spares other bodies the cost of parsing.
        if !body.contains("\"TopicArn\"") {
            return None;
        }
        let envelope: Value = serde_json::from_str(body).ok()?;
        let has = |field| envelope[field].is_string();
        if envelope["Type"] != "Notification" || !["MessageId", "TopicArn", "Timestamp"].into_iter().all(has) {
            return None;
        }
        let attributes = envelope["MessageAttributes"].as_object().into_iter().flatten();
        let attributes = attributes.map(|(name, attribute)| Some((name.clone(), attribute_bytes(attribute)?)));
        Some(Self { message: envelope["Message"].as_str()?.to_owned(), attributes: attributes.collect::<Option<_>>()? })
    }
}

fn attribute_bytes(attribute: &Value) -> Option<Vec<u8>> {
    match (attribute["Type"].as_str()?, &attribute["Value"]) {
        (kind, Value::String(value)) if kind.starts_with("Binary") => STANDARD.decode(value).ok(),
        (_, Value::String(value)) => Some(value.clone().into_bytes()),
        _ => None,
    }
}
