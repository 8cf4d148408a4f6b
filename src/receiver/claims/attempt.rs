//! Deciding whether a claim gets an attempt, and the records and the key lock of that attempt.

use std::sync::Arc;

use super::outcome::{Outcome, Penalty};
use super::request::Request;
use crate::commit::Commit;
use crate::engine::{Halt, KeyLock, KeyState, Lsn, Stripes, Txn};
use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;
use crate::receiver::engine_handle::EngineHandle;
use crate::receiver::keys::{Completion, Fingerprint, KeyClass, Keys, RecordRef, Status, Unfinished};
use crate::receiver::outbox::Outbox;
use crate::receiver::state::State;
use crate::telemetry::{Counters, Tally, trace};

/// What every lease and batch of a store needs. None of it changes.
pub(crate) struct Claims {
    pub engine: EngineHandle,
    pub keys: Arc<Keys>,
    pub state: State,
    pub outbox: Outbox,
    pub counters: Arc<Counters>,
    pub max_attempts: u32,
    pub lease_timeout_ms: Option<u64>,
}

/// Why a claim got no attempt.
pub(super) enum Refusal {
    Completed(Completion),
    InFlight(KeyLock),
    Mismatch,
    Poisoned,
    Expired,
}

/// The right to handle a message once.
pub(super) struct Attempt {
    pub key: Key,
    /// The token of its key lock. Zero until the key has been locked.
    pub token: u64,
    /// The key's record without this attempt.
    pub before: Unfinished,
    /// Whether the key had a live record before the claim.
    pub had_record: bool,
    /// Whether a process has died while it ran this message, which was in doubt even then.
    pub is_suspect: bool,
}

/// What an attempt that does not complete leaves in the key's record.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Abort {
    pub penalty: Penalty,
    pub in_doubt: bool,
}

impl Abort {
    pub const FAILED: Self = Self { penalty: Penalty::OneAttempt, in_doubt: true };
    pub const RELEASED: Self = Self { penalty: Penalty::None, in_doubt: true };

    /// For an attempt whose handler never ran. It keeps the doubt that there was.
    pub fn unstarted(in_doubt: bool) -> Self {
        Self { penalty: Penalty::None, in_doubt }
    }
}

impl Claims {
    #[inline(always)]
    pub(super) fn decide(&self, request: &Request, state: &KeyState<'_>) -> Result<Result<Attempt, Refusal>> {
        let differs = |stored| Fingerprint::differ(stored, request.fingerprint);
        let before = match self.keys.classify(request.key, state)? {
            KeyClass::Unknown => None,
            KeyClass::Expired => return Ok(Err(Refusal::Expired)),
            _ if differs(RecordRef::fingerprint_in(state.entry.live())?) => return Ok(Err(Refusal::Mismatch)),
            KeyClass::Retryable(before) => Some(*before),
            KeyClass::Poisoned(_) => return Ok(Err(Refusal::Poisoned)),
            KeyClass::Locked(lock) => return Ok(Err(Refusal::InFlight(lock))),
            KeyClass::Handled(value) => {
                return Ok(Err(Refusal::Completed(match Status::decode(Some(value))? {
                    Status::Completed { completion, .. } => completion,
                    _ => Completion::NO_RESULT,
                })));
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
        let is_suspect = had_record && RecordRef::is_suspect(state.entry.live());
        Ok(Ok(Attempt { key: request.key, token: 0, before, had_record, is_suspect }))
    }

    /// A lease's key lock, with its timeout starting now.
    #[inline]
    pub(super) fn key_lock(&self, token: u64) -> KeyLock {
        let until_ms = self.lease_timeout_ms.map_or(u64::MAX, |timeout| self.engine.context.time.now_ms() + timeout);
        KeyLock { token, until_ms }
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
}

impl Attempt {
    /// Its number, from 1.
    #[inline]
    pub fn number(&self) -> u32 {
        self.before.attempts.saturating_add(1)
    }

    /// Whether ending like this uses up the key's attempts.
    #[inline]
    pub fn is_poisoned_by(&self, claims: &Claims, abort: Abort) -> bool {
        match abort.penalty {
            Penalty::None => false,
            Penalty::OneAttempt => self.number() >= claims.max_attempts,
            Penalty::Poison => true,
        }
    }

    /// The key's record if the attempt ends like this.
    #[inline(always)]
    pub fn record_after(&self, claims: &Claims, abort: Abort) -> RecordRef<'_> {
        let attempts = if abort.penalty == Penalty::None { self.before.attempts } else { self.number() };
        RecordRef::unfinished(&self.before, attempts, abort.in_doubt, self.is_poisoned_by(claims, abort))
    }

    /// False once another caller has taken the key over.
    #[inline]
    pub fn has_lock(&self, txn: &mut Txn<'_, impl Stripes>) -> bool {
        txn.key_lock(self.key.id()).is_some_and(|lock| lock.token == self.token)
    }

    #[inline(always)]
    pub fn check_lock(&self, txn: &mut Txn<'_, impl Stripes>) -> Result<()> {
        if self.has_lock(txn) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::LeaseLost, format!("the lease on {} timed out and was taken over", self.key)))
    }

    /// Rewrites the record that a crash would leave, and replaces the key lock. The attempt goes on.
    pub fn try_rewrite_claim(&self, claims: &Claims, on_crash: RecordRef<'_>, lock: KeyLock) -> Result<Lsn, Halt> {
        let (id, mut changes) = (self.key.id(), Vec::new());
        on_crash.encode_change(id, true, &mut changes);
        let mut txn = claims.engine.writer.begin(id)?;
        self.check_lock(&mut txn)?;
        txn.commit(Commit::Changes(&changes))?;
        txn.set_key_lock(id, lock);
        Ok(txn.lsn())
    }

    /// [`Self::unlock_in`] a transaction of its own.
    pub fn unlock(&self, claims: &Claims) {
        if let Ok(mut txn) = claims.engine.writer.begin(self.key.id()) {
            self.unlock_in(&mut txn);
        }
    }

    /// Releases the key lock, if this attempt still has it, and leaves the record as it is.
    pub fn unlock_in(&self, txn: &mut Txn<'_, impl Stripes>) {
        if self.has_lock(txn) {
            txn.release_key_to_next(self.key.id());
        }
    }
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Completed(completion) => Self::Duplicate(completion),
            Refusal::InFlight(_) => Self::InFlight,
            Refusal::Mismatch => Self::Mismatch,
            Refusal::Poisoned => Self::Poisoned(None),
            Refusal::Expired => Self::Expired,
        }
    }
}
