//! Claiming a whole poll with one sync, and finishing it with one more.
//!
//! A crash does not say which message of a batch caused it, so a batch's claims leave doubt and
//! count no attempt. A key that is in doubt is then claimed alone, with its attempt counted, and its
//! end is durable before the next message starts. Only the message at fault is ever poisoned.

use std::sync::Arc;
use std::{fmt, mem};

use super::batch_keys::{BatchKeys, Firsts};
use super::claim::{Grant, Refusal};
use super::outcome::{Next, Run};
use super::stage::Stage;
use super::turn::Current;
use super::work::Ending;
use super::{Failure, Fingerprint, Outcome, Receiver, Record, Request, Transaction, Turn, Work};
use crate::commit::Commit;
use crate::engine::{Halt, Ticket, Wait, block_on};
use crate::error::{ErrorKind, Result};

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
    ticket: Ticket,
    /// Must be durable before the next turn.
    barrier: Ticket,
    /// What the turns have committed since the disk was last started on it.
    unwritten_bytes: usize,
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

impl Receiver {
    pub async fn claim_batch(self: &Arc<Self>, requests: Vec<Request>, wait: Wait) -> Result<Batch> {
        requests.iter().try_for_each(Request::check)?;
        let keys = BatchKeys::new(self, requests.iter().map(Request::key))?;
        let mut scratch = Vec::new();
        let (places, ticket) = self.engine.run(wait, || self.try_claim_batch(&requests, &keys, &mut scratch)).await?;
        let receiver = Arc::clone(self);
        let (outcomes, stage, spare) = (Vec::new(), None, None);
        let batch = Batch {
            receiver,
            places,
            outcomes,
            next: 0,
            current: None,
            ticket,
            barrier: ticket,
            unwritten_bytes: 0,
            stage,
            scratch,
            spare,
        };
        self.engine.redeem(wait, ticket).await?;
        for (request, place) in requests.iter().zip(&batch.places) {
            if let Place::Refused(refusal) = place {
                self.count_refusal(request.key, refusal);
            }
        }
        Ok(batch)
    }

    fn try_claim_batch(
        &self,
        requests: &[Request],
        keys: &BatchKeys,
        changes: &mut Vec<u8>,
    ) -> Result<(Vec<Place>, Ticket), Halt> {
        let (mut firsts, mut places) = (Firsts::new(keys), Vec::with_capacity(requests.len()));
        changes.clear();
        self.engine.look_up(&keys.ids, &keys.hashes, |txn, lookup| {
            for (index, request) in requests.iter().enumerate() {
                places.push(match self.decide(request, &txn.slot(lookup, index))? {
                    Err(refusal) => Place::Refused(refusal),
                    Ok(grant) => match firsts.add(index) {
                        None => Place::Waiting(grant),
                        Some(first) if Fingerprint::differ(requests[first].fingerprint, request.fingerprint) => {
                            Place::Refused(Refusal::Mismatch)
                        }
                        Some(first) => Place::Twin(first),
                    },
                });
            }
            for grant in waiting(&places).filter(|grant| !grant.before.in_doubt || !grant.had_record) {
                grant.after(self, false, true).encode_change(grant.key.id(), grant.had_record, changes);
            }
            if waiting(&places).any(|grant| !grant.had_record) {
                self.engine.check_budget(changes.len())?;
            }
            if !changes.is_empty() {
                txn.commit(Commit::Changes(changes))?;
            }
            waiting(&places).for_each(|grant| txn.set_hold(grant.key.id(), Some(self.hold_for(grant.token))));
            Ok((places, txn.ticket))
        })
    }
}

fn waiting(places: &[Place]) -> impl Iterator<Item = &Grant> {
    places.iter().filter_map(|place| if let Place::Waiting(grant) = place { Some(grant) } else { None })
}

impl Batch {
    /// Holds back all that the turns commit until [`Self::finish`], which applies it as one commit.
    /// Dropping the batch discards it.
    ///
    /// This is for callers that must commit the [`records`](Self::records) elsewhere first, as a
    /// changelog does. If anything else changes a value that a turn read, `finish` fails with
    /// [`ErrorKind::Conflict`]. A staged batch hands out no more turns once it holds 64 MiB.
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

    pub(crate) async fn next_waiting(&mut self, wait: Wait) -> Result<Option<Turn<'_>>> {
        self.settle(wait).await?;
        while self.current.is_none() && self.take_next() {
            self.start(wait).await?;
        }
        Ok(self.current.as_mut().map(|current| {
            current.runs += 1;
            Turn(current)
        }))
    }

    fn take_next(&mut self) -> bool {
        while self.next < self.places.len() && !self.stage.as_ref().is_some_and(Stage::is_full) {
            let index = self.next;
            self.next += 1;
            match mem::replace(&mut self.places[index], Place::Done(Outcome::InFlight)) {
                Place::Waiting(grant) => {
                    let transaction =
                        self.spare.take().unwrap_or_else(|| Transaction::new(Arc::clone(&self.receiver)).into());
                    let (alone, mut work) = (grant.before.in_doubt, Work::new(grant, transaction));
                    work.transaction.staged = self.stage.as_mut().map(Stage::lend_writes);
                    self.current = Some(Current { index, work, alone, runs: 0, ended: None });
                    return true;
                }
                other => self.places[index] = other,
            }
        }
        false
    }

    /// Gets the current message ready for its handler, or drops it if it was taken over meanwhile.
    async fn start(&mut self, wait: Wait) -> Result<()> {
        let (receiver, current) = (&self.receiver, self.current.as_ref().expect("one was just taken"));
        let (work, grant) = (&current.work, &current.work.grant);
        let renewed = if current.alone {
            let (claim, hold) = (grant.after(receiver, true, true), || Some(receiver.hold_for(grant.token)));
            let written = receiver.engine.run(wait, || grant.try_record(receiver, &claim, hold())).await;
            written.map(|ticket| self.barrier = ticket)
        } else if receiver.policy.lease_timeout_ms.is_some() {
            work.extend()
        } else {
            Ok(())
        };
        if renewed.as_ref().is_err_and(|error| error.kind() == ErrorKind::LeaseLost) {
            self.retire(Outcome::InFlight);
            return Ok(());
        }
        renewed?;
        receiver.engine.redeem(wait, self.barrier).await?;
        work.count_start();
        Ok(())
    }

    /// Commits the current turn. It stays current only if it must run again.
    async fn settle(&mut self, wait: Wait) -> Result<()> {
        while let Some(current) = &mut self.current {
            current.end_if_open();
            let (work, (status, _)) = (&current.work, current.ended.as_ref().expect("it has just ended"));
            let committed = self.receiver.engine.run(wait, || match &mut self.stage {
                Some(stage) => stage.try_add(work, status, current.alone),
                None => work.try_settle(status, &mut self.scratch),
            });
            let committed = committed.await;
            if let Ok(ticket) = committed {
                self.ticket = self.ticket.max(ticket);
                self.barrier = if current.alone { ticket } else { self.barrier };
            }
            let (status, failure) = current.ended.take().expect("it has ended");
            match Next::after(&mut current.work, committed.map(|_| status), failure, current.runs)? {
                Next::Done(outcome) => {
                    self.retire(outcome);
                    self.write_behind();
                }
                Next::GiveUp(run) => current.end(run),
                Next::RunAgain => break,
            }
        }
        Ok(())
    }

    fn retire(&mut self, outcome: Outcome) {
        let mut current = self.current.take().expect("there is a current turn");
        if let Some((stage, writes)) = self.stage.as_mut().zip(current.work.transaction.staged.take()) {
            stage.take_back_writes(writes);
        }
        self.places[current.index] = Place::Done(outcome);
        current.work.transaction.clear();
        self.spare = Some(current.work.transaction);
        self.receiver.wake_waiting_claims();
    }

    /// Lets the disk work during the turns, so that the last sync has little left to write.
    fn write_behind(&mut self) {
        let engine = &self.receiver.engine;
        self.unwritten_bytes += if self.stage.is_none() { self.scratch.len() } else { 0 };
        if self.unwritten_bytes >= engine.write_behind_bytes() {
            self.unwritten_bytes = 0;
            engine.start_sync();
        }
    }

    async fn end_turns(&mut self, wait: Wait) -> Result<()> {
        self.settle(wait).await?;
        if let Some(current) = &mut self.current {
            let failure = Failure::passing("the state that the handler read has changed");
            current.end(Run { ending: Ending::RELEASED, failure: Some(failure) });
            self.settle(wait).await?;
        }
        if self.next < self.places.len() {
            let ticket = self.receiver.engine.run(wait, || self.try_free_waiting()).await?;
            self.ticket = self.ticket.max(ticket);
            self.next = self.places.len();
            self.receiver.wake_waiting_claims();
        }
        Ok(())
    }

    /// Takes back the claims of the messages that had no turn.
    fn try_free_waiting(&self) -> Result<Ticket, Halt> {
        let (grants, mut changes) = (|| waiting(&self.places[self.next..]), Vec::new());
        let mut txn = self.receiver.engine.lock_ids(grants().map(|grant| grant.key.id()));
        for grant in grants().filter(|grant| !grant.before.in_doubt && grant.is_held(&txn)) {
            grant.after(&self.receiver, false, false).encode_change(grant.key.id(), true, &mut changes);
        }
        let committed = if changes.is_empty() { Ok(()) } else { txn.commit(Commit::Changes(&changes)) };
        if !matches!(committed, Err(Halt::NeedsRoom(_))) {
            grants().for_each(|grant| grant.let_go(&mut txn));
        }
        committed.map(|()| txn.ticket)
    }

    pub(crate) async fn finish_waiting(mut self, wait: Wait) -> Result<Vec<Outcome>> {
        self.end_turns(wait).await?;
        let engine = &self.receiver.engine;
        if let Some(stage) = &mut self.stage {
            self.ticket = self.ticket.max(engine.run(wait, || stage.try_apply()).await?);
        }
        engine.hold_event.notify(usize::MAX);
        engine.redeem(wait, self.ticket).await?;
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
            grants.for_each(|grant| grant.let_go(&mut engine.lock_key(grant.key.id())));
        }
        engine.hold_event.notify(usize::MAX);
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("messages", &self.places.len()).field("next", &self.next).finish_non_exhaustive()
    }
}
