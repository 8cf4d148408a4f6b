//! A RabbitMQ delivery as a [`Message`].

use std::borrow::Cow;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use tokio::time::Instant;

use super::Cause;
use crate::OutboxMessage;
use crate::adapters::consumer::dead_letter::{Annotation, Detail};
use crate::adapters::consumer::text_headers::text_headers;
use crate::adapters::{Message, Reason};

const PERSISTENT: u8 = 2;

/// The header in which a quorum queue says how often the message was returned to it.
const DELIVERY_COUNT: &str = "x-delivery-count";

/// A dead letter's routing key before it was dead-lettered.
const DEAD_LETTER_ORIGIN: &str = "Firstseen-Routing-Key";

/// A renewed message's own routing key. The copy reaches its queue under the queue's name instead.
const RENEWED_FROM: &str = "Firstseen-Renewed-From";

/// From here on, a double cannot hold every whole number.
const INEXACT_DOUBLE: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// A message from RabbitMQ. Its [id](Message::id) is the `message_id` property.
#[derive(Debug)]
pub struct AmqpMessage {
    delivery: Delivery,
    /// Counts retries within this process only.
    deliveries: u32,
    received: Instant,
}

impl AmqpMessage {
    /// The message's properties.
    pub fn properties(&self) -> &BasicProperties {
        &self.delivery.properties
    }

    pub(super) fn new(delivery: Delivery, received: Instant) -> Self {
        Self { delivery, deliveries: 1, received }
    }

    pub(super) fn retried(self) -> Self {
        Self { deliveries: self.deliveries.saturating_add(1), ..self }
    }

    pub(super) fn delivery(&self) -> &Delivery {
        &self.delivery
    }

    pub(super) fn deliveries(&self) -> u32 {
        self.deliveries
    }

    pub(super) fn received(&self) -> Instant {
        self.received
    }

    /// How many returns count towards its queue's delivery limit. Zero on a classic queue.
    pub(super) fn returns(&self) -> i64 {
        // On a first delivery, the header can only be one that the producer copied from another message.
        self.delivery.redelivered.then(|| integer(self.field(DELIVERY_COUNT)?)).flatten().unwrap_or(0)
    }

    /// The properties of this message's dead letter, with as much of the reason as fits. They leave out
    /// `expiration`, which would delete the dead letter.
    pub(super) fn dead_letter_properties(
        &self,
        reason: &Reason,
        fits: impl Fn(&BasicProperties) -> bool,
    ) -> BasicProperties {
        let annotation = Annotation { reason, origin: Some((DEAD_LETTER_ORIGIN, self.topic())) };
        let with = |detail| self.copy_properties(|name| annotation.replaces(name), annotation.headers(detail));
        let mut persistent = Detail::DESCENDING.into_iter().map(|detail| with(detail).with_delivery_mode(PERSISTENT));
        // Even the delivery mode takes a byte.
        persistent.find(fits).unwrap_or_else(|| with(Detail::Omitted))
    }

    /// The properties of a copy that takes this message's place in its own queue.
    pub(super) fn renewal_properties(&self, fits: impl Fn(&BasicProperties) -> bool) -> BasicProperties {
        let with = |headers| {
            let copy = self.copy_properties(|_| false, headers);
            self.properties().expiration().iter().cloned().fold(copy, BasicProperties::with_expiration)
        };
        Some(with(vec![(RENEWED_FROM, self.topic().to_owned())])).filter(fits).unwrap_or_else(|| with(Vec::new()))
    }

    /// All properties but `expiration` and `user_id`. RabbitMQ refuses another user's id.
    fn copy_properties(&self, is_stale: impl Fn(&str) -> bool, added: Vec<(&str, String)>) -> BasicProperties {
        let original = self.properties();
        let mut headers = original.headers().clone().unwrap_or_default().inner().clone();
        // RabbitMQ would route further copies by `CC` and `BCC`. The others describe this delivery only.
        let left_out = ["CC", "BCC", DELIVERY_COUNT, "x-acquired-count", RENEWED_FROM];
        headers.retain(|name, _| !left_out.contains(&name.as_str()) && !is_stale(name.as_str()));
        headers.extend(added.into_iter().map(|(name, value)| (name.into(), text(value))));

        let mut copy = BasicProperties::default();
        macro_rules! keep {
            ($($get:ident $set:ident),*) => {$(
                if let Some(value) = original.$get() {
                    copy = copy.$set(value.to_owned());
                }
            )*};
        }
        keep!(
            content_type with_content_type, content_encoding with_content_encoding, delivery_mode with_delivery_mode,
            priority with_priority, correlation_id with_correlation_id, reply_to with_reply_to,
            message_id with_message_id, timestamp with_timestamp, kind with_type, app_id with_app_id
        );
        copy.with_headers(headers.into())
    }

    fn field(&self, name: &str) -> Option<&AMQPValue> {
        self.properties().headers().as_ref()?.inner().get(name)
    }

    fn renewed_from(&self) -> Option<&str> {
        let from_default_exchange = self.delivery.exchange.as_str().is_empty();
        str::from_utf8(self.field(RENEWED_FROM).filter(|_| from_default_exchange)?.as_long_string()?.as_bytes()).ok()
    }
}

/// The properties of an outbox message.
pub(super) fn outbox_properties(message: &OutboxMessage) -> Result<BasicProperties, Cause> {
    let mut headers = FieldTable::default();
    for (name, value) in text_headers(message) {
        headers.insert(ShortString::try_new(name)?, text(value.as_bytes()));
    }
    let properties = BasicProperties::default().with_message_id(message.id.to_string().into());
    // AMQP clients look for the content type among the properties.
    let content_type = message.header("content-type").and_then(|it| ShortString::try_new(it).ok());
    let properties = content_type.into_iter().fold(properties, BasicProperties::with_content_type);
    Ok(properties.with_headers(headers).with_delivery_mode(PERSISTENT))
}

fn text(value: impl Into<Vec<u8>>) -> AMQPValue {
    AMQPValue::LongString(value.into().into())
}

fn integer(value: &AMQPValue) -> Option<i64> {
    match *value {
        AMQPValue::ShortShortInt(number) => Some(number.into()),
        AMQPValue::ShortShortUInt(number) => Some(number.into()),
        AMQPValue::ShortInt(number) => Some(number.into()),
        AMQPValue::ShortUInt(number) => Some(number.into()),
        AMQPValue::LongInt(number) => Some(number.into()),
        AMQPValue::LongUInt(number) => Some(number.into()),
        AMQPValue::LongLongInt(number) => Some(number),
        _ => None,
    }
}

/// `None` for a value that cannot serve as a key.
fn header_bytes(value: &AMQPValue) -> Option<Cow<'_, [u8]>> {
    Some(match value {
        AMQPValue::LongString(text) => text.as_bytes().into(),
        AMQPValue::ShortString(text) => text.as_str().as_bytes().into(),
        AMQPValue::ByteArray(bytes) => bytes.as_slice().into(),
        // JavaScript clients send their largest integers as doubles.
        AMQPValue::Double(number) if number.abs() < INEXACT_DOUBLE => number.to_string().into_bytes().into(),
        other => integer(other)?.to_string().into_bytes().into(),
    })
}

impl Message for AmqpMessage {
    fn payload(&self) -> &[u8] {
        &self.delivery.data
    }

    fn topic(&self) -> &str {
        self.renewed_from().unwrap_or(self.delivery.routing_key.as_str())
    }

    fn id(&self) -> Option<&[u8]> {
        Some(self.properties().message_id().as_ref()?.as_str().as_bytes())
    }

    fn visit_headers<'a>(&'a self, visit: &mut dyn FnMut(&'a str, Cow<'a, [u8]>)) {
        for (name, value) in self.properties().headers().iter().flatten() {
            header_bytes(value).into_iter().for_each(|value| visit(name.as_str(), value));
        }
    }

    fn why_header_is_hidden(&self, name: &str) -> Option<String> {
        let mut headers = self.properties().headers().iter().flatten();
        let (_, value) =
            headers.find(|(it, value)| it.as_str().eq_ignore_ascii_case(name) && header_bytes(value).is_none())?;
        Some(match value {
            AMQPValue::Double(number) => {
                format!("it is the double {number:e}, which may have been rounded; send it as a string")
            }
            other => format!("its AMQP type is {:?}; send it as a string", other.get_type()),
        })
    }
}
