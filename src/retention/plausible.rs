//! Which UUIDv7 times to believe, and so when a set of records starts to age.
//!
//! There are two clocks to judge a key's time by, and either can be far off. The wall clock may be set
//! wrong. Store time stays off for good once it has believed a wrong wall clock, or has stood still while
//! the machine slept. The later of the two is believed, unless they are far apart and the producers'
//! keys clearly side with the earlier.

use std::ops::RangeInclusive;

use super::{KeyTimes, Timeline};

/// Clocks that are closer than this cannot be told apart by one table's keys.
const FAR_APART_BUCKETS: u64 = 3;
/// How many keys near the earlier clock outvote one key that only the later clock makes plausible.
const MAJORITY: u64 = 9;

/// The believable UUIDv7 times among some records.
pub(crate) struct PlausibleTimes {
    /// The store time from which the records' retention is counted.
    pub aging_from_ms: u64,
    /// The newest plausible key time, or zero if there is none.
    pub newest_key_ms: u64,
    /// All the plausible ones.
    pub key_times: KeyTimes,
}

impl PlausibleTimes {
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
        let mut plausible = TimeCollector { times: KeyTimes::default(), run: None, gap_ms: bucket_ms };
        for key_ms in key_times.filter(|key_ms| by_later.contains(key_ms)) {
            plausible.add(key_ms);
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
        let aging_from_ms = match newest_key_ms {
            0 => *recorded.end(),
            newest => newest.saturating_sub_signed(clock).max(*recorded.end()),
        };
        let mut key_times = plausible.finish();
        key_times.remove_after(newest_key_ms);
        Self { aging_from_ms, newest_key_ms, key_times }
    }
}

/// Gathers millions of times, nearly all of which lie close to the one before.
struct TimeCollector {
    times: KeyTimes,
    /// The first and last of the latest times, which are not in `times` yet.
    run: Option<(u64, u64)>,
    gap_ms: u64,
}

impl TimeCollector {
    #[inline]
    fn add(&mut self, time_ms: u64) {
        match &mut self.run {
            Some((from, to)) if time_ms + self.gap_ms >= *from && time_ms <= *to + self.gap_ms => {
                (*from, *to) = (time_ms.min(*from), time_ms.max(*to));
            }
            run => run
                .replace((time_ms, time_ms))
                .into_iter()
                .for_each(|(from, to)| self.times.add(from..=to, self.gap_ms)),
        }
    }

    fn finish(mut self) -> KeyTimes {
        self.run.into_iter().for_each(|(from, to)| self.times.add(from..=to, self.gap_ms));
        self.times
    }
}
