//! Steps of the wall clock and changes of the retention, and the leeway that each gives the store.
//!
//! None of them lets a key go early. They let keys stay longer, and expired ones come back.

use std::collections::BTreeMap;

use super::contents::Recorded;
use crate::Status;
use crate::key::Id;

#[derive(Default)]
pub(crate) struct Disturbances {
    /// What the wall clock reads, less the true time.
    pub skew_ms: i64,
    pub has_stepped: bool,
    pub has_changed_retention: bool,
    /// All steps back, added up. The store may take so much downtime for a clock that was put right.
    pub setbacks_ms: u64,
    /// Whether hidden buckets may have come back since the store was last checked.
    pub may_restore: bool,
    /// Keys that were last changed up to this time may have expired under an earlier retention.
    pub expirable_ms: u64,
    /// No key is overdue until it is overdue as if written at this time.
    pub aging_floor_ms: u64,
    /// How far past the next opening the retentions before it may put that floor.
    pub old_span_ms: Option<u64>,
    /// Every record that was ever submitted.
    records: BTreeMap<Id, Vec<Recorded>>,
}

impl Disturbances {
    pub fn any(&self) -> bool {
        self.has_stepped || self.has_changed_retention
    }

    pub fn step_wall_clock(&mut self, skew_ms: i64) {
        let setback_ms = (self.skew_ms - skew_ms).max(0) as u64;
        self.setbacks_ms += setback_ms;
        self.may_restore |= setback_ms > 0;
        (self.skew_ms, self.has_stepped) = (skew_ms, true);
    }

    pub fn note_record(&mut self, id: Id, recorded: &Recorded) {
        self.records.entry(id).or_default().push(recorded.clone());
    }

    /// A record with this status that is old enough to have been hidden, if hidden buckets may have come back.
    pub fn restorable(&self, id: Id, status: &Status, expirable_ms: u64) -> Option<&Recorded> {
        let records = self.records.get(&id).filter(|_| self.may_restore)?;
        records.iter().find(|record| record.status == *status && record.changed_ms <= expirable_ms)
    }
}
