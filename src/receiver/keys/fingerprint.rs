//! Payload fingerprints.

use std::fmt;

use xxhash_rust::xxh3::xxh3_128;

/// A digest of a payload, which shows when one key is used for two different messages.
///
/// It is the unseeded XXH3-128 of the bytes: a guard against mistakes, not against an attacker.
///
/// ```
/// use firstseen::Fingerprint;
///
/// assert_ne!(Fingerprint::of(b"pay 5"), Fingerprint::of(b"pay 6"));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 16]);

impl Fingerprint {
    /// The fingerprint of exactly these bytes.
    pub fn of(payload: impl AsRef<[u8]>) -> Self {
        Self(xxh3_128(payload.as_ref()).to_be_bytes())
    }

    /// The fingerprint of a JSON document, whatever its spacing, order of fields and escapes.
    /// Numbers are compared as they are written, so large ones keep every digit and `1.0` is not `1`.
    ///
    /// ```
    /// use firstseen::Fingerprint;
    ///
    /// let compact = Fingerprint::of_json(r#"{"to":"bob","amount":5}"#)?;
    /// assert_eq!(compact, Fingerprint::of_json(r#"{ "amount": 5, "to": "bob" }"#)?);
    /// # Ok::<(), firstseen::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if the payload is not JSON, or is
    /// nested more than 128 deep.
    #[cfg(feature = "json")]
    pub fn of_json(payload: impl AsRef<[u8]>) -> crate::Result<Self> {
        crate::ids::canonical_json(payload.as_ref()).map(Self::of)
    }

    /// A fingerprint from [`Self::to_bytes`], or from a digest of your own.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The digest.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    /// Two payloads are known to differ only if both have a fingerprint.
    pub(crate) fn differ(a: Option<Self>, b: Option<Self>) -> bool {
        a.zip(b).is_some_and(|(a, b)| a != b)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}
