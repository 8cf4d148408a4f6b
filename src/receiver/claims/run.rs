//! One run of a handler, and the loop that commits it or has it run again.

use super::attempt::Abort;
use super::outcome::{Failure, Kind, Outcome};
use super::work::{Ending, Work, check_result_size};
use crate::engine::{Halt, Lsn, Wait};
use crate::error::{ErrorKind, Result};
use crate::receiver::keys::{Completion, CompletionKind};
use crate::receiver::state::{Tried, commit_in_turn};

/// How a run ended. It is not committed yet.
pub(super) enum Run {
    Completed(Completion),
    Failed(Failure, Abort),
}

/// What became of a run.
pub(super) enum Settled {
    /// It is in the log up to here. [`Run::into_outcome`] says what to tell the caller.
    Committed(Lsn),
    /// Another caller has taken the key over, and nothing was committed.
    LeaseLost,
    /// A value that the handler read has changed. The work is ready for another run.
    RunAgain,
}

impl Run {
    /// A result that is too large is left out, which the caller sees as [`CompletionKind::NoResult`].
    #[inline(always)]
    pub fn completed(kind: CompletionKind, result: impl AsRef<[u8]> + Into<Vec<u8>>) -> Self {
        let fits = check_result_size(result.as_ref()).is_ok();
        Self::Completed(if fits { Completion::new(kind, result) } else { Completion::NO_RESULT })
    }

    /// The run that ended with this result of a handler.
    #[inline(always)]
    pub fn of(work: &mut Work, result: Result<impl AsRef<[u8]>, Failure>) -> Self {
        let failure = match result {
            Ok(result) => return Self::completed(CompletionKind::Success, result.as_ref()),
            Err(failure) => failure,
        };
        if !failure.keeps_writes() {
            work.transaction.discard_writes();
        }
        match failure.0 {
            Kind::Rejection { result, .. } => Self::completed(CompletionKind::Rejection, result),
            Kind::Error { penalty, in_doubt, .. } => Self::Failed(failure, Abort { penalty, in_doubt }),
        }
    }

    /// A run that could not be committed, through no fault of the message.
    pub fn released(failure: Failure) -> Self {
        Self::Failed(failure, Abort::RELEASED)
    }

    #[inline(always)]
    pub fn ending(&self) -> Ending<'_> {
        match self {
            Self::Completed(completion) => Ending::Completed(completion.kind(), completion.result()),
            Self::Failed(_, abort) => Ending::Aborted(*abort),
        }
    }

    /// Commits the run with `try_commit`. After a conflict the handler is to run again. If that cannot help, the
    /// run becomes a passing failure, which is committed instead.
    pub async fn settle(
        &mut self,
        work: &mut Work,
        wait: Wait,
        mut try_commit: impl FnMut(&Work, Ending<'_>) -> Result<Tried, Halt>,
    ) -> Result<Settled> {
        loop {
            let conflict = match commit_in_turn(work, wait, |work| try_commit(work, self.ending())).await {
                Ok(lsn) => return Ok(Settled::Committed(lsn)),
                Err(error) if error.kind() == ErrorKind::LeaseLost => return Ok(Settled::LeaseLost),
                Err(error) if error.kind() == ErrorKind::Conflict => error,
                Err(error) => return Err(error),
            };
            match work.prepare_rerun(conflict, wait).await {
                Ok(()) => return Ok(Settled::RunAgain),
                Err(error) => *self = Self::released(Failure::passing(error)),
            }
        }
    }

    /// The outcome of a run that has been committed.
    #[inline(always)]
    pub fn into_outcome(self, work: &Work) -> Outcome {
        match self {
            Self::Completed(completion) => Outcome::Processed(completion),
            Self::Failed(failure, abort) if work.attempt.is_poisoned_by(&work.claims, abort) => {
                Outcome::Poisoned(Some(failure))
            }
            Self::Failed(failure, _) => Outcome::Failed(failure),
        }
    }
}
