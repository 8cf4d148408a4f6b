//! How the passing of time, and the wall clock's steps, change a manifest.
//!
//! An expired bucket is first *hidden*: lookups skip it, and the horizon covers its keys. It is deleted at the
//! same moment, unless it expired through downtime, which a wrong clock may have made up.

use super::{Bucket, Manifest, RecoveredLogs};
use crate::key::EARLIEST_PLAUSIBLE_MS;
use crate::retention::{Age, ClockReading, Horizon, Jump, cut_after};

/// Moves the manifest's clocks on to the opening of the store. `logged_ms` is the latest store time that the
/// log shows.
pub(crate) fn reopen(manifest: &mut Manifest, wall_ms: u64, logged_ms: u64) {
    let (retention, last) = (manifest.retention(), manifest.written_at.moved_on_to(logged_ms));
    let jump = note_jump(manifest, wall_ms.saturating_sub(last.wall_ms));
    let downtime_ms = jump.unexplained_ms;
    manifest.written_at = ClockReading { store_ms: last.store_ms.saturating_add(downtime_ms), wall_ms };

    let grace_until_ms = manifest.written_at.store_ms.saturating_add(retention.bucket_ms());
    for bucket in &mut manifest.buckets {
        bucket.age.grace_until_ms = grace_until_ms;
    }
    if !manifest.logs.is_empty() {
        let recovered_logs =
            manifest.recovered_logs.get_or_insert(RecoveredLogs { age: Age::default(), last_key_ms: u64::MAX });
        recovered_logs.age.grace_until_ms = grace_until_ms;
    }
    ages(manifest).for_each(|age| age.add_downtime(downtime_ms));
    // A slow clock has been put right. It may have been further behind than the store could see, so the rest of
    // the jump may lie before the newest keys were written, and must not age them.
    let was_unset = last.wall_ms < EARLIEST_PLAUSIBLE_MS && wall_ms >= EARLIEST_PLAUSIBLE_MS;
    if was_unset || jump.undone_ms > retention.bucket_ms() {
        ages(manifest).for_each(|age| age.revoke_downtime(downtime_ms));
    }
    set_back(manifest, last.wall_ms.saturating_sub(wall_ms));
}

/// Notes a step of the wall clock while the store is open. A step forward ages nothing.
pub(super) fn step_clock(manifest: &mut Manifest, now: ClockReading) {
    let expected_ms = manifest.written_at.moved_on_to(now.store_ms).wall_ms;
    manifest.written_at = now;
    note_jump(manifest, now.wall_ms.saturating_sub(expected_ms));
    set_back(manifest, expected_ms.saturating_sub(now.wall_ms));
}

/// Notes a move of the wall clock forward.
fn note_jump(manifest: &mut Manifest, jump_ms: u64) -> Jump {
    let jump = manifest.clock_steps.note_jump(jump_ms);
    ages(manifest).for_each(|age| age.revoke_downtime(jump.shortfall_ms));
    jump
}

/// The clock may have been ahead until now, so downtime is taken back. Or it may be behind from now on, so the
/// step is remembered. Both can only make keys last longer.
fn set_back(manifest: &mut Manifest, setback_ms: u64) {
    let (retention, now) = (manifest.retention(), manifest.written_at);
    if setback_ms > 0 {
        ages(manifest).for_each(|age| age.revoke_downtime(setback_ms));
        manifest.clock_steps.note_setback(setback_ms);
        manifest.horizon.retreat(now, retention);
    }
    // A longer retention brings hidden buckets back too.
    let still_expired = manifest.hidden.iter().take_while(|it| it.age.expiry_ms(retention) <= now.store_ms).count();
    manifest.buckets.splice(..0, manifest.hidden.split_off(still_expired));

    if manifest.clock_steps.is_correction(setback_ms, retention) {
        forget_future_key_times(manifest);
    }
}

/// Keys with times that are now in the future were made by the wrong clock. They still deduplicate, but their
/// times must not expire the honest keys that will come to carry them.
pub(super) fn forget_future_key_times(manifest: &mut Manifest) {
    let wall_ms = manifest.written_at.wall_ms;
    manifest.recovered_logs.iter_mut().for_each(|logs| logs.last_key_ms = logs.last_key_ms.min(wall_ms));
    manifest.horizon.dropped.remove_after(wall_ms);
    cut_after(&mut manifest.lost_ms, wall_ms);
    manifest.hidden.iter_mut().chain(&mut manifest.buckets).for_each(|bucket| bucket.key_times.remove_after(wall_ms));
}

fn ages(manifest: &mut Manifest) -> impl Iterator<Item = &mut Age> {
    let log_age = manifest.recovered_logs.as_mut().map(|logs| &mut logs.age);
    manifest.hidden.iter_mut().chain(&mut manifest.buckets).map(|bucket| &mut bucket.age).chain(log_age)
}

/// Hides up to `most` buckets that have expired. Deletes the oldest `delete_now` hidden ones, and any whose grace is over.
pub(super) fn expire(manifest: &mut Manifest, most: usize, delete_now: usize) {
    let (retention, now_ms) = (manifest.retention(), manifest.written_at.store_ms);
    // A seal may have added young records to the last of them since they were counted.
    let expired = most.min(manifest.expired_buckets(now_ms));
    manifest.hidden.extend(manifest.buckets.drain(..expired));
    let is_due =
        |&(index, bucket): &(usize, &Bucket)| index < delete_now || bucket.age.deletion_ms(retention) <= now_ms;
    for _ in 0..manifest.hidden.iter().enumerate().take_while(is_due).count() {
        let bucket = manifest.hidden.remove(0);
        note_deleted(manifest, &bucket);
    }
}

/// Raises the horizon over a bucket that is gone for good.
pub(super) fn note_deleted(manifest: &mut Manifest, deleted: &Bucket) {
    let (retention, now) = (manifest.retention(), manifest.written_at);
    manifest.horizon.add(&deleted.key_times, deleted.newest_key_ms, retention);
    manifest.horizon.advance(now, retention);

    // The wall clock and the producers have now agreed for a whole retention. So dropped times that lie ahead of
    // both were made by a wrong clock, even if the store never saw it jump.
    let written_ms = deleted.age.from_ms.saturating_add_signed(now.wall_offset_ms());
    if deleted.newest_key_ms.abs_diff(written_ms) <= retention.bucket_ms() {
        let newest_key_ms = manifest.all_buckets().map(|bucket| bucket.newest_key_ms).max().unwrap_or(0);
        manifest.horizon.dropped.remove_after(newest_key_ms.max(now.wall_ms));
    }
    let horizon = &mut manifest.horizon;
    let watermark = EARLIEST_PLAUSIBLE_MS..=horizon.watermark_ms;
    let covered =
        manifest.lost_ms.extract_if(.., |lost| watermark.contains(lost.start()) && watermark.contains(lost.end()));
    covered.for_each(|lost| horizon.dropped.add(lost, 0));
}

/// The horizon as lookups see it, which covers the hidden buckets too.
pub(crate) fn visible_horizon(manifest: &Manifest) -> Horizon {
    let (mut horizon, retention) = (manifest.horizon.clone(), manifest.retention());
    manifest.hidden.iter().for_each(|bucket| horizon.add(&bucket.key_times, bucket.newest_key_ms, retention));
    horizon.advance(manifest.written_at, retention);
    horizon
}
