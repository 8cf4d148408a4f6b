//! One message's turn in a batch.

use std::ops::{Deref, DerefMut};

use crate::receiver::claims::attempt::Abort;
use crate::receiver::claims::outcome::Failure;
use crate::receiver::claims::run::Run;
use crate::receiver::claims::work::Work;
use crate::receiver::keys::CompletionKind;

/// The message whose turn it is.
pub(super) struct Current {
    pub index: usize,
    pub work: Box<Work>,
    pub was_handed_out: bool,
    /// The run that waits to be committed.
    pub ended: Option<Run>,
}

impl Current {
    /// Whether it came in doubt. It may then be what crashed the process, so it gets a claim of its own.
    #[inline]
    pub fn runs_alone(&self) -> bool {
        self.work.attempt.before.in_doubt
    }

    /// Ends a turn that the caller dropped, or was never given.
    #[inline]
    pub fn end_if_open(&mut self) -> (&mut Run, &mut Work) {
        let run = self.ended.get_or_insert_with(|| match self.was_handed_out {
            false => Run::Failed(Failure::passing("the batch was cancelled"), Abort::unstarted(self.work.in_doubt())),
            true => Run::Failed(Failure::from("the turn was dropped"), Abort::FAILED),
        });
        (run, &mut self.work)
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
        self.0.ended = Some(Run::completed(CompletionKind::Success, result.as_ref()));
    }

    /// Like [`Self::complete`], for a message that is refused for good.
    pub fn reject(self, result: impl AsRef<[u8]>) {
        self.0.ended = Some(Run::completed(CompletionKind::Rejection, result.as_ref()));
    }

    /// Ends the attempt as the [`Failure`] says.
    pub fn fail(self, failure: impl Into<Failure>) {
        self.end(Err::<[u8; 0], _>(failure.into()));
    }

    /// Completes the message for an `Ok`, and fails it for an `Err`.
    pub fn end(self, result: Result<impl AsRef<[u8]>, Failure>) {
        self.0.ended = Some(Run::of(&mut self.0.work, result));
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
