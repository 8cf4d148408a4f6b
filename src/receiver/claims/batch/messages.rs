//! The messages of a batch: claiming them all in one commit, and how far each has got.

use std::mem;

use crate::commit::Commit;
use crate::engine::{Halt, Lsn};
use crate::error::Result;
use crate::receiver::claims::attempt::{Abort, Attempt, Claims, Refusal};
use crate::receiver::claims::outcome::Outcome;
use crate::receiver::claims::request::Request;
use crate::receiver::keys::{BatchKeys, DistinctKeys, Fingerprint};
use crate::telemetry::Tally;

/// The encoded size of a claim with a fingerprint and no label.
const CLAIM_BYTES: usize = 42;

pub(super) struct Messages {
    /// One for each request, until they are turned into `outcomes`.
    progress: Vec<Progress>,
    /// No message before this one is waiting.
    next: usize,
    outcomes: Vec<Outcome>,
}

enum Progress {
    /// It is claimed, and has not had its turn.
    Waiting(Attempt),
    /// It repeats the message at this index.
    CopyOf(usize),
    Refused(Refusal),
    Done(Outcome),
}

impl Messages {
    /// Claims every key that is free. The claims count no attempt, and leave doubt if the process dies.
    pub fn try_claim(claims: &Claims, requests: &[Request], keys: &BatchKeys) -> Result<(Self, Lsn), Halt> {
        let (mut distinct, mut progress) = (DistinctKeys::with_room_for(keys), Vec::with_capacity(requests.len()));
        let changes = &mut Vec::with_capacity(requests.len() * CLAIM_BYTES);
        claims.keys.look_up_to_lock(keys, |txn, lookup| {
            let mut any_locked = false;
            for (index, request) in requests.iter().enumerate() {
                let state = txn.key_state(lookup, index);
                any_locked |= state.lock.is_some();
                progress.push(match claims.decide(request, &state)? {
                    Err(refusal) => Progress::Refused(refusal),
                    Ok(attempt) => match distinct.add(keys, index) {
                        None => Progress::Waiting(attempt),
                        Some(first) if Fingerprint::differ(requests[first].fingerprint, request.fingerprint) => {
                            Progress::Refused(Refusal::Mismatch)
                        }
                        Some(first) => Progress::CopyOf(first),
                    },
                });
            }
            // A key that is in doubt already is rewritten too, since expiry may be about to drop its old record.
            for attempt in waiting(&progress) {
                let on_crash = attempt.record_after(claims, Abort::RELEASED);
                on_crash.encode_change(attempt.key.id(), attempt.had_record, changes);
            }
            if waiting(&progress).any(|attempt| !attempt.had_record) {
                claims.engine.writer.check_budget(changes.len())?;
            }
            if !changes.is_empty() {
                txn.commit(Commit::Changes(changes))?;
            }
            let first_token = claims.engine.catalog.next_sequences(waiting(&progress).count());
            let attempts = progress
                .iter_mut()
                .filter_map(|it| if let Progress::Waiting(attempt) = it { Some(attempt) } else { None });
            for (attempt, token) in attempts.zip(first_token..) {
                attempt.token = token;
                match any_locked {
                    true => txn.set_key_lock(attempt.key.id(), claims.key_lock(token)),
                    false => txn.add_key_lock(attempt.key.id(), claims.key_lock(token)),
                }
            }
            Ok((Self { progress, next: 0, outcomes: Vec::new() }, txn.lsn()))
        })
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
    pub fn waiting(&self) -> impl Iterator<Item = &Attempt> {
        waiting(&self.progress[self.next..])
    }

    /// Takes back the claims of the messages that had no turn.
    pub fn try_free_waiting(&mut self, claims: &Claims) -> Result<Lsn, Halt> {
        if self.next == self.progress.len() {
            return Ok(Lsn::default());
        }
        let mut txn = claims.engine.writer.begin_many(self.waiting().map(|attempt| attempt.key.id()))?;
        let mut changes = Vec::new();
        for attempt in self.waiting().filter(|attempt| !attempt.before.in_doubt && attempt.has_lock(&mut txn)) {
            attempt.record_after(claims, Abort::unstarted(false)).encode_change(attempt.key.id(), true, &mut changes);
        }
        let committed = if changes.is_empty() { Ok(()) } else { txn.commit(Commit::Changes(&changes)) };
        if !matches!(committed, Err(Halt::NeedsRoom(_))) {
            self.waiting().for_each(|attempt| attempt.unlock_in(&mut txn));
        }
        committed?;
        self.next = self.progress.len();
        Ok(txn.lsn())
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
                Progress::CopyOf(first) => outcome_of_copy(claims, &outcomes[first]),
            });
        }
        outcomes
    }
}

fn waiting(progress: &[Progress]) -> impl Iterator<Item = &Attempt> {
    progress.iter().filter_map(|it| if let Progress::Waiting(attempt) = it { Some(attempt) } else { None })
}

/// The outcome of a batch's second copy of a message, given the first copy's.
fn outcome_of_copy(claims: &Claims, first: &Outcome) -> Outcome {
    let (outcome, tally) = match first {
        Outcome::Processed(completion) => (Outcome::Duplicate(completion.clone()), Tally::Duplicate),
        Outcome::Poisoned(_) => (Outcome::Poisoned(None), Tally::Poisoned),
        _ => (Outcome::InFlight, Tally::InFlight),
    };
    claims.counters.add(tally, 1);
    outcome
}
