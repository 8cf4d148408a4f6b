//! The age of a bucket, and how much of it was measured only by the wall clock.
//!
//! Only the wall clock can say how long a store was closed, and a clock that is ahead looks just like downtime.
//! So downtime ages a bucket at once, but revocably: a bucket that it has expired stays on the disk for one
//! more bucket's span, and setting the clock back takes the downtime off again.

use super::Retention;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Age {
    /// The store time from which the retention is counted.
    pub from_ms: u64,
    /// How much of the age is downtime.
    pub downtime_ms: u64,
    /// How much downtime has been taken back. `from_ms` includes it, and the segments' recording times do not.
    pub revoked_ms: u64,
    /// Until this store time, downtime is no reason to delete the bucket.
    pub grace_until_ms: u64,
}

impl Age {
    /// When its records stop being answers.
    pub fn expiry_ms(self, retention: Retention) -> u64 {
        retention.expiry_ms(self.from_ms)
    }

    /// When its files may go.
    pub fn deletion_ms(self, retention: Retention) -> u64 {
        let expiry_ms = self.expiry_ms(retention);
        self.grace_until_ms.clamp(expiry_ms, expiry_ms.saturating_add(self.downtime_ms))
    }

    pub fn add_downtime(&mut self, downtime_ms: u64) {
        self.downtime_ms = self.downtime_ms.saturating_add(downtime_ms);
    }

    /// Takes back as much downtime as a setback of the wall clock can explain.
    pub fn revoke_downtime(&mut self, setback_ms: u64) {
        let revoked_ms = setback_ms.min(self.downtime_ms);
        self.downtime_ms -= revoked_ms;
        self.revoked_ms = self.revoked_ms.saturating_add(revoked_ms);
        self.from_ms = self.from_ms.saturating_add(revoked_ms);
    }

    /// The age of records that count from `from_ms`, and have lain in a log that has aged like `self`.
    /// Revoking their downtime cannot move them past `latest_ms`.
    pub fn inherited_by_replayed(self, from_ms: u64, latest_ms: u64) -> Self {
        let max_shift_ms = latest_ms.saturating_sub(from_ms);
        let revoked_ms = self.revoked_ms.min(max_shift_ms);
        let downtime_ms = self.downtime_ms.min(max_shift_ms - revoked_ms);
        Self { from_ms: from_ms + revoked_ms, downtime_ms, revoked_ms, grace_until_ms: self.grace_until_ms }
    }

    /// The age of a bucket with the records of both. It expires no sooner than either, whatever is revoked.
    pub fn join(self, other: Self) -> Self {
        let from_ms = self.from_ms.max(other.from_ms);
        let [own, others] = [self, other].map(|age| age.from_ms.saturating_add(age.downtime_ms));
        Self {
            from_ms,
            downtime_ms: own.max(others) - from_ms,
            revoked_ms: self.revoked_ms.max(other.revoked_ms),
            grace_until_ms: self.grace_until_ms.max(other.grace_until_ms),
        }
    }
}
