//! The lease on a single message.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::attempt::Abort;
use super::outcome::{Outcome, Penalty};
use super::run::{Run, Settled};
use super::work::{Ending, Work, check_result_size};
use crate::engine::{Wait, block_on};
use crate::error::{Error, ErrorKind, Result};
use crate::receiver::keys::CompletionKind;
use crate::receiver::state::commit_in_turn;

/// The sole right to handle a message. It dereferences to [`Work`].
///
/// | It ends with | The key is | Counts an attempt | The next lease is in doubt |
/// |---|---|---|---|
/// | [`complete`](Self::complete), [`reject`](Self::reject) | completed | | |
/// | [`fail`](Self::fail), a drop, a panic or a crash | free | yes | yes |
/// | [`release`](Self::release) | free | no | yes |
/// | [`nothing_applied`](Self::nothing_applied), then `fail` or `release` | free | as above | no |
///
/// A lease is `Send + 'static`, and keeps its store open.
#[must_use = "dropping a lease counts a failed attempt"]
pub struct Lease {
    work: Box<Work>,
    /// How the attempt ends if the lease is dropped. `None` once it has ended.
    on_drop: Option<Abort>,
    nothing_applied: bool,
}

impl Lease {
    /// A lease that no one has been given yet, and that adds no attempt or doubt if it is dropped.
    pub(super) fn unstarted(work: Box<Work>) -> Self {
        Self { on_drop: Some(Abort::unstarted(work.in_doubt())), work, nothing_applied: false }
    }

    /// From now on a drop counts as a failed attempt.
    pub(super) fn start(&mut self) {
        self.on_drop = Some(Abort::FAILED);
        self.work.count_start();
    }

    /// Records success with a result for repeats, and all that the attempt wrote, in one commit.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Conflict`]: nothing was committed and no attempt is counted. The error holds
    ///   the lease, with its writes cleared and the contended values locked, for another try.
    /// - [`ErrorKind::LeaseLost`]: nothing was committed.
    /// - [`ErrorKind::TooLarge`]: everything but the result was committed, so the work does not run
    ///   again.
    pub fn complete(self, result: impl AsRef<[u8]>) -> Result<(), CompleteError> {
        block_on(self.finish(CompletionKind::Success, result.as_ref(), Wait::Block))
    }

    /// Like [`Self::complete`], for a message that is refused for good. Repeats get the rejection.
    pub fn reject(self, result: impl AsRef<[u8]>) -> Result<(), CompleteError> {
        block_on(self.finish(CompletionKind::Rejection, result.as_ref(), Wait::Block))
    }

    /// Frees the key for a retry, and counts the attempt.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::LeaseLost`], or if the log cannot be written.
    pub fn fail(self) -> Result<()> {
        block_on(self.abort(Penalty::OneAttempt, Wait::Block))
    }

    /// Frees the key without counting the attempt: for a shutdown, or a dependency that is down.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::LeaseLost`], or if the log cannot be written.
    pub fn release(self) -> Result<()> {
        block_on(self.abort(Penalty::None, Wait::Block))
    }

    /// Asserts that no attempt so far had any effect outside the store, so that a `fail` or `release` clears
    /// the doubt: `lease.nothing_applied().release()`.
    pub fn nothing_applied(mut self) -> Self {
        self.nothing_applied = true;
        self
    }

    /// Has a following `release` store the key without a fingerprint, so that the next claim may bring another payload.
    #[cfg(feature = "http")]
    pub(crate) fn forget_fingerprint(mut self) -> Self {
        self.work.attempt.before.fingerprint = None;
        self
    }

    /// [`Self::complete`], without blocking. If it is cancelled, the commit is made whole or the
    /// lease counts as dropped.
    pub async fn complete_async(self, result: impl AsRef<[u8]>) -> Result<(), CompleteError> {
        let result = result.as_ref();
        self.finish(CompletionKind::Success, result, Wait::Yield).await
    }

    /// [`Self::reject`], without blocking.
    pub async fn reject_async(self, result: impl AsRef<[u8]>) -> Result<(), CompleteError> {
        let result = result.as_ref();
        self.finish(CompletionKind::Rejection, result, Wait::Yield).await
    }

    /// [`Self::fail`], without blocking.
    pub async fn fail_async(self) -> Result<()> {
        self.abort(Penalty::OneAttempt, Wait::Yield).await
    }

    /// [`Self::release`], without blocking.
    pub async fn release_async(self) -> Result<()> {
        self.abort(Penalty::None, Wait::Yield).await
    }

    async fn finish(mut self, kind: CompletionKind, result: &[u8], wait: Wait) -> Result<(), CompleteError> {
        let fits = check_result_size(result);
        let ending = match fits {
            Ok(()) => Ending::Completed(kind, result),
            Err(_) => Ending::Completed(CompletionKind::NoResult, &[]),
        };
        match self.end(ending, wait).await.and(fits) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == ErrorKind::Conflict => {
                // Whether to try again is the caller's choice, so the lease goes back even if that looks hopeless.
                if self.work.prepare_rerun(error.clone(), wait).await.is_err() {
                    self.work.restart();
                }
                self.on_drop = Some(Abort::RELEASED);
                Err(CompleteError { error, lease: Some(self) })
            }
            Err(error) => Err(CompleteError { error, lease: None }),
        }
    }

    async fn abort(mut self, penalty: Penalty, wait: Wait) -> Result<()> {
        let abort = Abort { penalty, in_doubt: !self.nothing_applied };
        self.on_drop = Some(abort);
        self.end(Ending::Aborted(abort), wait).await
    }

    /// Commits the ending durably.
    async fn end(&mut self, ending: Ending<'_>, wait: Wait) -> Result<()> {
        let mut changes = Vec::new();
        let lsn = commit_in_turn(&mut *self.work, wait, |work| work.try_commit(ending, &mut changes)).await?;
        self.on_drop = None;
        self.work.transaction.clear();
        self.work.claims.engine.waiter.wait_durable(wait, lsn).await
    }

    /// Commits a handler's run durably. `None` if the handler must run again.
    pub(super) async fn settle(&mut self, mut run: Run, wait: Wait) -> Result<Option<Outcome>> {
        let mut changes = Vec::new();
        match run.settle(&mut self.work, wait, |work, ending| work.try_commit(ending, &mut changes)).await? {
            Settled::RunAgain => Ok(None),
            Settled::LeaseLost => Ok(Some(Outcome::InFlight)),
            Settled::Committed(lsn) => {
                self.on_drop = None;
                self.work.transaction.clear();
                self.work.claims.engine.waiter.wait_durable(wait, lsn).await?;
                Ok(Some(run.into_outcome(&self.work)))
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        match self.on_drop {
            // The claim has recorded this in advance.
            Some(Abort::FAILED) => self.work.attempt.unlock(&self.work.claims),
            Some(abort) => self.work.abandon(abort),
            None => {}
        }
    }
}

impl Deref for Lease {
    type Target = Work;

    fn deref(&self) -> &Work {
        &self.work
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Work {
        &mut self.work
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.work).finish()
    }
}

/// An [`Error`] from completing a lease, with the lease if it can be used again.
///
/// `?` turns it into an `Error`, which releases the lease without counting an attempt.
#[derive(Debug)]
pub struct CompleteError {
    error: Error,
    lease: Option<Lease>,
}

impl CompleteError {
    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// The lease after a [`ErrorKind::Conflict`], and otherwise the error.
    ///
    /// ```
    /// # use firstseen::{Claim, Key, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// # let Claim::Acquired(mut lease) = store.claim(Key::new("visit-1")?, None)? else { unreachable!() };
    /// loop {
    ///     let visits = lease.state().get("visits")?.map_or(0, |visits| visits[0]);
    ///     lease.state().put("visits", [visits + 1])?;
    ///     match lease.complete(b"counted") {
    ///         Ok(()) => break,
    ///         Err(error) => lease = error.into_lease()?,
    ///     }
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn into_lease(self) -> Result<Lease> {
        let mut lease = self.lease.ok_or(self.error)?;
        lease.on_drop = Some(Abort::FAILED);
        Ok(lease)
    }
}

impl From<CompleteError> for Error {
    fn from(error: CompleteError) -> Self {
        error.error
    }
}

impl fmt::Display for CompleteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for CompleteError {}
