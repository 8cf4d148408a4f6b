//! What a handler reports, and what its caller is told to do.

use std::error::Error as StdError;
use std::fmt;

use crate::error::{Error, ErrorKind};
use crate::receiver::keys::Completion;

type Cause = Box<dyn StdError + Send + Sync>;

/// What became of a message. [`action`](Self::action) says what to tell the broker.
#[derive(Debug)]
#[must_use]
pub enum Outcome {
    /// The handler ran, and its success or rejection is committed.
    Processed(Completion),
    /// It was handled before, and this is how that ended.
    Duplicate(Completion),
    /// Another copy has the key. The handler did not run, or its lease was taken over and nothing was committed.
    InFlight,
    /// The handler failed, and may run again.
    Failed(Failure),
    /// The key was used before with another payload.
    Mismatch,
    /// It has failed too often, or with [`Failure::dead_letter`]. The failure is there if it came in this delivery.
    Poisoned(Option<Failure>),
    /// The store cannot tell: this UUIDv7 is as old as keys that it has dropped.
    Expired,
}

/// What to tell the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// The message has been handled.
    Acknowledge,
    /// Have it delivered again, after a while.
    Retry,
    /// Put it aside for a person to look at.
    DeadLetter,
}

impl Outcome {
    /// What to tell the broker.
    pub fn action(&self) -> Action {
        match self {
            Self::Processed(_) | Self::Duplicate(_) => Action::Acknowledge,
            Self::InFlight | Self::Failed(_) => Action::Retry,
            Self::Mismatch | Self::Poisoned(_) | Self::Expired => Action::DeadLetter,
        }
    }

    /// The completion, whether it is this delivery's or an earlier one's.
    pub fn completion(&self) -> Option<&Completion> {
        match self {
            Self::Processed(completion) | Self::Duplicate(completion) => Some(completion),
            _ => None,
        }
    }
}

/// A handler's error. What the handler wrote is discarded, except by [`Self::reject_keeping_writes`].
///
/// `?` makes one from any error. It counts an attempt and leaves the key in doubt.
///
/// ```
/// use firstseen::Failure;
///
/// let bug = Failure::from("the payload has no amount");
/// let outage = Failure::passing("the gateway refused the connection").nothing_applied();
/// let garbage = Failure::dead_letter("the payload is not JSON");
/// let refusal = Failure::reject("insufficient funds");
/// ```
#[derive(Debug)]
pub struct Failure(pub(super) Kind);

#[derive(Debug)]
pub(super) enum Kind {
    Error { cause: Cause, penalty: Penalty, in_doubt: bool },
    Rejection { result: Vec<u8>, keeps_writes: bool },
}

/// What a failure costs the message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Penalty {
    None,
    OneAttempt,
    /// The key is poisoned, however many attempts it had left.
    Poison,
}

impl Failure {
    /// An error that is not the message's fault, such as a dependency that is down. It counts no
    /// attempt, so it never poisons the key.
    pub fn passing(cause: impl Into<Cause>) -> Self {
        Self(Kind::Error { cause: cause.into(), penalty: Penalty::None, in_doubt: true })
    }

    /// An error that no retry can cure, such as a payload that does not parse. It poisons the key at once, so the
    /// outcome's action is [`Action::DeadLetter`]. [`Store::retry`](crate::Store::retry) undoes that.
    pub fn dead_letter(reason: impl Into<Cause>) -> Self {
        Self(Kind::Error { cause: reason.into(), penalty: Penalty::Poison, in_doubt: true })
    }

    /// A final refusal. Its result is committed and replayed like a success's. What the handler wrote is discarded.
    pub fn reject(result: impl Into<Vec<u8>>) -> Self {
        Self(Kind::Rejection { result: result.into(), keeps_writes: false })
    }

    /// Like [`Self::reject`], but the handler's state, messages and position are committed with it. Use it to
    /// send a "declined" event.
    pub fn reject_keeping_writes(result: impl Into<Vec<u8>>) -> Self {
        Self(Kind::Rejection { result: result.into(), keeps_writes: true })
    }

    /// Asserts that no attempt so far had any effect outside the store, which clears the doubt.
    #[must_use]
    pub fn nothing_applied(mut self) -> Self {
        if let Kind::Error { in_doubt, .. } = &mut self.0 {
            *in_doubt = false;
        }
        self
    }

    /// Whether it counts no attempt.
    pub fn is_passing(&self) -> bool {
        matches!(self.0, Kind::Error { penalty: Penalty::None, .. })
    }

    /// Whether it was made by [`Self::dead_letter`].
    pub fn is_dead_letter(&self) -> bool {
        matches!(self.0, Kind::Error { penalty: Penalty::Poison, .. })
    }

    /// Whether it was made by [`Self::reject_keeping_writes`].
    pub fn keeps_writes(&self) -> bool {
        matches!(self.0, Kind::Rejection { keeps_writes: true, .. })
    }

    /// The error behind it. A rejection has none.
    pub fn cause(&self) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        match &self.0 {
            Kind::Error { cause, .. } => Some(cause.as_ref()),
            Kind::Rejection { .. } => None,
        }
    }
}

impl<E: Into<Cause>> From<E> for Failure {
    fn from(cause: E) -> Self {
        let cause = cause.into();
        // A store that cannot be read is not the message's fault.
        let penalty = match cause.downcast_ref().map(Error::kind) {
            Some(ErrorKind::Damaged | ErrorKind::StaleState | ErrorKind::Failed | ErrorKind::Forked) => Penalty::None,
            _ => Penalty::OneAttempt,
        };
        Self(Kind::Error { cause, penalty, in_doubt: true })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Error { cause, .. } => cause.fmt(f),
            Kind::Rejection { result, .. } => write!(f, "rejected: {}", result.escape_ascii()),
        }
    }
}
