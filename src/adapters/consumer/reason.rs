//! Why a message is dead-lettered.

use std::fmt;

use crate::Key;

/// The header in which a dead letter carries its [`Reason`].
pub const REASON_HEADER: &str = "Firstseen-Reason";

/// Why no retry can help a message.
///
/// Its text is one line that starts with `keyless`, `mismatch`, `poisoned`, `expired` or `misrouted`,
/// then a colon.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// It has no usable key, for the cause given.
    Keyless(String),
    /// Its key was first seen with another payload.
    Mismatch(Key),
    /// Its key has used up its attempts. The failure is there if this delivery was the last of them.
    Poisoned(Key, Option<String>),
    /// The handler returned [`Failure::dead_letter`](crate::Failure::dead_letter) with this text, which poisons the key.
    SetAside(Key, String),
    /// Its key is older than anything the store remembers.
    Expired(Key),
    /// On Kafka: it is on a partition that its repeats may not reach, for the cause given.
    Misrouted(String),
}

impl Reason {
    /// The word that its text starts with.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Keyless(_) => "keyless",
            Self::Mismatch(_) => "mismatch",
            Self::Poisoned(..) | Self::SetAside(..) => "poisoned",
            Self::Expired(_) => "expired",
            Self::Misrouted(_) => "misrouted",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.kind())?;
        match self {
            Self::Keyless(cause) | Self::Misrouted(cause) => f.write_str(cause),
            Self::Mismatch(key) => write!(f, "key {key} was first seen with another payload"),
            Self::Poisoned(key, Some(failure)) => {
                write!(f, "key {key} has used up its attempts; the last failed with {failure:?}")
            }
            Self::Poisoned(key, None) => write!(f, "key {key} has used up its attempts, or was set aside earlier"),
            Self::SetAside(key, reason) => write!(f, "the handler set key {key} aside: {reason:?}"),
            Self::Expired(key) => write!(f, "key {key} is older than the store remembers"),
        }
    }
}

impl std::error::Error for Reason {}
