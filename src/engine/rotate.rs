//! Moving on to the next log file, and freezing the active tables when they are full or their
//! bucket ends. Tables are swapped at a file boundary with every stripe locked, so a set of tables
//! and a run of log files hold exactly the same records.

use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Engine;
use super::backdating::Dates;
use super::limits::MAX_FROZEN;
use super::pool::Lane;
use super::stripes::Many;
use super::txn::Txn;
use super::view::Frozen;
use crate::error::Result;
use crate::log::{Frame, Log, Period};
use crate::sync::Ordering;

/// What is known of the active tables.
#[derive(Default)]
pub(super) struct Intake {
    start_ms: u64,
    log_bytes: u64,
    /// The end of the newest bucket that has timed records, or that an import is filling.
    pub newest_bucket_end_ms: u64,
}

impl Engine {
    /// Does whatever it takes for a commit with this payload to fit in the log, including work that
    /// the background has fallen behind on. That is the back-pressure. Others may take the room first.
    pub fn make_room(&self, payload_bytes: usize) -> Result<()> {
        loop {
            self.check_writable()?;
            let mut intake = self.intake.lock();
            self.end_period_if_due(&mut intake);
            if self.period_end_ms.load(Ordering::Acquire) != 0 && self.log.fits(payload_bytes) {
                return Ok(());
            }
            if self.view().frozen.len() >= MAX_FROZEN {
                drop(intake);
                self.seal_down_to(MAX_FROZEN - 1)?;
                continue;
            }
            self.drop_spares(&mut intake, self.time.now_ms())?;
            let file_bytes = Log::file_bytes_for(payload_bytes);
            self.prepare_spare(file_bytes)?;
            self.switch_log(&mut intake);
            if self.log.current().is_some_and(|log| log.bytes >= file_bytes) {
                return Ok(());
            }
        }
    }

    fn switch_log(&self, intake: &mut Intake) {
        let mut txn = self.lock_all();
        let (now_ms, mut end_ms) = (self.time.now_ms(), self.period_end_ms.load(Ordering::Acquire));
        if end_ms == 0 {
            end_ms = self.time.bucket_end_ms(now_ms);
            intake.start_ms = now_ms;
        } else if intake.log_bytes >= self.max_table_log_bytes() || memory_bytes(&mut txn) >= self.max_table_bytes() {
            self.freeze(intake, &mut txn);
        }
        self.log.advance();
        intake.log_bytes += self.log.current().map_or(0, |log| log.bytes);
        // Replay may start at any file, so each says when its records were made.
        let period = Period { start_ms: intake.start_ms.into(), end_ms: end_ms.into() };
        self.log.append(Frame::Period(&period)).expect("an empty file has room");
        self.period_end_ms.store(end_ms, Ordering::Release);
        drop(txn);
        self.settings.bell.ring(Lane::Tend);
    }

    pub(super) fn end_period_if_due(&self, intake: &mut Intake) {
        if self.time.now_ms() >= self.period_end_ms.load(Ordering::Acquire) {
            self.end_period(intake);
        }
    }

    /// Freezes the tables. The next commit starts a new period, in a new log file.
    pub(super) fn end_period(&self, intake: &mut Intake) {
        if self.period_end_ms.load(Ordering::Acquire) == 0 {
            return;
        }
        if self.log.current().is_some_and(|log| log.bytes == intake.log_bytes) {
            self.shrink_logs_below(intake.log_bytes);
        }
        let mut txn = self.lock_all();
        self.freeze(intake, &mut txn);
        self.period_end_ms.store(0, Ordering::Release);
        self.settings.bell.ring(Lane::Tend);
    }

    /// When the records in the active tables were committed, and the end of their bucket.
    pub(super) fn active_period(&self, intake: &Intake) -> (RangeInclusive<u64>, u64) {
        let now_ms = self.time.now_ms();
        match self.period_end_ms.load(Ordering::Acquire) {
            0 => (now_ms..=now_ms, 0),
            end_ms => (intake.start_ms..=now_ms.min(end_ms), end_ms),
        }
    }

    fn freeze(&self, intake: &mut Intake, txn: &mut Txn<'_, Many<'_>>) {
        let mut tables = self.take_spare_tables();
        for (stripe, table) in txn.stripes.iter_mut().zip(&mut tables.timed) {
            mem::swap(&mut stripe.table, table);
        }
        mem::swap(&mut txn.kept().table, &mut tables.kept);

        let (mut recorded_ms, mut end_ms) = self.active_period(intake);
        (intake.start_ms, intake.log_bytes) = (*recorded_ms.end(), 0);
        if let Some(dates) = self.take_dates().map(Dates::range) {
            (recorded_ms, end_ms) =
                (*recorded_ms.start().min(dates.start())..=*dates.end(), intake.newest_bucket_end_ms);
        } else if tables.timed.iter().any(|table| !table.ids().is_empty()) {
            intake.newest_bucket_end_ms = end_ms;
        }
        let last_log = self.log.current().map_or(0, |log| log.ordinal);
        let frozen = Frozen::new(tables, recorded_ms, end_ms, last_log);
        txn.publish(|view| view.frozen.insert(0, Arc::new(frozen)));
    }
}

fn memory_bytes(txn: &mut Txn<'_, Many<'_>>) -> u64 {
    let timed: usize = txn.stripes.iter_mut().map(|stripe| stripe.table.memory_bytes()).sum();
    (timed + txn.kept().table.memory_bytes()) as u64
}
