//! The answer to an insert.

use super::class::KeyClass;
use crate::telemetry::Tally;

/// The answer to "have I handled this before?".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub enum Verdict {
    /// No: handle it. No one else is told so while the key is remembered.
    New,
    /// Yes: skip it.
    Duplicate,
    /// The store cannot tell: this UUIDv7 is as old as keys that it has dropped.
    Expired,
    /// The key is reserved, leased or poisoned. Neither handle nor acknowledge the message: ask again later.
    InFlight,
}

impl Verdict {
    #[inline(always)]
    pub(crate) fn of(class: &KeyClass<'_>) -> Self {
        match class {
            KeyClass::Unknown | KeyClass::Retryable(_) => Self::New,
            KeyClass::Handled(_) => Self::Duplicate,
            KeyClass::Locked(_) | KeyClass::Poisoned(_) => Self::InFlight,
            KeyClass::Expired => Self::Expired,
        }
    }

    #[inline]
    pub(crate) fn tally(self) -> Tally {
        match self {
            Self::New => Tally::New,
            Self::Duplicate => Tally::Duplicate,
            Self::Expired => Tally::Expired,
            Self::InFlight => Tally::InFlight,
        }
    }
}
