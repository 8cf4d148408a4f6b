//! The real engine on the simulated disk, with shuttle choosing which thread runs at every lock,
//! atomic and disk call. `.ci/schedules` runs these.

use std::collections::BTreeSet;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use shuttle::rand::RngCore;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, FailurePersistence, MaxSteps, Runner, thread};

use super::disk::{Fault, SimulatedDisk};
use super::harness::{START_MS, tiny_store};
use crate::clock::system_time;
use crate::engine::Urgency;
use crate::{Builder, Claim, Durability, Error, Key, ManualClock, Outcome, Pool, Result, Store, Verdict};

const DAY: Duration = Duration::from_secs(86_400);

/// A store on its own disk, with a table of about a dozen keys.
struct World {
    rng: Rng,
    disk: SimulatedDisk,
    clock: ManualClock,
    builder: Builder,
}

impl World {
    fn open(&self) -> Store {
        self.builder.open_folder(self.disk.folder()).unwrap()
    }

    fn draw_durability(&mut self) {
        let durability = if self.rng.bool() { Durability::PowerLoss } else { Durability::ProcessCrash };
        self.builder = self.builder.clone().durability(durability);
    }

    /// Checks that the keys survive a power cut.
    fn assert_durable(&self, store: Store, keys: impl IntoIterator<Item = Key>) {
        self.disk.cut_power();
        drop(store);
        let store = self.open();
        keys.into_iter().for_each(|key| assert!(store.contains(key).unwrap(), "{key} was acknowledged and lost"));
    }
}

/// Runs `test` under random schedules, and under as many that stall a thread at a few points.
fn explore(test: fn(World)) {
    explore_times(1, test);
}

/// For a race whose window few schedules hit.
fn explore_times(times: usize, test: fn(World)) {
    let schedules =
        times * std::env::var("SCHEDULES").map_or(150, |count| count.parse().expect("SCHEDULES is a number"));
    let run = move || {
        let mut rng = Rng::with_seed(shuttle::rand::thread_rng().next_u64());
        let clock = ManualClock::starting_at(system_time(START_MS));
        let builder = tiny_store(rng.u64(..), 256, 2048).clock(&clock);
        test(World { disk: SimulatedDisk::new(rng.u64(..)), rng, clock, builder });
    };
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    config.max_steps = MaxSteps::FailAfter(1_000_000);
    // The schedulers are seeded, so running the test again replays a failure.
    config.failure_persistence = FailurePersistence::None;
    Runner::new(RandomScheduler::new_from_seed(1, schedules / 2), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(1, 8, schedules / 2), config).run(run);
}

/// Runs `work` on so many threads, each with its index, and gathers what they return.
fn race<T: Send + 'static>(
    store: &Store,
    threads: u64,
    work: impl Fn(&Store, u64) -> Vec<T> + Clone + Send + 'static,
) -> Vec<T> {
    let spawn = |index| {
        let (store, work) = (store.clone(), work.clone());
        thread::spawn(move || work(&store, index))
    };
    let threads: Vec<_> = (0..threads).map(spawn).collect();
    threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
}

/// Odd numbers give UUIDv7s, and even ones keys without a time.
fn key(number: u64) -> Key {
    let timed = uuid::Builder::from_unix_timestamp_millis(START_MS + number, &[0; 10]).into_uuid();
    if number % 2 == 1 { Key::new(timed).unwrap() } else { Key::of_payload(number.to_le_bytes()) }
}

/// What the background threads do, in one round.
fn tend(store: &Store) -> Result<()> {
    let engine = &store.0.engine;
    engine.housekeeper.prepare_spare_log()?;
    engine.housekeeper.apply_expiry()?;
    engine.compactor.seal_down_to(0)?;
    engine.compactor.merge_next(Urgency::Routine)?;
    engine.catalog.collect_garbage().map(drop)
}

/// Submits keys `0..count` in an order and a manner that depend on the thread, and gives the new ones.
fn submit_all(store: &Store, thread: u64, count: u64) -> Vec<Key> {
    let keys: Vec<_> = (0..count).map(|number| key((number + thread * 3) % count)).collect();
    let judge = |keys: &[Key]| match thread % 3 {
        0 => keys.iter().map(|&key| store.insert(key).unwrap()).collect(),
        1 => store.insert_batch(keys).unwrap(),
        _ => {
            let reservation = store.reserve_batch(keys).unwrap();
            let verdicts = reservation.verdicts().to_vec();
            reservation.commit().map(|()| verdicts).unwrap()
        }
    };
    let verdicts: Vec<_> = keys.chunks(4).flat_map(judge).collect();
    keys.into_iter().zip(verdicts).filter(|(_, verdict)| *verdict == Verdict::New).map(|(key, _)| key).collect()
}

#[track_caller]
fn assert_each_once(new: &[Key], count: u64) {
    let distinct: BTreeSet<_> = new.iter().map(|key| key.id()).collect();
    assert_eq!((new.len(), distinct.len()), (count as usize, count as usize), "each key must be New exactly once");
}

#[test]
fn stripes_give_each_key_to_one_caller() {
    explore(|mut world| {
        world.draw_durability();
        let store = world.open();
        assert_each_once(&race(&store, 3, |store, thread| submit_all(store, thread, 6)), 6);
    });
}

#[test]
fn stripes_give_one_lease_and_lose_no_update() {
    explore(|mut world| {
        world.draw_durability();
        let store = world.open();
        let processed = race(&store, 3, |store, thread| {
            let process = |key| {
                store.process(key, None, |work| {
                    let count = work.state().get("count")?.map_or(0, |count| count[0]);
                    Ok(work.state().put("count", [count + 1]).map(|()| "")?)
                })
            };
            let keys = (0..3).map(|number| key((number + thread) % 3));
            keys.filter(|&key| matches!(process(key).unwrap(), Outcome::Processed(_))).collect()
        });
        assert_each_once(&processed, 3);
        assert_eq!(store.state().get("count").unwrap().unwrap().value, [3]);
    });
}

/// `Duplicate` is an answer too, and may rest on a frame that another thread has only just appended.
fn answers_before_fault(disk: SimulatedDisk, insert: fn(&Store, Key) -> Result<Verdict>, store: &Store) -> Vec<Key> {
    race(store, 3, move |store, thread| {
        let keys = (0..4).map(|number| key(number + thread % 2 * 2));
        keys.take_while(|&key| insert(store, key).is_ok() && !disk.harm().killed).collect()
    })
}

#[test]
fn group_commit_answers_nothing_before_it_is_durable() {
    explore(|mut world| {
        let store = world.open();
        let _ = store.insert(key(100)).unwrap();
        world.disk.plan(world.rng.u32(..24), Fault::PowerCut);
        let answered = answers_before_fault(world.disk.clone(), Store::insert, &store);
        world.assert_durable(store, answered);
    });
}

#[test]
fn group_commit_wakes_every_waiter_when_a_sync_fails() {
    explore(|mut world| {
        let store = world.open();
        let _ = store.insert(key(100)).unwrap();
        world.disk.plan(world.rng.u32(..12), Fault::Io);
        let answered = answers_before_fault(world.disk.clone(), Store::insert, &store);
        world.assert_durable(store, answered);
    });
}

#[test]
fn group_commit_serves_async_callers() {
    explore(|mut world| {
        let store = world.open();
        world.disk.plan(world.rng.u32(..48), if world.rng.bool() { Fault::PowerCut } else { Fault::Io });
        let insert = |store: &Store, key| shuttle::future::block_on(store.insert_async(key));
        let answered = answers_before_fault(world.disk.clone(), insert, &store);
        world.assert_durable(store, answered);
    });
}

/// One thread cancels its inserts after one poll, beside one that awaits its own and one that blocks.
#[test]
fn cancelled_inserts_lose_no_key_and_repeat_none() {
    explore(|world| {
        let store = world.open();
        let _ = store.insert(key(100)).unwrap();
        let new = race(&store, 3, |store, thread| {
            let insert = |key| match thread {
                0 => match pin!(store.insert_async(key)).poll(&mut Context::from_waker(Waker::noop())) {
                    Poll::Ready(verdict) => Some(verdict.unwrap()),
                    Poll::Pending => None,
                },
                1 => Some(shuttle::future::block_on(store.insert_batch_async(&[key])).unwrap()[0]),
                _ => Some(store.insert(key).unwrap()),
            };
            (0..3).map(key).filter(|&key| insert(key) == Some(Verdict::New)).collect()
        });
        assert_each_once(&new, 3);
        world.assert_durable(store, new);
    });
}

#[test]
fn hand_over_hides_no_key_while_tables_are_frozen_sealed_and_merged() {
    explore(|mut world| {
        world.draw_durability();
        let (store, clock) = (world.open(), world.clock.clone());
        let new = race(&store, 5, move |store, thread| {
            if thread < 3 {
                return submit_all(store, thread, 24);
            }
            for _ in 0..2 {
                clock.advance(DAY * (thread - 3) as u32);
                tend(store).unwrap();
            }
            Vec::new()
        });
        assert_each_once(&new, 24);
        store.sync().unwrap();
        world.assert_durable(store, new);
    });
}

/// Replay stops at an unused file, so a later one must not be started while that is still listed.
#[test]
fn hand_over_loses_nothing_while_spare_logs_are_dropped() {
    explore_times(8, |mut world| {
        world.builder = world.builder.pool(&Pool::without_threads(16 << 10));
        let store = world.open();
        let engine = &store.0.engine;
        // An old spare lies before a young one.
        let _ = store.insert(key(100)).unwrap();
        engine.housekeeper.prepare_spare_log().unwrap();
        world.clock.advance(2 * DAY);
        engine.housekeeper.apply_expiry().unwrap();
        engine.log_files.prepare_spare(512).unwrap();
        world.clock.advance(DAY);
        assert!(engine.log_files.has_overdue_spare());

        let disk = world.disk.clone();
        let answered = race(&store, 2, move |store, thread| {
            if thread == 0 {
                let _ = store.0.engine.housekeeper.apply_expiry();
                return Vec::new();
            }
            let _ = store.insert(key(0)).unwrap();
            disk.cut_power();
            vec![key(0)]
        });
        world.assert_durable(store, answered.into_iter().chain([key(100)]));
    });
}

#[test]
fn hand_over_shows_a_reader_all_that_was_acknowledged() {
    explore(|mut world| {
        world.draw_durability();
        let store = world.open();
        let early = submit_all(&store, 1, 20);
        let (reader, disk) = (world.builder.clone().read_only(true), world.disk.clone());
        race(&store, 3, move |store, thread| {
            match thread {
                0 => (20..44).for_each(|number| assert_eq!(store.insert(key(number)).unwrap(), Verdict::New)),
                1 => (0..2).for_each(|_| tend(store).unwrap()),
                _ => {
                    let snapshot = reader.open_folder(disk.folder()).unwrap();
                    assert!(early.iter().all(|&key| snapshot.contains(key).unwrap()));
                    let later: Vec<_> = (20..44).map(|number| snapshot.contains(key(number)).unwrap()).collect();
                    assert!(later.is_sorted_by(|a, b| a >= b), "the snapshot has a hole: {later:?}");
                }
            }
            Vec::<()>::new()
        });
    });
}

#[test]
fn hand_over_by_the_pool_survives_expiry_and_closing() {
    explore(|mut world| {
        world.builder = world.builder.pool(&Pool::new(1 << 20).unwrap());
        let (store, clock) = (world.open(), world.clock.clone());
        let Claim::Acquired(lease) = store.claim(key(100), None).unwrap() else { panic!("the key is new") };
        let new = race(&store, 3, move |store, thread| {
            clock.advance(DAY);
            submit_all(store, thread, 8)
        });
        assert_each_once(&new, 8);

        world.clock.advance(9 * DAY);
        assert_eq!(store.insert(key(1)).unwrap(), Verdict::Expired);
        assert_eq!(store.unfinished().unwrap().len(), 1, "a live lease never expires");
        lease.complete("").map_err(Error::from).unwrap();
        drop(store);
        assert!(world.open().contains(key(100)).unwrap());
    });
}
