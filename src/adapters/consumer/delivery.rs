//! A message from when it is received until the broker is told its outcome.

use std::time::{Duration, Instant};

use super::monitor::Ticket;
use super::shutdown::LONGEST_WAIT;
use super::{Backoff, Reason};
use crate::receiver::claims::dispatch::{BoxedJob, COMMIT_INTERVAL, Group, Job};
use crate::{Outcome, Request};

/// A failure's text goes into a dead letter's header, and brokers limit the size of headers.
const MAX_FAILURE_CHARS: usize = 500;

pub(crate) struct Delivery<M> {
    pub message: M,
    /// When it was received, for the metrics.
    pub ticket: Ticket,
    /// Why it is a dead letter from the start.
    refusal: Option<Box<Reason>>,
    /// How often its handler has failed here.
    failures: u32,
}

/// What the broker is told about a message.
pub(crate) enum Settlement {
    Acknowledge,
    Retry,
    DeadLetter(Reason),
}

impl<M> Delivery<M> {
    /// The job for a message, given the request that will claim it or the reason to dead-letter it.
    pub fn job(
        message: M,
        request: Result<Request, Reason>,
        group: Option<Group>,
        bytes: usize,
        ticket: Ticket,
    ) -> BoxedJob<Self> {
        let (request, refusal) = request.map_or_else(|reason| (None, Some(Box::new(reason))), |it| (Some(it), None));
        Job::new(Self { message, ticket, refusal, failures: 0 }, request, group, bytes)
    }

    pub fn settlement(finished: &Job<Self>) -> Settlement {
        let Some((key, outcome)) = finished.outcome() else {
            return Settlement::DeadLetter(*finished.message.refusal.clone().expect("it has no request"));
        };
        Settlement::DeadLetter(match outcome {
            Outcome::Processed(_) | Outcome::Duplicate(_) => return Settlement::Acknowledge,
            Outcome::InFlight | Outcome::Failed(_) => return Settlement::Retry,
            Outcome::Mismatch => Reason::Mismatch(key),
            Outcome::Expired => Reason::Expired(key),
            Outcome::Poisoned(None) => Reason::Poisoned(key, None),
            Outcome::Poisoned(Some(failure)) => {
                let text = failure.to_string().chars().take(MAX_FAILURE_CHARS).collect();
                if failure.is_dead_letter() { Reason::SetAside(key, text) } else { Reason::Poisoned(key, Some(text)) }
            }
        })
    }

    /// When to run a job again that waits in this process. A repeat only has to see the first copy's commit.
    pub fn retry_time(finished: &mut Job<Self>, backoff: Backoff, now: Instant) -> Instant {
        let delay: Duration = if matches!(finished.outcome(), Some((_, Outcome::Failed(_)))) {
            finished.message.failures = finished.message.failures.saturating_add(1);
            backoff.delay(finished.message.failures)
        } else {
            COMMIT_INTERVAL
        };
        now + delay.min(LONGEST_WAIT)
    }
}
