//! Claiming a whole poll with one sync, and finishing it with one more.
//!
//! A batch's claims count no attempt. A message that comes again in doubt *runs alone*: it gets a claim of its own that
//! counts the attempt, and its end is durable before the next message starts. So only the message at fault is poisoned.

mod messages;
mod turn;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, mem};

pub use turn::Turn;

use self::messages::Messages;
use self::turn::Current;
use super::attempt::{Abort, Claims};
use super::outcome::{Failure, Outcome};
use super::request::Request;
use super::run::{Run, Settled};
use super::stage::Stage;
use super::work::{Ending, Work};
use crate::engine::{Lsn, Wait, block_on};
use crate::error::Result;
use crate::receiver::keys::BatchKeys;
use crate::receiver::record::Record;
use crate::receiver::state::Tried;

/// Claimed messages, to be handled one after another. Later ones see the state that earlier ones wrote.
///
/// See [`Store::claim_batch`](crate::Store::claim_batch). A batch is `Send + 'static`. If it is dropped,
/// the turns that have ended are committed, and messages that had no turn are freed as if never claimed.
#[must_use = "a batch is durable only after `finish`"]
pub struct Batch {
    claims: Arc<Claims>,
    messages: Messages,
    current: Option<Current>,
    /// Covers all that the batch has read and written.
    lsn: Lsn,
    /// Must be durable before the next turn starts.
    barrier: Lsn,
    stage: Option<Stage>,
    /// These two are kept from one turn to the next for their allocations.
    changes: Vec<u8>,
    spare_work: Option<Box<Work>>,
}

impl Batch {
    pub(crate) async fn claim(claims: &Arc<Claims>, requests: Vec<Request>, wait: Wait) -> Result<Self> {
        requests.iter().try_for_each(Request::check)?;
        let keys = BatchKeys::new(&claims.engine, requests.iter().map(Request::key))?;
        let (messages, lsn) = claims.engine.waiter.run(wait, || Messages::try_claim(claims, &requests, &keys)).await?;
        // If the call is cancelled during the wait, dropping this takes the claims back.
        let batch = Self {
            claims: Arc::clone(claims),
            messages,
            current: None,
            lsn,
            barrier: lsn,
            stage: None,
            changes: Vec::new(),
            spare_work: None,
        };
        claims.engine.waiter.wait_durable(wait, lsn).await?;
        batch.messages.count_refusals(claims, &requests);
        Ok(batch)
    }

    /// Holds back all that the turns commit from now on, until [`StagedBatch::finish`].
    pub fn staged(mut self) -> StagedBatch {
        self.stage.get_or_insert_with(|| Stage::new(&self.claims));
        StagedBatch(self)
    }

    /// Commits the last turn and gives the next message to handle, or `None` when there is none.
    ///
    /// A message whose commit met a conflict is given again, in doubt.
    ///
    /// # Errors
    ///
    /// If the log cannot be written or a segment is damaged. Have the whole batch delivered again.
    pub fn next_turn(&mut self) -> Result<Option<Turn<'_>>> {
        block_on(self.advance(Wait::Block))
    }

    /// [`Self::next_turn`], without blocking.
    pub async fn next_turn_async(&mut self) -> Result<Option<Turn<'_>>> {
        self.advance(Wait::Yield).await
    }

    /// Ends the turns, and gives the outcomes that `finish` will return. They are not durable yet.
    ///
    /// # Errors
    ///
    /// As for [`Self::next_turn`].
    pub fn outcomes(&mut self) -> Result<&[Outcome]> {
        block_on(self.end_turns(Wait::Block))?;
        Ok(self.messages.outcomes(&self.claims))
    }

    /// Makes the batch durable with one sync, and gives each request's outcome, in order. Messages
    /// that had no turn are freed, and their outcome is [`Outcome::InFlight`].
    ///
    /// # Errors
    ///
    /// As for [`Self::next_turn`].
    pub fn finish(self) -> Result<Vec<Outcome>> {
        block_on(self.commit(Wait::Block))
    }

    /// [`Self::finish`], without blocking.
    pub async fn finish_async(self) -> Result<Vec<Outcome>> {
        self.commit(Wait::Yield).await
    }

    pub(super) async fn advance(&mut self, wait: Wait) -> Result<Option<Turn<'_>>> {
        self.claims.engine.context.check_process()?;
        self.settle_turn(wait).await?;
        while self.current.is_none() && self.take_next() {
            self.start_turn(wait).await?;
        }
        Ok(self.current.as_mut().map(|current| {
            current.was_handed_out = true;
            Turn(current)
        }))
    }

    pub(super) async fn commit(mut self, wait: Wait) -> Result<Vec<Outcome>> {
        self.end_turns(wait).await?;
        let waiter = &self.claims.engine.waiter;
        if let Some(stage) = &mut self.stage {
            self.lsn = self.lsn.max(waiter.run(wait, || stage.try_apply()).await?);
        }
        waiter.wait_durable(wait, self.lsn).await?;
        Ok(mem::take(self.messages.outcomes(&self.claims)))
    }

    /// Makes the next waiting message the current one, if there is one.
    #[inline]
    fn take_next(&mut self) -> bool {
        if self.stage.as_ref().is_some_and(Stage::is_full) {
            return false;
        }
        let Some((index, attempt)) = self.messages.take_next() else { return false };
        let mut work = match self.spare_work.take() {
            Some(mut work) => {
                work.reuse_for(attempt);
                work
            }
            None => Work::new(&self.claims, attempt),
        };
        if let Some(stage) = &self.stage {
            stage.share_writes_with(&mut work);
        }
        self.current = Some(Current { index, work, was_handed_out: false, ended: None });
        true
    }

    /// Gets the current message ready for its handler, or skips it if it was taken over meanwhile.
    async fn start_turn(&mut self, wait: Wait) -> Result<()> {
        let work = &self.current.as_ref().expect("one was just taken").work;
        if !work.start(work.attempt.record_after(&self.claims, Abort::FAILED), &mut self.barrier, wait).await? {
            self.close_turn(Outcome::InFlight);
        }
        Ok(())
    }

    /// Commits the current turn. It stays current only if it must run again.
    async fn settle_turn(&mut self, wait: Wait) -> Result<()> {
        let Some(current) = &mut self.current else { return Ok(()) };
        let runs_alone = current.runs_alone();
        let (run, work) = current.end_if_open();
        let mut try_commit = |work: &Work, ending: Ending<'_>| match &mut self.stage {
            Some(stage) => stage.try_add(work, ending),
            None => work.try_commit(ending, &mut self.changes),
        };
        // Nearly every commit succeeds at once, and setting up a future for each costs a batch 3%.
        let settled = match try_commit(work, run.ending()) {
            Ok(Tried::Committed(lsn)) => Settled::Committed(lsn),
            _ => run.settle(work, wait, try_commit).await?,
        };
        let run = current.ended.take().expect("the turn has ended");
        match settled {
            Settled::Committed(lsn) => {
                self.lsn = self.lsn.max(lsn);
                self.barrier = if runs_alone { lsn } else { self.barrier };
                let outcome = run.into_outcome(&current.work);
                self.close_turn(outcome);
            }
            Settled::LeaseLost => self.close_turn(Outcome::InFlight),
            Settled::RunAgain => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn close_turn(&mut self, outcome: Outcome) {
        let Current { index, mut work, .. } = self.current.take().expect("there is a turn");
        self.messages.set_outcome(index, outcome);
        work.transaction.clear();
        self.spare_work = Some(work);
    }

    /// Commits the current turn, with no rerun, and frees the messages that had none.
    async fn end_turns(&mut self, wait: Wait) -> Result<()> {
        self.claims.engine.context.check_process()?;
        self.settle_turn(wait).await?;
        if let Some(current) = &mut self.current {
            current.ended = Some(Run::released(Failure::passing("the state that the handler read has changed")));
            self.settle_turn(wait).await?;
        }
        let lsn = self.claims.engine.waiter.run(wait, || self.messages.try_free_waiting(&self.claims)).await?;
        self.lsn = self.lsn.max(lsn);
        Ok(())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // A staged completion is discarded. A failure is committed all the same, so that a panic counts its attempt.
        if self.stage.take().is_some()
            && let Some(Current { ended: Some(run @ Run::Completed(_)), .. }) = &mut self.current
        {
            *run = Run::released(Failure::passing("the batch was dropped"));
        }
        if let Some(current) = &mut self.current {
            // A drop must not wait for another handler.
            current.work.transaction.stop_locking();
        }
        if block_on(self.end_turns(Wait::Block)).is_err() {
            let attempts = self.current.iter().map(|current| &current.work.attempt).chain(self.messages.waiting());
            attempts.for_each(|attempt| attempt.unlock(&self.claims));
        }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("messages", &self.messages.len()).finish_non_exhaustive()
    }
}

/// A [`Batch`] that holds back all that its turns commit. It dereferences to the batch.
///
/// This is for callers that must commit the [`records`](Self::records) elsewhere first, as a changelog
/// does. [`finish`](Self::finish) applies them as one commit, and dropping the batch discards them. It hands
/// out no more turns once it holds 64 MiB.
///
/// ```
/// # use firstseen::{Key, Record, Store};
/// # let dir = tempfile::tempdir()?;
/// # let store = Store::open(&dir)?;
/// # let append_to_changelog = |_: Vec<Record>| ();
/// let mut batch = store.claim_batch([Key::new("a")?, Key::new("b")?])?.staged();
/// while let Some(turn) = batch.next_turn()? {
///     turn.complete("done");
/// }
/// append_to_changelog(batch.records()?);
/// batch.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A batch that is not staged has committed its turns already, so it has no records to list:
///
/// ```compile_fail,E0599
/// fn list(mut batch: firstseen::Batch) {
///     batch.records();
/// }
/// ```
#[derive(Debug)]
#[must_use = "dropping a staged batch discards its turns"]
pub struct StagedBatch(Batch);

impl StagedBatch {
    /// Ends the turns, and lists what `finish` will apply.
    ///
    /// # Errors
    ///
    /// As for [`Batch::next_turn`].
    pub fn records(&mut self) -> Result<Vec<Record>> {
        block_on(self.0.end_turns(Wait::Block))?;
        self.0.stage.as_ref().expect("a staged batch has a stage").records()
    }

    /// Applies the turns as one commit, and is otherwise like [`Batch::finish`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) if another commit has changed a value that a turn read. Nothing is applied then.
    pub fn finish(self) -> Result<Vec<Outcome>> {
        self.0.finish()
    }

    /// [`Self::finish`], without blocking.
    pub async fn finish_async(self) -> Result<Vec<Outcome>> {
        self.0.finish_async().await
    }
}

impl Deref for StagedBatch {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.0
    }
}

impl DerefMut for StagedBatch {
    fn deref_mut(&mut self) -> &mut Batch {
        &mut self.0
    }
}

/// The batch stays staged. This lets one variable hold either kind.
impl From<StagedBatch> for Batch {
    fn from(staged: StagedBatch) -> Self {
        staged.0
    }
}
