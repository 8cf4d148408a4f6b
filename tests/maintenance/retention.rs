//! Keys stay for the retention, and are off the disk soon after.

use std::time::{Duration, Instant, SystemTime};

use firstseen::Verdict::{Duplicate, Expired, InFlight, New};
use firstseen::{Claim, Durability, FOREVER, Key, ManualClock, Store};

use crate::aging::{ALMOST_A_DAY, GONE, Stop, ask, open_new, open_one_day, record, stopped_after_a_drop};
use crate::files::{Files, eventually};
use crate::sample::lease;
use crate::support::{DAY, HOUR, one_day, start, text, v4, v7};

/// Logs hold these bytes, and so does a segment of the first key in a block.
fn is_on_disk(store: &Store, key: Key) -> bool {
    Files::of(store.path()).find(&key.to_uuid().as_u128().to_le_bytes()).is_some()
}

#[test]
fn a_longer_retention_keeps_what_is_there_and_brings_nothing_back() {
    for stop in Stop::BOTH {
        let (clock, options, dir, [dropped, kept]) = stopped_after_a_drop(stop);
        clock.advance(2 * DAY);

        drop(options.retention(8 * DAY).open(&dir).unwrap());
        let store = Store::builder().clock(&clock).open(&dir).unwrap();
        clock.advance(5 * DAY + ALMOST_A_DAY);
        assert_eq!(ask(&store, &[dropped, kept].concat()), [Expired, New, Duplicate, Duplicate], "{stop:?}");
        clock.advance(2 * DAY);
        assert_eq!(ask(&store, &kept), [Expired, New], "{stop:?}");
    }
}

#[test]
fn a_shorter_retention_applies_to_what_is_there() {
    for (stop, before) in Stop::BOTH.into_iter().flat_map(|stop| [(stop, 8 * DAY), (stop, FOREVER)]) {
        let (clock, options) = one_day();
        let (_dir, store) = open_new(&options.clone().retention(before));
        let old = record(&store, start());
        clock.advance(3 * DAY);
        eventually("the first bucket is sealed", || before == FOREVER || store.stats().segments > 0);
        let young = record(&store, clock.now());
        let dir = stop.apply(store);

        let store = options.open(&dir).unwrap();
        // A store that kept keys forever has them all in one bucket.
        assert_eq!(ask(&store, &old), if before == FOREVER { [Duplicate; 2] } else { [Expired, New] });
        clock.advance(ALMOST_A_DAY);
        assert_eq!(ask(&store, &young), [Duplicate; 2]);
        clock.advance(GONE - ALMOST_A_DAY);
        assert_eq!(ask(&store, &[old, young].concat()), [Expired, New, Expired, New]);
    }
}

#[test]
fn a_store_shut_for_longer_than_retention_opens_with_only_what_never_expires() {
    for stop in Stop::BOTH {
        let (clock, options, _dir, store) = open_one_day();
        let sealed = record(&store, start());
        clock.advance(6 * HOUR);
        let logged = record(&store, clock.now());
        let mut work = lease(&store, text("order"));
        work.state().put("balance", "7").unwrap();
        work.send("receipts", "paid").unwrap();
        work.complete("").unwrap();
        assert!(is_on_disk(&store, sealed[0]) && is_on_disk(&store, logged[0]));
        let dir = stop.apply(store);
        clock.advance(GONE);

        let reader = options.clone().read_only(true).open(&dir).unwrap();
        assert!(reader.stats().keys == 0 && reader.inspect(logged[0]).unwrap().expired);
        let store = options.open(&dir).unwrap();
        assert_eq!(ask(&store, &[sealed, logged].concat()), [Expired, New, Expired, New]);
        // The wall clock may be wrong, so the files wait for a bucket's span.
        clock.advance(3 * HOUR);
        assert!(!is_on_disk(&store, sealed[0]) && !is_on_disk(&store, logged[0]));
        assert_eq!(store.state().get("balance").unwrap().unwrap().value, b"7");
        assert_eq!(store.outbox().read(9).unwrap().len(), 1);
    }
}

#[test]
fn an_idle_store_empties_itself_by_the_real_clock() {
    let (_dir, store) = open_new(&Store::builder().retention(Duration::from_secs(1)));
    let started = Instant::now();
    let keys = record(&store, SystemTime::now());
    assert!(is_on_disk(&store, keys[0]) || started.elapsed() >= Duration::from_secs(1));
    eventually("the key is off the disk", || !is_on_disk(&store, keys[0]));
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!((ask(&store, &keys), store.stats().disk_bytes), (vec![Expired, New], 0));
}

#[test]
fn a_busy_store_has_a_key_off_the_disk_in_time_though_it_reuses_its_logs() {
    for durability in [Durability::PowerLoss, Durability::ProcessCrash] {
        let (clock, options) = one_day();
        let (dir, store) = open_new(&options.durability(durability).memory_budget(1 << 20));
        let mut filler = (0..).map(v4);
        let mut fill = || drop(store.insert_batch(&filler.by_ref().take(500).collect::<Vec<_>>()).unwrap());
        // The worst case: the start of a bucket that also has a key from a clock a bucket ahead.
        for n in 0..40 {
            lease(&store, v7(start(), n)).complete("a secret result").unwrap();
            fill();
        }
        assert!(store.stats().segments > 0 && Files::of(&dir).find(b"a secret result").is_some());
        clock.advance(3 * HOUR - Duration::from_secs(1));
        record(&store, clock.now() + 3 * HOUR);
        while clock.now() < start() + GONE {
            fill();
            clock.advance(start().checked_add(GONE).unwrap().duration_since(clock.now()).unwrap().min(2 * HOUR));
        }
        eventually("the results are off the disk", || Files::of(&dir).find(b"a secret result").is_none());
    }
}

#[test]
fn a_reader_keeps_the_large_segments_that_the_writer_drops() {
    let (clock, options, dir, store) = open_one_day();
    let keys: Vec<_> = (0..100_000).map(v4).collect();
    drop(store.insert_batch(&keys).unwrap());
    drop(store);
    let writer = options.clone().open(&dir).unwrap();
    let reader = options.clock(&ManualClock::starting_at(start())).read_only(true).open(&dir).unwrap();
    assert!(reader.stats().segments == 1 && reader.stats().disk_bytes > 3 << 19);
    clock.advance(GONE);
    assert!(Files::of(writer.path()).find(b"FSEENSEG").is_none());
    assert!(keys.iter().all(|&key| reader.contains(key).unwrap()));
}

#[test]
fn repeats_do_not_extend_retention() {
    let (clock, _, _dir, store) = open_one_day();
    let keys = record(&store, start());
    clock.advance(ALMOST_A_DAY);
    assert_eq!(store.insert_batch(&keys).unwrap(), [Duplicate; 2]);
    clock.advance(GONE - ALMOST_A_DAY);
    assert_eq!(ask(&store, &keys), [Expired, New]);
}

#[test]
fn a_live_lease_never_expires() {
    for (steps, step) in [(1, 10 * DAY), (20, 6 * HOUR)] {
        let (clock, options, _dir, store) = open_one_day();
        let (key, neighbour) = (v7(start(), 1), record(&store, start()));
        let work = lease(&store, key);
        (0..steps).for_each(|_| clock.advance(step));
        assert_eq!(ask(&store, &[key, neighbour[0]]), [InFlight, Expired]);

        let crashed = Stop::Kill.apply(store.clone());
        assert!(lease(&options.open(&crashed).unwrap(), key).in_doubt());
        work.complete("late").unwrap();
        clock.advance(ALMOST_A_DAY);
        assert!(matches!(store.claim(key, None).unwrap(), Claim::Completed(done) if done.result() == b"late"));
    }
}
