use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use firstseen::{Action, Durability, Key, Outcome, Request, Store, Verdict};

use crate::support::{TestStore, key};

fn in_threads(count: usize, run: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for thread in 0..count {
            let run = &run;
            scope.spawn(move || run(thread));
        }
    });
}

#[test]
fn exactly_one_racer_is_told_new_through_seals_and_merges() {
    for (durability, count) in [(Durability::ProcessCrash, 40_000), (Durability::PowerLoss, 2_000)] {
        let store = TestStore::with(Store::builder().durability(durability).memory_budget(1 << 20));
        let keys: Vec<Key> =
            (0..count).map(|serial| if serial % 2 == 0 { store.fresh(serial) } else { key(serial) }).collect();
        let wins: Vec<_> = keys.iter().map(|_| AtomicU32::new(0)).collect();
        in_threads(9, |thread| {
            let size = 1 + thread * 13;
            for (batch, wins) in keys.chunks(size).zip(wins.chunks(size)) {
                let verdicts = match thread % 3 {
                    0 => batch.iter().map(|&key| store.insert(key).unwrap()).collect(),
                    1 => store.insert_batch(batch).unwrap(),
                    _ => {
                        let reservation = store.reserve_batch(batch).unwrap();
                        let verdicts = reservation.verdicts().to_vec();
                        reservation.commit().unwrap();
                        verdicts
                    }
                };
                for (verdict, wins) in verdicts.into_iter().zip(wins) {
                    wins.fetch_add(u32::from(verdict == Verdict::New), Relaxed);
                }
            }
        });
        assert!(wins.iter().all(|wins| wins.load(Relaxed) == 1));
        assert_eq!(store.stats().keys, count);
    }
}

#[test]
fn racing_copies_run_the_handler_once_and_all_get_its_result() {
    let (store, runs) = (TestStore::new(), AtomicU32::new(0));
    in_threads(8, |_| {
        for serial in 0..100 {
            let request = Request::new(key(serial)).wait(Duration::from_secs(600));
            let outcome =
                store.process_with(request, |_| Ok(format!("{serial}:{}", runs.fetch_add(1, Relaxed)))).unwrap();
            assert_eq!(outcome.completion().unwrap().result(), format!("{serial}:{serial}").as_bytes());
        }
    });
    assert_eq!(runs.load(Relaxed), 100);
}

#[test]
fn handlers_that_update_one_value_lose_no_update() {
    let store = TestStore::with(Store::builder().durability(Durability::ProcessCrash));
    let increment = |state: &mut firstseen::Transaction| {
        let count = state.get("count")?.map_or(0, |count| u32::from_le_bytes(count.try_into().unwrap()));
        thread::yield_now();
        state.put("count", (count + 1).to_le_bytes())
    };
    in_threads(6, |thread| {
        let mut keys: Vec<_> = (0..200).map(|serial| key(format!("{thread}/{serial}"))).collect();
        while !keys.is_empty() {
            let handle = |work: &mut firstseen::Work| Ok(increment(work.state()).map(|()| "")?);
            let outcomes: Vec<Outcome> = match thread % 3 {
                0 => keys.iter().map(|&key| store.process(key, None, handle).unwrap()).collect(),
                1 => store.process_batch(keys.clone(), |_, work| handle(work)).unwrap(),
                _ => return keys.iter().for_each(|_| store.state().update(increment).unwrap()),
            };
            let mut outcomes = outcomes.iter();
            keys.retain(|_| outcomes.next().unwrap().action() != Action::Acknowledge);
        }
    });
    assert_eq!(store.state().get("count").unwrap().unwrap().value, 1200_u32.to_le_bytes());
}
