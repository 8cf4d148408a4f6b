//! A RabbitMQ delivery as a [`Message`].

use std::borrow::Cow;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use tokio::time::Instant;

use crate::adapters::{BrokerError, KEY_HEADER, Message, REASON_HEADER, Reason};

const PERSISTENT: u8 = 2;

/// A message from RabbitMQ. Its [id](Message::id) is the `message_id` property.
#[derive(Debug)]
pub struct AmqpMessage {
    pub(super) delivery: Delivery,
    pub(super) deliveries: u32,
    pub(super) received: Instant,
}

impl AmqpMessage {
    /// The message's properties.
    pub fn properties(&self) -> &BasicProperties {
        &self.delivery.properties
    }

    /// Fails if the message's channel has gone. One that lapin recovers gives the same tags to other messages.
    pub(super) fn check_channel(&self, action: &str) -> Result<(), BrokerError> {
        match self.delivery.acker.poisoned() {
            true => Err(BrokerError::new(action, "the channel that delivered it was closed")),
            false => Ok(()),
        }
    }

    /// The properties of this message's dead letter.
    pub(super) fn dead_letter_properties(&self, reason: &Reason) -> BasicProperties {
        let original = self.properties();
        let mut headers = original.headers().clone().unwrap_or_default().inner().clone();
        // RabbitMQ would route further copies by these.
        headers.retain(|name, _| !matches!(name.as_str(), "CC" | "BCC"));
        headers.insert(REASON_HEADER.into(), text(reason.to_string()));
        let routing_key = text(self.topic());
        headers.insert("Firstseen-Routing-Key".into(), routing_key);

        // `expiration` would delete the dead letter, and another's `user_id` is refused.
        let mut copy = BasicProperties::default();
        macro_rules! keep {
            ($($get:ident $set:ident),*) => {$(
                if let Some(value) = original.$get() {
                    copy = copy.$set(value.to_owned());
                }
            )*};
        }
        keep!(
            content_type with_content_type, content_encoding with_content_encoding,
            priority with_priority, correlation_id with_correlation_id, reply_to with_reply_to,
            message_id with_message_id, timestamp with_timestamp, kind with_type, app_id with_app_id
        );
        copy.with_headers(headers.into()).with_delivery_mode(PERSISTENT)
    }
}

/// The properties of the outbox message with this id.
pub(super) fn outbox_properties(id: crate::Key) -> BasicProperties {
    let id = ShortString::from(id.to_string());
    let mut headers = FieldTable::default();
    headers.insert(KEY_HEADER.into(), text(id.as_str()));
    BasicProperties::default().with_message_id(id).with_headers(headers).with_delivery_mode(PERSISTENT)
}

fn text(value: impl Into<Vec<u8>>) -> AMQPValue {
    AMQPValue::LongString(value.into().into())
}

impl Message for AmqpMessage {
    fn payload(&self) -> &[u8] {
        &self.delivery.data
    }

    fn topic(&self) -> &str {
        self.delivery.routing_key.as_str()
    }

    fn id(&self) -> Option<&[u8]> {
        Some(self.properties().message_id().as_ref()?.as_str().as_bytes())
    }

    fn visit_headers<'a>(&'a self, visit: &mut dyn FnMut(&'a str, Cow<'a, [u8]>)) {
        let decimal = |number: i64| number.to_string().into_bytes().into();
        for (name, value) in self.properties().headers().iter().flatten() {
            let value = match value {
                AMQPValue::LongString(text) => text.as_bytes().into(),
                AMQPValue::ShortString(text) => text.as_str().as_bytes().into(),
                AMQPValue::ByteArray(bytes) => bytes.as_slice().into(),
                &AMQPValue::ShortShortInt(number) => decimal(number.into()),
                &AMQPValue::ShortShortUInt(number) => decimal(number.into()),
                &AMQPValue::ShortInt(number) => decimal(number.into()),
                &AMQPValue::ShortUInt(number) => decimal(number.into()),
                &AMQPValue::LongInt(number) => decimal(number.into()),
                &AMQPValue::LongUInt(number) => decimal(number.into()),
                &AMQPValue::LongLongInt(number) => decimal(number),
                // JavaScript clients send their largest integers this way.
                AMQPValue::Double(number) => number.to_string().into_bytes().into(),
                _ => continue,
            };
            visit(name.as_str(), value);
        }
    }
}
