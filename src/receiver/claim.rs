//! Deciding a claim.
//!
//! A claim writes the record that a crash during the attempt should leave: in doubt, the attempt
//! counted, and poisoned if it is the last. Recovery thus has nothing to work out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use event_listener::EventListener;

use super::standing::Standing;
use super::{Completion, Fingerprint, Lease, Receiver, Request, Status, Transaction, Unfinished, Work};
use crate::commit::Commit;
use crate::engine::{Halt, KeyLock, KeyState, Lsn, Wait};
use crate::error::Result;
use crate::key::Key;
use crate::telemetry::{Tally, trace};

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
    /// It has failed too often. See [`Store::retry`](crate::Store::retry).
    Poisoned,
    /// The store cannot tell: this UUIDv7 is as old as keys that it has dropped.
    Expired,
}

/// Why a claim got no lease.
pub(super) enum Refusal {
    Completed(Completion),
    InFlight(KeyLock),
    Mismatch,
    Poisoned,
    Expired,
}

struct Decided {
    decision: Result<Grant, Refusal>,
    lsn: Lsn,
    /// For a claim that waits, and whose key is in flight.
    released: Option<EventListener>,
}

/// The right to one attempt.
pub(super) struct Grant {
    pub key: Key,
    pub token: u64,
    /// The record without this attempt.
    pub before: Unfinished,
    pub had_record: bool,
}

impl Grant {
    /// The record once this attempt has ended unfinished.
    #[inline(always)]
    pub fn after(&self, receiver: &Receiver, counted: bool, in_doubt: bool) -> Status {
        let attempts = self.before.attempts.saturating_add(counted.into());
        let poisoned = counted && attempts >= receiver.policy.max_attempts;
        Status::Unfinished(Unfinished { attempts, in_doubt, poisoned, ..self.before.clone() })
    }
}

impl Receiver {
    /// A grant has no token yet.
    #[inline(always)]
    pub(super) fn decide(&self, request: &Request, state: &KeyState<'_>) -> Result<Result<Grant, Refusal>> {
        let differs = |stored| Fingerprint::differ(stored, request.fingerprint);
        let before = match self.standing(request.key, state)? {
            Standing::Unknown => None,
            Standing::Retryable(it) | Standing::Poisoned(it) if differs(it.fingerprint) => {
                return Ok(Err(Refusal::Mismatch));
            }
            Standing::Retryable(before) => Some(*before),
            Standing::Poisoned(_) => return Ok(Err(Refusal::Poisoned)),
            Standing::Expired => return Ok(Err(Refusal::Expired)),
            Standing::Handled(value) => {
                return Ok(Err(match Status::decode(Some(value))? {
                    Status::Completed { fingerprint, .. } if differs(fingerprint) => Refusal::Mismatch,
                    Status::Completed { completion, .. } => Refusal::Completed(completion),
                    _ => Refusal::Completed(Completion::NO_RESULT),
                }));
            }
            Standing::Held(hold) => {
                return Ok(Err(match Status::decode(state.entry.live())? {
                    Status::Unfinished(it) if differs(it.fingerprint) => Refusal::Mismatch,
                    _ => Refusal::InFlight(hold),
                }));
            }
        };
        let had_record = before.is_some();
        if !had_record {
            self.engine.writer.check_budget(0)?;
        }
        let mut before = before.unwrap_or_default();
        before.fingerprint = before.fingerprint.or(request.fingerprint);
        before.in_doubt |= request.in_doubt;
        if !request.label.is_empty() {
            before.label.clone_from(&request.label);
        }
        Ok(Ok(Grant { key: request.key, token: 0, before, had_record }))
    }

    /// A lease's hold, with its timeout starting now.
    pub(super) fn hold_for(&self, token: u64) -> KeyLock {
        let timeout_ms = self.policy.lease_timeout_ms;
        KeyLock { token, until_ms: timeout_ms.map_or(u64::MAX, |timeout| self.engine.context.time.now_ms() + timeout) }
    }

    fn try_claim(&self, request: &Request, will_wait: bool) -> Result<Decided, Halt> {
        self.engine.context.check_writable()?;
        let id = request.key.id();
        let mut txn = self.engine.writer.begin(id)?;
        let mut decision = self.decide(request, &txn.key_state()?)?;
        if let Ok(grant) = &mut decision {
            grant.token = self.engine.catalog.next_sequence();
            let mut changes = Vec::with_capacity(64);
            grant.after(self, true, true).encode_change(id, grant.had_record, &mut changes);
            txn.commit(Commit::Changes(&changes))?;
            txn.set_key_lock(id, self.hold_for(grant.token));
        }
        let released = (will_wait && matches!(decision, Err(Refusal::InFlight(_)))).then(|| txn.listen_for_release(id));
        Ok(Decided { decision, lsn: txn.lsn(), released })
    }

    pub async fn claim(self: &Arc<Self>, request: Request, wait: Wait) -> Result<Claim> {
        request.check()?;
        let started = (!request.wait.is_zero()).then(Instant::now);
        loop {
            let patience = started.map(|started| request.wait.saturating_sub(started.elapsed()));
            let patience = patience.filter(|left| !left.is_zero());
            let Decided { decision, lsn, released } =
                self.engine.waiter.run(wait, || self.try_claim(&request, patience.is_some())).await?;
            let refusal = match (decision, patience.zip(released)) {
                (Ok(grant), _) => {
                    // If the caller gives up during the wait, dropping this takes the claim back.
                    let mut lease = Lease::unstarted(Work::new(grant, Transaction::new(Arc::clone(self)).into()));
                    self.engine.waiter.wait_durable(wait, lsn).await?;
                    lease.start();
                    return Ok(Claim::Acquired(lease));
                }
                (Err(Refusal::InFlight(hold)), Some((left, released))) => {
                    let until_timeout =
                        Duration::from_millis(hold.until_ms.saturating_sub(self.engine.context.time.now_ms()));
                    self.engine.waiter.wait_for_release(wait, released, left.min(until_timeout)).await?;
                    continue;
                }
                (Err(refusal), _) => refusal,
            };
            self.engine.waiter.wait_durable(wait, lsn).await?;
            self.count_refusal(request.key, &refusal);
            return Ok(match refusal {
                Refusal::Completed(completion) => Claim::Completed(completion),
                Refusal::InFlight(_) => Claim::InFlight,
                Refusal::Mismatch => Claim::Mismatch,
                Refusal::Poisoned => Claim::Poisoned,
                Refusal::Expired => Claim::Expired,
            });
        }
    }

    pub(super) fn count_refusal(&self, _key: Key, refusal: &Refusal) {
        let tally = match refusal {
            Refusal::Completed(_) => Tally::Duplicate,
            Refusal::InFlight(_) => Tally::InFlight,
            Refusal::Mismatch => Tally::Mismatch,
            Refusal::Poisoned => Tally::Poisoned,
            Refusal::Expired => Tally::Expired,
        };
        trace!(debug, key = %_key, reason = ?tally, "ignored");
        self.counters.add(tally, 1);
    }

    /// Gives a poisoned or expired key its attempts back, and says whether it was one.
    pub fn retry(&self, key: Key) -> Result<bool> {
        let (retried, lsn) = self.engine.writer.run(|| self.try_retry(key))?;
        self.engine.writer.wait_durable(lsn).map(|()| retried)
    }

    pub(super) fn try_retry(&self, key: Key) -> Result<(bool, Lsn), Halt> {
        let mut txn = self.engine.writer.begin(key.id())?;
        let state = txn.key_state()?;
        self.refuse_if_held(key, &state)?;
        let revived = match self.standing(key, &state)? {
            Standing::Poisoned(before) => Unfinished { attempts: 0, poisoned: false, ..*before },
            Standing::Expired => Unfinished { in_doubt: true, ..Unfinished::default() },
            _ => return Ok((false, txn.lsn())),
        };
        let mut changes = Vec::new();
        Status::Unfinished(revived).encode_change(key.id(), state.is_live(), &mut changes);
        txn.commit(Commit::Changes(&changes))?;
        txn.release_key(key.id());
        Ok((true, txn.lsn()))
    }
}
