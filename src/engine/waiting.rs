//! Waiting for a sync, for room in the log or for a hold to end, by blocking or by awaiting.
//!
//! An operation is written once, as an `async fn` that takes a [`Wait`]. With [`Wait::Block`] it
//! never yields, and [`block_on`] runs it. With [`Wait::Yield`] a thread of the store's own does the
//! blocking on its behalf, so no async runtime is needed and none is held up.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener, Listener};

use super::Engine;
use super::pool::spawn;
use super::txn::{Halt, Ticket};
use crate::error::Result;
use crate::sync::{AtomicBool, Condvar, Mutex, MutexGuard, Ordering, thread};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    Block,
    Yield,
}

/// Runs an operation that was given [`Wait::Block`].
#[inline]
pub(crate) fn block_on<T>(operation: impl Future<Output = T>) -> T {
    match pin!(operation).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("blocking operations never yield"),
    }
}

/// A transaction's result, or `None` if it must start again once there is room.
///
/// Other commits go on while a transaction starts again, and would each time take part of a log file
/// that is just large enough for it. So one that has lost its room asks for more.
#[inline]
fn ended<T>(attempt: Result<T, Halt>, room_to_ask: &mut usize) -> Option<Result<T>> {
    match attempt {
        Ok(value) => Some(Ok(value)),
        Err(Halt::Error(error)) => Some(Err(error)),
        Err(Halt::NeedsRoom(bytes)) => {
            *room_to_ask = (2 * *room_to_ask).clamp(bytes, 4 * bytes);
            None
        }
    }
}

/// The thread that blocks for async callers. It starts with the first of them.
#[derive(Default)]
pub(super) struct Delegate {
    started: AtomicBool,
    errands: Mutex<Errands>,
    errand_added: Condvar,
    /// Fires after each attempt to make room.
    room_event: Event,
    /// Fires when the earliest alarm is due. Sleepers with later ones set them again.
    alarm_event: Event,
}

#[derive(Default)]
struct Errands {
    sync: bool,
    room: Option<usize>,
    alarm: Option<Instant>,
    stop: bool,
    thread: Option<thread::JoinHandle<()>>,
}

impl Delegate {
    fn add(&self, errand: impl FnOnce(&mut Errands)) {
        errand(&mut self.errands.lock());
        self.errand_added.notify_one();
    }

    pub fn stop(&self) {
        let mut errands = self.errands.lock();
        errands.stop = true;
        let delegate = errands.thread.take();
        drop(errands);
        self.errand_added.notify_one();
        // Waking a task can drop it, and with it the last handle, on this very thread.
        if let Some(delegate) = delegate.filter(|it| it.thread().id() != thread::current().id()) {
            let _ = delegate.join();
        }
    }
}

impl Engine {
    /// Runs a transaction until the log has room for it.
    #[inline]
    pub fn retry<T>(&self, mut transaction: impl FnMut() -> Result<T, Halt>) -> Result<T> {
        let mut room = 0;
        loop {
            if let Some(result) = ended(transaction(), &mut room) {
                return result;
            }
            self.make_room(room)?;
        }
    }

    /// [`Self::retry`], waiting as told.
    #[inline]
    pub async fn run<T>(self: &Arc<Self>, wait: Wait, mut transaction: impl FnMut() -> Result<T, Halt>) -> Result<T> {
        if wait == Wait::Block {
            return self.retry(transaction);
        }
        let mut room = 0;
        loop {
            if let Some(result) = ended(transaction(), &mut room) {
                return result;
            }
            let room_made = self.delegate.room_event.listen();
            self.start_delegate()?;
            self.delegate.add(|errands| errands.room = errands.room.max(Some(room)));
            room_made.await;
        }
    }

    /// Returns once an answer that rests on the ticket may be given.
    #[inline]
    pub fn redeem_blocking(&self, ticket: Ticket) -> Result<()> {
        if self.is_redeemed(ticket) { Ok(()) } else { self.log.sync_through(ticket.0) }
    }

    /// [`Self::redeem_blocking`], waiting as told.
    #[inline]
    pub async fn redeem(self: &Arc<Self>, wait: Wait, ticket: Ticket) -> Result<()> {
        if wait == Wait::Block {
            return self.redeem_blocking(ticket);
        }
        if self.is_redeemed(ticket) {
            return Ok(());
        }
        self.start_delegate()?;
        let ask = || self.delegate.add(|errands| errands.sync = true);
        std::future::poll_fn(|context| self.log.poll_durable(ticket.0, context.waker(), ask)).await
    }

    #[inline]
    fn is_redeemed(&self, ticket: Ticket) -> bool {
        !self.settings.sync_commits || self.log.is_durable(ticket.0)
    }

    /// Waits for an event, for `time` at most. It may also return early for no reason.
    pub async fn await_event(self: &Arc<Self>, wait: Wait, mut event: EventListener, time: Duration) -> Result<()> {
        let time = time.min(Duration::from_secs(3600));
        if wait == Wait::Block {
            event.wait_timeout(time);
            return Ok(());
        }
        let (mut alarm, due) = (self.delegate.alarm_event.listen(), Instant::now() + time);
        self.start_delegate()?;
        self.delegate.add(|errands| errands.alarm = Some(errands.alarm.map_or(due, |set| set.min(due))));
        std::future::poll_fn(|context| match pin!(&mut event).poll(context) {
            Poll::Pending => pin!(&mut alarm).poll(context),
            ready => ready,
        })
        .await;
        Ok(())
    }

    #[inline]
    fn start_delegate(self: &Arc<Self>) -> Result<()> {
        if !self.delegate.started.load(Ordering::Relaxed) {
            let mut errands = self.delegate.errands.lock();
            if errands.thread.is_none() {
                let engine = Arc::clone(self);
                errands.thread = Some(spawn("firstseen-async", move || engine.run_errands())?);
            }
            self.delegate.started.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// A failure trips the latch, which the callers find when they wake.
    fn run_errands(&self) {
        let Delegate { errands, errand_added, room_event, alarm_event, .. } = &self.delegate;
        let mut errands = errands.lock();
        while !errands.stop {
            let (sync, room) = (std::mem::take(&mut errands.sync), errands.room.take());
            let alarm = errands.alarm.take_if(|due| *due <= Instant::now());
            if !sync && room.is_none() && alarm.is_none() {
                let sleep = errands.alarm.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
                errand_added.wait_for(&mut errands, sleep);
                continue;
            }
            let tasks_remain = MutexGuard::unlocked(&mut errands, || {
                if let Some(bytes) = room {
                    let _ = self.make_room(bytes);
                    room_event.notify(usize::MAX);
                }
                if alarm.is_some() {
                    alarm_event.notify(usize::MAX);
                }
                sync && self.log.serve_tasks()
            });
            errands.sync |= tasks_remain;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Wait, block_on};
    use crate::commit::{Change, Commit};
    use crate::{Key, Store};

    #[test]
    fn a_large_commit_is_not_starved_by_small_ones() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::builder().memory_budget(1 << 20).open(&dir).unwrap();
        let (engine, mut large) = (&store.0.engine, Vec::new());
        Change::put_kept(&mut large, b"large", Some(&[&vec![7; 256 << 10]]));
        let mut keys = (0_u32..).map(|serial| Key::new(serial.to_string()).unwrap());
        for wait in [Wait::Block, Wait::Yield] {
            let mut attempts = 0;
            let commit = engine.run(wait, || {
                attempts += 1;
                assert!(attempts < 10, "the room that is made for it is always taken");
                // What other threads commit while this one gets ready.
                store.insert_batch(&keys.by_ref().take(3000).collect::<Vec<_>>())?;
                engine.lock_kept().commit(Commit::Changes(&large))
            });
            match wait {
                Wait::Block => block_on(commit).unwrap(),
                Wait::Yield => tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(commit).unwrap(),
            }
        }
    }
}
