//! Repeats that arrive while the first copy still has the key. They take their outcome from it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::key::Key;
use crate::receiver::claims::bulk::outcome_of_copy;
use crate::receiver::claims::outcome::Outcome;
use crate::receiver::claims::request::Request;
use crate::receiver::keys::Fingerprint;
use crate::telemetry::Tally;

#[derive(Default)]
pub(super) struct Copies(HashMap<Key, Awaited>);

struct Awaited {
    copies: usize,
    /// Those of the first copy. The outcome is `InFlight` until that has ended.
    fingerprint: Option<Fingerprint>,
    outcome: Outcome,
}

impl Copies {
    pub fn add(&mut self, key: Key) {
        self.0.entry(key).or_insert(Awaited { copies: 0, fingerprint: None, outcome: Outcome::InFlight }).copies += 1;
    }

    /// Notes how a handler's attempt has ended.
    #[inline]
    pub fn note(&mut self, request: &Request, outcome: &Outcome) {
        if let Some(awaited) = self.0.get_mut(&request.key) {
            (awaited.fingerprint, awaited.outcome) = (request.fingerprint, outcome_of_copy(outcome).0);
        }
    }

    /// Removes a copy, and returns its outcome as far as that is known.
    pub fn take(&mut self, request: &Request) -> (Outcome, Tally) {
        let unknown = (Outcome::InFlight, Tally::InFlight);
        let Entry::Occupied(mut entry) = self.0.entry(request.key) else { return unknown };
        let awaited = entry.get_mut();
        let is_same = !Fingerprint::differ(awaited.fingerprint, request.fingerprint);
        let outcome = if is_same { outcome_of_copy(&awaited.outcome) } else { unknown };
        awaited.copies -= 1;
        if awaited.copies == 0 {
            entry.remove();
        }
        outcome
    }
}
