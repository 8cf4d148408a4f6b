//! Claiming many messages in one commit, and taking such claims back.
//!
//! A crash does not say which of the messages caused it, so these claims leave doubt and count no attempt.

use super::attempt::{Abort, Attempt, Claims, Refusal};
use super::outcome::Outcome;
use super::request::Request;
use crate::commit::Commit;
use crate::engine::{Halt, Lsn};
use crate::error::Result;
use crate::receiver::keys::{BatchKeys, DistinctKeys, Fingerprint};
use crate::telemetry::Tally;

/// The encoded size of a claim with a fingerprint and no label.
const CLAIM_BYTES: usize = 42;

/// How far a message has got.
pub(super) enum Progress {
    /// It is claimed, and its handler has not started.
    Waiting(Attempt),
    /// It repeats the request at this index.
    CopyOf(usize),
    Refused(Refusal),
    Done(Outcome),
}

impl Progress {
    #[inline]
    pub fn waiting(&self) -> Option<&Attempt> {
        if let Self::Waiting(attempt) = self { Some(attempt) } else { None }
    }
}

/// Claims every key that is free. `request_at` gives the request of each of `keys`.
pub(super) fn try_claim_all<'r>(
    claims: &Claims,
    keys: &BatchKeys,
    request_at: impl Fn(usize) -> &'r Request,
) -> Result<(Vec<Progress>, Lsn), Halt> {
    let count = keys.ids.len();
    let (mut distinct, mut progress) = (DistinctKeys::with_room_for(keys), Vec::with_capacity(count));
    let changes = &mut Vec::with_capacity(count * CLAIM_BYTES);
    claims.keys.look_up_to_lock(keys, |txn, lookup| {
        let mut any_locked = false;
        for index in 0..count {
            let (request, state) = (request_at(index), txn.key_state(lookup, index));
            any_locked |= state.lock.is_some();
            progress.push(match claims.decide(request, &state)? {
                Err(refusal) => Progress::Refused(refusal),
                Ok(attempt) => match distinct.add(keys, index) {
                    None => Progress::Waiting(attempt),
                    Some(first) if Fingerprint::differ(request_at(first).fingerprint, request.fingerprint) => {
                        Progress::Refused(Refusal::Mismatch)
                    }
                    Some(first) => Progress::CopyOf(first),
                },
            });
        }
        let waiting = || progress.iter().filter_map(Progress::waiting);
        // A key that is in doubt already is rewritten too, since expiry may be about to drop its old record.
        for attempt in waiting() {
            let on_crash = attempt.record_after(claims, Abort::RELEASED).suspect(attempt.is_suspect);
            on_crash.encode_change(attempt.key.id(), attempt.had_record, changes);
        }
        if waiting().any(|attempt| !attempt.had_record) {
            claims.engine.writer.check_budget(changes.len())?;
        }
        if !changes.is_empty() {
            txn.commit(Commit::Changes(changes))?;
        }
        let first_token = claims.engine.catalog.next_sequences(waiting().count());
        let attempts =
            progress.iter_mut().filter_map(|it| if let Progress::Waiting(attempt) = it { Some(attempt) } else { None });
        for (attempt, token) in attempts.zip(first_token..) {
            attempt.token = token;
            match any_locked {
                true => txn.set_key_lock(attempt.key.id(), claims.key_lock(token)),
                false => txn.add_key_lock(attempt.key.id(), claims.key_lock(token)),
            }
        }
        Ok((progress, txn.lsn()))
    })
}

/// Takes back claims whose handlers never started.
pub(super) fn try_free_all<'a>(
    claims: &Claims,
    attempts: impl Iterator<Item = &'a Attempt> + Clone,
) -> Result<Lsn, Halt> {
    let mut txn = claims.engine.writer.begin_many(attempts.clone().map(|attempt| attempt.key.id()))?;
    let mut changes = Vec::new();
    for attempt in attempts.clone().filter(|attempt| !attempt.before.in_doubt && attempt.has_lock(&mut txn)) {
        attempt.record_after(claims, Abort::unstarted(false)).encode_change(attempt.key.id(), true, &mut changes);
    }
    let committed = if changes.is_empty() { Ok(()) } else { txn.commit(Commit::Changes(&changes)) };
    if !matches!(committed, Err(Halt::NeedsRoom(_))) {
        attempts.for_each(|attempt| attempt.unlock_in(&mut txn));
    }
    committed.map(|()| txn.lsn())
}

/// The outcome of a second copy of a message, given the first copy's.
pub(super) fn outcome_of_copy(first: &Outcome) -> (Outcome, Tally) {
    match first {
        Outcome::Processed(completion) | Outcome::Duplicate(completion) => {
            (Outcome::Duplicate(completion.clone()), Tally::Duplicate)
        }
        Outcome::Poisoned(_) => (Outcome::Poisoned(None), Tally::Poisoned),
        _ => (Outcome::InFlight, Tally::InFlight),
    }
}
