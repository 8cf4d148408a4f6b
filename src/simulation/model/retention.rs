//! Expiry and recovery, where the store has a choice and the model checks that it is a lawful one.

use super::history::History;
use super::{Found, Model};
use crate::clock::STEADY_LAG_MS;
use crate::key::{EARLIEST_PLAUSIBLE_MS, Id, time_of};
use crate::retention::Retention;
use crate::{Key, Status};

impl Model {
    /// The latest time that retention has passed by.
    pub fn expirable_ms(&self) -> u64 {
        self.retention_ms.map_or(0, |retention| self.now_ms - retention).max(self.disturbances.expirable_ms)
    }

    pub fn wall_ms(&self) -> u64 {
        self.now_ms.saturating_add_signed(self.disturbances.skew_ms)
    }

    pub fn change_retention(&mut self, retention_ms: Option<u64>) {
        self.disturbances.expirable_ms = self.expirable_ms();
        // The buckets that exist keep their span, and a key in one may be a span ahead.
        let span_ms = self.retention_ms.map_or(Retention::FOREVER.bucket_ms(), |retention_ms| retention_ms / 8);
        self.disturbances.old_span_ms = self.disturbances.old_span_ms.max(Some(2 * span_ms));
        (self.disturbances.has_changed_retention, self.disturbances.may_restore) = (true, true);
        self.retention_ms = retention_ms;
    }

    /// Whether expiry could change the answer for this key.
    pub fn may_expire(&self, key: Key) -> bool {
        let changed_ms = self.history.latest.keys.get(&key.id()).map(|recorded| recorded.changed_ms);
        self.disturbances.any() || changed_ms.or(key.time_ms()).is_some_and(|time| time <= self.expirable_ms())
    }

    pub(super) fn note_written(&mut self, id: Id) {
        self.aging_from_ms.insert(id, self.now_ms);
        self.possible_horizons_ms.extend(time_of(id));
    }

    /// To be called before expiry runs: it writes the records of held keys anew.
    pub fn note_held_keys_renewed(&mut self) {
        self.holds.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.note_written(id));
    }

    /// Checks a running store that has applied expiry. Returns how many keys have gone.
    pub fn check_running(&mut self, found: &Found) -> usize {
        self.restore_hidden(found);
        found.assert_is(&self.history.latest, self.expirable_ms());
        self.check_numbers(found);
        self.check_horizon(found);
        (self.horizon_ms, self.dropped_ms) = (found.horizon_ms, found.dropped_ms.clone());
        // Downtime that nearly undoes an earlier setback takes back other downtime, at any later opening.
        self.disturbances.may_restore = self.disturbances.setbacks_ms > 0;
        let (gone, kept): (Vec<Id>, _) = self.history.latest.keys.keys().partition(|id| !found.keys.contains_key(id));
        kept.into_iter().for_each(|id| self.check_not_overdue(id));
        for &id in &gone {
            self.check_dropped(id);
            self.history.expire(id);
        }
        gone.len()
    }

    /// Checks a store that has just been opened, and goes on from what it holds.
    pub fn check_recovered(&mut self, found: &Found, lost_unsynced: bool) -> usize {
        // After a setback, any downtime may be taken for the clock's being put right.
        let span_ms = self.disturbances.old_span_ms.take().or((self.disturbances.setbacks_ms > 0).then_some(0));
        let floor_ms = span_ms.map_or(0, |span_ms| self.now_ms + span_ms);
        self.disturbances.aging_floor_ms = self.disturbances.aging_floor_ms.max(floor_ms);
        self.restore_hidden(found);
        self.history = History::starting_from(self.history.explain(found, lost_unsynced, self.expirable_ms()));
        self.check_running(found)
    }

    /// Checks a read-only snapshot, which binds no later recovery.
    pub fn check_snapshot(&mut self, found: &Found, lost_unsynced: bool) {
        self.restore_hidden(found);
        self.history.explain(found, lost_unsynced, self.expirable_ms());
        self.check_horizon(found);
    }

    pub fn check_key_count(&self, counted: u64) {
        let live =
            self.history.latest.keys.values().filter(|recorded| recorded.status != Status::Forgotten).count() as u64;
        // A key that was written again while its record was hidden counts twice once that is back.
        assert!(counted == live || (counted > live && self.disturbances.any()), "{live} keys are counted as {counted}");
    }

    fn restore_hidden(&mut self, found: &Found) {
        for (&id, status) in &found.keys {
            if let Some(recorded) = self.disturbances.restorable(id, status, self.expirable_ms()) {
                self.history.restore(id, recorded);
            }
        }
    }

    fn check_numbers(&mut self, found: &Found) {
        for (cell, stored) in self.history.latest.state.values().zip(found.state.values()) {
            self.numbers.observe(cell.serial, stored.version.into());
        }
        for (&serial, (sequence, _)) in self.history.latest.outbox.keys().zip(&found.outbox) {
            self.numbers.observe(serial, *sequence);
        }
    }

    fn check_horizon(&self, Found { horizon_ms, dropped_ms, .. }: &Found) {
        let (horizon_ms, disturbances) = (*horizon_ms, &self.disturbances);
        if disturbances.skew_ms <= 0 {
            assert!(horizon_ms <= self.expirable_ms(), "keys that are younger than retention are Expired");
        }
        if disturbances.skew_ms == 0 && !disturbances.has_changed_retention {
            assert!(
                dropped_ms.iter().all(|times| *times.end() <= self.now_ms),
                "fresh keys are Expired: {dropped_ms:?}"
            );
        }
        if !disturbances.any() {
            assert!(dropped_ms.is_empty(), "with right clocks, the horizon is one number");
            assert!(horizon_ms >= self.horizon_ms, "the horizon has moved back");
            assert!(
                horizon_ms == 0 || self.possible_horizons_ms.contains(&horizon_ms),
                "no key had the horizon's time"
            );
        }
    }

    fn check_dropped(&self, id: Id) {
        let (key, changed_ms) = (Key::from_id(id), self.history.latest.keys[&id].changed_ms);
        assert!(!self.holds.contains_key(&id), "{key} has expired while it is held");
        // Which key times are plausible depends on the clocks and the retention at the seal.
        let ahead_ms = if self.disturbances.any() { 0 } else { self.retention_ms.unwrap_or_default() / 8 };
        let key_ms = time_of(id).filter(|time| (EARLIEST_PLAUSIBLE_MS..=changed_ms + ahead_ms).contains(time));
        let is_covered = key_ms.is_none_or(|time| self.horizon_covers(time));
        assert!(is_covered || self.disturbances.setbacks_ms > 0, "{key} is gone and would be New a second time");
    }

    /// Checks that a log file has no trace of a key that is overdue, in frames of any of its uses.
    pub fn check_log(&self, file: &[u8]) {
        let ids = file.array_windows().map(|&bytes| Id::from_le_bytes(bytes));
        // A key that is mostly zeros could be there by chance.
        let known = ids.filter(|&id| (id as u64).count_ones() > 16 && self.aging_from_ms.contains_key(&id));
        known.for_each(|id| self.check_not_overdue(id));
    }

    fn check_not_overdue(&self, id: Id) {
        let limit_ms = self.retention_ms.map_or(u64::MAX, |retention| retention + retention / 4 + STEADY_LAG_MS);
        let aging_from_ms = self.aging_from_ms[&id].max(self.disturbances.aging_floor_ms);
        // A setback can take back downtime, and hide as much again.
        let age_ms = self.now_ms.saturating_sub(aging_from_ms + 2 * self.disturbances.setbacks_ms);
        assert!(age_ms <= limit_ms, "{} is still there after {age_ms} ms", Key::from_id(id));
    }
}
