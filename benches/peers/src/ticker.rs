//! A manual clock that moves on a thread of its own.

use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use firstseen::ManualClock;

/// Lets time pass until `time`, if that is ahead.
pub fn advance_to(clock: &ManualClock, time: SystemTime) {
    if let Ok(by) = time.duration_since(clock.now()) {
        clock.advance(by);
    }
}

/// Whoever moves a manual clock does the expiry that falls due. Under the system clock a background
/// thread does that while calls go on, and so it must be wherever calls are timed.
pub struct Ticker {
    clock: ManualClock,
    max_lag: Duration,
    running: Option<(Sender<SystemTime>, JoinHandle<()>)>,
}

impl Ticker {
    pub fn new(clock: ManualClock, retention: Duration) -> Self {
        let (sender, times) = mpsc::channel();
        let moved = clock.clone();
        let tick = move || {
            for time in &times {
                advance_to(&moved, times.try_iter().fold(time, SystemTime::max));
            }
        };
        // Keys recorded further behind their own time could expire before their last repeat.
        Self { clock, max_lag: retention / 16, running: Some((sender, thread::spawn(tick))) }
    }

    /// Has the clock follow `time` in small steps, and waits only if it is far behind.
    pub fn set(&self, time: SystemTime) {
        let (sender, thread) = self.running.as_ref().expect("only dropping takes it");
        // Waking the thread for every batch would take a core from the store.
        if self.clock.now() + self.max_lag / 16 < time {
            sender.send(time).expect("the ticker panicked");
        }
        while self.clock.now() + self.max_lag < time && !thread.is_finished() {
            thread::yield_now();
        }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            thread.join().expect("the ticker panicked");
        }
    }
}
