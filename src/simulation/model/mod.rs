//! What the store should answer and hold, worked out with plain maps.

mod attempts;
mod batch;
mod contents;
mod disturbances;
mod found;
mod history;
mod numbers;
mod retention;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

pub(super) use attempts::{Answer, Attempt, Ending, Script, Settled, Stage};
pub(super) use batch::ExpectedBatch;
pub(super) use contents::{Cell, Change, Message, Serial};
pub(super) use found::Found;

use crate::key::{EARLIEST_PLAUSIBLE_MS, Id};
use crate::{Durability, Key, Status, Verdict};
use contents::Recorded;
use disturbances::Disturbances;
use history::History;
use numbers::Numbers;

/// The options of one opening.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Options {
    pub durability: Durability,
    pub admit_expired: bool,
    pub max_attempts: u32,
    pub lease_timeout_ms: Option<u64>,
}

/// A lease or a reservation.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    pub holder: Serial,
    pub until_ms: u64,
}

#[derive(Default)]
pub(super) struct Model {
    pub options: Options,
    pub history: History,
    pub holds: BTreeMap<Id, Hold>,
    pub numbers: Numbers,
    /// The true time.
    pub now_ms: u64,
    pub disturbances: Disturbances,
    /// `None` is forever.
    pub retention_ms: Option<u64>,
    pub horizon_ms: u64,
    dropped_ms: Vec<RangeInclusive<u64>>,
    /// The times that the horizon may take: those of submitted keys, and imported horizons.
    pub possible_horizons_ms: BTreeSet<u64>,
    /// The latest time from which the store may count each key's retention.
    aging_from_ms: BTreeMap<Id, u64>,
    last_serial: Serial,
}

impl Model {
    pub fn new(now_ms: u64, retention_ms: Option<u64>) -> Self {
        Self { now_ms, retention_ms, ..Self::default() }
    }

    pub fn next_serial(&mut self) -> Serial {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn status(&self, key: Key) -> Option<&Status> {
        self.history.latest.keys.get(&key.id()).map(|recorded| &recorded.status)
    }

    pub fn is_in_flight(&self, key: Key) -> bool {
        self.holds.get(&key.id()).is_some_and(|hold| self.now_ms < hold.until_ms)
    }

    /// Whether the key has no record and lies below the horizon.
    pub fn is_expired(&self, key: Key) -> bool {
        self.status(key).is_none() && key.time_ms().is_some_and(|time| self.horizon_covers(time))
    }

    fn horizon_covers(&self, time_ms: u64) -> bool {
        (EARLIEST_PLAUSIBLE_MS..=self.horizon_ms).contains(&time_ms)
            || self.dropped_ms.iter().any(|it| it.contains(&time_ms))
    }

    pub fn verdict(&self, key: Key) -> Verdict {
        match self.status(key) {
            _ if self.is_in_flight(key) => Verdict::InFlight,
            _ if self.is_expired(key) && !self.options.admit_expired => Verdict::Expired,
            Some(Status::Seen | Status::Completed { .. }) => Verdict::Duplicate,
            Some(Status::Unfinished(it)) if it.poisoned => Verdict::InFlight,
            _ => Verdict::New,
        }
    }

    /// The verdicts of a batch, and its new keys.
    pub fn verdicts(&self, keys: &[Key]) -> (Vec<Verdict>, Vec<Key>) {
        let (mut firsts, mut new) = (BTreeSet::new(), Vec::new());
        let verdicts = keys.iter().map(|&key| match self.verdict(key) {
            Verdict::New if !firsts.insert(key.id()) => Verdict::Duplicate,
            verdict => {
                new.extend((verdict == Verdict::New).then_some(key));
                verdict
            }
        });
        (verdicts.collect(), new)
    }

    pub fn change(&self, key: Key, status: Status) -> Change {
        Change::Key(key.id(), Recorded { status, changed_ms: self.now_ms })
    }

    /// Submits one commit that gives the keys this status, and ends their holds.
    pub fn record(&mut self, keys: &[Key], status: &Status) {
        self.submit(keys.iter().map(|&key| self.change(key, status.clone())).collect());
        keys.iter().for_each(|key| _ = self.holds.remove(&key.id()));
    }

    pub fn submit(&mut self, commit: Vec<Change>) {
        self.submit_as_of(self.now_ms, commit);
    }

    /// Submits a commit whose keys may expire as if they had been changed at this time.
    pub fn submit_as_of(&mut self, changed_ms: u64, mut commit: Vec<Change>) {
        for change in &mut commit {
            if let Change::Key(id, recorded) = change {
                // A staged change is older than its commit.
                recorded.changed_ms = changed_ms;
                self.disturbances.note_record(*id, recorded);
                self.note_written(*id);
            }
        }
        if !commit.is_empty() {
            self.history.submit(commit);
        }
    }

    /// A call has returned with an answer that rests on these changes.
    pub fn acknowledge(&mut self, rests_on: impl Fn(&Change) -> bool) {
        match self.options.durability {
            Durability::PowerLoss => self.history.mark_durable(rests_on),
            Durability::ProcessCrash => self.history.mark_written(),
        }
    }

    /// A call has returned with an answer that rests on so many commits.
    pub fn acknowledge_first(&mut self, commits: usize) {
        if self.options.durability == Durability::PowerLoss {
            self.history.mark_first_durable(commits);
        }
    }

    pub fn acknowledge_keys(&mut self, keys: &[Key]) {
        self.acknowledge(|change| matches!(change, Change::Key(id, _) if keys.iter().any(|key| key.id() == *id)));
    }

    /// A call has returned with an answer that rests on the state, the outbox or the positions.
    pub fn acknowledge_persistent(&mut self) {
        self.acknowledge(|change| !matches!(change, Change::Key(..)));
    }
}
