//! Moving a batch from one message's turn to the next.

use std::mem;
use std::sync::Arc;

use super::stage::Stage;
use super::turn::{Current, Turn};
use super::{Batch, Place, waiting};
use crate::commit::Commit;
use crate::engine::{Halt, Lsn, Wait};
use crate::error::{ErrorKind, Result};
use crate::receiver::outcome::{Next, Run};
use crate::receiver::work::Ending;
use crate::receiver::{Failure, Outcome, Transaction, Work};

impl Batch {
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

    #[inline]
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
            let (claim, hold) = (grant.after(receiver, true, true), || receiver.hold_for(grant.token));
            let written = receiver.engine.waiter.run(wait, || grant.try_record(receiver, &claim, hold())).await;
            written.map(|lsn| self.barrier = lsn)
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
        receiver.engine.waiter.wait_durable(wait, self.barrier).await?;
        work.count_start();
        Ok(())
    }

    /// Commits the current turn. It stays current only if it must run again.
    async fn settle(&mut self, wait: Wait) -> Result<()> {
        while let Some(current) = &mut self.current {
            current.end_if_open();
            let (work, (status, _)) = (&current.work, current.ended.as_ref().expect("it has just ended"));
            let mut commit = || match &mut self.stage {
                Some(stage) => stage.try_add(work, status, current.alone),
                None => work.try_settle(status, &mut self.scratch),
            };
            // Nearly every commit finds room, and setting up a future for each costs a batch 3%.
            let committed = match commit() {
                Ok(lsn) => Ok(lsn),
                Err(Halt::Error(error)) => Err(error),
                Err(Halt::NeedsRoom(_)) => self.receiver.engine.waiter.run(wait, commit).await,
            };
            if let Ok(lsn) = committed {
                self.lsn = self.lsn.max(lsn);
                self.barrier = if current.alone { lsn } else { self.barrier };
            }
            let (status, failure) = current.ended.take().expect("it has ended");
            match Next::after(&mut current.work, committed.map(|_| status), failure, current.runs)? {
                Next::Done(outcome) => self.retire(outcome),
                Next::GiveUp(run) => current.end(run),
                Next::RunAgain => break,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn retire(&mut self, outcome: Outcome) {
        let Current { index, work: Work { mut transaction, .. }, .. } = self.current.take().expect("there is a turn");
        if let Some(stage) = &mut self.stage {
            stage.take_back_writes(transaction.staged.take().expect("they were lent"));
        }
        self.places[index] = Place::Done(outcome);
        transaction.clear();
        self.spare = Some(transaction);
    }

    pub(super) async fn end_turns(&mut self, wait: Wait) -> Result<()> {
        self.settle(wait).await?;
        if let Some(current) = &mut self.current {
            let failure = Failure::passing("the state that the handler read has changed");
            current.end(Run { ending: Ending::RELEASED, failure: Some(failure) });
            self.settle(wait).await?;
        }
        if self.next < self.places.len() {
            let lsn = self.receiver.engine.waiter.run(wait, || self.try_free_waiting()).await?;
            self.lsn = self.lsn.max(lsn);
            self.next = self.places.len();
        }
        Ok(())
    }

    /// Takes back the claims of the messages that had no turn.
    fn try_free_waiting(&self) -> Result<Lsn, Halt> {
        let (grants, mut changes) = (|| waiting(&self.places[self.next..]), Vec::new());
        let mut txn = self.receiver.engine.writer.begin_many(grants().map(|grant| grant.key.id()))?;
        for grant in grants().filter(|grant| !grant.before.in_doubt && grant.is_held(&mut txn)) {
            grant.after(&self.receiver, false, false).encode_change(grant.key.id(), true, &mut changes);
        }
        let committed = if changes.is_empty() { Ok(()) } else { txn.commit(Commit::Changes(&changes)) };
        if !matches!(committed, Err(Halt::NeedsRoom(_))) {
            grants().for_each(|grant| grant.let_go(&mut txn));
        }
        committed.map(|()| txn.lsn())
    }
}
