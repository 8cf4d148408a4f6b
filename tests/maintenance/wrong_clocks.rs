//! A wall clock that is wrong at an opening, and is later put right.

use std::time::{Duration, SystemTime};

use firstseen::Verdict::{Duplicate, Expired, New};
use firstseen::{Builder, Error, ManualClock, Record, Store};
use tempfile::TempDir;

use crate::aging::{ALMOST_A_DAY, GONE, Stop, ask, open_new, open_one_day, record};
use crate::files::Files;
use crate::support::{DAY, HOUR, YEAR, one_day, start, text, v4, v7};

/// The span of a bucket, with a retention of one day.
const SPAN: Duration = Duration::from_secs(3 * 3600);

/// A store with a retention of one day, which can be restarted under another wall clock.
struct Machine {
    clock: ManualClock,
    options: Builder,
    store: Store,
    stop: Stop,
    _dir: TempDir,
}

#[derive(Clone, Copy, Debug)]
enum While {
    Open,
    Closed,
}

/// Every way to stop the store, and to put the clock right.
fn each_way(test: impl Fn(Stop, While)) {
    for stop in Stop::BOTH {
        for corrected in [While::Open, While::Closed] {
            println!("{stop:?}, corrected while {corrected:?}");
            test(stop, corrected);
        }
    }
}

impl Machine {
    fn new(stop: Stop) -> Self {
        Self::starting_at(start(), stop)
    }

    fn starting_at(time: SystemTime, stop: Stop) -> Self {
        let (clock, options) = one_day();
        clock.set(time);
        let (_dir, store) = open_new(&options);
        Self { clock, options, store, stop, _dir }
    }

    fn restart_at(self, wall: SystemTime) -> Self {
        let dir = self.stop.apply(self.store);
        self.clock.set(wall);
        Self { store: self.options.open(&dir).unwrap(), _dir: dir, ..self }
    }

    fn set_clock(self, wall: SystemTime, when: While) -> Self {
        match when {
            While::Open => self.clock.set(wall),
            While::Closed => return self.restart_at(wall),
        }
        self
    }

    /// Records a fresh key every half day, which must be new, and is `Expired` once it has gone.
    #[track_caller]
    fn run_for(&self, time: Duration) {
        let mut keys = Vec::new();
        for half_day in 0..time.as_secs() / (12 * 3600) {
            keys.push(v7(self.clock.now(), half_day));
            assert_eq!(self.store.insert(keys[keys.len() - 1]).unwrap(), New, "after {half_day} half days");
            self.clock.advance(12 * HOUR);
            let gone = &keys[keys.len().saturating_sub(4)..keys.len().saturating_sub(3)];
            assert!(ask(&self.store, gone).iter().all(|&verdict| verdict == Expired));
        }
    }
}

#[test]
fn a_clock_that_was_behind_and_is_put_right_ages_nothing() {
    each_way(|stop, corrected| {
        for behind in [2 * DAY, 50 * YEAR] {
            let machine = Machine::new(stop);
            let before = record(&machine.store, start());
            let machine = machine.restart_at(start() - behind);
            let meanwhile = [text("meanwhile")];
            assert_eq!(machine.store.insert_batch(&meanwhile).unwrap(), [New]);

            let machine = machine.set_clock(start(), corrected).restart_at(start() + HOUR);
            machine.clock.advance(ALMOST_A_DAY - HOUR);
            assert_eq!(ask(&machine.store, &[&before[..], &meanwhile].concat()), [Duplicate; 3]);
            machine.clock.advance(GONE - ALMOST_A_DAY);
            assert_eq!(ask(&machine.store, &before), [Expired, New]);
        }
    });
}

#[test]
fn keys_recorded_under_a_slow_clock_do_not_age_by_the_downtime_before_them() {
    each_way(|stop, corrected| {
        let (now, keys) = (start() + 8 * DAY, [text("recorded under the slow clock")]);
        let after_downtime = Machine::new(stop).restart_at(now - 9 * DAY);
        let created_with_no_date = Machine::starting_at(SystemTime::UNIX_EPOCH, stop);
        for machine in [after_downtime, created_with_no_date] {
            assert_eq!(machine.store.insert_batch(&keys).unwrap(), [New]);
            let machine = machine.set_clock(now, corrected).restart_at(now + ALMOST_A_DAY);
            assert_eq!(ask(&machine.store, &keys), [Duplicate]);
            machine.run_for(3 * DAY);
            assert_eq!(ask(&machine.store, &keys), [New]);
        }
    });
}

#[test]
fn a_horizon_that_was_exported_under_a_fast_clock_expires_no_fresh_key() {
    let machine = Machine::new(Stop::Close);
    machine.store.import([Record::Horizon(start() + 2 * YEAR)]).unwrap();
    assert_eq!(ask(&machine.store, &[v7(start() - 2 * DAY, 0), v7(start() + 2 * YEAR, 0)]), [Expired; 2]);
    machine.run_for(3 * DAY);
}

#[test]
fn a_slow_clock_that_is_put_right_in_two_steps_ages_nothing() {
    for (stop, first_step) in Stop::BOTH.into_iter().flat_map(|stop| [(stop, 3 * DAY), (stop, 6 * DAY)]) {
        let machine = Machine::new(stop);
        let keys = record(&machine.store, start());
        let machine = machine.restart_at(start() - 9 * DAY).restart_at(start() - 9 * DAY + first_step);
        assert_eq!(ask(&machine.restart_at(start()).store, &keys), [Duplicate; 2], "{stop:?}");
    }
}

#[test]
fn earlier_downtime_and_earlier_corrections_do_not_disguise_a_slow_clock() {
    for stop in Stop::BOTH {
        let machine = Machine::new(stop).restart_at(start() + YEAR).restart_at(start()).restart_at(start() + 20 * DAY);
        let keys = record(&machine.store, start() + 20 * DAY);
        let machine = machine.restart_at(start() + 11 * DAY).restart_at(start() + 20 * DAY);
        assert_eq!(ask(&machine.store, &keys), [Duplicate; 2], "{stop:?}");
    }
}

#[test]
fn a_fast_clock_that_is_put_right_within_a_span_loses_no_key() {
    each_way(|stop, corrected| {
        let machine = Machine::new(stop);
        let sealed = record(&machine.store, start());
        machine.clock.advance(6 * HOUR);
        let logged = record(&machine.store, machine.clock.now());
        let (keys, wrong_for) = ([sealed, logged].concat(), SPAN - Duration::from_secs(1));

        let machine = machine.restart_at(start() + YEAR).restart_at(start() + YEAR);
        assert_eq!(ask(&machine.store, &keys), [Expired, New, Expired, New]);
        let meanwhile = record(&machine.store, start() + YEAR);
        machine.clock.advance(wrong_for);

        let now = start() + 6 * HOUR + wrong_for;
        let machine = machine.set_clock(now, corrected);
        assert_eq!(ask(&machine.store, &[&keys[..], &meanwhile].concat()), [Duplicate; 6]);
        assert_eq!(machine.store.horizon(), None);
        let recorded = machine.store.inspect(sealed[0]).unwrap().recorded.unwrap();
        assert!(*recorded.end() >= start() && *recorded.start() <= start() + SPAN, "{recorded:?}");

        // They go when they would have gone anyway.
        machine.clock.advance((start() + ALMOST_A_DAY).duration_since(now).unwrap());
        assert_eq!(ask(&machine.store, &keys), [Duplicate; 4]);
        machine.clock.advance(6 * HOUR + GONE - ALMOST_A_DAY);
        assert_eq!(ask(&machine.store, &keys), [Expired, New, Expired, New]);
    });
}

#[test]
fn a_late_correction_gives_the_keys_that_are_left_their_time_back() {
    each_way(|stop, corrected| {
        let machine = Machine::new(stop);
        let keys = record(&machine.store, start());
        let machine = machine.restart_at(start() + 12 * HOUR);
        machine.clock.advance(6 * HOUR);
        let machine = machine.set_clock(start() + 6 * HOUR, corrected);
        machine.clock.advance(ALMOST_A_DAY - 6 * HOUR);
        assert_eq!(ask(&machine.store, &keys), [Duplicate; 2]);
    });
}

#[test]
fn keys_that_a_jump_makes_expire_a_little_later_are_spared_for_the_span_too() {
    each_way(|stop, corrected| {
        let machine = Machine::new(stop);
        let keys = record(&machine.store, start());
        machine.clock.advance(SPAN);
        let machine = machine.restart_at(start() + DAY + 2 * HOUR);
        machine.clock.advance(2 * HOUR);
        assert_eq!(ask(&machine.store, &keys), [Expired, New]);
        let machine = machine.set_clock(start() + SPAN + 2 * HOUR, corrected);
        assert_eq!(ask(&machine.store, &keys), [Duplicate; 2]);
    });
}

#[test]
fn expired_keys_do_not_wait_out_the_span_if_the_budget_needs_their_room() {
    for (keys, is_deleted) in [(300_000, false), (360_000, true)] {
        let (clock, options, dir, store) = open_one_day();
        store.insert_batch(&(0..keys).map(v4).collect::<Vec<_>>()).unwrap();
        drop(store);
        clock.advance(GONE);
        let store = options.disk_budget(8 << 20).open(&dir).unwrap();
        assert_eq!(Files::of(&dir).named(".segment").is_empty(), is_deleted);
        assert_eq!(store.insert(v4(0)).unwrap(), New);
    }
}

#[test]
fn fresh_keys_are_new_after_a_correction_however_late_it_comes() {
    each_way(|stop, corrected| {
        // Before the fast keys are dropped, after that, and when true time has caught up with some of them.
        for wrong_for in [Duration::ZERO, 3 * DAY, 9 * DAY] {
            let machine = Machine::new(stop).restart_at(start() + 5 * DAY);
            record(&machine.store, machine.clock.now() - HOUR);
            machine.run_for(wrong_for);
            let machine = machine.set_clock(start() + wrong_for, corrected);
            machine.clock.advance(Duration::from_secs(1));
            machine.run_for(10 * DAY);
        }
    });
}

#[test]
fn one_key_from_two_years_ahead_expires_no_fresh_key() {
    let machine = Machine::new(Stop::Close).restart_at(start() + 2 * YEAR);
    record(&machine.store, start() + 2 * YEAR);
    let machine = machine.restart_at(start());
    for _ in 0..37 {
        machine.clock.advance(20 * DAY);
        record(&machine.store, machine.clock.now());
    }
}

#[test]
fn a_store_that_was_created_under_a_fast_clock_takes_fresh_keys_once_that_is_put_right() {
    each_way(|stop, corrected| {
        let machine = Machine::starting_at(start() + 9 * DAY, stop);
        machine.run_for(3 * DAY);
        machine.set_clock(start() + 3 * DAY, corrected).run_for(12 * DAY);
    });
}

#[test]
fn an_export_under_a_slow_clock_forgets_no_dropped_key() {
    let machine = Machine::new(Stop::Close);
    let dropped = record(&machine.store, start());
    machine.clock.advance(GONE);
    let (machine, mut records) = (machine.restart_at(start() - YEAR), Vec::new());
    let collect = |record| {
        records.push(record);
        Ok::<_, Error>(())
    };
    machine.store.export(collect).unwrap();
    let copy = Machine::new(Stop::Close);
    copy.store.import(records).unwrap();
    assert_eq!(ask(&copy.store, &dropped), [Expired, New]);
}
