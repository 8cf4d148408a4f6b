//! What a handler reports, and what its caller is told to do.

use std::error::Error as StdError;
use std::fmt;

use super::claim::Refusal;
use super::work::Ending;
use super::{Completion, CompletionKind, Status, Work};
use crate::error::{Error, ErrorKind, Result};

/// How often a handler runs for one delivery while other commits keep changing what it read.
const MAX_RUNS: u32 = 100;

type Cause = Box<dyn StdError + Send + Sync>;

/// What became of a message. [`action`](Self::action) says what to tell the broker.
#[derive(Debug)]
#[must_use]
pub enum Outcome {
    /// The handler ran, and its success or rejection is committed.
    Processed(Completion),
    /// It was handled before, and this is how that ended.
    Duplicate(Completion),
    /// The handler did not run, or ran in vain, because another copy has the key.
    InFlight,
    /// The handler failed, and may run again.
    Failed(Failure),
    /// The key was used before with another payload.
    Mismatch,
    /// It has failed too often. The failure is there if this delivery was the last attempt.
    Poisoned(Option<Failure>),
    /// The store cannot tell: this UUIDv7 is as old as keys that it has dropped.
    Expired,
}

/// What to tell the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// The message is done with.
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

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Completed(completion) => Self::Duplicate(completion),
            Refusal::InFlight(_) => Self::InFlight,
            Refusal::Mismatch => Self::Mismatch,
            Refusal::Poisoned => Self::Poisoned(None),
            Refusal::Expired => Self::Expired,
        }
    }
}

/// A handler's error. Whatever the handler wrote is discarded.
///
/// `?` makes one from any error. It counts an attempt and leaves the key in doubt.
///
/// ```
/// use firstseen::Failure;
///
/// let bug = Failure::from("the payload has no amount");
/// let outage = Failure::passing("the gateway refused the connection").nothing_applied();
/// let refusal = Failure::reject("insufficient funds");
/// ```
#[derive(Debug)]
pub struct Failure(Kind);

#[derive(Debug)]
enum Kind {
    Error { cause: Cause, counted: bool, in_doubt: bool },
    Rejection(Vec<u8>),
}

impl Failure {
    /// An error that is not the message's fault, such as a dependency that is down. It counts no
    /// attempt, so it never poisons the key.
    pub fn passing(cause: impl Into<Cause>) -> Self {
        Self(Kind::Error { cause: cause.into(), counted: false, in_doubt: true })
    }

    /// A final refusal. It is committed and replayed like a success.
    pub fn reject(result: impl Into<Vec<u8>>) -> Self {
        Self(Kind::Rejection(result.into()))
    }

    /// Gives your word that no attempt so far had any effect, which clears the doubt.
    #[must_use]
    pub fn nothing_applied(mut self) -> Self {
        if let Kind::Error { in_doubt, .. } = &mut self.0 {
            *in_doubt = false;
        }
        self
    }

    /// Whether it counts no attempt.
    pub fn is_passing(&self) -> bool {
        matches!(self.0, Kind::Error { counted: false, .. })
    }

    /// The error behind it. A rejection has none.
    pub fn cause(&self) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        match &self.0 {
            Kind::Error { cause, .. } => Some(cause.as_ref()),
            Kind::Rejection(_) => None,
        }
    }
}

impl<E: Into<Cause>> From<E> for Failure {
    fn from(cause: E) -> Self {
        let cause = cause.into();
        // A store that cannot be read is not the message's fault.
        let kind = cause.downcast_ref().map(Error::kind);
        let counted = !matches!(kind, Some(ErrorKind::Damaged | ErrorKind::StaleState | ErrorKind::Failed));
        Self(Kind::Error { cause, counted, in_doubt: true })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Error { cause, .. } => cause.fmt(f),
            Kind::Rejection(result) => write!(f, "rejected: {}", result.escape_ascii()),
        }
    }
}

/// One run of a handler, ready to be committed.
pub(super) struct Run {
    pub ending: Ending,
    pub failure: Option<Failure>,
}

impl Run {
    #[inline(always)]
    pub fn completed(kind: CompletionKind, result: &[u8]) -> Self {
        // The outcome's `NoResult` tells the caller of a result that is too large.
        Self { ending: Ending::completed(kind, result).0, failure: None }
    }

    #[inline(always)]
    pub fn of(work: &mut Work, result: Result<impl AsRef<[u8]>, Failure>) -> Self {
        let failure = match result {
            Ok(result) => return Self::completed(CompletionKind::Success, result.as_ref()),
            Err(failure) => failure,
        };
        work.transaction.discard_writes();
        match failure.0 {
            Kind::Rejection(result) => Self::completed(CompletionKind::Rejection, &result),
            Kind::Error { counted, in_doubt, .. } => {
                Self { ending: Ending::Unfinished { counted, in_doubt }, failure: Some(failure) }
            }
        }
    }
}

/// What follows from trying to commit a run.
pub(super) enum Next {
    Done(Outcome),
    RunAgain,
    /// Commit this instead.
    GiveUp(Run),
}

impl Next {
    /// `runs` is how often the handler has run.
    #[inline(always)]
    pub fn after(work: &mut Work, committed: Result<Status>, failure: Option<Failure>, runs: u32) -> Result<Self> {
        Ok(Self::Done(match (committed, failure) {
            (Ok(Status::Completed { completion, .. }), _) => Outcome::Processed(completion),
            (Ok(Status::Unfinished(unfinished)), failure) if unfinished.poisoned => Outcome::Poisoned(failure),
            (Ok(_), failure) => Outcome::Failed(failure.expect("an unfinished run has a failure")),
            (Err(error), _) if error.kind() == ErrorKind::LeaseLost => Outcome::InFlight,
            (Err(error), _) if error.kind() == ErrorKind::Conflict => {
                if runs >= MAX_RUNS || work.transaction.has_stale_expectation() {
                    return Ok(Self::GiveUp(Run { ending: Ending::RELEASED, failure: Some(Failure::passing(error)) }));
                }
                work.restart();
                return Ok(Self::RunAgain);
            }
            (Err(error), _) => return Err(error),
        }))
    }
}
