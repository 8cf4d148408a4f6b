//! One message's turn in a batch.

use std::ops::{Deref, DerefMut};

use crate::receiver::outcome::Run;
use crate::receiver::work::Ending;
use crate::receiver::{CompletionKind, Failure, Status, Work};

/// The attempt that a batch is at.
pub(super) struct Current {
    pub index: usize,
    pub work: Work,
    /// Its claim was written by itself, with the attempt counted.
    pub alone: bool,
    /// How often it has been handed out.
    pub runs: u32,
    /// What is to be committed.
    pub ended: Option<(Status, Option<Failure>)>,
}

impl Current {
    #[inline(always)]
    pub fn end(&mut self, run: Run) {
        self.ended = Some((self.work.status_for(run.ending), run.failure));
    }

    /// Ends a turn that its holder did not.
    #[inline]
    pub fn end_if_open(&mut self) {
        if self.ended.is_none() {
            let untouched = Ending::Unfinished { counted: false, in_doubt: self.work.in_doubt() };
            self.end(match self.runs {
                0 => Run { ending: untouched, failure: Some(Failure::passing("the batch was cancelled")) },
                _ => Run { ending: Ending::FAILED, failure: Some(Failure::from("the turn was dropped")) },
            });
        }
    }
}

/// A message's turn in a [`Batch`](crate::Batch). It dereferences to [`Work`].
///
/// How it ends is committed when the batch moves on, and is durable once the batch has finished.
/// Dropping it counts a failed attempt. A result that is too large is left out, and the outcome
/// has [`CompletionKind::NoResult`].
#[must_use = "dropping a turn counts a failed attempt"]
pub struct Turn<'b>(pub(super) &'b mut Current);

impl Turn<'_> {
    /// The message's index among the batch's requests.
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// Records success with a result for repeats, and all that the attempt wrote.
    pub fn complete(self, result: impl AsRef<[u8]>) {
        self.0.end(Run::completed(CompletionKind::Success, result.as_ref()));
    }

    /// Like [`Self::complete`], for a message that is refused for good.
    pub fn reject(self, result: impl AsRef<[u8]>) {
        self.0.end(Run::completed(CompletionKind::Rejection, result.as_ref()));
    }

    /// Discards what the attempt wrote and ends it as the [`Failure`] says.
    pub fn fail(self, failure: impl Into<Failure>) {
        self.end(Err::<[u8; 0], _>(failure.into()));
    }

    /// Completes or fails, by a handler's result.
    pub fn end(self, result: Result<impl AsRef<[u8]>, Failure>) {
        let run = Run::of(&mut self.0.work, result);
        self.0.end(run);
    }
}

impl Deref for Turn<'_> {
    type Target = Work;

    fn deref(&self) -> &Work {
        &self.0.work
    }
}

impl DerefMut for Turn<'_> {
    fn deref_mut(&mut self) -> &mut Work {
        &mut self.0.work
    }
}

impl std::fmt::Debug for Turn<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Turn").field(&self.index()).field(&self.0.work).finish()
    }
}
