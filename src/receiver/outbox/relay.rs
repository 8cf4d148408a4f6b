//! A thread that feeds the outbox to a closure.

use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use event_listener::Listener;
use parking_lot::Mutex;

use super::message::{OutboxMessage, tombstones};
use super::queue::Queue;
use crate::engine::{Wait, block_on};
use crate::error::{Error, Result};
use crate::telemetry::trace;

/// Messages between acknowledgements, and so the most that a crash makes the relay send again.
const PAGE_MESSAGES: usize = 1024;
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_secs(30))
    .with_jitter()
    .without_max_times();

/// A running relay. See [`Outbox::relay`](crate::Outbox::relay). It keeps its store open, and stops when it is dropped.
#[must_use = "dropping a relay stops it"]
pub struct Relay {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<()>>>,
}

struct Shared {
    queue: Arc<Queue>,
    stop: AtomicBool,
    last_error: Mutex<Option<String>>,
}

impl Relay {
    pub(super) fn start<E: Display>(
        queue: Arc<Queue>,
        send: impl FnMut(&OutboxMessage) -> Result<(), E> + Send + 'static,
    ) -> Result<Self> {
        queue.engine.context.check_writable()?;
        let shared = Arc::new(Shared { queue, stop: AtomicBool::new(false), last_error: Mutex::new(None) });
        let (name, own) = ("firstseen-relay", Arc::clone(&shared));
        let run = move || {
            let ended = catch_unwind(AssertUnwindSafe(|| own.run(send))).unwrap_or_else(|panic| {
                *own.last_error.lock() = Some("the relay has ended: sending a message panicked".to_owned());
                resume_unwind(panic)
            });
            ended.inspect_err(|error| *own.last_error.lock() = Some(error.to_string()))
        };
        let thread = std::thread::Builder::new().name(name.to_owned()).spawn(run);
        Ok(Self { shared, thread: Some(thread.map_err(|cause| Error::io(name.as_ref(), "start the thread", cause))?) })
    }

    /// The error that is holding the relay up, or that ended it.
    pub fn last_error(&self) -> Option<String> {
        match self.shared.queue.engine.context.check_process() {
            Ok(()) => self.shared.last_error.lock().clone(),
            Err(forked) => Some(forked.to_string()),
        }
    }

    /// Stops after the message that is being sent. The rest stay in the outbox.
    ///
    /// # Errors
    ///
    /// The store's error, if one ended the relay early.
    ///
    /// # Panics
    ///
    /// If `send` panicked.
    pub fn stop(mut self) -> Result<()> {
        self.join().unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn join(&mut self) -> std::thread::Result<Result<()>> {
        if let Err(forked) = self.shared.queue.engine.context.check_process() {
            // A forked child has no such thread to wake, join or detach.
            std::mem::forget(self.thread.take());
            return Ok(Err(forked));
        }
        self.shared.stop.store(true, Ordering::SeqCst);
        self.shared.queue.wake_readers();
        self.thread.take().map_or(Ok(Ok(())), JoinHandle::join)
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay").field("last_error", &self.last_error()).finish_non_exhaustive()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

impl Shared {
    fn run<E: Display>(&self, mut send: impl FnMut(&OutboxMessage) -> Result<(), E>) -> Result<()> {
        let mut delays = BACKOFF.build();
        loop {
            let woken = self.queue.listen();
            if self.is_stopping() {
                return Ok(());
            }
            let messages = block_on(self.queue.read(0, PAGE_MESSAGES, Wait::Block))?;
            let mut failure = None;
            let mut try_send = |message| send(message).map_err(|error| failure = Some(error.to_string())).is_ok();
            let sent = messages.iter().take_while(|message| !self.is_stopping() && try_send(message)).count();
            block_on(self.queue.remove(tombstones(&messages[..sent]), Wait::Block))?;
            self.last_error.lock().clone_from(&failure);
            if sent > 0 {
                delays = BACKOFF.build();
            }
            if let Some(_error) = failure {
                trace!(warn, id = %messages[sent].id, error = _error, "an outbox message could not be sent");
                self.pause(delays.next().expect("the delays never end"));
            } else if messages.is_empty() {
                woken.wait();
            }
        }
    }

    fn pause(&self, time: Duration) {
        let until = std::time::Instant::now() + time;
        loop {
            let woken = self.queue.listen();
            if self.is_stopping() || woken.wait_deadline(until).is_none() || std::time::Instant::now() >= until {
                return;
            }
        }
    }

    fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::SeqCst)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use crate::{Key, Result, Store};

    #[test]
    fn a_panic_in_send_shows_as_the_last_error() -> Result<()> {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&dir)?;
        let _ = store.process(Key::new("order-42")?, None, |work| Ok(work.send("topic", "").map(|_| "")?))?;
        let (relay, started) = (store.outbox().relay(|_| -> Result<()> { panic!("a bug") })?, Instant::now());
        while relay.last_error().is_none() {
            assert!(started.elapsed() < Duration::from_secs(60), "the relay ended in silence");
            std::thread::yield_now();
        }
        assert_eq!(store.outbox().read(2)?.len(), 1);
        Ok(())
    }
}
