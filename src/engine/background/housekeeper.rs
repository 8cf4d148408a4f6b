//! A store's background work, one pass at a time. Simulations call the steps by hand.
//!
//! A step that fails has tripped the latch, which is how callers come to hear of it, or else lacked a file
//! descriptor and is tried again.

use std::sync::Arc;
use std::time::Duration;

use super::expiry::Expiry;
use crate::clock::{Clock, Watcher};
use crate::engine::catalog::Catalog;
use crate::engine::compaction::{Compactor, Urgency};
use crate::engine::context::Context;
use crate::engine::memtable::Memtable;
use crate::engine::wal::LogFiles;
use crate::engine::write::Writer;
use crate::error::Result;
use crate::sync::{AtomicU64, Mutex, Ordering};

/// How often an idle store looks for a step of the wall clock.
const IDLE: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How soon to look again at garbage that a reader still uses.
const GARBAGE_IN_USE: Duration = Duration::from_millis(10);

/// How long a segment's page is trusted after it has passed its checksum.
const RECHECK_INTERVAL_MS: u64 = 10 * 60_000;
/// Deletes are sealed early once they free this share of the sealed state, if that has at least this many bytes.
const EARLY_SEAL_SHARE: u64 = 4;
const EARLY_SEAL_BYTES: u64 = 1 << 20;

pub(crate) struct Housekeeper {
    context: Arc<Context>,
    memtable: Arc<Memtable>,
    catalog: Arc<Catalog>,
    log_files: Arc<LogFiles>,
    compactor: Arc<Compactor>,
    writer: Arc<Writer>,
    /// A manual clock runs it from any thread, one at a time. `None` once the store may no longer be changed.
    expiry: Mutex<Option<Expiry>>,
    /// When the segments' checks were last forgotten.
    rechecked_ms: AtomicU64,
}

impl Housekeeper {
    pub(in crate::engine) fn new(
        context: &Arc<Context>,
        memtable: &Arc<Memtable>,
        catalog: &Arc<Catalog>,
        log_files: &Arc<LogFiles>,
        compactor: &Arc<Compactor>,
        writer: &Arc<Writer>,
        expiry: Expiry,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            memtable: Arc::clone(memtable),
            catalog: Arc::clone(catalog),
            log_files: Arc::clone(log_files),
            compactor: Arc::clone(compactor),
            writer: Arc::clone(writer),
            expiry: Mutex::new(Some(expiry)),
            rechecked_ms: AtomicU64::new(context.time.now_ms()),
        }
    }

    /// One pass of the merge thread. Returns how long that may sleep.
    pub(in crate::engine) fn merge(&self) -> Duration {
        match self.compactor.merge_next(Urgency::Routine) {
            Ok(true) => Duration::ZERO,
            Err(error) if error.is_out_of_descriptors() => AFTER_FAILURE,
            Ok(false) | Err(_) => Duration::MAX,
        }
    }

    /// One pass of the maintenance thread. Returns how long that may sleep.
    pub(in crate::engine) fn maintain(&self) -> Duration {
        let _ = self.context.check_in_place();
        self.expire_page_checks();
        self.free_budget();
        let _ = self.freeze_deletes();
        let _ = self.prepare_spare_log();
        let expired = self.apply_expiry();
        let _ = self.catalog.collect_garbage();
        let waiting = self.memtable.view().frozen.len();
        if waiting > 0 && self.compactor.seal_down_to(waiting - 1).is_ok() {
            return Duration::ZERO;
        }
        if self.catalog.collect_garbage().unwrap_or(false) {
            return GARBAGE_IN_USE;
        }
        match self.log_files.is_empty() {
            true => self.memtable.free_spare_tables(),
            false => self.memtable.prepare_spare_tables(self.context.sizes.max_table_bytes()),
        }
        if expired.is_ok() && (waiting == 0 || self.context.check_writable().is_err()) {
            self.time_until_due()
        } else {
            AFTER_FAILURE
        }
    }

    /// The time until a period ends, a spare log file is overdue or a bucket expires.
    fn time_until_due(&self) -> Duration {
        let time = &self.context.time;
        let period_end_ms = self.writer.periods.end_ms().filter(|_| self.context.check_writable().is_ok());
        let sealed = self.catalog.sealed();
        let expiry_ms = sealed.manifest.buckets.first().map(|bucket| bucket.age.expiry_ms(time.retention));
        let due_ms = [period_end_ms, self.log_files.next_overdue_ms(), expiry_ms, sealed.manifest.next_deletion_ms()];
        match (&time.clock, due_ms.into_iter().flatten().min()) {
            (Clock::System, Some(due_ms)) => {
                IDLE.min(Duration::from_millis(due_ms.saturating_sub(time.now_ms()).max(1)))
            }
            _ => IDLE,
        }
    }

    /// Keeps a log file ready while the store is being written to.
    pub fn prepare_spare_log(&self) -> Result<()> {
        if self.writer.periods.end_ms().is_some() { self.log_files.prepare_spare(0) } else { Ok(()) }
    }

    /// Does all that the passing of time calls for.
    pub fn apply_expiry(&self) -> Result<()> {
        self.with_expiry(|expiry| self.log_files.drop_overdue_spares().and_then(|()| expiry.run()))
    }

    /// The part of [`Self::apply_expiry`] that frees room without needing any.
    pub(in crate::engine) fn drop_expired_buckets(&self) -> Result<()> {
        self.with_expiry(Expiry::drop_expired_buckets)
    }

    fn with_expiry(&self, work: impl FnOnce(&mut Expiry) -> Result<()>) -> Result<()> {
        self.expiry.lock().as_mut().map_or(Ok(()), work)
    }

    /// After the budget has refused a key, deletes a hidden bucket, and freezes what may give room back once it
    /// is sealed: large logs, and changes to the state. With new keys refused, no write might come to do it.
    fn free_budget(&self) {
        let budget = &self.catalog.budget;
        if !budget.take_refusal() || self.context.check_writable().is_err() {
            return;
        }
        let _ = self.with_expiry(Expiry::delete_oldest_hidden);
        if self.memtable.has_persistent_changes() || budget.logs_are_oversized(&self.catalog.sealed().manifest) {
            self.writer.periods.end();
            if self.log_files.has_spares() {
                let _ = self.log_files.drop_all_spares();
            }
        }
    }

    /// Freezes the tables if they delete much of the state, as draining the outbox does. Tombstones are too small
    /// to fill a table, and free nothing until they are sealed.
    fn freeze_deletes(&self) -> Result<()> {
        let sealed = self.catalog.sealed();
        let state_bytes = sealed.manifest.persistent_bytes();
        if state_bytes < EARLY_SEAL_BYTES {
            return Ok(());
        }
        self.context.check_writable()?;
        let values: u64 = sealed.manifest.persistent.iter().map(|it| it.records - it.tombstones).sum();
        let deleted_bytes = self.memtable.deleted_state_bytes((values / EARLY_SEAL_SHARE) as usize)?;
        if deleted_bytes >= state_bytes / EARLY_SEAL_SHARE {
            self.writer.periods.end();
        }
        Ok(())
    }

    /// A page that has passed its checksum may be evicted, rot on the disk and be read back. So from time to time
    /// all pages count as unchecked again.
    fn expire_page_checks(&self) {
        let now_ms = self.context.time.now_ms();
        if now_ms >= self.rechecked_ms.load(Ordering::Relaxed) + RECHECK_INTERVAL_MS {
            self.rechecked_ms.store(now_ms, Ordering::Relaxed);
            self.catalog.sealed().segments().for_each(|segment| segment.expire_checks());
        }
    }

    /// Returns once a manual clock can no longer change the store.
    pub(in crate::engine) fn stop(&self) {
        *self.expiry.lock() = None;
    }
}

impl Watcher for Housekeeper {
    fn clock_moved(&self) {
        if self.context.check_process().is_err() {
            return;
        }
        self.expire_page_checks();
        let _ = self.apply_expiry();
        let _ = self.with_expiry(|_| self.catalog.collect_garbage().map(drop));
        self.memtable.wake_all_waiters();
    }
}
