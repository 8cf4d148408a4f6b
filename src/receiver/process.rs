//! Claiming, handling and completing messages in one call.

use std::sync::Arc;

use super::outcome::{Next, Run};
use super::{Claim, Failure, Outcome, Receiver, Request, Work};
use crate::engine::Wait;
use crate::error::Result;
use crate::telemetry::Tally;

impl Receiver {
    /// The outcome of a batch's second copy of a message, given the first copy's.
    pub(super) fn outcome_of_twin(&self, first: &Outcome) -> Outcome {
        let (outcome, tally) = match first {
            Outcome::Processed(completion) => (Outcome::Duplicate(completion.clone()), Tally::Duplicate),
            Outcome::Poisoned(_) => (Outcome::Poisoned(None), Tally::Poisoned),
            _ => (Outcome::InFlight, Tally::InFlight),
        };
        self.counters.add(tally, 1);
        outcome
    }

    pub async fn process_batch<R: AsRef<[u8]>>(
        self: &Arc<Self>,
        requests: Vec<Request>,
        wait: Wait,
        mut handler: impl AsyncFnMut(usize, &mut Work) -> Result<R, Failure>,
    ) -> Result<Vec<Outcome>> {
        let mut batch = self.claim_batch(requests, wait).await?;
        while let Some(mut turn) = batch.next_waiting(wait).await? {
            let result = handler(turn.index(), &mut turn).await;
            turn.end(result);
        }
        batch.finish_waiting(wait).await
    }

    pub async fn process<R: AsRef<[u8]>>(
        self: &Arc<Self>,
        request: Request,
        wait: Wait,
        mut handler: impl AsyncFnMut(&mut Work) -> Result<R, Failure>,
    ) -> Result<Outcome> {
        let mut lease = match self.claim(request, wait).await? {
            Claim::Acquired(lease) => lease,
            Claim::Completed(completion) => return Ok(Outcome::Duplicate(completion)),
            Claim::InFlight => return Ok(Outcome::InFlight),
            Claim::Mismatch => return Ok(Outcome::Mismatch),
            Claim::Poisoned => return Ok(Outcome::Poisoned(None)),
            Claim::Expired => return Ok(Outcome::Expired),
        };
        let (mut next, mut runs) = (Next::RunAgain, 0);
        loop {
            let run = match next {
                Next::Done(outcome) => return Ok(outcome),
                Next::GiveUp(run) => run,
                Next::RunAgain => {
                    runs += 1;
                    let result = handler(&mut lease).await;
                    Run::of(&mut lease, result)
                }
            };
            let committed = lease.end(run.ending, wait).await;
            next = Next::after(&mut lease, committed, run.failure, runs)?;
        }
    }
}
