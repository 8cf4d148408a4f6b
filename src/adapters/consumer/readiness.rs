//! Whether a consumer is running, for a readiness probe.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Shutdown;

/// Tells a health check whether a consumer is taking messages. Clones give the same answer.
///
/// ```
/// use firstseen::adapters::{Consumer, KeyFrom};
///
/// # let dir = tempfile::tempdir()?;
/// # let store = firstseen::Store::open(&dir)?;
/// let consumer = Consumer::new(&store, KeyFrom::idempotency_header());
/// let readiness = consumer.readiness();
/// let probe = move || if readiness.is_ready() { 200 } else { 503 };
/// assert_eq!(probe(), 503); // It is not running yet.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Readiness(Arc<Mutex<Vec<Shutdown>>>);

impl Readiness {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Whether a run of the consumer, or of a clone of it, has started to take messages and has neither
    /// ended nor been asked to stop.
    pub fn is_ready(&self) -> bool {
        self.0.lock().iter().any(|run| !run.is_requested())
    }

    /// Counts a run as ready until `shutdown` is requested. Dropping the guard requests it.
    pub(crate) fn ready_until(&self, shutdown: &Shutdown) -> ReadyGuard {
        let mut runs = self.0.lock();
        runs.retain(|run| !run.is_requested());
        runs.push(shutdown.clone());
        ReadyGuard(shutdown.clone())
    }
}

pub(crate) struct ReadyGuard(Shutdown);

impl Drop for ReadyGuard {
    fn drop(&mut self) {
        self.0.request();
    }
}
