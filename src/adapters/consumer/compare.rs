//! Turning a message into a claim: its key, its fingerprint and a label.

use uuid::Uuid;

use super::key_from::{Found, KeyFrom};
use super::message::Message;
use super::reason::Reason;
use crate::{Fingerprint, Request};

const LABEL_BYTES: usize = 200;

/// How to tell a repeat from another message that reuses its key, which is dead-lettered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compare {
    /// A repeat has the same payload, byte for byte.
    #[default]
    Bytes,
    /// A repeat has the same JSON, in any field order and spacing. Other payloads are compared as
    /// bytes.
    Json,
    /// Whatever has the same key is a repeat. For producers that stamp each sending anew.
    Nothing,
}

impl KeyFrom {
    pub(crate) fn request(&self, message: &dyn Message, compare: Compare) -> Result<Request, Reason> {
        let (Found { key, text }, payload) = (self.find(message)?, message.payload());
        let request = Request::new(key).fingerprint(match compare {
            Compare::Bytes => Some(Fingerprint::of(payload)),
            Compare::Json => Some(Fingerprint::of_json(payload).unwrap_or_else(|_| Fingerprint::of(payload))),
            Compare::Nothing => None,
        });
        // A key that is the id itself needs no label.
        Ok(match text.filter(|text| Uuid::try_parse_ascii(text) != Ok(key.to_uuid())) {
            Some(text) => request.label(String::from_utf8_lossy(&text[..text.len().min(LABEL_BYTES)])),
            None => request,
        })
    }
}
