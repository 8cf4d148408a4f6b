//! Telling a pool's background threads that there is work.

use std::time::Duration;

use crate::sync::{Condvar, Mutex};

/// The two background threads. Merges are long, so they have their own and never hold up a seal.
#[derive(Clone, Copy)]
pub(super) enum Worker {
    Maintenance,
    Merge,
}

#[derive(Default)]
pub(crate) struct Wakeup {
    signals: Mutex<Signals>,
    signalled: [Condvar; 2],
}

#[derive(Default)]
struct Signals {
    has_work: [bool; 2],
    stop: bool,
}

impl Wakeup {
    pub(super) fn wake(&self, worker: Worker) {
        self.signals.lock().has_work[worker as usize] = true;
        self.signalled[worker as usize].notify_one();
    }

    /// Sleeps until the worker is woken or the time is up. Returns false once it should stop.
    pub(super) fn sleep(&self, worker: Worker, time: Duration) -> bool {
        let mut signals = self.signals.lock();
        if !signals.has_work[worker as usize] && !signals.stop && !time.is_zero() {
            self.signalled[worker as usize].wait_for(&mut signals, time);
        }
        signals.has_work[worker as usize] = false;
        !signals.stop
    }

    pub(super) fn stop_workers(&self) {
        self.signals.lock().stop = true;
        self.signalled.iter().for_each(|signalled| _ = signalled.notify_all());
    }
}
