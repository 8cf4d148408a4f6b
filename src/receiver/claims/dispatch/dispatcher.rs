//! Moving jobs from waiting to running to finished, and deciding when to commit.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_timer::Delay;
use futures_util::FutureExt;
use tokio::task::coop::has_budget_remaining;

use super::finished::{Commit, Finished};
use super::job::{BoxedJob, Group, Job};
use super::running::{Ended, Running};
use super::slots::Slots;
use super::tasks::Tasks;
use super::waiting::Waiting;
use crate::engine::Lsn;
use crate::error::{Error, Result};
use crate::receiver::claims::attempt::Claims;
use crate::receiver::claims::bulk::Progress;
use crate::receiver::claims::outcome::Outcome;
use crate::receiver::claims::stage::Stage;
use crate::sync::Mutex;

/// The longest that a finished job waits for others to share its commit.
pub(crate) const COMMIT_INTERVAL: Duration = Duration::from_millis(80);

/// The same with one handler at a time. None starts during a commit then, so each commit costs throughput.
const SERIAL_COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// Handlers that never wait give the caller's other work a turn this often.
const TIME_SLICE: Duration = Duration::from_millis(5);

/// It does its work only while the caller [polls](Self::poll) it, and needs no particular runtime.
///
/// Dropping it cancels the running handlers, which leaves their keys in doubt, and frees the jobs that have not started.
pub(crate) struct Dispatcher<M, T: Tasks<M>> {
    claims: Arc<Claims>,
    waiting: Waiting<M>,
    running: Running<M, T>,
    finished: Vec<BoxedJob<M>>,
    stage: Option<Arc<Mutex<Stage>>>,
    /// Covers all that has been read and written.
    lsn: Lsn,
    jobs: usize,
    bytes: usize,
    /// When the finished jobs were last taken, or it last had none running or finished.
    period_start: Instant,
    /// Whether the caller let handlers start at the last poll.
    may_start: bool,
    /// The first error of the store. No handler starts after it.
    error: Option<Error>,
    timer: Option<(Instant, Delay)>,
}

/// How much a dispatcher holds.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    /// All its jobs, from those that were just added to those that have finished.
    pub jobs: usize,
    pub bytes: usize,
    /// The jobs that wait for nothing but a slot.
    pub ready: usize,
    pub running: usize,
    pub finished: usize,
}

impl<M, T: Tasks<M>> Dispatcher<M, T> {
    pub fn new(claims: &Arc<Claims>, slots: Slots, tasks: T) -> Self {
        Self::with_stage(claims, None, slots, tasks)
    }

    /// Like [`Batch::staged`](crate::Batch::staged), it holds each commit back until [`Commit::finish`].
    #[cfg(feature = "kafka")]
    pub fn staged(claims: &Arc<Claims>, slots: Slots, tasks: T) -> Self {
        Self::with_stage(claims, Some(Arc::new(Mutex::new(Stage::new(claims)))), slots, tasks)
    }

    fn with_stage(claims: &Arc<Claims>, stage: Option<Arc<Mutex<Stage>>>, slots: Slots, tasks: T) -> Self {
        Self {
            claims: Arc::clone(claims),
            waiting: Waiting::new(claims),
            running: Running::new(claims, stage.clone(), slots, tasks),
            finished: Vec::new(),
            stage,
            lsn: Lsn::default(),
            jobs: 0,
            bytes: 0,
            period_start: Instant::now(),
            may_start: true,
            error: None,
            timer: None,
        }
    }

    pub fn load(&self) -> Load {
        let (ready, running, finished) = (self.waiting.ready(), self.running.len(), self.finished.len());
        Load { jobs: self.jobs, bytes: self.bytes, ready, running, finished }
    }

    /// Whether it runs one handler at a time. Such a handler may block its thread, so none should be started while the
    /// caller has a commit to make.
    pub fn is_serial(&self) -> bool {
        self.running.limit() == 1
    }

    /// Adds a job for the next [`Self::claim`].
    pub fn add(&mut self, job: BoxedJob<M>) {
        (self.jobs, self.bytes) = (self.jobs + 1, self.bytes + job.bytes);
        self.waiting.add(job);
    }

    /// Has a finished job, whose outcome asks for a retry, run again at `time`. Its group waits for it.
    pub fn retry_at(&mut self, job: BoxedJob<M>, time: Instant) {
        (self.jobs, self.bytes) = (self.jobs + 1, self.bytes + job.bytes);
        self.waiting.delay(job, time);
    }

    /// For the groups of finished jobs that ask for a retry which will not be made here: removes their later jobs.
    pub async fn take_groups(&mut self, groups: &[Group]) -> Result<Vec<BoxedJob<M>>> {
        self.waiting.take_groups(groups).await.inspect(|jobs| self.forget(jobs))
    }

    /// Claims the jobs that were added and the retries that are due. Each waits for its claim to be durable before it
    /// starts; finishing the returned commit gets that done ahead of time.
    pub async fn claim(&mut self) -> Result<Commit> {
        let lsn = self.waiting.claim().await?;
        self.lsn = self.lsn.max(lsn);
        Ok(Commit { claims: Arc::clone(&self.claims), lsn, stage: None })
    }

    /// Runs the handlers until they all wait. It asks `may_start` before it starts each.
    pub fn poll(&mut self, context: &mut Context<'_>, mut may_start: impl FnMut(&mut Context<'_>) -> bool) {
        let started = Instant::now();
        if self.running.len() == 0 && self.finished.is_empty() {
            self.period_start = started;
        }
        let mut now = started;
        loop {
            let commit_goes_first = self.is_serial() && !self.finished.is_empty() && now >= self.commit_time();
            self.may_start = may_start(context) && self.error.is_none() && !commit_goes_first && !self.is_stage_full();
            if let Some(ended) = self.running.poll_ended(context) {
                self.note_ended(ended);
            } else if !self.may_start || self.poll_start(context).is_pending() {
                break;
            }
            now = Instant::now();
            // Once tokio's budget for the task is used up, polling a handler only makes it ask to be polled again.
            if now >= started + TIME_SLICE || !has_budget_remaining() {
                context.waker().wake_by_ref();
                break;
            }
        }
        self.running.pause(self.may_start && self.waiting.ready() > 0);
    }

    /// Ready when it is time for [`Self::take_finished`], or for a [`Self::claim`] of retries.
    pub fn poll_due(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.is_commit_due() {
            return Poll::Ready(());
        }
        let commit_at = (!self.finished.is_empty()).then(|| self.commit_time());
        let retry_at = self.waiting.first_retry().filter(|_| self.may_start);
        let Some(due) = commit_at.into_iter().chain(retry_at).min() else { return Poll::Pending };
        let Some(wait) = due.checked_duration_since(Instant::now()) else { return Poll::Ready(()) };
        self.timer.take_if(|(set_for, _)| *set_for != due);
        self.timer.get_or_insert_with(|| (due, Delay::new(wait))).1.poll_unpin(context)
    }

    /// Whether no handler runs, and none can start.
    pub fn is_idle(&self) -> bool {
        let Load { ready, running, .. } = self.load();
        running == 0 && (ready == 0 || !self.may_start)
    }

    pub fn is_commit_due(&self) -> bool {
        let Load { jobs, ready, finished, .. } = self.load();
        // A broker that limits the unacknowledged messages may be waiting for these, while slots are free.
        let is_running_dry = !self.is_serial() && ready == 0 && 2 * finished >= jobs;
        finished > 0
            && (self.is_idle() || is_running_dry || self.error.is_some() || Instant::now() >= self.commit_time())
    }

    /// Removes the finished jobs. Each whose outcome asks for a retry must go to [`Self::retry_at`] or
    /// [`Self::take_groups`]. After an error of the store they stay, for [`Self::into_messages`].
    pub fn take_finished(&mut self) -> Result<Finished<M>> {
        self.error.clone().map_or(Ok(()), Err)?;
        let (jobs, now) = (mem::take(&mut self.finished), Instant::now());
        self.forget(&jobs);
        #[cfg(feature = "kafka")]
        let stage = self.stage.as_ref().map(|stage| stage.lock().take());
        #[cfg(not(feature = "kafka"))]
        let stage = None;
        let commit = Commit { claims: Arc::clone(&self.claims), lsn: self.lsn, stage };
        Ok(Finished { jobs, took: now - mem::replace(&mut self.period_start, now), commit })
    }

    /// The messages that are left, but for those whose handlers are running, in the order of their arrival.
    pub fn into_messages(mut self) -> impl Iterator<Item = M> {
        self.finished.append(&mut self.waiting.take_all());
        self.finished.sort_by_key(|job| job.arrival);
        self.finished.into_iter().map(|job| job.message)
    }

    fn commit_time(&self) -> Instant {
        self.period_start + if self.is_serial() { SERIAL_COMMIT_INTERVAL } else { COMMIT_INTERVAL }
    }

    fn is_stage_full(&self) -> bool {
        self.stage.as_ref().is_some_and(|stage| stage.lock().is_full())
    }

    /// Starts the next job, or finishes it if it needs no handler.
    fn poll_start(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let permit = match self.waiting.peek().map(Job::attempt) {
            None => return Poll::Pending,
            Some(Some(attempt)) => Some(std::task::ready!(self.running.poll_slot(context, attempt))),
            // With one handler at a time, outcomes come in the order of the messages.
            Some(None) if self.is_serial() && self.running.len() == 1 => return Poll::Pending,
            Some(None) => None,
        };
        let (job, attempt) = self.waiting.pop().expect("a job is ready");
        match attempt.zip(permit) {
            Some((attempt, permit)) => {
                if let Some(ended) = self.running.start(context, job, attempt, permit) {
                    self.note_ended(ended);
                }
            }
            None => self.finish(job),
        }
        Poll::Ready(())
    }

    fn note_ended(&mut self, (mut job, result): Ended<M>) {
        let (outcome, lsn) = result.unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            (Outcome::InFlight, Lsn::default())
        });
        self.lsn = self.lsn.max(lsn);
        self.waiting.note_attempt(job.request.as_ref().expect("it was claimed"), &outcome);
        job.progress = Some(Progress::Done(outcome));
        self.finish(job);
    }

    fn finish(&mut self, job: BoxedJob<M>) {
        self.waiting.note_finished(&job);
        self.finished.push(job);
    }

    fn forget(&mut self, jobs: &[BoxedJob<M>]) {
        self.jobs -= jobs.len();
        self.bytes -= jobs.iter().map(|job| job.bytes).sum::<usize>();
    }
}
