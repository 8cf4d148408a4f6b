//! The messages of a batch, and how far each has got.

use std::mem;

use crate::engine::{Halt, Lsn};
use crate::error::Result;
use crate::receiver::claims::attempt::{Attempt, Claims};
use crate::receiver::claims::bulk::{Progress, outcome_of_copy, try_claim_all, try_free_all};
use crate::receiver::claims::outcome::Outcome;
use crate::receiver::claims::request::Request;
use crate::receiver::keys::BatchKeys;

pub(super) struct Messages {
    /// One for each request, until they are turned into `outcomes`.
    progress: Vec<Progress>,
    /// No message before this one is waiting.
    next: usize,
    outcomes: Vec<Outcome>,
}

impl Messages {
    pub fn try_claim(claims: &Claims, requests: &[Request], keys: &BatchKeys) -> Result<(Self, Lsn), Halt> {
        let (progress, lsn) = try_claim_all(claims, keys, |index| &requests[index])?;
        Ok((Self { progress, next: 0, outcomes: Vec::new() }, lsn))
    }

    pub fn count_refusals(&self, claims: &Claims, requests: &[Request]) {
        for (request, progress) in requests.iter().zip(&self.progress) {
            if let Progress::Refused(refusal) = progress {
                claims.count_refusal(request.key, refusal);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.progress.len() + self.outcomes.len()
    }

    /// The next message that waits for its turn, and its index.
    #[inline]
    pub fn take_next(&mut self) -> Option<(usize, Attempt)> {
        while let Some(progress) = self.progress.get_mut(self.next) {
            self.next += 1;
            match mem::replace(progress, Progress::Done(Outcome::InFlight)) {
                Progress::Waiting(attempt) => return Some((self.next - 1, attempt)),
                other => *progress = other,
            }
        }
        None
    }

    #[inline(always)]
    pub fn set_outcome(&mut self, index: usize, outcome: Outcome) {
        self.progress[index] = Progress::Done(outcome);
    }

    /// The messages that still wait for their turn.
    pub fn waiting(&self) -> impl Iterator<Item = &Attempt> + Clone {
        self.progress[self.next..].iter().filter_map(Progress::waiting)
    }

    /// Takes back the claims of the messages that had no turn.
    pub fn try_free_waiting(&mut self, claims: &Claims) -> Result<Lsn, Halt> {
        if self.next == self.progress.len() {
            return Ok(Lsn::default());
        }
        let lsn = try_free_all(claims, self.waiting())?;
        self.next = self.progress.len();
        Ok(lsn)
    }

    /// Each request's outcome. No message gets a turn after this.
    pub fn outcomes(&mut self, claims: &Claims) -> &mut Vec<Outcome> {
        let outcomes = &mut self.outcomes;
        outcomes.reserve(self.progress.len());
        self.next = 0;
        for progress in mem::take(&mut self.progress) {
            outcomes.push(match progress {
                Progress::Done(outcome) => outcome,
                Progress::Refused(refusal) => refusal.into(),
                Progress::Waiting(_) => Outcome::InFlight,
                Progress::CopyOf(first) => {
                    let (outcome, tally) = outcome_of_copy(&outcomes[first]);
                    claims.counters.add(tally, 1);
                    outcome
                }
            });
        }
        outcomes
    }
}
