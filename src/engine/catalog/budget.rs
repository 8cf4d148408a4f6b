//! The disk budget: new keys are refused early enough that all the admitted ones still fit once sealed.

use std::sync::Arc;

use crate::engine::context::Context;
use crate::engine::manifest::Manifest;
use crate::engine::sizes::MAX_FROZEN;
use crate::engine::wakeup::Worker;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{AtomicBool, AtomicU64, Ordering};

/// For the manifests and the reserve.
const SMALL_FILES_BYTES: u64 = 128 << 10;

pub(crate) struct Budget {
    context: Arc<Context>,
    /// As of the last manifest.
    left_bytes: AtomicU64,
    /// Whether a key has been refused since the background last asked.
    refused: AtomicBool,
}

/// The most that these bytes of log take as segments.
fn once_sealed(log_bytes: u64) -> u64 {
    log_bytes + log_bytes / 4
}

impl Budget {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        Self { context: Arc::clone(context), left_bytes: AtomicU64::new(u64::MAX), refused: AtomicBool::new(false) }
    }

    pub fn is_limited(&self) -> bool {
        self.context.settings.disk_budget_bytes != u64::MAX
    }

    pub fn left_bytes(&self) -> u64 {
        self.left_bytes.load(Ordering::Relaxed)
    }

    /// Refuses a commit of new keys that does not fit. One that `fits_in_log` needs no new file, and the
    /// files that exist are counted already.
    #[inline]
    pub fn admit(&self, payload_bytes: u64, fits_in_log: impl FnOnce() -> bool) -> Result<()> {
        let left = self.left_bytes();
        if left > payload_bytes + once_sealed(payload_bytes) || (left > 0 && fits_in_log()) {
            return Ok(());
        }
        Err(self.refuse())
    }

    #[cold]
    fn refuse(&self) -> Error {
        let Context { settings, folder, .. } = &*self.context;
        self.refused.store(true, Ordering::Relaxed);
        settings.wakeup.wake(Worker::Maintenance);
        let budget = settings.disk_budget_bytes;
        let message = format!("new keys do not fit in the disk budget of {budget} bytes until old ones expire");
        Error::at(ErrorKind::OverBudget, folder.root(), message)
    }

    /// Whether a key has been refused since the last call.
    pub fn take_refusal(&self) -> bool {
        self.refused.swap(false, Ordering::Relaxed)
    }

    /// Whether the logs take more of the budget than is always set aside for them.
    pub fn logs_are_oversized(&self, manifest: &Manifest) -> bool {
        self.working_bytes(manifest) > self.usual_working_bytes()
    }

    /// Works out what is left after the segments, the outputs of merges, and all that the logs may become.
    pub(super) fn update(&self, manifest: &Manifest, merge_bytes: u64) {
        let working = self.usual_working_bytes().max(self.working_bytes(manifest));
        let used = manifest.segment_bytes().saturating_add(merge_bytes + working + SMALL_FILES_BYTES);
        self.left_bytes.store(self.context.settings.disk_budget_bytes.saturating_sub(used), Ordering::Relaxed);
    }

    /// Always set aside, so that the budget does not swing with every seal.
    fn usual_working_bytes(&self) -> u64 {
        (MAX_FROZEN as u64 + 2) * self.context.sizes.max_table_log_bytes()
    }

    /// The logs as segments, plus the logs of one table, which stay until its segments are whole.
    fn working_bytes(&self, manifest: &Manifest) -> u64 {
        let largest_log = manifest.logs.iter().map(|log| log.bytes).max().unwrap_or(0);
        once_sealed(manifest.log_bytes()) + self.context.sizes.max_table_log_bytes() + largest_log
    }
}
