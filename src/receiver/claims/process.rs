//! Claiming, handling and completing messages in one call.

use std::sync::Arc;

use super::attempt::Claims;
use super::batch::Batch;
use super::claim::{Claim, claim};
use super::outcome::{Failure, Outcome};
use super::request::Request;
use super::run::Run;
use super::work::Work;
use crate::engine::Wait;
use crate::error::Result;

pub(crate) async fn process<R: AsRef<[u8]>>(
    claims: &Arc<Claims>,
    request: Request,
    wait: Wait,
    mut handler: impl AsyncFnMut(&mut Work) -> Result<R, Failure>,
) -> Result<Outcome> {
    let mut lease = match claim(claims, request, wait).await? {
        Claim::Acquired(lease) => lease,
        Claim::Completed(completion) => return Ok(Outcome::Duplicate(completion)),
        Claim::InFlight => return Ok(Outcome::InFlight),
        Claim::Mismatch => return Ok(Outcome::Mismatch),
        Claim::Poisoned => return Ok(Outcome::Poisoned(None)),
        Claim::Expired => return Ok(Outcome::Expired),
    };
    loop {
        let result = handler(&mut lease).await;
        let run = Run::of(&mut lease, result);
        if let Some(outcome) = lease.settle(run, wait).await? {
            return Ok(outcome);
        }
    }
}

pub(crate) async fn process_batch<R: AsRef<[u8]>>(
    claims: &Arc<Claims>,
    requests: Vec<Request>,
    wait: Wait,
    mut handler: impl AsyncFnMut(usize, &mut Work) -> Result<R, Failure>,
) -> Result<Vec<Outcome>> {
    let mut batch = Batch::claim(claims, requests, wait).await?;
    while let Some(mut turn) = batch.advance(wait).await? {
        let result = handler(turn.index(), &mut turn).await;
        turn.end(result);
    }
    batch.commit(wait).await
}
