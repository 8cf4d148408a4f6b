//! Dropping whole buckets, and moving the horizon.

use super::Engine;
use super::manifest::{Bucket, Manifest};
use super::txn::Halt;
use super::view::Frozen;
use crate::commit::{Change, Commit};
use crate::error::Result;
use crate::key::{EARLIEST_PLAUSIBLE_MS, Id, time_of};
use crate::table::{STRIPES, TimedTable};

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
        let writable = self.check_writable().is_ok();
        if writable {
            self.end_period_if_due(&mut self.turn.lock());
            let view = self.view();
            let young = view.frozen.iter().filter(|frozen| !self.time.has_expired(*frozen.recorded_ms.end())).count();
            if young < view.frozen.len() {
                drop(view);
                self.expire()?;
                self.seal_down_to(young)?;
            }
        }
        self.expire()?;
        let manifest = &self.view().sealed.manifest;
        let recorded_offset = manifest.wall_time_ms.wrapping_sub(manifest.store_time_ms) as i64;
        if writable && self.time.wall_offset_ms().abs_diff(recorded_offset) > MAX_UNRECORDED_STEP_MS {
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
        drop_buckets(&mut manifest, due);
        self.commit_manifest(catalog, manifest, Vec::new(), |_| {})
    }

    pub(super) fn due_buckets(&self, manifest: &Manifest) -> usize {
        manifest.buckets.iter().take_while(|bucket| self.time.has_expired(bucket.aging_from_ms)).count()
    }

    /// Whether tables that age like this can be dropped without ever being written.
    pub(super) fn expires_unsealed(&self, aging: &Bucket, manifest: &Manifest) -> bool {
        manifest.buckets.is_empty() && self.time.has_expired(aging.aging_from_ms) && self.held_ids().is_empty()
    }

    fn held_ids(&self) -> Vec<Id> {
        let ids_in = |index| self.stripe(index).lock().holds.iter().map(|held| held.0).collect::<Vec<_>>();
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

    /// An empty bucket that ages like the frozen tables.
    ///
    /// A key's time is plausible up to a bucket ahead of the store's. The store's time can itself be
    /// far ahead, for good, after a wrong wall clock was believed once. So if the producers clearly
    /// side with a wall clock that is behind, the few keys ahead of that are implausible too.
    pub(super) fn aging_of(&self, frozen: &Frozen) -> Bucket {
        let (time, recorded) = (&self.time, &frozen.recorded_ms);
        let by_store = (recorded.end() + time.lag_ms).saturating_add(time.bucket_ms());
        let on_wall = |store_ms: u64| store_ms.saturating_add_signed(time.wall_offset_ms());
        let by_wall = on_wall(*recorded.end()).saturating_add(time.bucket_ms()).min(by_store);
        let near_wall_from = on_wall(*recorded.start()).saturating_sub(time.bucket_ms());

        let (mut newest_by_wall, mut newest_by_store, mut near_wall, mut ahead_of_wall) = (0, 0, 0_u64, 0_u64);
        let key_times = frozen.tables.timed.iter().flat_map(TimedTable::ids).filter_map(|&id| time_of(id));
        for key_ms in key_times.filter(|key_ms| (EARLIEST_PLAUSIBLE_MS..=by_store).contains(key_ms)) {
            newest_by_store = key_ms.max(newest_by_store);
            if key_ms > by_wall {
                ahead_of_wall += 1;
            } else {
                newest_by_wall = key_ms.max(newest_by_wall);
                near_wall += u64::from(key_ms >= near_wall_from);
            }
        }
        let newest_key_ms = if near_wall >= 9 * ahead_of_wall { newest_by_wall } else { newest_by_store };
        // A key from a fast clock is not dropped while it is itself younger than retention.
        let aging_from_ms = newest_key_ms.saturating_sub(time.lag_ms).max(*recorded.end());
        Bucket { end_ms: frozen.bucket_end_ms, aging_from_ms, newest_key_ms, ..Bucket::default() }
    }
}

pub(super) fn drop_buckets(manifest: &mut Manifest, count: usize) {
    let newest_keys = manifest.buckets.drain(..count).map(|bucket| bucket.newest_key_ms);
    manifest.horizon_ms = newest_keys.fold(manifest.horizon_ms, u64::max);
    let behind_horizon = EARLIEST_PLAUSIBLE_MS..=manifest.horizon_ms;
    manifest.lost_ms.retain(|lost| !(behind_horizon.contains(lost.start()) && behind_horizon.contains(lost.end())));
}
