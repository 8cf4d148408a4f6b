//! Transactions. This is the only code that appends to the log.
//!
//! ```text
//! lock stripes -> look up -> append to the log -> apply to the tables -> unlock -> wait for the sync
//! ```

mod backdating;
mod periods;
mod txn;

use std::sync::Arc;

pub(crate) use backdating::Dates;
pub(super) use periods::ActiveSpan;
pub(super) use txn::RoomRequest;
pub(crate) use txn::{Halt, Txn};

use self::periods::Periods;
use self::txn::CommitPath;
use super::catalog::Catalog;
use super::compaction::Compactor;
use super::context::Context;
use super::memtable::{Locked, Lookup, Many, Memtable, NoStripes, One, Paused};
use super::view::{Frozen, View};
use super::wal::LogFiles;
use crate::error::Result;
use crate::key::Id;
use crate::log::{Log, Lsn, SyncTotals};

pub(crate) struct Writer {
    context: Arc<Context>,
    log: Arc<Log>,
    memtable: Arc<Memtable>,
    catalog: Arc<Catalog>,
    pub periods: Periods,
}

impl Writer {
    pub(super) fn new(
        context: &Arc<Context>,
        log: &Arc<Log>,
        memtable: &Arc<Memtable>,
        catalog: &Arc<Catalog>,
        log_files: &Arc<LogFiles>,
        compactor: &Arc<Compactor>,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            log: Arc::clone(log),
            memtable: Arc::clone(memtable),
            catalog: Arc::clone(catalog),
            periods: Periods::new(context, log, memtable, log_files, compactor),
        }
    }

    /// Starts a transaction on one key.
    #[inline]
    pub fn begin(&self, id: Id) -> Result<Txn<'_, One<'_>>> {
        self.context.check_process()?;
        Ok(self.txn(self.memtable.lock_key(id)))
    }

    /// Starts a transaction on many keys, without looking them up.
    pub fn begin_many(&self, ids: impl Iterator<Item = Id>) -> Result<Txn<'_, Many<'_>>> {
        self.context.check_process()?;
        Ok(self.txn(self.memtable.lock_hashes(ids.map(|id| self.context.placement.hash(id)))))
    }

    /// Starts a transaction on the persistent space alone.
    pub fn begin_persistent(&self) -> Result<Txn<'_, NoStripes>> {
        self.context.check_process()?;
        Ok(self.txn(self.memtable.lock_persistent()))
    }

    /// Starts a transaction on many keys, looks them all up, and runs `decide` in it.
    pub fn look_up<T>(
        &self,
        ids: &[Id],
        hashes: &[u64],
        decide: impl FnOnce(&mut Txn<'_, Many<'_>>, &Lookup<'_>) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        self.context.check_process()?;
        self.memtable.look_up(ids, hashes, |locked, lookup| decide(&mut self.txn(locked), lookup))?
    }

    #[inline]
    fn txn<'w, S>(&'w self, locked: Locked<'w, S>) -> Txn<'w, S> {
        Txn { locked, path: CommitPath { context: &self.context, log: &self.log, periods: &self.periods } }
    }

    /// Runs a transaction, and again whenever it needs room in the log. Blocks while that is made.
    #[inline]
    pub fn run<T>(&self, mut transaction: impl FnMut() -> Result<T, Halt>) -> Result<T> {
        let mut room = RoomRequest::default();
        loop {
            if let Some(result) = room.result_of(transaction()) {
                return result;
            }
            self.periods.make_room(room.bytes())?;
        }
    }

    /// Refuses keys that have no record yet once the disk budget is used up. Pass the size of their commit
    /// if it may be large.
    #[inline]
    pub fn check_budget(&self, payload_bytes: usize) -> Result<()> {
        self.catalog.budget.admit(payload_bytes as u64, || self.log.fits(payload_bytes))
    }

    /// Whether an answer that rests on the log up to `lsn` may be given.
    #[inline]
    pub fn is_durable(&self, lsn: Lsn) -> bool {
        !self.context.settings.sync_commits || self.log.is_durable(lsn)
    }

    /// Blocks until [`Self::is_durable`].
    #[inline]
    pub fn wait_durable(&self, lsn: Lsn) -> Result<()> {
        if self.is_durable(lsn) {
            return Ok(());
        }
        self.context.check_process()?;
        self.log.sync_through(lsn)
    }

    /// Makes everything committed so far survive power loss.
    pub fn sync(&self) -> Result<()> {
        self.context.check_writable()?;
        self.log.sync_through(self.log.appended())
    }

    pub fn sync_totals(&self) -> SyncTotals {
        self.log.sync_totals()
    }

    /// All that lies outside the active tables.
    pub fn view(&self) -> Arc<View> {
        self.memtable.view()
    }

    /// A view that includes a copy of the active tables, and so holds the whole store, and its last write.
    pub fn snapshot(&self) -> Result<(View, Lsn)> {
        self.context.check_process()?;
        Ok(self.while_paused(|paused, span| {
            let active = Frozen::new(paused.copy_tables(), span.recorded_ms, span.bucket_end_ms, 0);
            let mut view = View::clone(&paused.view());
            view.frozen.insert(0, Arc::new(active));
            (view, paused.lsn())
        }))
    }

    /// Runs `read` on the active tables while nothing commits.
    pub(super) fn while_paused<T>(&self, read: impl FnOnce(&mut Paused<'_>, ActiveSpan) -> T) -> T {
        self.periods.with_active_span(|span| {
            let mut paused = self.memtable.pause();
            read(&mut paused, span())
        })
    }
}
