//! A thread that feeds the outbox to a closure.

use std::cell::RefCell;
use std::fmt::{self, Display};
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use super::lanes::Order;
use super::pump::{MAX_BATCH_MESSAGES, Pump, Sent};
use crate::engine::{Wait, block_on};
use crate::error::{Error, Result};
use crate::receiver::outbox::{Outbox, OutboxMessage};

/// A running relay. See [`Outbox::relay`](crate::Outbox::relay). It keeps its store open, and stops when it is dropped.
#[must_use = "dropping a relay stops it"]
pub struct Relay {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<()>>>,
}

struct Shared {
    outbox: Outbox,
    stop: AtomicBool,
    last_error: Mutex<Option<String>>,
}

impl Relay {
    pub(in crate::receiver::outbox) fn start<E: Display>(
        outbox: Outbox,
        send: impl FnMut(&OutboxMessage) -> Result<(), E> + Send + 'static,
    ) -> Result<Self> {
        outbox.engine.context.check_writable()?;
        let shared = Arc::new(Shared { outbox, stop: AtomicBool::new(false), last_error: Mutex::new(None) });
        let (name, own) = ("firstseen-relay", Arc::clone(&shared));
        let run = move || {
            catch_unwind(AssertUnwindSafe(|| own.run(send))).unwrap_or_else(|panic| {
                *own.last_error.lock() = Some("the relay has ended: sending a message panicked".to_owned());
                resume_unwind(panic)
            })
        };
        let thread = std::thread::Builder::new().name(name.to_owned()).spawn(run);
        Ok(Self { shared, thread: Some(thread.map_err(|cause| Error::io(name.as_ref(), "start the thread", cause))?) })
    }

    /// The error that is holding the relay up, or that ended it.
    pub fn last_error(&self) -> Option<String> {
        match self.shared.outbox.engine.context.check_process() {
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
        if let Err(forked) = self.shared.outbox.engine.context.check_process() {
            // A forked child has no such thread to wake, join or detach.
            std::mem::forget(self.thread.take());
            return Ok(Err(forked));
        }
        self.shared.stop.store(true, Ordering::SeqCst);
        self.shared.outbox.queue.wake_readers();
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
    fn run<E: Display>(&self, send: impl FnMut(&OutboxMessage) -> Result<(), E>) -> Result<()> {
        let send = RefCell::new(send);
        let send_each = async |messages: &[OutboxMessage]| {
            let mut error = None;
            let mut try_send = |message| send.borrow_mut()(message).map_err(|it| error = Some(it.to_string())).is_ok();
            let count = messages.iter().take_while(|message| !self.is_stopping() && try_send(message)).count();
            Sent { count, error }
        };
        // It needs no waker, since stopping also wakes the outbox's readers.
        let stopped = poll_fn(|_| if self.is_stopping() { Poll::Ready(()) } else { Poll::Pending });
        let pump = Pump {
            queue: &self.outbox.queue,
            order: Order::Total,
            max_batch: MAX_BATCH_MESSAGES,
            grace: Duration::ZERO,
            wait: Wait::Block,
            last_error: &self.last_error,
        };
        block_on(pump.run(stopped, send_each))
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
