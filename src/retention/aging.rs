//! Which UUIDv7 times to believe, and so when a set of records starts to age.
//!
//! There are two clocks to judge a key's time by, and either can be far off. The wall clock may be set
//! wrong. Store time stays off for good once it has believed a wrong wall clock, or has stood still while
//! the machine slept. The later of the two is believed, unless they are far apart and the producers'
//! keys clearly side with the earlier.

use std::ops::RangeInclusive;

use super::Timeline;

/// Clocks that are closer than this cannot be told apart by one table's keys.
const FAR_APART_BUCKETS: u64 = 3;
/// How many keys near the earlier clock outvote one key that only the later clock makes plausible.
const MAJORITY: u64 = 9;

pub(crate) struct Aging {
    /// The store time from which the records' retention is counted.
    pub from_ms: u64,
    /// The newest plausible key time, or zero if there is none.
    pub newest_key_ms: u64,
}

impl Aging {
    /// For records that were written during `recorded`, and whose UUIDv7s carry `key_times`.
    pub fn of(key_times: impl Iterator<Item = u64>, recorded: &RangeInclusive<u64>, time: &Timeline) -> Self {
        let bucket_ms = time.retention.bucket_ms();
        // Each clock is given as its offset from store time.
        let wall = time.wall_offset_ms();
        let (earlier, later) = (wall.min(0), wall.max(0));
        let plausible_by = |clock| time.retention.plausible_key_times(recorded.end().saturating_add_signed(clock));
        let (by_earlier, by_later) = (plausible_by(earlier), plausible_by(later));
        let near_earlier_ms = recorded.start().saturating_add_signed(earlier).saturating_sub(bucket_ms);

        let (mut newest_by_earlier, mut newest_by_later, mut for_earlier, mut for_later) = (0, 0, 0_u64, 0_u64);
        for key_ms in key_times.filter(|key_ms| by_later.contains(key_ms)) {
            newest_by_later = key_ms.max(newest_by_later);
            if key_ms > *by_earlier.end() {
                for_later += 1;
            } else {
                newest_by_earlier = key_ms.max(newest_by_earlier);
                for_earlier += u64::from(key_ms >= near_earlier_ms);
            }
        }
        let outvoted = wall.unsigned_abs() > FAR_APART_BUCKETS * bucket_ms && for_earlier >= MAJORITY * for_later;
        let (clock, newest_key_ms) = if outvoted { (earlier, newest_by_earlier) } else { (later, newest_by_later) };
        // A key from a slightly fast producer must stay until its own time is as old as the retention.
        let from_ms = match newest_key_ms {
            0 => *recorded.end(),
            newest => newest.saturating_sub_signed(clock).max(*recorded.end()),
        };
        Self { from_ms, newest_key_ms }
    }
}
