//! Running the handler on one job, and committing how it ended.

use std::sync::Arc;

use super::job::BoxedJob;
use super::slots::Permit;
use crate::engine::{Lsn, Wait};
use crate::error::Result;
use crate::receiver::claims::attempt::{Abort, Attempt, Claims};
use crate::receiver::claims::outcome::{Failure, Outcome};
use crate::receiver::claims::run::{Run, Settled};
use crate::receiver::claims::stage::Stage;
use crate::receiver::claims::work::{Ending, Work};
use crate::sync::Mutex;

/// What a dispatcher runs on each message.
///
/// An async closure would do, but the compiler cannot show a future to be `Send` if it holds one that borrows.
pub(crate) trait Handler<M> {
    type Output: AsRef<[u8]>;

    async fn call(&self, message: &mut M, work: &mut Work) -> Result<Self::Output, Failure>;
}

/// All that a handler needs besides its message. It is used for one job after another, for its allocations.
pub(crate) struct Runner {
    work: Box<Work>,
    stage: Option<Arc<Mutex<Stage>>>,
    changes: Vec<u8>,
    /// How the attempt ends if the runner is dropped. `None` once it has ended.
    on_drop: Option<Abort>,
}

/// A job that is about to start.
pub(crate) struct Start<M> {
    pub(super) job: BoxedJob<M>,
    pub(super) runner: Box<Runner>,
    pub(super) permit: Permit,
    /// Whether no other handler can run until it has ended.
    pub(super) is_alone: bool,
    /// Must be durable before the handler is called.
    pub(super) barrier: Lsn,
}

/// A job whose attempt is in the log up to the given point, or staged.
pub(crate) struct End<M>(pub(super) Start<M>, pub(super) Result<(Outcome, Lsn)>);

impl<M> Start<M> {
    pub(super) async fn run(mut self, handler: &impl Handler<M>) -> End<M> {
        let ended = self.runner.run(&mut self.job.message, self.is_alone, self.barrier, handler).await;
        End(self, ended)
    }
}

impl Runner {
    /// A runner for `attempt`: `spare`, or a new one.
    #[inline]
    pub(super) fn prepare(
        spare: Option<Box<Self>>,
        claims: &Arc<Claims>,
        stage: Option<&Arc<Mutex<Stage>>>,
        attempt: Attempt,
    ) -> Box<Self> {
        let on_drop = Some(Abort::unstarted(attempt.before.in_doubt));
        if let Some(mut runner) = spare {
            runner.work.reuse_for(attempt);
            runner.on_drop = on_drop;
            return runner;
        }
        let mut work = Work::new(claims, attempt);
        stage.inspect(|stage| stage.lock().share_writes_with(&mut work));
        Box::new(Self { work, stage: stage.cloned(), changes: Vec::new(), on_drop })
    }

    async fn run<M>(
        &mut self,
        message: &mut M,
        is_alone: bool,
        mut barrier: Lsn,
        handler: &impl Handler<M>,
    ) -> Result<(Outcome, Lsn)> {
        let Self { work, stage, changes, on_drop } = self;
        let (claims, attempt) = (&work.claims, &work.attempt);
        // A crash may be another handler's doing, so it can poison only a message that ran alone.
        let spares_it = !is_alone && attempt.is_poisoned_by(claims, Abort::FAILED);
        let on_crash = attempt.record_after(claims, if spares_it { Abort::RELEASED } else { Abort::FAILED });
        if !work.start(on_crash.suspect(true), &mut barrier, Wait::Yield).await? {
            *on_drop = None;
            return Ok((Outcome::InFlight, barrier));
        }
        *on_drop = Some(if is_alone && stage.is_none() { Abort::FAILED } else { Abort::RELEASED });

        let mut try_commit = |work: &Work, ending: Ending<'_>| match stage {
            Some(stage) => stage.lock().try_add(work, ending),
            None => work.try_commit(ending, changes),
        };
        let ended = loop {
            let result = handler.call(message, work).await;
            let mut run = Run::of(work, result);
            match run.settle(work, Wait::Yield, &mut try_commit).await? {
                Settled::Committed(lsn) => break (run.into_outcome(work), lsn),
                Settled::LeaseLost => break (Outcome::InFlight, barrier),
                Settled::RunAgain => {}
            }
        };
        *on_drop = None;
        work.transaction.clear();
        Ok(ended)
    }

    /// Whether its last message was in doubt, so that a crash would have counted against it.
    pub(super) fn was_in_doubt(&self) -> bool {
        self.work.attempt.before.in_doubt
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.on_drop.inspect(|&abort| self.work.abandon(abort));
    }
}
