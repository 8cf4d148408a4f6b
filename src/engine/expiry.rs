//! Dropping whole buckets.

use super::Engine;
use super::manifest::{Bucket, Manifest};
use super::txn::Halt;
use crate::commit::{Change, Commit};
use crate::error::Result;
use crate::key::Id;
use crate::table::STRIPES;

/// A wall clock that has moved by more than this against store time is written down, so that a
/// crash does not make the step count as time spent closed.
const MAX_UNRECORDED_STEP_MS: u64 = 1000;

impl Engine {
    /// Does all that the passing of time calls for.
    pub fn keep_time(&self) -> Result<()> {
        let _timekeeping = self.timekeeping.lock();
        if self.folder_lock.lock().is_none() {
            return Ok(());
        }
        // Expiry goes on in a store that has failed: a full disk is the likely cause.
        self.drop_spares(&mut self.intake.lock(), self.time.now_ms())?;
        let writable = self.check_writable().is_ok();
        if writable {
            self.end_period_if_due(&mut self.intake.lock());
            let view = self.view();
            let young = view.frozen.iter().take_while(|it| !self.time.has_expired(self.oldest_in_logs_ms(it))).count();
            if young < view.frozen.len() {
                drop(view);
                self.expire()?;
                self.seal_down_to(young)?;
            }
        }
        self.expire()?;
        let manifest = &self.view().sealed.manifest;
        let recorded_offset = manifest.wall_time_ms.wrapping_sub(manifest.store_time_ms) as i64;
        let step_ms = self.time.wall_offset_ms().abs_diff(recorded_offset);
        if writable && step_ms > MAX_UNRECORDED_STEP_MS {
            if step_ms > self.time.bucket_ms() {
                // The keys from before the step must not outvote those after it.
                self.end_period(&mut self.intake.lock());
            }
            self.edit_manifest(|_| {})?;
        }
        Ok(())
    }

    /// When [`Self::keep_time`] next has something to drop.
    pub(super) fn next_expiry_ms(&self) -> Option<u64> {
        self.view().sealed.manifest.buckets.first().map(|bucket| self.time.expiry_ms(bucket.aging_from_ms))
    }

    pub(super) fn expire(&self) -> Result<()> {
        let due = self.due_buckets(&self.view().sealed.manifest);
        if due == 0 {
            return Ok(());
        }
        if self.check_writable().is_ok() {
            self.rewrite_held(due)?;
        }
        let catalog = &mut self.catalog.lock();
        let mut manifest = self.manifest();
        // A seal may have added young records to the last of them.
        let due = due.min(self.due_buckets(&manifest));
        self.drop_buckets(&mut manifest, due);
        self.commit_manifest(catalog, manifest, Vec::new(), |_| {})
    }

    pub(super) fn due_buckets(&self, manifest: &Manifest) -> usize {
        manifest.buckets.iter().take_while(|bucket| self.time.has_expired(bucket.aging_from_ms)).count()
    }

    pub(super) fn drop_buckets(&self, manifest: &mut Manifest, count: usize) {
        let dropped: Vec<_> = manifest.buckets.drain(..count).collect();
        dropped.iter().for_each(|bucket| self.raise_horizon(manifest, bucket));
    }

    /// Whether tables that age like this can be dropped without ever being written.
    pub(super) fn expires_unsealed(&self, aging: &Bucket, manifest: &Manifest) -> bool {
        manifest.buckets.is_empty() && self.time.has_expired(aging.aging_from_ms) && self.held_ids().is_empty()
    }

    fn held_ids(&self) -> Vec<Id> {
        let ids_in = |index| self.stripe(index).lock().holds.ids().collect::<Vec<_>>();
        (0..STRIPES).flat_map(ids_in).collect()
    }

    /// Writes the records of held keys anew if they lie in one of the oldest `due` buckets.
    fn rewrite_held(&self, due: usize) -> Result<()> {
        let mut rewritten = false;
        for id in self.held_ids() {
            rewritten |= self.retry(|| -> Result<bool, Halt> {
                let mut txn = self.lock_key(id);
                let (slot, view) = (txn.slot()?, self.view());
                let is_due = view.find(id)?.is_some_and(|hit| match view.frozen.get(hit.layer) {
                    // A seal may yet add it to the last of them.
                    Some(frozen) => self.time.has_expired(*frozen.recorded_ms.end()),
                    None => view.sealed.bucket_of(hit.layer - view.frozen.len()) < due,
                });
                let Some(value) = slot.record.filter(|_| is_due && slot.hold.is_some()) else { return Ok(false) };
                let mut changes = Vec::new();
                Change::put_timed(&mut changes, id, value.as_ref().map(std::slice::from_ref), value.is_some());
                txn.commit(Commit::Changes(&changes)).map(|()| true)
            })?;
        }
        if rewritten { self.sync() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::{Key, ManualClock, Outcome, Pool, Request, Result, Status, Store};

    #[test]
    fn a_key_that_a_batch_holds_just_after_expiry_looked_for_holds_keeps_its_record() -> Result<()> {
        let (dir, clock, timeout) = (tempfile::tempdir().unwrap(), ManualClock::new(), Duration::from_secs(1));
        let builder = Store::builder().clock(&clock).lease_timeout(timeout).pool(&Pool::without_threads(1 << 20));
        let key = Key::new("order-42")?;
        drop(builder.open(&dir)?.claim(key, None)?);
        let store = builder.open(&dir)?;
        let _slow = store.claim_batch([Request::new(key)])?;
        store.0.engine.edit_manifest(|manifest| store.0.engine.drop_buckets(manifest, 1))?;
        assert!(matches!(store.inspect(key)?.status, Some(Status::Unfinished(it)) if it.in_doubt && it.attempts == 1));
        clock.advance(2 * timeout);

        let mut batch = store.claim_batch([Request::new(key)])?;
        batch.next_turn()?.expect("the key is this batch's").complete("done");
        assert!(matches!(batch.finish()?[..], [Outcome::Processed(_)]));
        Ok(())
    }
}
