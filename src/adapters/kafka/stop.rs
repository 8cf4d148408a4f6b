//! The request that a thread should wind up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// The longest that a waiting thread goes without looking at its [`Stop`].
pub(super) const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Default)]
pub(super) struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Sleeps for `time`, or until a stop is requested.
    pub fn sleep(&self, time: Duration) {
        let start = Instant::now();
        while !self.requested() && start.elapsed() < time {
            thread::sleep(TICK.min(time.saturating_sub(start.elapsed())));
        }
    }
}
