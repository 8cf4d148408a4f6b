//! Why a message is dead-lettered.

use std::fmt;

use crate::{Key, Outcome};

/// Brokers limit the size of headers.
const FAILURE_CHARS: usize = 500;

/// The header in which a dead letter carries its [`Reason`].
pub const REASON_HEADER: &str = "Firstseen-Reason";

/// Why no retry can help a message.
///
/// Its text is one line that starts with `keyless`, `mismatch`, `poisoned` or `expired`, then a colon.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// It has no usable key, for the cause given.
    Keyless(String),
    /// Its key was first seen with another payload.
    Mismatch(Key),
    /// Its key has used up its attempts. The failure is there if this delivery was the last of them.
    Poisoned(Key, Option<String>),
    /// Its key is older than anything the store remembers.
    Expired(Key),
}

impl Reason {
    /// The reason, if this is the outcome of a dead letter.
    pub(crate) fn of(key: Key, outcome: &Outcome) -> Option<Self> {
        match outcome {
            Outcome::Mismatch => Some(Self::Mismatch(key)),
            Outcome::Expired => Some(Self::Expired(key)),
            Outcome::Poisoned(failure) => {
                let text = failure.as_ref().map(|it| it.to_string().chars().take(FAILURE_CHARS).collect());
                Some(Self::Poisoned(key, text))
            }
            Outcome::Processed(_) | Outcome::Duplicate(_) | Outcome::InFlight | Outcome::Failed(_) => None,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keyless(cause) => write!(f, "keyless: {cause}"),
            Self::Mismatch(key) => write!(f, "mismatch: key {key} was first seen with another payload"),
            Self::Poisoned(key, failure) => {
                write!(f, "poisoned: key {key} has used up its attempts")?;
                failure.iter().try_for_each(|failure| write!(f, "; the last failed with {failure:?}"))
            }
            Self::Expired(key) => write!(f, "expired: key {key} is older than the store remembers"),
        }
    }
}

impl std::error::Error for Reason {}
