//! Stores whose keys age, and the ways to stop one.

use std::time::{Duration, SystemTime};

use firstseen::Verdict::{Duplicate, Expired, New};
use firstseen::{Builder, Key, ManualClock, Store, Verdict};
use tempfile::TempDir;

use crate::files::Files;
use crate::support::{one_day, start, text, v7};

/// With a retention of a day, a key is gone by then.
pub const GONE: Duration = Duration::from_secs(30 * 3600 + 1);
pub const ALMOST_A_DAY: Duration = Duration::from_millis(86_400_000 - 1);

#[derive(Clone, Copy, Debug)]
pub enum Stop {
    Close,
    Kill,
}

impl Stop {
    pub const BOTH: [Self; 2] = [Self::Close, Self::Kill];

    /// Ends the store, and returns a folder with what it left.
    pub fn apply(self, store: Store) -> TempDir {
        let dir = store.path().to_owned();
        let _still_open = matches!(self, Self::Kill).then_some(store);
        Files::of(dir).write()
    }
}

pub fn open_new(options: &Builder) -> (TempDir, Store) {
    let dir = tempfile::tempdir().unwrap();
    let store = options.open(&dir).unwrap();
    (dir, store)
}

/// The verdicts, without recording anything.
pub fn ask(store: &Store, keys: &[Key]) -> Vec<Verdict> {
    store.reserve_batch(keys).unwrap().verdicts().to_vec()
}

/// Records a UUIDv7 of this time and a key without one.
pub fn record(store: &Store, time: SystemTime) -> [Key; 2] {
    let keys = [v7(time, 0), text(format!("{time:?}"))];
    assert_eq!(store.insert_batch(&keys).unwrap(), [New, New]);
    keys
}

/// A new store with a retention of one day.
pub fn open_one_day() -> (ManualClock, Builder, TempDir, Store) {
    let (clock, options) = one_day();
    let (dir, store) = open_new(&options);
    (clock, options, dir, store)
}

/// What a stopped store with one [`record`] that it has dropped, and one that it keeps, has left.
pub fn stopped_after_a_drop(stop: Stop) -> (ManualClock, Builder, TempDir, [[Key; 2]; 2]) {
    let (clock, options, _dir, store) = open_one_day();
    let dropped = record(&store, start());
    clock.advance(GONE);
    let kept = record(&store, clock.now());
    (clock, options, stop.apply(store), [dropped, kept])
}

/// Checks that fresh [`record`]s are remembered for a day, and gone soon after.
#[track_caller]
pub fn assert_kept_for_a_day(store: &Store, clock: &ManualClock, records: &[[Key; 2]]) {
    clock.advance(ALMOST_A_DAY);
    assert_eq!(ask(store, records.as_flattened()), [Duplicate; 2].repeat(records.len()));
    clock.advance(GONE - ALMOST_A_DAY);
    assert_eq!(ask(store, records.as_flattened()), [Expired, New].repeat(records.len()));
}
