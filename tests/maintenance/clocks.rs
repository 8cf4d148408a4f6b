//! Wrong clocks, the store's or a producer's, do no harm.

use std::time::{Duration, SystemTime};

use firstseen::Verdict::{Duplicate, Expired, New};

use crate::aging::{ALMOST_A_DAY, GONE, Stop, ask, assert_kept_for_a_day, open_one_day, record, stopped_after_a_drop};
use crate::support::{DAY, HOUR, YEAR, start, v7};

#[test]
fn a_step_while_running_neither_hastens_nor_delays_expiry() {
    for stepped in [start() + YEAR, start() - YEAR] {
        let (clock, _, _dir, store) = open_one_day();
        let before = record(&store, start());
        clock.set(stepped);
        let after = record(&store, start() + Duration::from_secs(1));
        assert_kept_for_a_day(&store, &clock, &[before, after]);
        record(&store, start() + GONE);
    }
}

#[test]
fn a_step_while_running_does_not_count_at_the_next_opening() {
    for (stop, stepped) in Stop::BOTH.into_iter().flat_map(|it| [(it, start() + YEAR), (it, start() - YEAR)]) {
        let (clock, options, _dir, store) = open_one_day();
        let keys = record(&store, start());
        clock.set(stepped);
        let dir = stop.apply(store);
        clock.advance(ALMOST_A_DAY);
        let store = options.open(&dir).unwrap();
        assert_eq!(ask(&store, &keys), [Duplicate; 2], "{stop:?}");
        clock.advance(GONE - ALMOST_A_DAY);
        assert_eq!(ask(&store, &keys), [Expired, New], "{stop:?}");
    }
}

#[test]
fn a_step_back_while_shut_drops_nothing_and_brings_nothing_back() {
    for stop in Stop::BOTH {
        let (clock, options, dir, [dropped, kept]) = stopped_after_a_drop(stop);
        clock.set(start() - YEAR);
        let store = options.open(&dir).unwrap();
        clock.advance(ALMOST_A_DAY);
        assert_eq!(ask(&store, &[dropped, kept].concat()), [Expired, New, Duplicate, Duplicate], "{stop:?}");
        clock.advance(GONE - ALMOST_A_DAY);
        assert_eq!(ask(&store, &kept), [Expired, New], "{stop:?}");
    }
}

#[test]
fn a_step_forward_while_shut_is_time_passed_and_refuses_no_fresh_key_once_it_is_undone() {
    for stop in Stop::BOTH {
        let (clock, options, _dir, store) = open_one_day();
        let old = record(&store, start());
        let dir = stop.apply(store);
        clock.set(start() + YEAR);
        let store = options.open(&dir).unwrap();
        assert_eq!(ask(&store, &old), [Expired, New]);
        clock.advance(3 * HOUR);

        let dir = stop.apply(store);
        clock.set(start() + 3 * HOUR);
        let store = options.open(&dir).unwrap();
        assert_eq!(ask(&store, &old), [Expired, New]);
        for _ in 0..3 {
            let honest: Vec<_> = (0..20).map(|n| v7(clock.now(), n)).collect();
            assert_eq!(store.insert_batch(&honest).unwrap(), [New; 20]);
            assert_eq!(store.insert(v7(clock.now() + YEAR / 2, 0)).unwrap(), New);
            clock.advance(GONE);
            assert_eq!(ask(&store, &honest), [Expired; 20]);
        }
    }
}

#[test]
fn keys_are_not_new_twice_after_a_slow_clock_is_put_right() {
    // A machine that wakes from sleep sees the same.
    for restarts in [false, true] {
        let (clock, options, dir, mut store) = open_one_day();
        clock.set(start() + YEAR);
        if restarts {
            drop(store);
            store = options.open(&dir).unwrap();
        }
        let keys = record(&store, clock.now());
        assert_kept_for_a_day(&store, &clock, &[keys]);
        record(&store, clock.now() - ALMOST_A_DAY);
    }
}

#[test]
fn keys_made_by_a_clock_that_was_fast_for_a_while_expire_no_fresh_key() {
    let (clock, _, _dir, store) = open_one_day();
    let honest = record(&store, start());
    clock.set(start() + YEAR);
    record(&store, clock.now());
    clock.advance(6 * HOUR);
    clock.set(start() + 6 * HOUR);
    clock.advance(GONE);
    assert_eq!((ask(&store, &honest), store.stats().keys), (vec![Expired, New], 0));
    record(&store, clock.now() - ALMOST_A_DAY);
}

#[test]
fn a_fast_clock_that_the_producers_do_not_share_lends_no_credit_to_a_wild_key() {
    let (clock, options, dir, store) = open_one_day();
    clock.set(start() + YEAR);
    drop(store);
    let store = options.open(&dir).unwrap();
    let keys: Vec<_> = (0..20).map(|n| v7(start(), n)).chain([v7(start() + YEAR / 2, 0)]).collect();
    assert_eq!(store.insert_batch(&keys).unwrap(), [New; 21]);
    clock.advance(GONE);
    assert_eq!(ask(&store, &keys[..20]), [Expired; 20]);
    record(&store, start() + GONE);
}

#[test]
fn wild_key_times_deduplicate_and_move_nothing() {
    let (clock, _, _dir, store) = open_one_day();
    let last_time = SystemTime::UNIX_EPOCH + Duration::from_millis((1 << 48) - 1);
    let extremes = [SystemTime::UNIX_EPOCH, start() - 6 * YEAR, start() + 2 * DAY, last_time];
    let wild: Vec<_> = (1..500).map(|years| start() + years * YEAR).chain(extremes).map(|time| v7(time, 0)).collect();
    assert!(store.insert_batch(&wild).unwrap().iter().all(|&verdict| verdict == New));
    let honest = record(&store, start());

    clock.advance(ALMOST_A_DAY);
    assert!(ask(&store, &[&wild[..], &honest].concat()).iter().all(|&verdict| verdict == Duplicate));
    assert!(store.stats().segments <= 2);
    clock.advance(GONE - ALMOST_A_DAY);
    assert_eq!((store.stats().keys, store.horizon()), (0, Some(start())));
    assert!(ask(&store, &wild).iter().all(|&verdict| verdict == New));
}

#[test]
fn a_key_from_a_slightly_fast_clock_is_kept_until_it_is_itself_as_old_as_retention() {
    let (clock, _, _dir, store) = open_one_day();
    clock.advance(2 * HOUR);
    let keys = record(&store, clock.now() + 3 * HOUR);
    clock.advance(3 * HOUR + ALMOST_A_DAY);
    assert_eq!(ask(&store, &keys), [Duplicate; 2]);
    clock.advance(GONE - 3 * HOUR - ALMOST_A_DAY);
    assert_eq!(ask(&store, &keys), [Expired, New]);
}
