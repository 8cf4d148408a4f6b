//! Which key times to believe, and so how a bucket ages and how far it moves the horizon.
//!
//! A key's time is plausible up to a bucket ahead of the clock. There are two clocks, and either can
//! be far off: the wall's while it is set wrong, and the store's for good, once it has believed a
//! wrong wall clock or has stood still while the machine slept. The later one is believed, unless
//! they are far apart and the producers clearly side with the earlier.

use super::Engine;
use super::manifest::{Bucket, Manifest};
use super::view::Frozen;
use crate::key::{EARLIEST_PLAUSIBLE_MS, time_of};
use crate::table::TimedTable;

/// Clocks that are closer than this, in buckets, cannot be told apart by one table's keys.
const FAR_APART: u64 = 3;
/// How many keys near the earlier clock outvote one that only the later makes plausible.
const MAJORITY: u64 = 9;

impl Engine {
    /// An empty bucket that ages like the frozen tables.
    pub(super) fn aging_of(&self, frozen: &Frozen) -> Bucket {
        let (recorded, bucket_ms) = (&frozen.recorded_ms, self.time.bucket_ms());
        // Each clock as an offset from the store's.
        let wall = self.time.wall_offset_ms();
        let (earlier, later) = (wall.min(0), wall.max(0));
        let limit_by = |clock| recorded.end().saturating_add_signed(clock).saturating_add(bucket_ms);
        let near_earlier = recorded.start().saturating_add_signed(earlier).saturating_sub(bucket_ms);
        let (by_earlier, by_later) = (limit_by(earlier), limit_by(later));

        let (mut newest_by_earlier, mut newest_by_later, mut for_earlier, mut for_later) = (0, 0, 0_u64, 0_u64);
        let key_times = frozen.tables.timed.iter().flat_map(TimedTable::ids).filter_map(|&id| time_of(id));
        for key_ms in key_times.filter(|key_ms| (EARLIEST_PLAUSIBLE_MS..=by_later).contains(key_ms)) {
            newest_by_later = key_ms.max(newest_by_later);
            if key_ms > by_earlier {
                for_later += 1;
            } else {
                newest_by_earlier = key_ms.max(newest_by_earlier);
                for_earlier += u64::from(key_ms >= near_earlier);
            }
        }
        let outvoted = wall.unsigned_abs() > FAR_APART * bucket_ms && for_earlier >= MAJORITY * for_later;
        let (clock, newest_key_ms) = if outvoted { (earlier, newest_by_earlier) } else { (later, newest_by_later) };
        // A key from a fast clock is not dropped while it is itself younger than retention.
        let aging_from_ms = match newest_key_ms {
            0 => *recorded.end(),
            newest => newest.saturating_sub_signed(clock).max(*recorded.end()),
        };
        Bucket { end_ms: frozen.bucket_end_ms, aging_from_ms, newest_key_ms, ..Bucket::default() }
    }

    /// Notes that the bucket has been dropped.
    pub(super) fn raise_horizon(&self, manifest: &mut Manifest, dropped: &Bucket) {
        let time = &self.time;
        let aged_out_ms = time.now_ms().max(time.clock.wall_ms()).saturating_sub(time.retention_ms);
        // A key that is still young was believed by a wall clock that has since been set back.
        let is_young = dropped.newest_key_ms > aged_out_ms + time.bucket_ms();
        manifest.horizon_ms = manifest.horizon_ms.max(if is_young { aged_out_ms } else { dropped.newest_key_ms });

        let behind_horizon = EARLIEST_PLAUSIBLE_MS..=manifest.horizon_ms;
        manifest.lost_ms.retain(|lost| !(behind_horizon.contains(lost.start()) && behind_horizon.contains(lost.end())));
    }
}
