//! Claiming a single message, and waiting while a copy of it is in flight.

use std::sync::Arc;
use std::time::{Duration, Instant};

use event_listener::EventListener;

use super::attempt::{Abort, Attempt, Claims, Refusal};
use super::lease::Lease;
use super::request::Request;
use super::work::Work;
use crate::commit::Commit;
use crate::engine::{Halt, Lsn, Wait};
use crate::error::Result;
use crate::key::Id;
use crate::receiver::keys::Completion;

/// The answer to a claim.
#[derive(Debug)]
#[must_use]
pub enum Claim {
    /// The message is yours to handle.
    Acquired(Lease),
    /// It was handled before, and this is how that ended. Acknowledge it.
    Completed(Completion),
    /// A copy is being handled now. Do not acknowledge it: try again later.
    InFlight,
    /// The key was used before with another payload.
    Mismatch,
    /// It has failed too often, or was dead-lettered. See [`Store::retry`](crate::Store::retry).
    Poisoned,
    /// The store cannot tell: this UUIDv7 is as old as keys that it has dropped.
    Expired,
}

struct Decided {
    decision: Result<Attempt, Refusal>,
    lsn: Lsn,
    /// Fires when the key is released. Only a claim that will wait for that has one.
    released: Option<EventListener>,
}

/// A key that is released unfinished wakes only one waiting claim. If that claim ends without locking the key, because
/// it is cancelled or refused, dropping this wakes the others.
struct WakeOthers<'a> {
    claims: &'a Claims,
    id: Id,
}

impl Drop for WakeOthers<'_> {
    fn drop(&mut self) {
        if let Ok(mut txn) = self.claims.engine.writer.begin(self.id)
            && txn.key_lock(self.id).is_none()
        {
            txn.release_key(self.id);
        }
    }
}

pub(crate) async fn claim(claims: &Arc<Claims>, request: Request, wait: Wait) -> Result<Claim> {
    request.check()?;
    let started = (!request.wait.is_zero()).then(Instant::now);
    let mut wake_others = None;
    loop {
        let time_left = started.map(|started| request.wait.saturating_sub(started.elapsed()));
        let time_left = time_left.filter(|left| !left.is_zero());
        let Decided { decision, lsn, released } =
            claims.engine.waiter.run(wait, || try_claim(claims, &request, time_left.is_some())).await?;
        let refusal = match (decision, time_left.zip(released)) {
            (Ok(attempt), _) => {
                drop(wake_others);
                // If the call is cancelled during the wait, dropping this takes the claim back.
                let mut lease = Lease::unstarted(Work::new(claims, attempt));
                claims.engine.waiter.wait_durable(wait, lsn).await?;
                lease.start();
                return Ok(Claim::Acquired(lease));
            }
            (Err(Refusal::InFlight(lock)), Some((left, released))) => {
                wake_others.get_or_insert_with(|| WakeOthers { claims, id: request.key.id() });
                let until_timeout =
                    Duration::from_millis(lock.until_ms.saturating_sub(claims.engine.context.time.now_ms()));
                claims.engine.waiter.wait_for_release(wait, released, left.min(until_timeout)).await?;
                continue;
            }
            (Err(refusal), _) => refusal,
        };
        claims.engine.waiter.wait_durable(wait, lsn).await?;
        claims.count_refusal(request.key, &refusal);
        return Ok(match refusal {
            Refusal::Completed(completion) => Claim::Completed(completion),
            Refusal::InFlight(_) => Claim::InFlight,
            Refusal::Mismatch => Claim::Mismatch,
            Refusal::Poisoned => Claim::Poisoned,
            Refusal::Expired => Claim::Expired,
        });
    }
}

fn try_claim(claims: &Claims, request: &Request, will_wait: bool) -> Result<Decided, Halt> {
    claims.engine.context.check_writable()?;
    let id = request.key.id();
    let mut txn = claims.keys.begin_to_lock(id)?;
    let mut decision = claims.decide(request, &txn.key_state()?)?;
    if let Ok(attempt) = &mut decision {
        attempt.token = claims.engine.catalog.next_sequence();
        let mut changes = Vec::with_capacity(64);
        attempt.record_after(claims, Abort::FAILED).encode_change(id, attempt.had_record, &mut changes);
        txn.commit(Commit::Changes(&changes))?;
        txn.set_key_lock(id, claims.key_lock(attempt.token));
    }
    let released = (will_wait && matches!(decision, Err(Refusal::InFlight(_)))).then(|| txn.listen_for_release(id));
    Ok(Decided { decision, lsn: txn.lsn(), released })
}
