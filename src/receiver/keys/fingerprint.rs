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
        let mut canonical = Vec::new();
        let written =
            serde_json::from_slice(payload.as_ref()).and_then(|it| json::canonicalize(it, 128, &mut canonical));
        written.map_err(|cause| {
            crate::Error::new(crate::ErrorKind::InvalidInput, format!("the payload is not JSON: {cause}"))
        })?;
        Ok(Self::of(canonical))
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

#[cfg(feature = "json")]
mod json {
    use std::collections::BTreeMap;
    use std::io;

    use serde_json::value::RawValue;
    use serde_json::{Error, Result, from_str, to_writer};

    /// Writes the value with sorted fields, no spaces and the fewest escapes. Going through raw
    /// values keeps numbers from being rounded.
    pub fn canonicalize(value: &RawValue, depth_left: u32, out: &mut Vec<u8>) -> Result<()> {
        let too_deep = || Error::io(io::Error::other("it is nested too deeply"));
        let (text, inner_depth) = (value.get(), depth_left.checked_sub(1).ok_or_else(too_deep));
        match text.as_bytes()[0] {
            b'{' => {
                let inner_depth = inner_depth?;
                out.push(b'{');
                for (index, (name, field)) in from_str::<BTreeMap<String, &RawValue>>(text)?.into_iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    to_writer(&mut *out, &name)?;
                    out.push(b':');
                    canonicalize(field, inner_depth, out)?;
                }
                out.push(b'}');
            }
            b'[' => {
                let inner_depth = inner_depth?;
                out.push(b'[');
                for (index, item) in from_str::<Vec<&RawValue>>(text)?.into_iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    canonicalize(item, inner_depth, out)?;
                }
                out.push(b']');
            }
            b'"' if text.contains('\\') => to_writer(out, &from_str::<String>(text)?)?,
            _ => out.extend_from_slice(text.as_bytes()),
        }
        Ok(())
    }
}
