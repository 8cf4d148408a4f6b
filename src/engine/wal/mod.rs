//! The files of the write-ahead log: creating them ahead of need, recycling them, and dropping idle ones.
//!
//! Creating a file takes milliseconds, so a busy store goes round the same few. A *spare* is a file that
//! the manifest lists and that has no frames of its current use yet. A recycled spare still holds the
//! records of its last use, so it is dropped if it waits so long that they might outlive their retention.

use std::collections::VecDeque;
use std::sync::Arc;

use super::catalog::{Catalog, Garbage};
use super::context::Context;
use super::manifest::{ManifestEdit, RetiredLogs};
use super::view::Frozen;
use crate::error::Result;
use crate::log::{Log, LogFile, LogInfo};
use crate::retention::Retention;
use crate::sync::Mutex;

/// Each new file is this much larger than the last, up to the limit, so that a small store stays small.
const GROWTH: u64 = 4;
/// Files are deleted instead of recycled once this many spares wait.
const MAX_SPARES: usize = 16;
/// A spare waits no longer than this after the oldest record in it was written.
const MAX_SPARE_AGE_BUCKETS: u64 = 3;

/// Its mutexes are locked in the order of the fields.
pub(crate) struct LogFiles {
    context: Arc<Context>,
    log: Arc<Log>,
    catalog: Arc<Catalog>,
    /// The size of the next file. Locked while a file is created, so that two callers do not both create one.
    next_file_bytes: Mutex<u64>,
    /// Locked from numbering a file until it is queued, so that the queue has the order of replay.
    last_ordinal: Mutex<u32>,
    spares: Mutex<VecDeque<LogFile>>,
}

/// When the oldest record in the log files of these tables may have been written, in an earlier use of the files.
pub(super) fn oldest_in_logs_ms(frozen: &Frozen, retention: Retention) -> u64 {
    frozen.recorded_ms.start().saturating_sub(MAX_SPARE_AGE_BUCKETS * retention.bucket_ms())
}

impl LogFiles {
    pub(super) fn new(context: &Arc<Context>, log: &Arc<Log>, catalog: &Arc<Catalog>) -> Self {
        Self {
            context: Arc::clone(context),
            log: Arc::clone(log),
            catalog: Arc::clone(catalog),
            next_file_bytes: Mutex::new(0),
            last_ordinal: Mutex::new(0),
            spares: Mutex::default(),
        }
    }

    /// Creates a file of at least `min_bytes`, unless such a spare is ready.
    pub fn prepare_spare(&self, min_bytes: u64) -> Result<()> {
        let is_ready = || self.spares.lock().iter().any(|spare| spare.info.bytes >= min_bytes);
        if is_ready() {
            return Ok(());
        }
        let mut next_file_bytes = self.next_file_bytes.lock();
        if is_ready() {
            return Ok(());
        }
        let Context { folder, time, latch, settings, .. } = &*self.context;
        latch.check()?;
        let number = self.catalog.new_file_number()?;
        let max_bytes = latch.watch(self.context.update_max_log_bytes())?;
        let usual_bytes = (*next_file_bytes).clamp(settings.min_log_bytes, max_bytes);
        *next_file_bytes = usual_bytes * GROWTH;
        let bytes = usual_bytes.max(min_bytes.next_multiple_of(settings.min_log_bytes));
        let info = LogInfo { number, ordinal: 0, bytes };
        let mut file = latch.watch(LogFile::create(folder, info, !settings.sync_commits))?;
        // It lasts at least until the bucket ends, which may be never. Otherwise an idle store would
        // keep replacing its spare with a larger one.
        let now_ms = time.now_ms();
        file.use_by_ms = self.use_by_ms(now_ms).max(time.retention.bucket_end_ms(now_ms));

        // It is listed before it is used, so that its loss would be noticed.
        let mut last_ordinal = self.last_ordinal.lock();
        *last_ordinal += 1;
        file.info.ordinal = *last_ordinal;
        self.catalog.apply(ManifestEdit::AddLog(file.info)).inspect_err(|error| {
            // After any other error, the manifest on the disk may list the file.
            self.catalog.discard_later(error.is_out_of_descriptors().then_some(Garbage::Log(file.info)));
        })?;
        self.spares.lock().push_back(file);
        Ok(())
    }

    /// The next file of the chain. The caller must start it before it takes another.
    pub(super) fn take_spare(&self) -> Option<LogFile> {
        self.spares.lock().pop_front()
    }

    /// Makes the next files smaller than this one, which has lasted a whole period.
    pub(super) fn shrink_below(&self, file_bytes: u64) {
        *self.next_file_bytes.lock() = file_bytes / GROWTH.pow(2);
    }

    /// Frees the log files of tables that are being sealed. `commit_seal` must write the manifest that says so.
    pub(super) fn retire(&self, frozen: &Frozen, commit_seal: impl FnOnce(RetiredLogs) -> Result<()>) -> Result<()> {
        let mut last_ordinal = self.last_ordinal.lock();
        let mut retired = self.catalog.sealed().manifest.logs.clone();
        retired.retain(|log| log.ordinal <= frozen.last_log);

        let use_by_ms = self.use_by_ms(*frozen.recorded_ms.start());
        let may_recycle = self.context.time.now_ms() < use_by_ms && !self.context.is_closing();
        let wanted = if may_recycle { MAX_SPARES.saturating_sub(self.spares.lock().len()) } else { 0 };
        let max_bytes = self.context.sizes.max_log_bytes();
        let reusable = retired.iter().filter(|log| log.bytes == max_bytes && self.log.was_well_used(log));
        let renumbered = reusable.take(wanted).zip(*last_ordinal + 1..);
        let recycled: Vec<_> = renumbered.map(|(log, ordinal)| LogInfo { ordinal, ..*log }).collect();
        *last_ordinal += recycled.len() as u32;
        commit_seal(RetiredLogs { through_ordinal: frozen.last_log, recycled: recycled.clone() })?;

        // The log lets go of them before they are garbage: no frame may go to a file that is being shrunk.
        let mut files = self.log.release(frozen.last_log);
        let is_recycled = |number| recycled.iter().any(|log| log.number == number);
        files.retain(|file| is_recycled(file.info.number));
        self.catalog.discard(retired.into_iter().filter(|log| !is_recycled(log.number)).map(Garbage::Log));
        for (mut file, info) in files.into_iter().zip(recycled) {
            // Latched while the ordinal is locked, so that no later file is listed behind this unused one.
            self.context.latch.watch(file.renew(info, use_by_ms))?;
            self.spares.lock().push_back(file);
        }
        Ok(())
    }

    /// When the first spare must be dropped if it is still unused.
    pub fn next_overdue_ms(&self) -> Option<u64> {
        self.spares.lock().iter().map(|spare| spare.use_by_ms).min()
    }

    pub fn has_overdue_spare(&self) -> bool {
        self.next_overdue_ms().is_some_and(|use_by_ms| use_by_ms <= self.context.time.now_ms())
    }

    pub(super) fn drop_overdue_spares(&self) -> Result<()> {
        if self.has_overdue_spare() { self.drop_spares(self.context.time.now_ms()) } else { Ok(()) }
    }

    /// Writes a manifest even if there are none.
    pub(super) fn drop_all_spares(&self) -> Result<()> {
        self.drop_spares(u64::MAX)
    }

    fn drop_spares(&self, due_ms: u64) -> Result<()> {
        // The queue stays locked until they are unlisted. Recovery stops at an unused file, and would
        // skip a later one that had been started meanwhile.
        let mut spares = self.spares.lock();
        let dropped: Vec<_> = spares.iter().filter(|spare| spare.use_by_ms <= due_ms).map(|spare| spare.info).collect();
        self.catalog.apply(ManifestEdit::RemoveLogs(dropped.clone()))?;
        spares.retain(|spare| spare.use_by_ms > due_ms);
        self.catalog.discard(dropped.into_iter().map(Garbage::Log));
        Ok(())
    }

    pub(super) fn has_spares(&self) -> bool {
        !self.spares.lock().is_empty()
    }

    /// Whether the store has no log file at all, as when nothing has been written for a while.
    pub(super) fn is_empty(&self) -> bool {
        self.log.current().is_none() && !self.has_spares()
    }

    #[cfg(test)]
    pub(super) fn log(&self) -> &Log {
        &self.log
    }

    /// Closes every file.
    pub(super) fn close(&self) {
        self.log.release(u32::MAX);
        self.spares.lock().clear();
    }

    fn use_by_ms(&self, written_ms: u64) -> u64 {
        written_ms + MAX_SPARE_AGE_BUCKETS * self.context.time.retention.bucket_ms()
    }
}

#[cfg(test)]
mod tests;
