//! Keeping log files ready: making them, using them again, and dropping those that lie idle.
//!
//! Making a file takes milliseconds, so a busy store goes round the same few. A file that is used
//! again still holds the records of its last use, and only those. It is dropped if it waits so long
//! that they might outlive their retention.

use super::Engine;
use super::catalog::Catalog;
use super::manifest::Manifest;
use super::rotate::Intake;
use super::view::Frozen;
use crate::error::Result;
use crate::log::{LogFile, LogInfo};
use crate::sync::Ordering;

/// Each new log file is this much larger than the last, up to the limit: a small store stays small.
const LOG_GROWTH: u64 = 4;
/// Log files are deleted instead of recycled once this many wait.
const MAX_SPARES: usize = 16;
/// A spare waits no longer than this after the oldest record in it was made.
const SPARE_BUCKETS: u64 = 3;

impl Engine {
    /// Keeps a log file ready while the store is being written to.
    pub fn prepare_spare_ahead(&self) -> Result<()> {
        if self.period_end_ms.load(Ordering::Acquire) == 0 {
            return Ok(());
        }
        self.prepare_spare(0)
    }

    /// Makes a log file of at least `min_bytes`, unless such a spare is ready.
    pub fn prepare_spare(&self, min_bytes: u64) -> Result<()> {
        if self.log.has_spare(min_bytes) {
            return Ok(());
        }
        let _making_log = self.making_log.lock();
        if self.log.has_spare(min_bytes) {
            return Ok(());
        }
        self.check_writable()?;
        self.reclaim_budget()?;
        let max_bytes = self.latch.watch(self.update_max_log_bytes())?;
        let usual_bytes = self.next_log_bytes.load(Ordering::Relaxed).clamp(self.settings.min_log_bytes, max_bytes);
        self.next_log_bytes.store(usual_bytes * LOG_GROWTH, Ordering::Relaxed);
        let bytes = usual_bytes.max(min_bytes.next_multiple_of(self.settings.min_log_bytes));
        let info = LogInfo { number: self.new_file_number(), ordinal: 0, bytes };
        let mut file = self.latch.watch(LogFile::create(&self.folder, info, !self.settings.sync_commits))?;
        // A period may never end, and as long as it lasts a dropped spare is replaced by a larger one.
        let now_ms = self.time.now_ms();
        file.use_by_ms = self.use_by_ms(now_ms).max(self.time.bucket_end_ms(now_ms));

        // Listed before it is used, so that its loss would be noticed.
        let catalog = &mut self.catalog.lock();
        file.info.ordinal = catalog.next_log_ordinal();
        let mut manifest = self.manifest();
        manifest.logs.push(file.info);
        self.commit_manifest(catalog, manifest, Vec::new(), |_| {})?;
        self.log.add_spare(file);
        Ok(())
    }

    /// Makes the next files smaller than this one, which has lasted a whole period.
    pub(super) fn shrink_logs_below(&self, file_bytes: u64) {
        self.next_log_bytes.store(file_bytes / LOG_GROWTH.pow(2), Ordering::Relaxed);
    }

    /// Takes the tables' log files off the chain, and puts those worth using again at its end.
    pub(super) fn retire_logs(&self, frozen: &Frozen, catalog: &mut Catalog, manifest: &mut Manifest) -> Vec<LogInfo> {
        let is_recent = self.time.now_ms() < self.use_by_ms(*frozen.recorded_ms.start());
        let is_wanted = is_recent && !self.closing.load(Ordering::Relaxed);
        let wanted = if is_wanted { MAX_SPARES.saturating_sub(self.log.spare_count()) } else { 0 };
        let max_bytes = self.max_log_bytes.load(Ordering::Relaxed);
        let retired = manifest.logs.extract_if(.., |log| log.ordinal <= frozen.last_log).collect::<Vec<_>>();
        let reusable = retired.into_iter().filter(|log| log.bytes == max_bytes && self.log.was_well_used(log));
        let recycled = reusable.take(wanted).map(|log| LogInfo { ordinal: catalog.next_log_ordinal(), ..log });
        let recycled: Vec<_> = recycled.collect();
        manifest.logs.extend(&recycled);
        recycled
    }

    /// Closes the tables' log files, or queues them again, once a manifest says which.
    pub(super) fn requeue_logs(&self, frozen: &Frozen, files: Vec<LogFile>, recycled: &[LogInfo]) -> Result<()> {
        for mut file in files {
            if let Some(info) = recycled.iter().find(|info| info.number == file.info.number) {
                file.renew(*info, self.use_by_ms(*frozen.recorded_ms.start()))?;
                self.log.add_spare(file);
            }
        }
        Ok(())
    }

    /// Drops the spares that should have been used by `due_ms`.
    ///
    /// It takes the intake because replay stops at an unused file: no later one may be started while
    /// these are listed.
    pub(super) fn drop_spares(&self, _: &mut Intake, due_ms: u64) -> Result<()> {
        if !self.has_spare_due(due_ms) {
            return Ok(());
        }
        let catalog = &mut self.catalog.lock();
        let dropped = self.log.remove_spares(due_ms);
        let mut manifest = self.manifest();
        manifest.logs.retain(|log| !dropped.contains(log));
        self.commit_manifest(catalog, manifest, Vec::new(), |_| {})
    }

    pub fn has_spare_due(&self, due_ms: u64) -> bool {
        self.log.first_use_by_ms().is_some_and(|use_by_ms| use_by_ms <= due_ms)
    }

    fn use_by_ms(&self, written_ms: u64) -> u64 {
        written_ms + SPARE_BUCKETS * self.time.bucket_ms()
    }

    /// When the oldest record in the tables' log files may have been made, in an earlier use of them.
    pub(super) fn oldest_in_logs_ms(&self, frozen: &Frozen) -> u64 {
        frozen.recorded_ms.start().saturating_sub(SPARE_BUCKETS * self.time.bucket_ms())
    }
}

#[cfg(test)]
mod tests {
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
            engine.keep_time().and_then(|()| engine.seal_down_to(0)).and_then(|()| engine.sweep()).unwrap();
        }

        fn log_numbers(&self) -> Vec<u64> {
            let mut numbers: Vec<_> = self.store.0.engine.manifest().logs.iter().map(|log| log.number).collect();
            numbers.sort_unstable();
            numbers
        }

        fn logs_hold(&self, key: Key) -> bool {
            let logs = self.store.0.engine.manifest().logs.into_iter();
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
            engine.end_period(&mut engine.intake.lock());
            // Filling the reserve comes between the new manifest and the end of the seal.
            engine.catalog.lock().reserve = Default::default();
            disk.plan(fail_at, Fault::Io);
            let sealed = engine.seal_down_to(0);
            assert!(engine.log.current().is_none_or(|log| engine.manifest().logs.contains(&log)));
            if sealed.is_ok() {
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
            engine.keep_time().and_then(|()| engine.prepare_spare_ahead()).unwrap();
            engine.manifest().log_bytes()
        });
        assert_eq!(log_bytes, [log_bytes[0]; 5]);
    }

    #[test]
    fn recycled_files_follow_a_share_of_memory_that_has_shrunk() {
        let pool = Pool::without_threads(4 << 20);
        let mut traffic = Traffic::with(8 * BUCKET, &pool);
        let largest_after_buckets = |traffic: &mut Traffic| {
            (0..6).for_each(|_| traffic.pass_bucket(60));
            traffic.store.0.engine.manifest().logs.iter().map(|log| log.bytes).max()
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
        traffic.store.0.engine.latch.refuse_with(Error::new(ErrorKind::Failed, "the disk is full"));
        (0..3).for_each(|_| traffic.pass_bucket(0));
        assert!(traffic.log_numbers().is_empty());
    }
}
