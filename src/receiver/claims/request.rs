//! What a claim asks for.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::key::Key;
use crate::limits::MAX_NAME_BYTES;
use crate::receiver::keys::Fingerprint;

/// A key to claim, with its message's fingerprint and other options.
///
/// ```
/// use std::time::Duration;
/// use firstseen::{Fingerprint, Key, Request};
///
/// let request = Request::new(Key::new("order-42")?)
///     .fingerprint(Fingerprint::of(b"two coffees"))
///     .label("order-42")
///     .wait(Duration::from_secs(5));
/// # Ok::<(), firstseen::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(super) key: Key,
    pub(super) fingerprint: Option<Fingerprint>,
    pub(super) label: String,
    pub(super) wait: Duration,
    pub(super) in_doubt: bool,
}

impl Request {
    /// A request with no fingerprint and no label, which does not wait.
    #[inline]
    pub fn new(key: Key) -> Self {
        Self { key, fingerprint: None, label: String::new(), wait: Duration::ZERO, in_doubt: false }
    }

    /// The payload's fingerprint. A claim of this key with another one is a mismatch.
    #[inline]
    pub fn fingerprint(self, fingerprint: impl Into<Option<Fingerprint>>) -> Self {
        Self { fingerprint: fingerprint.into(), ..self }
    }

    /// Text for operators, such as the original id. It is kept until the claim is completed.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    /// How long to wait for the outcome if a copy is in flight. Batches do not wait.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Says that the message may have been started where this store could not see it, such as on
    /// another machine. If it is handled here, it is [in doubt](crate::Work::in_doubt).
    pub fn in_doubt(self, in_doubt: bool) -> Self {
        Self { in_doubt, ..self }
    }

    /// The key.
    pub fn key(&self) -> Key {
        self.key
    }

    pub(super) fn check(&self) -> Result<()> {
        Error::check_limit("the label", self.label.len(), MAX_NAME_BYTES, "bytes")
    }
}

impl From<Key> for Request {
    fn from(key: Key) -> Self {
        Self::new(key)
    }
}

impl From<(Key, Option<Fingerprint>)> for Request {
    #[inline]
    fn from((key, fingerprint): (Key, Option<Fingerprint>)) -> Self {
        Self::new(key).fingerprint(fingerprint)
    }
}
