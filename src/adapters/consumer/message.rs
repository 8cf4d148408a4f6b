//! What a consumer needs to know about a message, whichever broker it came from.

use std::borrow::Cow;

/// The header that carries a message's key. Relayed outbox messages carry their id in it.
pub const KEY_HEADER: &str = "Idempotency-Key";

/// The header in which RabbitMQ, NATS and SQS carry an outbox message's [record key](crate::Outgoing::key). Its `%`
/// signs, and all bytes that are not visible ASCII, are percent-encoded.
pub const RECORD_KEY_HEADER: &str = "Firstseen-Record-Key";

/// A message from any broker.
pub trait Message {
    /// The body.
    fn payload(&self) -> &[u8];

    /// Where it was sent: the routing key, subject, queue or topic.
    fn topic(&self) -> &str;

    /// Its id in the broker's own terms, if it has one.
    fn id(&self) -> Option<&[u8]>;

    /// Whether it is a Kafka record with a null value. Its payload is then empty.
    fn is_tombstone(&self) -> bool {
        false
    }

    /// Calls `visit` with the name and value of each header. Numbers are given as decimal text.
    fn visit_headers<'a>(&'a self, visit: &mut dyn FnMut(&'a str, Cow<'a, [u8]>));

    /// If the message has a header with this name that [`Self::visit_headers`] leaves out, the reason.
    /// It explains why the message is keyless.
    fn why_header_is_hidden(&self, _name: &str) -> Option<String> {
        None
    }

    /// The value of a header with this name, in any letter case.
    fn header(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        let mut found = None;
        self.visit_headers(&mut |candidate, value| {
            if candidate.eq_ignore_ascii_case(name) {
                found = Some(value);
            }
        });
        found
    }
}
