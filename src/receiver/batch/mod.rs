//! Claiming a whole poll with one sync, and finishing it with one more.
//!
//! A crash does not say which message of a batch caused it, so a batch's claims leave doubt and
//! count no attempt. A key that is in doubt is then claimed alone, with its attempt counted, and its
//! end is durable before the next message starts. Only the message at fault is ever poisoned.

mod claiming;
mod stage;
mod stepping;
mod turn;

use std::sync::Arc;
use std::{fmt, mem};

pub use turn::Turn;

use self::stage::Stage;
use self::turn::Current;
use super::claim::{Grant, Refusal};
use super::outcome::Run;
use super::work::Ending;
use super::{Failure, Outcome, Receiver, Record, Transaction};
use crate::engine::{Lsn, Wait, block_on};
use crate::error::Result;

/// Claimed messages, to be handled one after another. Later ones see the state that earlier ones wrote.
///
/// See [`Store::claim_batch`](crate::Store::claim_batch). A batch is `Send + 'static`. If it is dropped,
/// the turns that have ended stand, and messages that had no turn are freed as if never claimed.
#[must_use = "a batch is durable only after `finish`"]
pub struct Batch {
    receiver: Arc<Receiver>,
    places: Vec<Place>,
    /// What the places become once the turns are over.
    outcomes: Vec<Outcome>,
    /// No place before this one is waiting.
    next: usize,
    current: Option<Current>,
    /// Covers all that the batch has read and written.
    lsn: Lsn,
    /// Must be durable before the next turn.
    barrier: Lsn,
    stage: Option<Stage>,
    /// Kept from one turn to the next for their memory.
    scratch: Vec<u8>,
    spare: Option<Box<Transaction>>,
}

enum Place {
    Waiting(Grant),
    /// A copy of the message at this index.
    Twin(usize),
    Refused(Refusal),
    Done(Outcome),
}

fn waiting(places: &[Place]) -> impl Iterator<Item = &Grant> {
    places.iter().filter_map(|place| if let Place::Waiting(grant) = place { Some(grant) } else { None })
}

impl Batch {
    fn new(receiver: Arc<Receiver>, places: Vec<Place>, claimed: Lsn) -> Self {
        Self {
            receiver,
            places,
            outcomes: Vec::new(),
            next: 0,
            current: None,
            lsn: claimed,
            barrier: claimed,
            stage: None,
            scratch: Vec::new(),
            spare: None,
        }
    }

    /// Holds back all that the turns commit until [`Self::finish`], which applies it as one commit.
    /// Dropping the batch discards it.
    ///
    /// This is for callers that must commit the [`records`](Self::records) elsewhere first, as a
    /// changelog does. If anything else changes a value that a turn read, `finish` fails with
    /// [`ErrorKind::Conflict`](crate::ErrorKind::Conflict). A staged batch hands out no more turns once it holds 64 MiB.
    pub fn staged(mut self) -> Self {
        self.stage.get_or_insert_with(|| Stage::new(&self.receiver));
        self
    }

    /// Commits the last turn and gives the next message to handle, or `None` when there is none.
    ///
    /// A message whose commit met a conflict is given again, in doubt.
    ///
    /// # Errors
    ///
    /// If the log cannot be written or a segment is damaged. Have the whole batch delivered again.
    pub fn next_turn(&mut self) -> Result<Option<Turn<'_>>> {
        block_on(self.next_waiting(Wait::Block))
    }

    /// [`Self::next_turn`], without blocking.
    pub async fn next_turn_async(&mut self) -> Result<Option<Turn<'_>>> {
        self.next_waiting(Wait::Yield).await
    }

    /// Ends the turns of a [`staged`](Self::staged) batch, and lists what `finish` will apply.
    ///
    /// # Errors
    ///
    /// As for [`Self::next_turn`].
    pub fn records(&mut self) -> Result<Vec<Record>> {
        block_on(self.end_turns(Wait::Block))?;
        self.stage.as_ref().map_or(Ok(Vec::new()), Stage::records)
    }

    /// Ends the turns, and gives the outcomes that `finish` will return. They are not durable yet.
    ///
    /// # Errors
    ///
    /// As for [`Self::next_turn`].
    pub fn outcomes(&mut self) -> Result<&[Outcome]> {
        block_on(self.end_turns(Wait::Block))?;
        self.conclude();
        Ok(&self.outcomes)
    }

    /// Makes the batch durable with one sync, and gives each request's outcome, in order. Messages
    /// that had no turn are freed, and their outcome is [`Outcome::InFlight`].
    ///
    /// # Errors
    ///
    /// As for [`Self::next_turn`].
    pub fn finish(self) -> Result<Vec<Outcome>> {
        block_on(self.finish_waiting(Wait::Block))
    }

    /// [`Self::finish`], without blocking.
    pub async fn finish_async(self) -> Result<Vec<Outcome>> {
        self.finish_waiting(Wait::Yield).await
    }

    pub(crate) async fn finish_waiting(mut self, wait: Wait) -> Result<Vec<Outcome>> {
        self.end_turns(wait).await?;
        let engine = &self.receiver.engine;
        if let Some(stage) = &mut self.stage {
            self.lsn = self.lsn.max(engine.waiter.run(wait, || stage.try_apply()).await?);
        }
        engine.waiter.wait_durable(wait, self.lsn).await?;
        self.conclude();
        Ok(mem::take(&mut self.outcomes))
    }

    fn conclude(&mut self) {
        let outcomes = &mut self.outcomes;
        outcomes.reserve(self.places.len());
        self.next = 0;
        for place in mem::take(&mut self.places) {
            outcomes.push(match place {
                Place::Done(outcome) => outcome,
                Place::Refused(refusal) => refusal.into(),
                Place::Waiting(_) => Outcome::InFlight,
                Place::Twin(first) => self.receiver.outcome_of_twin(&outcomes[first]),
            });
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // Nothing staged may stand, but a failure does: a panic must count its attempt.
        let staged = self.stage.take().is_some();
        if let Some(current) = self.current.as_mut().filter(|_| staged) {
            current.end_if_open();
            if current.ended.as_ref().is_some_and(|(_, failure)| failure.is_none()) {
                current.end(Run { ending: Ending::RELEASED, failure: Some(Failure::passing("the batch was dropped")) });
            }
        }
        let engine = Arc::clone(&self.receiver.engine);
        if block_on(self.end_turns(Wait::Block)).is_err() {
            let grants = self.current.iter().map(|current| &current.work.grant).chain(waiting(&self.places));
            grants.for_each(|grant| grant.release_key(&engine));
        }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("messages", &self.places.len()).field("next", &self.next).finish_non_exhaustive()
    }
}
