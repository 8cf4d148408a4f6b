//! The disk budget: refusing new keys while all that has been admitted still fits.

use std::collections::HashSet;

use super::Engine;
use super::limits::MAX_FROZEN;
use super::manifest::Manifest;
use super::pool::Lane;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{AtomicBool, AtomicU64, Ordering};

/// For the manifests and the reserve.
const SMALL_FILES_BYTES: u64 = 128 << 10;

pub(super) struct Budget {
    /// As of the last manifest.
    left_bytes: AtomicU64,
    /// Whether a key has been refused since the background last looked.
    refused: AtomicBool,
}

impl Default for Budget {
    fn default() -> Self {
        Self { left_bytes: AtomicU64::new(u64::MAX), refused: AtomicBool::new(false) }
    }
}

/// The most that these bytes of log take as segments.
fn once_sealed(log_bytes: u64) -> u64 {
    log_bytes + log_bytes / 4
}

impl Engine {
    /// To be called before keys without a record are admitted, with the size of their commit if it
    /// may be large.
    #[inline]
    pub fn check_budget(&self, payload_bytes: usize) -> Result<()> {
        let (left, payload) = (self.budget.left_bytes.load(Ordering::Relaxed), payload_bytes as u64);
        // A log file that exists has been paid for.
        if left > payload + once_sealed(payload) || (left > 0 && self.log.fits(payload_bytes)) {
            return Ok(());
        }
        Err(self.refuse_for_budget())
    }

    #[cold]
    fn refuse_for_budget(&self) -> Error {
        self.budget.refused.store(true, Ordering::Relaxed);
        self.settings.bell.ring(Lane::Tend);
        let budget = self.settings.disk_budget_bytes;
        let message = format!("new keys do not fit in the disk budget of {budget} bytes until old ones expire");
        Error::at(ErrorKind::OverBudget, self.folder.root(), message)
    }

    /// To be called before a file is made. The budget counts a file's room as free once it is unlisted,
    /// so it must really be, however far behind the background is.
    pub(super) fn reclaim_budget(&self) -> Result<()> {
        if self.settings.disk_budget_bytes == u64::MAX { Ok(()) } else { self.sweep().map(drop) }
    }

    pub(super) fn update_budget(&self, manifest: &Manifest, merging: &HashSet<u64>) {
        self.budget.left_bytes.store(self.budget_left_bytes(manifest, merging), Ordering::Relaxed);
    }

    /// What is left after the segments, the outputs of merges, and all that the logs may become.
    pub(super) fn budget_left_bytes(&self, manifest: &Manifest, merging: &HashSet<u64>) -> u64 {
        let merged: u64 = manifest.segments().filter(|it| merging.contains(&it.number)).map(|it| it.bytes).sum();
        let working = self.usual_working_bytes().max(self.working_bytes(manifest));
        let used = manifest.segment_bytes().saturating_add(merged + working + SMALL_FILES_BYTES);
        self.settings.disk_budget_bytes.saturating_sub(used)
    }

    /// Always set aside, so that the budget does not swing with every seal.
    fn usual_working_bytes(&self) -> u64 {
        (MAX_FROZEN as u64 + 2) * self.max_table_log_bytes()
    }

    /// The logs as segments, and the logs of one table, which stay until its segments are whole.
    fn working_bytes(&self, manifest: &Manifest) -> u64 {
        let largest_log = manifest.logs.iter().map(|log| log.bytes).max().unwrap_or(0);
        once_sealed(manifest.log_bytes()) + self.max_table_log_bytes() + largest_log
    }

    /// After a refusal, seals what may give room back: large logs, and changes to the state. With new
    /// keys refused, no write might come to do it.
    pub(super) fn free_budget(&self) {
        if !self.budget.refused.swap(false, Ordering::Relaxed) || self.check_writable().is_err() {
            return;
        }
        let state_changed = self.kept.lock().table.len() > 0;
        if state_changed || self.working_bytes(&self.view().sealed.manifest) > self.usual_working_bytes() {
            self.end_period(&mut self.intake.lock());
            let _ = self.drop_spares(&mut self.intake.lock(), u64::MAX);
        }
    }
}
