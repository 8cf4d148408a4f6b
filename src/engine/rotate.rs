//! Moving on to the next log file, and freezing the active tables when they are full or their
//! bucket ends. Tables are swapped at a file boundary with every stripe locked, so a set of tables
//! and a run of log files hold exactly the same records.

use std::mem;
use std::sync::Arc;

use super::Engine;
use super::limits::MAX_FROZEN;
use super::pool::Lane;
use super::txn::{Many, Txn};
use super::view::Frozen;
use crate::error::Result;
use crate::log::{Frame, Log, LogFile, LogInfo, Period};
use crate::sync::Ordering;
use crate::table::Tables;

/// Each new log file is this much larger than the last, up to the limit: a small store stays small.
const LOG_GROWTH: u64 = 4;

/// What is known of the active tables.
#[derive(Default)]
pub(super) struct Turn {
    pub start_ms: u64,
    log_bytes: u64,
}

impl Engine {
    /// Does whatever it takes for a commit with this payload to fit in the log, including work that
    /// the background has fallen behind on. That is the back-pressure. Others may take the room first.
    pub fn make_room(&self, payload_bytes: usize) -> Result<()> {
        loop {
            self.check_writable()?;
            let mut turn = self.turn.lock();
            self.end_period_if_due(&mut turn);
            if self.period_end_ms.load(Ordering::Acquire) != 0 && self.log.fits(payload_bytes) {
                return Ok(());
            }
            if self.view().frozen.len() >= MAX_FROZEN {
                drop(turn);
                self.seal_down_to(MAX_FROZEN - 1)?;
                continue;
            }
            let file_bytes = Log::file_bytes_for(payload_bytes);
            self.prepare_spare(file_bytes)?;
            self.switch_log(&mut turn);
            if self.log.current().is_some_and(|log| log.bytes >= file_bytes) {
                return Ok(());
            }
        }
    }

    fn switch_log(&self, turn: &mut Turn) {
        let mut txn = self.lock_all();
        let (now_ms, mut end_ms) = (self.time.now_ms(), self.period_end_ms.load(Ordering::Acquire));
        if end_ms == 0 {
            end_ms = self.time.bucket_end_ms(now_ms);
            turn.start_ms = now_ms;
        } else if turn.log_bytes >= self.max_table_log_bytes() || memory_bytes(&mut txn) >= self.max_table_bytes() {
            self.freeze(turn, &mut txn);
        }
        self.log.advance();
        turn.log_bytes += self.log.current().map_or(0, |log| log.bytes);
        // Replay may start at any file, so each says when its records were made.
        let period = Period { start_ms: turn.start_ms.into(), end_ms: end_ms.into() };
        self.log.append(Frame::Period(&period)).expect("an empty file has room");
        self.period_end_ms.store(end_ms, Ordering::Release);
        drop(txn);
        self.settings.bell.ring(Lane::Tend);
    }

    pub(super) fn end_period_if_due(&self, turn: &mut Turn) {
        if self.time.now_ms() >= self.period_end_ms.load(Ordering::Acquire) {
            self.end_period(turn);
        }
    }

    /// Freezes the tables with every log file there is. The spares go too: a recycled one holds old
    /// records, which must not outlive their bucket. The next commit starts a new period.
    pub(super) fn end_period(&self, turn: &mut Turn) {
        if self.period_end_ms.load(Ordering::Acquire) == 0 {
            return;
        }
        let mut next_log_bytes = self.next_log_bytes.lock();
        *next_log_bytes = self.log.current().map_or(0, |log| log.bytes / LOG_GROWTH.pow(2));
        let _catalog = self.catalog.lock();
        let mut txn = self.lock_all();
        (0..self.log.spare_count()).for_each(|_| self.log.advance());
        self.freeze(turn, &mut txn);
        self.period_end_ms.store(0, Ordering::Release);
        self.settings.bell.ring(Lane::Tend);
    }

    fn freeze(&self, turn: &mut Turn, txn: &mut Txn<'_, Many<'_>>) {
        let mut tables = self.spare_tables.lock().take().unwrap_or_else(|| Tables::new(self.placement));
        for (stripe, table) in txn.stripes.iter_mut().zip(&mut tables.timed) {
            mem::swap(&mut stripe.table, table);
        }
        mem::swap(&mut txn.kept().table, &mut tables.kept);

        let (now_ms, end_ms) = (self.time.now_ms(), self.period_end_ms.load(Ordering::Acquire));
        let last_log = self.log.current().map_or(0, |log| log.ordinal);
        let frozen = Frozen::new(tables, turn.start_ms..=now_ms.min(end_ms), end_ms, last_log);
        txn.publish(|view| view.frozen.insert(0, Arc::new(frozen)));
        *turn = Turn { start_ms: now_ms.min(end_ms), log_bytes: 0 };
    }

    pub(super) fn is_in_open_bucket(&self, frozen: &Frozen) -> bool {
        frozen.bucket_end_ms != 0 && frozen.bucket_end_ms == self.period_end_ms.load(Ordering::Acquire)
    }

    /// Keeps a log file ready while the store is being written to.
    pub fn prepare_spare_ahead(&self) -> Result<()> {
        if self.period_end_ms.load(Ordering::Acquire) == 0 {
            return Ok(());
        }
        self.prepare_spare(0)
    }

    /// Makes a log file of at least `min_bytes`, unless such a spare is ready.
    fn prepare_spare(&self, min_bytes: u64) -> Result<()> {
        let mut next_log_bytes = self.next_log_bytes.lock();
        if self.log.has_spare(min_bytes) {
            return Ok(());
        }
        self.check_writable()?;
        self.reclaim_budget()?;
        let max_bytes = self.latch.watch(self.update_max_log_bytes())?;
        let usual_bytes = (*next_log_bytes).clamp(self.settings.min_log_bytes, max_bytes);
        *next_log_bytes = usual_bytes * LOG_GROWTH;
        let bytes = usual_bytes.max(min_bytes.next_multiple_of(self.settings.min_log_bytes));
        let info = LogInfo { number: self.new_file_number(), ordinal: 0, bytes };
        let mut file = self.latch.watch(LogFile::create(&self.folder, info, !self.settings.sync_commits))?;

        // Listed before it is used, so that its loss would be noticed.
        let catalog = &mut self.catalog.lock();
        file.info.ordinal = catalog.next_log_ordinal();
        let mut manifest = self.manifest();
        manifest.logs.push(file.info);
        self.commit_manifest(catalog, manifest, Vec::new(), |_| {})?;
        self.log.add_spare(file);
        Ok(())
    }
}

fn memory_bytes(txn: &mut Txn<'_, Many<'_>>) -> u64 {
    let timed: usize = txn.stripes.iter_mut().map(|stripe| stripe.table.memory_bytes()).sum();
    (timed + txn.kept().table.memory_bytes()) as u64
}
