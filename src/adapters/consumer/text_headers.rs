//! An outbox message's headers on a broker that has no record keys.

use std::borrow::Cow;
use std::fmt::Write;

use super::message::{KEY_HEADER, RECORD_KEY_HEADER};
use crate::OutboxMessage;

/// The message's id, its record key if it has one, and then its own headers.
pub(crate) fn text_headers(message: &OutboxMessage) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
    let key = message.key.as_deref().map(|key| (RECORD_KEY_HEADER, percent_encoded(key).into()));
    let own = message.headers.iter().map(|(name, value)| (name.as_str(), value.into()));
    [(KEY_HEADER, message.id.to_string().into())].into_iter().chain(key).chain(own)
}

fn percent_encoded(key: &[u8]) -> String {
    key.iter().fold(String::with_capacity(key.len()), |mut text, &byte| {
        match byte.is_ascii_graphic() && byte != b'%' {
            true => text.push(byte.into()),
            false => _ = write!(text, "%{byte:02X}"),
        }
        text
    })
}
