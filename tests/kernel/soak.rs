//! A steady load over many retention periods takes steady resources.

use std::path::Path;
use std::{env, fs};

use firstseen::{Durability, Key, ManualClock, Store, Verdict};

use crate::background::wait_for_background_work;
use crate::support::{DAY, start, v4, v7};
use crate::writer::rerun;

const ALONE: &str = "FIRSTSEEN_TEST_ALONE";
const PERIODS: usize = 50;
const STEPS_PER_PERIOD: usize = 3;
const STEP_KEYS: u64 = 1000;
const SPARE_LOG_BYTES: u64 = 32 << 10;
const RESOURCES: [&str; 6] = ["disk bytes", "files", "heap KiB", "mappings", "descriptors", "threads"];

fn usage(dir: &Path) -> [u64; 6] {
    let files: Vec<_> = fs::read_dir(dir).unwrap().filter_map(|entry| entry.ok()?.metadata().ok()).collect();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    [
        files.iter().map(|file| file.len()).sum(),
        files.len() as u64,
        field("RssAnon:").unwrap(),
        fs::read_to_string("/proc/self/maps").unwrap().lines().count() as u64,
        fs::read_dir("/proc/self/fd").unwrap().count() as u64,
        field("Threads:").unwrap(),
    ]
}

/// Inserts, claims, abandoned claims, overwritten state and an outbox that is sent.
fn step(store: &Store, clock: &ManualClock, first: u64) {
    let key = |n| if n % 2 == 0 { v4(n) } else { v7(clock.now(), n) };
    let keys: Vec<Key> = (first..first + STEP_KEYS).map(key).collect();
    assert!(store.insert_batch(&keys[21..]).unwrap().iter().all(|&verdict| verdict == Verdict::New));
    drop(store.claim(keys[20], None).unwrap());
    let handled = store.process_batch(keys[..20].iter().copied(), |index, work| {
        work.state().put(&format!("account/{index}"), [7; 200])?;
        work.send("receipts", [7; 200])?;
        Ok([7; 200])
    });
    assert_eq!(handled.unwrap().len(), 20);
    store.outbox().acknowledge(&store.outbox().read(100).unwrap()).unwrap();
    clock.advance(DAY / STEPS_PER_PERIOD as u32);
}

#[test]
fn disk_memory_mappings_and_descriptors_stay_flat() {
    // The figures are the whole process's, so no other test may share it.
    if env::var_os(ALONE).is_none() {
        let alone = rerun("soak::disk_memory_mappings_and_descriptors_stay_flat").env(ALONE, "1").output().unwrap();
        let output = String::from_utf8_lossy(&[alone.stdout, alone.stderr].concat()).into_owned();
        println!("{output}");
        return assert!(alone.status.success() && output.contains("1 passed"));
    }
    let (dir, clock) = (tempfile::tempdir().unwrap(), ManualClock::starting_at(start()));
    let store = Store::builder().clock(&clock).retention(DAY).durability(Durability::ProcessCrash).open(&dir).unwrap();
    let samples: [_; PERIODS * STEPS_PER_PERIOD] = std::array::from_fn(|index| {
        step(&store, &clock, index as u64 * STEP_KEYS);
        wait_for_background_work();
        usage(dir.path())
    });

    // Which spare logs there are differs from sample to sample. A leak raises even the least of them.
    let least = |samples: &[[u64; 6]], resource: usize| samples.iter().map(|usage| usage[resource]).min().unwrap();
    for (resource, name) in RESOURCES.iter().enumerate() {
        let (early, late) = (least(&samples[30..60], resource), least(&samples[120..], resource));
        println!("{name}: {early} early, {late} late");
        let allowed = if resource == 0 { early / 16 + SPARE_LOG_BYTES } else { early / 4 + 3 };
        assert!(late <= early + allowed, "{name} grew from {early} to {late}");
    }
    assert!(store.stats().keys <= (STEPS_PER_PERIOD as u64 + 2) * STEP_KEYS);
}
