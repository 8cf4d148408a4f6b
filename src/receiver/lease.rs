//! The lease on a single message.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::work::Ending;
use super::{CompletionKind, Status, Work};
use crate::engine::{Wait, block_on};
use crate::error::{Error, ErrorKind, Result};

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
    on_drop: Option<Ending>,
    nothing_applied: bool,
}

impl Lease {
    /// A lease that no one has been given yet, and that adds no attempt or doubt if it is dropped.
    pub(super) fn unstarted(work: Work) -> Self {
        let on_drop = Ending::Unfinished { counted: false, in_doubt: work.in_doubt() };
        Self { work: Box::new(work), on_drop: Some(on_drop), nothing_applied: false }
    }

    pub(super) fn start(&mut self) {
        self.on_drop = Some(Ending::FAILED);
        self.work.count_start();
    }

    /// Records success with a result for repeats, and all that the attempt wrote, in one commit.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Conflict`]: nothing was committed and no attempt is counted. The error holds
    ///   the lease, with its writes cleared, for another try.
    /// - [`ErrorKind::LeaseLost`]: nothing was committed.
    /// - [`ErrorKind::TooLarge`]: everything but the result was committed, so the work does not run
    ///   again.
    pub fn complete(self, result: impl AsRef<[u8]>) -> Result<(), CompleteError> {
        block_on(self.finish(Ending::completed(CompletionKind::Success, result.as_ref()), Wait::Block))
    }

    /// Like [`Self::complete`], for a message that is refused for good. Repeats get the rejection.
    pub fn reject(self, result: impl AsRef<[u8]>) -> Result<(), CompleteError> {
        block_on(self.finish(Ending::completed(CompletionKind::Rejection, result.as_ref()), Wait::Block))
    }

    /// Frees the key for a retry, and counts the attempt.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::LeaseLost`], or if the log cannot be written.
    pub fn fail(self) -> Result<()> {
        block_on(self.give_up(true, Wait::Block))
    }

    /// Frees the key without counting the attempt: for a shutdown, or a dependency that is down.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::LeaseLost`], or if the log cannot be written.
    pub fn release(self) -> Result<()> {
        block_on(self.give_up(false, Wait::Block))
    }

    /// Gives your word that no attempt so far had any effect, so that a `fail` or `release` clears
    /// the doubt: `lease.nothing_applied().release()`.
    pub fn nothing_applied(mut self) -> Self {
        self.nothing_applied = true;
        self
    }

    /// Has a following `release` store the key without a fingerprint, so that the next claim may bring another payload.
    #[cfg(feature = "http")]
    #[allow(dead_code)]
    pub(crate) fn forget_fingerprint(mut self) -> Self {
        self.work.grant.before.fingerprint = None;
        self
    }

    /// [`Self::complete`], without blocking. If it is cancelled, the commit is made whole or the
    /// lease counts as dropped.
    pub async fn complete_async(self, result: impl AsRef<[u8]>) -> Result<(), CompleteError> {
        let ending = Ending::completed(CompletionKind::Success, result.as_ref());
        self.finish(ending, Wait::Yield).await
    }

    /// [`Self::reject`], without blocking.
    pub async fn reject_async(self, result: impl AsRef<[u8]>) -> Result<(), CompleteError> {
        let ending = Ending::completed(CompletionKind::Rejection, result.as_ref());
        self.finish(ending, Wait::Yield).await
    }

    /// [`Self::fail`], without blocking.
    pub async fn fail_async(self) -> Result<()> {
        self.give_up(true, Wait::Yield).await
    }

    /// [`Self::release`], without blocking.
    pub async fn release_async(self) -> Result<()> {
        self.give_up(false, Wait::Yield).await
    }

    async fn finish(mut self, (ending, fits): (Ending, Result<()>), wait: Wait) -> Result<(), CompleteError> {
        match self.end(ending, wait).await.map(drop).and(fits) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == ErrorKind::Conflict => {
                self.work.restart();
                self.on_drop = Some(Ending::RELEASED);
                Err(CompleteError { error, lease: Some(self) })
            }
            Err(error) => Err(CompleteError { error, lease: None }),
        }
    }

    async fn give_up(mut self, counted: bool, wait: Wait) -> Result<()> {
        let in_doubt = !self.nothing_applied;
        self.on_drop = Some(Ending::Unfinished { counted, in_doubt });
        self.end(Ending::Unfinished { counted, in_doubt }, wait).await.map(drop)
    }

    /// Commits the ending durably, and returns the key's new status.
    pub(super) async fn end(&mut self, ending: Ending, wait: Wait) -> Result<Status> {
        let (status, mut changes) = (self.work.status_for(ending), Vec::with_capacity(256));
        let engine = &self.work.receiver().engine;
        let lsn = engine.waiter.run(wait, || self.work.try_settle(&status, &mut changes)).await?;
        self.on_drop = None;
        engine.waiter.wait_durable(wait, lsn).await.map(|()| status)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(ending) = self.on_drop.take() else { return };
        let (work, engine) = (&self.work, &self.work.receiver().engine);
        // The claim recorded a failure already. Anything else needs a write, though no sync: whoever
        // reads the record waits for that.
        let settled = !matches!(ending, Ending::Unfinished { counted: true, in_doubt: true }) && {
            let status = work.status_for(ending);
            engine.writer.run(|| work.try_settle(&status, &mut Vec::new())).is_ok()
        };
        if !settled {
            work.grant.release_key(engine);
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
        lease.on_drop = Some(Ending::FAILED);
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
