//! Telling a repeat from a different message with the same key.

use crate::Fingerprint;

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
    /// Any message with the same key is a repeat. For producers that put a new timestamp in each retry.
    Nothing,
}

impl Compare {
    pub(super) fn fingerprint(self, payload: &[u8]) -> Option<Fingerprint> {
        match self {
            Self::Bytes => Some(Fingerprint::of(payload)),
            Self::Json => Some(Fingerprint::of_json(payload).unwrap_or_else(|_| Fingerprint::of(payload))),
            Self::Nothing => None,
        }
    }
}
