//! Seeded simulations.

use std::time::Duration;
use std::{env, iter, panic};

use fastrand::Rng;

use super::coverage::{Coverage, Reached};
use super::disk::{Fault, SimulatedDisk};
use super::harness::tiny_store;
use super::run::{simulate, simulate_calm};
use crate::{Durability, Key, ManualClock, Result, Store};

const STEPS_PER_SEED: usize = 300;

fn run_seed(seed: u64, coverage: &mut Coverage) {
    let mut rng = Rng::with_seed(!seed);
    // Each seed favours a few operations, which takes it where an even mix seldom goes.
    let favourites = [(); 4].map(|()| rng.u32(..256));
    let step = || if rng.bool() { rng.u32(..) } else { rng.u32(..) << 8 | favourites[rng.usize(..4)] };
    let steps = iter::repeat_with(step).take(STEPS_PER_SEED);
    if panic::catch_unwind(panic::AssertUnwindSafe(|| simulate(seed, steps, coverage))).is_err() {
        panic!("replay this with: SEEDS={seed}..{} cargo test --lib simulation::tests::long -- --ignored", seed + 1);
    }
}

#[test]
fn every_promise_holds_under_faults() {
    let mut coverage = Coverage::default();
    (0..160).for_each(|seed| run_seed(seed, &mut coverage));
    println!("{coverage}");
    let reached = coverage.0.values().filter(|&&count| count >= 5).count();
    assert_eq!(reached, Reached::StagedCommit as usize + 1, "some things were seldom or never reached:\n{coverage}");
}

/// A store that is reopened after every fault is seldom old enough for its log files to be overdue.
#[test]
fn no_log_keeps_an_overdue_key_as_traffic_comes_and_goes() {
    let mut coverage = Coverage::default();
    (0..12).for_each(|seed| simulate_calm(seed, &mut coverage));
    assert!(coverage.0[&Reached::DroppedSpare] >= 5 && coverage.0[&Reached::ReusedLog] >= 5, "{coverage}");
}

/// A kill leaves changes unsynced that recovery then builds on. Chance seldom hits both narrow
/// windows, so this tries every pair.
#[test]
fn a_kill_at_each_call_of_a_seal_then_a_power_cut_at_each_call_of_recovery() {
    let (builder, key) = (tiny_store(0, 256, 2048), Key::of_payload("acknowledged"));
    for kill_at in 0.. {
        for cut_at in 0.. {
            let disk = SimulatedDisk::new(u64::from(kill_at * 1000 + cut_at));
            let store = builder.open_folder(disk.folder()).unwrap();
            let _ = store.insert(key).unwrap();
            disk.plan(kill_at, Fault::Kill);
            drop(store);
            if !disk.harm().killed {
                return assert!(kill_at > 10, "closing seals");
            }
            disk.plan(cut_at, Fault::PowerCut);
            let recovered = builder.open_folder(disk.folder());
            if !disk.harm().lost_power {
                break;
            }
            drop(recovered);
            assert!(builder.open_folder(disk.folder()).unwrap().contains(key).unwrap());
        }
    }
}

/// A busy bucket, a slow one that wipes a file, idle ones that drop the older spares, and more keys.
fn recycle_wipe_and_drop_logs(store: &Store, clock: &ManualClock, acknowledged: &mut Vec<Key>) -> Result<()> {
    let (engine, mut keys) = (&store.0.engine, (0_u32..).map(|serial| Key::of_payload(serial.to_le_bytes())));
    for (bucket, batches) in [&[8, 8, 8][..], &[1], &[], &[8, 8]].into_iter().enumerate() {
        for &size in batches {
            let batch: Vec<_> = keys.by_ref().take(size).collect();
            store.insert_batch(&batch).and_then(|_| store.sync())?;
            acknowledged.extend(batch);
        }
        clock.advance(Duration::from_millis(engine.context.time.retention.bucket_ms()));
        assert_eq!(engine.log_files.has_overdue_spare(), bucket == 2);
        engine
            .housekeeper
            .apply_expiry()
            .and_then(|()| engine.compactor.seal_down_to(0))
            .and_then(|()| engine.catalog.collect_garbage())?;
    }
    Ok(())
}

#[test]
fn a_fault_at_each_call_while_logs_are_recycled_wiped_and_dropped() {
    let faults = [Fault::PowerCut, Fault::Io];
    let cases = [Durability::PowerLoss, Durability::ProcessCrash].map(|mode| faults.map(|fault| (mode, fault)));
    for (durability, fault) in cases.concat() {
        for fault_at in 0.. {
            let (disk, clock) = (SimulatedDisk::new(fault_at.into()), ManualClock::new());
            let builder = tiny_store(0, 256, 16 << 10).clock(&clock).durability(durability);
            let (store, mut acknowledged) = (builder.open_folder(disk.folder()).unwrap(), Vec::new());
            disk.plan(fault_at, fault);
            let result = recycle_wipe_and_drop_logs(&store, &clock, &mut acknowledged);
            let harm = disk.harm();
            if !harm.killed && !harm.failed_a_call {
                result.unwrap();
                break;
            }
            disk.cut_power();
            drop(store);
            let store = builder.open_folder(disk.folder()).unwrap();
            assert!(acknowledged.iter().all(|&key| store.contains(key).unwrap()), "{fault:?} at call {fault_at}");
        }
    }
}

#[test]
fn a_seed_replays() {
    let [first, second] = [(); 2].map(|()| {
        let mut coverage = Coverage::default();
        (0..3).for_each(|seed| run_seed(seed, &mut coverage));
        coverage
    });
    assert_eq!(first, second);
}

#[test]
#[ignore = "runs the seeds in SEEDS, such as 0..40000"]
fn long() {
    let seeds = env::var("SEEDS").expect("SEEDS is set");
    let (from, to) = seeds.split_once("..").expect("SEEDS is a range");
    let mut coverage = Coverage::default();
    (from.parse().unwrap()..to.parse().unwrap()).for_each(|seed| run_seed(seed, &mut coverage));
    println!("{coverage}");
}
