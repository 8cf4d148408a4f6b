//! The disk budget refuses new keys, and never evicts.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use firstseen::{Durability, ErrorKind, Key, Store, Verdict};

use crate::aging::{ALMOST_A_DAY, GONE, ask, open_new};
use crate::files::{bytes_in, eventually};
use crate::sample::lease;
use crate::support::{one_day, text, v4};

const BUDGET: u64 = 8 << 20;

fn keys(numbers: Range<u64>) -> Vec<Key> {
    numbers.map(v4).collect()
}

/// Calls `write` until it is refused for good, watching the folder's size. Returns how often it worked.
fn fill(store: &Store, most_bytes: u64, mut write: impl FnMut(u64) -> firstseen::Result<()> + Send) -> u64 {
    let write_until_refused = || {
        let (mut written, mut refusals) = (0, 0);
        // Logs and merges take room for a moment.
        while refusals < 20 {
            match write(written).map_err(|error| error.kind()) {
                Ok(()) => (written, refusals) = (written + 1, 0),
                Err(kind) => {
                    assert_eq!(kind, ErrorKind::OverBudget);
                    refusals += 1;
                    thread::sleep(Duration::from_millis(10));
                }
            }
        }
        written
    };
    thread::scope(|scope| {
        let writer = scope.spawn(write_until_refused);
        while !writer.is_finished() {
            // A listing is not atomic, and may see a file together with the one that replaced it.
            let bytes = bytes_in(store.path()).min(bytes_in(store.path()));
            assert!(bytes <= most_bytes, "the folder grew to {bytes} bytes");
            thread::sleep(Duration::from_millis(1));
        }
        writer.join().unwrap()
    })
}

#[test]
fn a_full_store_refuses_new_keys_until_old_ones_expire() {
    let (clock, options) = one_day();
    let options = options.disk_budget(BUDGET).durability(Durability::ProcessCrash);
    let (dir, store) = open_new(&options);
    let begun = lease(&store, text("begun"));
    let recorded = 1000 * fill(&store, BUDGET, |n| store.insert_batch(&keys(n * 1000..(n + 1) * 1000)).map(drop));
    assert!(recorded * 16 > BUDGET / 2, "it took only {recorded} keys");
    begun.complete("work that has begun can end").unwrap();
    drop(store);

    let store = options.open(&dir).unwrap();
    clock.advance(ALMOST_A_DAY);
    let new = text("new");
    let refusals = [store.insert(new).err(), store.reserve_batch(&[new]).err(), store.claim(new, None).err()];
    assert_eq!(refusals.map(|error| error.map(|it| it.kind())), [Some(ErrorKind::OverBudget); 3]);
    assert_eq!(store.stats().keys, recorded + 1);
    let some: Vec<_> = (0..recorded).step_by(97).map(v4).collect();
    assert!(ask(&store, &some).iter().all(|&verdict| verdict == Verdict::Duplicate));
    assert!(bytes_in(&dir) <= BUDGET);

    clock.advance(GONE - ALMOST_A_DAY);
    assert_eq!(store.insert(new).unwrap(), Verdict::New);
}

#[test]
fn results_count_against_the_budget() {
    for result_bytes in [4 << 10, 200 << 10] {
        let (_dir, store) = open_new(&Store::builder().disk_budget(BUDGET).durability(Durability::ProcessCrash));
        let result = vec![7; result_bytes];
        // The last one admitted is completed whatever its size, in a log and then in a segment.
        let most_bytes = BUDGET + 2 * result_bytes as u64;
        let written = fill(&store, most_bytes, |n| store.process(v4(n), None, |_| Ok(&result)).map(drop));
        assert!(written * result_bytes as u64 > BUDGET / 3);
    }
}

#[test]
fn large_batches_cannot_overrun_the_budget() {
    const BATCH: u64 = 90_000;
    let (dir, store) = open_new(&Store::builder().disk_budget(BUDGET));
    let batches = fill(&store, BUDGET, |n| store.insert_batch(&keys(n * BATCH..(n + 1) * BATCH)).map(drop));
    assert!(batches > 0 && store.stats().keys == batches * BATCH);
    drop(store);
    assert!(bytes_in(&dir) <= BUDGET);
}

#[test]
fn a_batch_larger_than_the_budget_is_refused_whole_and_smaller_ones_go_on() {
    let (_dir, store) = open_new(&Store::builder().disk_budget(BUDGET));
    assert_eq!(store.insert_batch(&keys(0..BUDGET / 30)).unwrap_err().kind(), ErrorKind::OverBudget);
    assert_eq!(store.insert(v4(0)).unwrap(), Verdict::New);
}

#[test]
fn deleting_state_that_used_up_the_budget_makes_room() {
    let (dir, store) = open_new(&Store::builder().disk_budget(BUDGET));
    let names = || (0..100).map(|n| format!("blob/{n}"));
    names().for_each(|name| store.state().put(&name, vec![7; 100 << 10]).unwrap());
    assert_eq!(store.insert(v4(0)).unwrap_err().kind(), ErrorKind::OverBudget);
    names().for_each(|name| store.state().delete(&name).unwrap());
    eventually("a key is admitted", || store.insert(v4(0)).is_ok());
    eventually("the room is back", || bytes_in(&dir) <= BUDGET);
}
