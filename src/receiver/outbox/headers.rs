//! The headers that an outbox message may have: those that every broker carries, and none acts on.
//!
//! A handler does not know where its messages will be published. One that a broker refuses would stay in the outbox for
//! good, so the strictest broker's rules apply when it is queued.

use crate::error::{Error, ErrorKind, Result};
use crate::limits::{MAX_HEADER_BYTES, MAX_HEADERS};

/// AMQP's limit. SQS allows one more.
const MAX_HEADER_NAME_BYTES: usize = 255;

/// Who acts on which names, in any letter case. A name that ends in `*` is a prefix.
const RESERVED: [(&str, &[&str]); 4] = [
    ("firstseen", &["idempotency-key", "firstseen-*"]),
    ("NATS", &["nats-*"]),
    ("SQS", &["aws.*", "amazon.*"]),
    (
        "RabbitMQ",
        &[
            "cc",
            "bcc",
            "x-acquired-count",
            "x-death",
            "x-delay",
            "x-delivery-count",
            "x-first-death-*",
            "x-last-death-*",
            "x-received-from",
            "x-stream-*",
        ],
    ),
];

pub(super) fn check(headers: &[(String, String)]) -> Result<()> {
    Error::check_limit("the message", headers.len(), MAX_HEADERS, "headers")?;
    let bytes = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
    Error::check_limit("the message", bytes, MAX_HEADER_BYTES, "bytes of headers")?;
    for (at, (name, value)) in headers.iter().enumerate() {
        Error::check_limit("a header's name", name.len(), MAX_HEADER_NAME_BYTES, "bytes")?;
        let fault = if !is_portable(name) {
            "needs a name of ASCII letters, digits, `-` and `_`, with single dots between them".to_owned()
        } else if let Some(owner) = reserved_by(name) {
            format!("is reserved by {owner}")
        } else if headers[..at].iter().any(|(earlier, _)| earlier.eq_ignore_ascii_case(name)) {
            "is given twice".to_owned()
        } else if let Some(control) = value.chars().find(|it| it.is_control()) {
            format!("has the control character {control:?} in its value")
        } else {
            continue;
        };
        return Err(Error::new(ErrorKind::InvalidInput, format!("the header {name:?} {fault}")));
    }
    Ok(())
}

/// The rule for SQS's attributes, which is stricter than any other broker's.
fn is_portable(name: &str) -> bool {
    name.split('.')
        .all(|part| !part.is_empty() && part.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it)))
}

fn reserved_by(name: &str) -> Option<&'static str> {
    let matches = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(prefix) => name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix)),
        None => name.eq_ignore_ascii_case(pattern),
    };
    RESERVED.iter().find(|(_, patterns)| patterns.iter().any(matches)).map(|&(owner, _)| owner)
}
