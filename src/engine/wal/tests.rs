//! Log files are reused while a store is busy, and leave the disk in time when it is not.

use std::time::Duration;

use crate::simulation::disk::{Fault, SimulatedDisk};
use crate::{Error, ErrorKind, FOREVER, Key, ManualClock, Pool, Store};

const BUCKET: Duration = Duration::from_secs(100);

struct Traffic {
    store: Store,
    clock: ManualClock,
    keys: Vec<Key>,
    dir: tempfile::TempDir,
}

impl Traffic {
    /// Log files hold about 2,000 keys.
    fn new() -> Self {
        Self::with(8 * BUCKET, &Pool::without_threads(2 << 20))
    }

    fn with(retention: Duration, pool: &Pool) -> Self {
        let (dir, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
        let builder = Store::builder().clock(&clock).retention(retention).pool(pool);
        Self { store: builder.open(&dir).unwrap(), clock, keys: Vec::new(), dir }
    }

    fn pass_batches(&mut self, batches: usize) {
        for _ in 0..batches {
            let first = self.keys.len();
            self.keys.extend((first..first + 100).map(|serial| Key::new(serial.to_string()).unwrap()));
            self.store.insert_batch(&self.keys[first..]).unwrap();
        }
    }

    fn pass_bucket(&mut self, batches: usize) {
        self.pass_batches(batches);
        self.clock.advance(BUCKET);
        let engine = &self.store.0.engine;
        engine
            .housekeeper
            .apply_expiry()
            .and_then(|()| engine.compactor.seal_down_to(0))
            .and_then(|()| engine.catalog.collect_garbage())
            .unwrap();
    }

    fn log_numbers(&self) -> Vec<u64> {
        let mut numbers: Vec<_> =
            self.store.0.engine.catalog.sealed().manifest.clone().logs.iter().map(|log| log.number).collect();
        numbers.sort_unstable();
        numbers
    }

    fn logs_hold(&self, key: Key) -> bool {
        let logs = self.store.0.engine.catalog.sealed().manifest.clone().logs.into_iter();
        let mut files = logs.map(|log| std::fs::read(self.dir.path().join(log.name())).unwrap());
        files.any(|file| file.windows(16).any(|bytes| bytes == key.id().to_le_bytes()))
    }
}

#[test]
fn a_busy_store_uses_the_same_files_bucket_after_bucket() {
    let mut traffic = Traffic::new();
    traffic.pass_bucket(30);
    let numbers = traffic.log_numbers();
    assert_eq!(numbers.len(), 2);
    (0..20).for_each(|_| traffic.pass_bucket(30));
    assert_eq!(traffic.log_numbers(), numbers);
}

#[test]
fn a_shorter_use_wipes_what_it_does_not_overwrite() {
    let mut traffic = Traffic::new();
    traffic.pass_bucket(15);
    let (numbers, last) = (traffic.log_numbers(), traffic.keys[1499]);
    assert!(traffic.logs_hold(last));
    traffic.pass_bucket(5);
    assert!(traffic.log_numbers() == numbers && !traffic.logs_hold(last));
}

#[test]
fn spares_that_lie_idle_go_before_their_records_expire() {
    for batches in [0, 5] {
        let mut traffic = Traffic::new();
        traffic.pass_bucket(75);
        assert!(traffic.log_numbers().len() == 4 && traffic.logs_hold(traffic.keys[7499]));
        (0..3).for_each(|_| traffic.pass_bucket(batches));
        assert!(!traffic.logs_hold(traffic.keys[7499]));
        assert_eq!(traffic.log_numbers().is_empty(), batches == 0);
    }
}

/// A sweep shrinks an unlisted file, and a store into its mapping would then kill the process.
#[test]
fn a_file_takes_no_frames_once_it_is_unlisted() {
    for fail_at in 0.. {
        let disk = SimulatedDisk::new(0);
        let store = Store::builder().pool(&Pool::without_threads(2 << 20)).open_folder(disk.folder()).unwrap();
        let engine = &store.0.engine;
        let _ = store.insert(Key::of_payload("key")).unwrap();
        engine.writer.periods.end();
        // Filling the reserve comes between the new manifest and the end of the seal.
        engine.catalog.forget_reserve();
        disk.plan(fail_at, Fault::Io);
        let sealed = engine.compactor.seal_down_to(0);
        assert!(
            engine.log_files.log.current().is_none_or(|log| engine
                .catalog
                .sealed()
                .manifest
                .clone()
                .logs
                .contains(&log))
        );
        if sealed.is_ok() && !disk.harm().failed_a_call {
            break;
        }
    }
}

#[test]
fn a_caller_that_is_ahead_of_the_background_starts_no_overdue_spare() {
    let mut traffic = Traffic::new();
    traffic.pass_bucket(15);
    traffic.clock.advance(10 * BUCKET);
    traffic.pass_batches(1);
    assert!(!traffic.logs_hold(traffic.keys[1499]));
}

#[test]
fn a_small_store_that_keeps_keys_forever_stays_small() {
    let mut traffic = Traffic::with(FOREVER, &Pool::without_threads(256 << 20));
    traffic.pass_batches(1);
    let engine = &traffic.store.0.engine;
    let log_bytes = [(); 5].map(|()| {
        traffic.clock.advance(Duration::from_secs(4 * 86_400));
        engine.housekeeper.apply_expiry().and_then(|()| engine.housekeeper.prepare_spare_log()).unwrap();
        engine.catalog.sealed().manifest.clone().log_bytes()
    });
    assert_eq!(log_bytes, [log_bytes[0]; 5]);
}

#[test]
fn recycled_files_follow_a_share_of_memory_that_has_shrunk() {
    let pool = Pool::without_threads(4 << 20);
    let mut traffic = Traffic::with(8 * BUCKET, &pool);
    let largest_after_buckets = |traffic: &mut Traffic| {
        (0..6).for_each(|_| traffic.pass_bucket(60));
        traffic.store.0.engine.catalog.sealed().manifest.clone().logs.iter().map(|log| log.bytes).max()
    };
    assert_eq!(largest_after_buckets(&mut traffic), Some(64 << 10));
    let _neighbour = Traffic::with(8 * BUCKET, &pool);
    assert_eq!(largest_after_buckets(&mut traffic), Some(32 << 10));
}

#[test]
fn a_store_that_has_failed_still_drops_its_spares() {
    let mut traffic = Traffic::new();
    traffic.pass_bucket(15);
    assert!(traffic.logs_hold(traffic.keys[0]));
    traffic.store.0.engine.context.latch.refuse_with(Error::new(ErrorKind::Failed, "the disk is full"));
    (0..3).for_each(|_| traffic.pass_bucket(0));
    assert!(traffic.log_numbers().is_empty());
}
