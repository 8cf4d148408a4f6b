//! The handlers that are running, and the slots that they hold.

use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::job::BoxedJob;
use super::runner::{End, Runner, Start};
use super::slots::{Permit, SlotLine, Slots};
use super::tasks::Tasks;
use crate::engine::Lsn;
use crate::error::Result;
use crate::receiver::claims::attempt::{Attempt, Claims};
use crate::receiver::claims::outcome::Outcome;
use crate::receiver::claims::stage::Stage;
use crate::sync::Mutex;

/// A job whose attempt has ended, and how much of the log must be durable for its outcome to hold.
pub(super) type Ended<M> = (BoxedJob<M>, Result<(Outcome, Lsn)>);

pub(super) struct Running<M, T: Tasks<M>> {
    claims: Arc<Claims>,
    stage: Option<Arc<Mutex<Stage>>>,
    tasks: T,
    line: SlotLine,
    /// The end of the last attempt that ran alone and in doubt. Until that is durable, a crash would count against it.
    barrier: Lsn,
    message: PhantomData<fn(M)>,
    /// Kept for their allocations.
    #[expect(clippy::vec_box, reason = "they move in and out of futures")]
    spare_runners: Vec<Box<Runner>>,
}

impl<M, T: Tasks<M>> Running<M, T> {
    pub fn new(claims: &Arc<Claims>, stage: Option<Arc<Mutex<Stage>>>, slots: Slots, tasks: T) -> Self {
        Self {
            claims: Arc::clone(claims),
            stage,
            tasks,
            line: SlotLine::new(slots),
            barrier: Lsn::default(),
            message: PhantomData,
            spare_runners: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    pub fn limit(&self) -> usize {
        self.line.slots.each()
    }

    /// Waits for the slots that `attempt` needs: all of them for a suspect.
    pub fn poll_slot(&mut self, context: &mut Context<'_>, attempt: &Attempt) -> Poll<Permit> {
        if self.len() == self.limit() { Poll::Pending } else { self.line.poll_take(context, attempt.is_suspect) }
    }

    /// Runs a job until it first waits. Returns it if it has ended by then.
    pub fn start(
        &mut self,
        context: &mut Context<'_>,
        job: BoxedJob<M>,
        attempt: Attempt,
        permit: Permit,
    ) -> Option<Ended<M>> {
        let runner = Runner::prepare(self.spare_runners.pop(), &self.claims, self.stage.as_ref(), attempt);
        let (is_alone, barrier) = (self.line.slots.is_all(&permit), self.barrier.max(job.claimed_at));
        let start = Start { job, runner, permit, is_alone, barrier };
        let end = self.tasks.start(context, start)?;
        let (ended, permit) = self.recycle(end);
        self.line.keep(permit);
        Some(ended)
    }

    /// Lets the handlers go on, until one ends.
    pub fn poll_ended(&mut self, context: &mut Context<'_>) -> Option<Ended<M>> {
        self.tasks.poll_ended(context).map(|end| self.recycle(end).0)
    }

    /// Holds no slot back for later, and asks for none unless a job `is_waiting` for one.
    pub fn pause(&mut self, is_waiting: bool) {
        self.line.release_spare();
        if !is_waiting {
            self.line.leave();
        }
    }

    fn recycle(&mut self, End(Start { job, runner, permit, is_alone, .. }, result): End<M>) -> (Ended<M>, Permit) {
        if let Ok((_, lsn)) = result {
            if is_alone && runner.was_in_doubt() {
                self.barrier = self.barrier.max(lsn);
            }
            self.spare_runners.push(runner);
        }
        ((job, result), permit)
    }
}
