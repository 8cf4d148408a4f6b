//! The jobs whose handlers have not started, and their claims.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::copies::Copies;
use super::job::{BoxedJob, Group, Job};
use super::queue::Queue;
use crate::engine::{Lsn, Wait};
use crate::error::Result;
use crate::key::Key;
use crate::receiver::claims::attempt::{Attempt, Claims, Refusal};
use crate::receiver::claims::bulk::{Progress, try_claim_all, try_free_all};
use crate::receiver::claims::outcome::Outcome;
use crate::receiver::claims::request::Request;
use crate::receiver::keys::BatchKeys;

/// Dropping it takes the claims back.
pub(super) struct Waiting<M> {
    claims: Arc<Claims>,
    unclaimed: Vec<BoxedJob<M>>,
    queue: Queue<M>,
    copies: Copies,
    /// Jobs to try again, by when that is due and their arrival. They have no claim meanwhile.
    delayed: BTreeMap<(Instant, u64), BoxedJob<M>>,
    arrivals: u64,
}

impl<M> Waiting<M> {
    pub fn new(claims: &Arc<Claims>) -> Self {
        let (claims, queue, copies) = (Arc::clone(claims), Queue::new(), Copies::default());
        Self { claims, unclaimed: Vec::new(), queue, copies, delayed: BTreeMap::new(), arrivals: 0 }
    }

    pub fn add(&mut self, mut job: BoxedJob<M>) {
        self.arrivals += 1;
        job.arrival = self.arrivals;
        self.unclaimed.push(job);
    }

    pub fn delay(&mut self, mut job: BoxedJob<M>, until: Instant) {
        (job.progress, job.is_retry) = (None, true);
        self.delayed.insert((until, job.arrival), job);
    }

    pub fn first_retry(&self) -> Option<Instant> {
        self.delayed.first_key_value().map(|(&(due, _), _)| due)
    }

    /// Claims the jobs that were added and the retries that are due, and queues them.
    pub async fn claim(&mut self) -> Result<Lsn> {
        let (now, added) = (Instant::now(), self.unclaimed.len());
        while let Some(due) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            self.unclaimed.push(due.remove());
        }
        if self.unclaimed.is_empty() {
            return Ok(Lsn::default());
        }
        if self.unclaimed.len() > added {
            // Of two copies, the earlier must get the key.
            self.unclaimed.sort_by_key(|job| job.arrival);
        }
        let claims = &self.claims;
        let requests: Vec<_> = self.unclaimed.iter().filter_map(|job| job.request.as_ref()).collect();
        let keys: Vec<_> = requests.iter().map(|it| it.check().map(|()| it.key)).collect::<Result<_>>()?;
        let keys = BatchKeys::new(&claims.engine, keys.into_iter())?;
        let claim_all = || try_claim_all(claims, &keys, |index| requests[index]);
        let (progress, lsn) = claims.engine.waiter.run(Wait::Yield, claim_all).await?;

        let (mut progress, mut locked_out) = (progress.into_iter(), HashMap::new());
        for mut job in self.unclaimed.drain(..) {
            if let Some(request) = &job.request {
                (job.progress, job.claimed_at) = (progress.next(), lsn);
                if is_copy(&job) {
                    self.copies.add(request.key);
                    locked_out.extend(job.is_retry.then_some((request.key, job.arrival)));
                }
            }
            self.queue.push(job);
        }
        if !locked_out.is_empty() {
            self.unclaim_later_copies(&locked_out).await?;
        }
        Ok(lsn)
    }

    /// A copy that arrives while a job waits for its retry gets the key. If it then waits behind that job, neither could
    /// ever run. `locked_out` has the keys and arrivals of retries that found their keys taken.
    async fn unclaim_later_copies(&mut self, locked_out: &HashMap<Key, u64>) -> Result<()> {
        let is_in_the_way = |job: &&mut Job<M>| {
            job.attempt().and_then(|attempt| locked_out.get(&attempt.key)).is_some_and(|&first| first < job.arrival)
        };
        let mut later: Vec<_> = self.queue.behind_mut().filter(is_in_the_way).collect();
        free(&self.claims, later.iter().filter_map(|job| job.attempt()).collect()).await?;
        for job in &mut later {
            self.copies.add(job.attempt().expect("it has a claim").key);
            job.progress = Some(Progress::CopyOf(0));
        }
        Ok(())
    }

    pub fn ready(&self) -> usize {
        self.queue.ready()
    }

    /// The job that should start next.
    pub fn peek(&self) -> Option<&Job<M>> {
        self.queue.peek()
    }

    /// Removes that job, with its claim. One that has no claim is given its outcome, as it needs no handler.
    pub fn pop(&mut self) -> Option<(BoxedJob<M>, Option<Attempt>)> {
        let mut job = self.queue.pop()?;
        let Some(request) = &job.request else { return Some((job, None)) };
        let outcome = match job.progress.take() {
            Some(Progress::Waiting(attempt)) => return Some((job, Some(attempt))),
            Some(Progress::Refused(refusal)) if !matches!(refusal, Refusal::InFlight(_)) => {
                self.claims.count_refusal(request.key, &refusal);
                refusal.into()
            }
            _ => {
                let (outcome, tally) = self.copies.take(request);
                self.claims.counters.add(tally, 1);
                outcome
            }
        };
        job.progress = Some(Progress::Done(outcome));
        Some((job, None))
    }

    /// Tells later copies how a handler's attempt ended.
    pub fn note_attempt(&mut self, request: &Request, outcome: &Outcome) {
        self.copies.note(request, outcome);
    }

    /// Lets the job's group go on, unless the job must be tried again first.
    pub fn note_finished(&mut self, job: &Job<M>) {
        if let Some(group) = job.group
            && !job.needs_retry()
        {
            self.queue.advance(group);
        }
    }

    /// Removes the jobs that wait in these groups, and takes their claims back.
    pub async fn take_groups(&mut self, groups: &[Group]) -> Result<Vec<BoxedJob<M>>> {
        // They stay in a field during the wait, so that a drop or an error still frees them.
        self.unclaimed.extend(groups.iter().flat_map(|&group| self.queue.take_group(group)));
        free(&self.claims, self.unclaimed.iter().filter_map(|job| job.attempt()).collect()).await?;
        let copies = self.unclaimed.iter().filter(|job| is_copy(job)).filter_map(|job| job.request.as_ref());
        copies.for_each(|request| _ = self.copies.take(request));
        Ok(mem::take(&mut self.unclaimed))
    }

    /// Removes all jobs, in the order of their arrival, and takes their claims back.
    pub fn take_all(&mut self) -> Vec<BoxedJob<M>> {
        let mut jobs = mem::take(&mut self.unclaimed);
        jobs.extend(self.queue.take_all().chain(mem::take(&mut self.delayed).into_values()));
        jobs.sort_by_key(|job| job.arrival);
        let (claims, attempts) = (&self.claims, jobs.iter().filter_map(|job| job.attempt()));
        if attempts.clone().next().is_some()
            && claims.engine.writer.run(|| try_free_all(claims, attempts.clone())).is_err()
        {
            attempts.for_each(|attempt| attempt.unlock(claims));
        }
        jobs
    }
}

impl<M> Drop for Waiting<M> {
    fn drop(&mut self) {
        self.take_all();
    }
}

/// Whether another copy had the key when this one was claimed.
fn is_copy<M>(job: &Job<M>) -> bool {
    matches!(job.progress, Some(Progress::CopyOf(_) | Progress::Refused(Refusal::InFlight(_))))
}

async fn free(claims: &Claims, attempts: Vec<&Attempt>) -> Result<()> {
    if attempts.is_empty() {
        return Ok(());
    }
    claims.engine.waiter.run(Wait::Yield, || try_free_all(claims, attempts.iter().copied())).await.map(drop)
}
