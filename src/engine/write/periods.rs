//! Log rotation: moving on to the next log file, and freezing the active tables.
//!
//! A *period* starts with the first commit in a bucket, and ends with the bucket at the latest. Tables are
//! frozen when it ends, and before that whenever they are full. They are swapped at a file boundary with every
//! stripe locked, so a set of tables and a run of log files hold exactly the same records.

use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::backdating::{BackdatedCommits, Dates};
use crate::engine::compaction::Compactor;
use crate::engine::context::Context;
use crate::engine::memtable::{Memtable, Paused};
use crate::engine::sizes::MAX_FROZEN;
use crate::engine::view::Frozen;
use crate::engine::wakeup::Worker;
use crate::engine::wal::LogFiles;
use crate::error::Result;
use crate::log::{Frame, Log, LogFile, Period};
use crate::sync::{AtomicU64, Mutex, Ordering};

/// The end of the period while none is open. Every time is past it.
const CLOSED: u64 = 0;

pub(crate) struct Periods {
    context: Arc<Context>,
    log: Arc<Log>,
    memtable: Arc<Memtable>,
    log_files: Arc<LogFiles>,
    compactor: Arc<Compactor>,
    /// The rotation lock.
    active: Mutex<ActiveTables>,
    /// The end of the open period's bucket. It changes only with every stripe locked.
    end_ms: AtomicU64,
    /// Locked by commits, and so after the stripes.
    backdated: Mutex<BackdatedCommits>,
}

#[derive(Default)]
struct ActiveTables {
    start_ms: u64,
    log_bytes: u64,
    /// The end of the newest bucket that has expiring records, or that an import is filling.
    newest_bucket_end_ms: u64,
}

/// When the records in the active tables were written, and the end of their bucket.
pub(crate) struct ActiveSpan {
    pub recorded_ms: RangeInclusive<u64>,
    pub bucket_end_ms: u64,
}

impl Periods {
    pub(super) fn new(
        context: &Arc<Context>,
        log: &Arc<Log>,
        memtable: &Arc<Memtable>,
        log_files: &Arc<LogFiles>,
        compactor: &Arc<Compactor>,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            log: Arc::clone(log),
            memtable: Arc::clone(memtable),
            log_files: Arc::clone(log_files),
            compactor: Arc::clone(compactor),
            active: Mutex::default(),
            end_ms: AtomicU64::new(CLOSED),
            backdated: Mutex::default(),
        }
    }

    /// The end of the open period, if there is one.
    pub fn end_ms(&self) -> Option<u64> {
        Some(self.end_ms.load(Ordering::Acquire)).filter(|&end_ms| end_ms != CLOSED)
    }

    #[inline]
    pub(super) fn is_open_at(&self, now_ms: u64) -> bool {
        now_ms < self.end_ms.load(Ordering::Acquire)
    }

    /// Does whatever it takes for a commit with this payload to fit in the log, including work that the
    /// background has fallen behind on. That is the back-pressure. Others may take the room first.
    pub fn make_room(&self, payload_bytes: usize) -> Result<()> {
        let file_bytes = Log::file_bytes_for(payload_bytes);
        loop {
            self.context.check_writable()?;
            let mut active = self.active.lock();
            if !self.is_open_at(self.context.time.now_ms()) {
                self.close(&mut active);
            } else if self.log.fits(payload_bytes) {
                return Ok(());
            }
            if self.memtable.view().frozen.len() >= MAX_FROZEN {
                drop(active);
                self.compactor.seal_down_to(MAX_FROZEN - 1)?;
                continue;
            }
            self.context.check_in_place()?;
            self.log_files.drop_overdue_spares()?;
            self.log_files.prepare_spare(file_bytes)?;
            // Files are used in order, so smaller spares ahead of the large enough one are used up first.
            let Some(file) = self.log_files.take_spare() else { continue };
            let is_large_enough = file.info.bytes >= file_bytes;
            self.start_file(&mut active, file);
            if is_large_enough {
                return Ok(());
            }
        }
    }

    /// Moves the log on to `file`. First opens a period if there is none, or freezes the tables if they are full.
    fn start_file(&self, active: &mut ActiveTables, file: LogFile) {
        let Context { time, sizes, settings, .. } = &*self.context;
        let mut paused = self.memtable.pause();
        let end_ms = match self.end_ms() {
            None => {
                active.start_ms = time.now_ms();
                time.retention.bucket_end_ms(active.start_ms)
            }
            Some(end_ms) => {
                if active.log_bytes >= sizes.max_table_log_bytes() || paused.memory_bytes() >= sizes.max_table_bytes() {
                    self.freeze(active, &mut paused);
                }
                end_ms
            }
        };
        active.log_bytes += file.info.bytes;
        self.log.advance(file);
        // Replay may start at any file, so each says when its records were written.
        let period = Period { start_ms: active.start_ms.into(), end_ms: end_ms.into() };
        self.log.append(Frame::Period(&period)).expect("an empty file has room");
        self.end_ms.store(end_ms, Ordering::Release);
        drop(paused);
        settings.wakeup.wake(Worker::Maintenance);
    }

    /// Ends the open period and freezes its tables. The next commit starts another, in a new log file.
    pub fn end(&self) {
        self.close(&mut self.active.lock());
    }

    pub(in crate::engine) fn end_if_due(&self) {
        let mut active = self.active.lock();
        if !self.is_open_at(self.context.time.now_ms()) {
            self.close(&mut active);
        }
    }

    fn close(&self, active: &mut ActiveTables) {
        if self.end_ms().is_none() {
            return;
        }
        if self.log.current().is_some_and(|log| log.bytes == active.log_bytes) {
            self.log_files.shrink_below(active.log_bytes);
        }
        let mut paused = self.memtable.pause();
        self.freeze(active, &mut paused);
        self.end_ms.store(CLOSED, Ordering::Release);
        self.context.settings.wakeup.wake(Worker::Maintenance);
    }

    fn freeze(&self, active: &mut ActiveTables, paused: &mut Paused<'_>) {
        let tables = paused.swap_tables(self.memtable.take_spare_tables());
        let ActiveSpan { mut recorded_ms, mut bucket_end_ms } = self.span_of(active);
        (active.start_ms, active.log_bytes) = (*recorded_ms.end(), 0);

        let backdated = mem::take(&mut *self.backdated.lock());
        if let Some(dates) = backdated.dates_of_tables(self.log.take_commit_count()) {
            recorded_ms = *recorded_ms.start().min(dates.start())..=*dates.end();
            bucket_end_ms = active.newest_bucket_end_ms;
        } else if tables.expiring.iter().any(|table| !table.ids().is_empty()) {
            active.newest_bucket_end_ms = bucket_end_ms;
        }
        let last_log = self.log.current().map_or(0, |log| log.ordinal);
        let frozen = Frozen::new(tables, recorded_ms, bucket_end_ms, last_log);
        paused.publish(|view| view.frozen.insert(0, Arc::new(frozen)));
    }

    /// Runs `read` while the active tables cannot be frozen.
    pub(in crate::engine) fn with_active_span<T>(&self, read: impl FnOnce(&dyn Fn() -> ActiveSpan) -> T) -> T {
        let active = self.active.lock();
        read(&|| self.span_of(&active))
    }

    fn span_of(&self, active: &ActiveTables) -> ActiveSpan {
        let now_ms = self.context.time.now_ms();
        match self.end_ms() {
            None => ActiveSpan { recorded_ms: now_ms..=now_ms, bucket_end_ms: CLOSED },
            Some(end_ms) => ActiveSpan { recorded_ms: active.start_ms..=now_ms.min(end_ms), bucket_end_ms: end_ms },
        }
    }

    /// Prepares for imported records that were first written between these times of the wall clock.
    pub fn begin_backdating(&self, wall_ms: RangeInclusive<u64>) -> Dates {
        let time = &self.context.time;
        let (dates, current_end_ms) =
            (Dates::of_wall_times(wall_ms, time), time.retention.bucket_end_ms(time.now_ms()));
        let mut active = self.active.lock();
        let sealed_end_ms = self.memtable.view().sealed.manifest.buckets.last().map_or(0, |bucket| bucket.end_ms);
        active.newest_bucket_end_ms = active.newest_bucket_end_ms.max(sealed_end_ms.min(current_end_ms));
        // Buckets are dropped in order, so records that are older than the newest bucket join it.
        let end_ms = dates.bucket_end_ms(time);
        if end_ms > active.newest_bucket_end_ms {
            self.close(&mut active);
            active.newest_bucket_end_ms = active.newest_bucket_end_ms.max(end_ms);
        }
        dates
    }

    pub(super) fn note_backdated_commit(&self, dates: Dates) {
        self.backdated.lock().add(dates);
    }

    /// Freezes tables whose dates lie before the current bucket, before another commit makes them young.
    pub fn end_backdating(&self) {
        let time = &self.context.time;
        let mut active = self.active.lock();
        let (dates, bucket_of) = (self.backdated.lock().span_ms(), |ms| time.retention.bucket_end_ms(ms));
        if dates.is_some_and(|dates| bucket_of(*dates.end()) < bucket_of(time.now_ms())) {
            self.close(&mut active);
        }
    }
}
