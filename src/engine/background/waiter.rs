//! Waiting for a sync, for room in the log or for a key, by blocking or by awaiting.
//!
//! An operation is written once, as an `async fn` that takes a [`Wait`]. With [`Wait::Block`] it never
//! yields, and [`block_on`] runs it. With [`Wait::Yield`] a thread of the store's own does the blocking on
//! its behalf, so no async runtime is needed and none is held up.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener, Listener};

use super::pool::spawn;
use crate::engine::context;
use crate::engine::write::{Halt, RoomRequest, Writer};
use crate::error::{Error, Result};
use crate::log::{Log, Lsn};
use crate::sync::{AtomicBool, AtomicU64, Condvar, Mutex, MutexGuard, Ordering, thread};

/// A longer wait for a key is cut into pieces, so that its deadline can be represented.
const MAX_KEY_WAIT: Duration = Duration::from_secs(3600);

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

pub(crate) struct Waiter {
    shared: Arc<Shared>,
    /// The thread starts with the first async caller that has to wait.
    is_started: AtomicBool,
    thread: Mutex<Option<thread::JoinHandle<()>>>,
    next_timer: AtomicU64,
}

struct Shared {
    context: Arc<context::Context>,
    log: Arc<Log>,
    writer: Arc<Writer>,
    requests: Mutex<Requests>,
    request_added: Condvar,
    /// Fires after each attempt to make room.
    room_made: Event,
    /// Why the last attempt failed, if it did.
    room_error: Mutex<Option<Error>>,
}

/// What the thread has been asked to do.
#[derive(Default)]
struct Requests {
    sync: bool,
    room_bytes: Option<usize>,
    timers: BTreeMap<TimerKey, Waker>,
    stop: bool,
}

/// A deadline, and a serial number that tells equal ones apart.
type TimerKey = (Instant, u64);

/// Wakes a task at a deadline, unless it is dropped first.
struct Timer<'w> {
    shared: &'w Shared,
    key: TimerKey,
}

impl Waiter {
    pub(in crate::engine) fn new(context: &Arc<context::Context>, log: &Arc<Log>, writer: &Arc<Writer>) -> Self {
        let shared = Shared {
            context: Arc::clone(context),
            log: Arc::clone(log),
            writer: Arc::clone(writer),
            requests: Mutex::default(),
            request_added: Condvar::default(),
            room_made: Event::new(),
            room_error: Mutex::new(None),
        };
        Self {
            shared: Arc::new(shared),
            is_started: AtomicBool::new(false),
            thread: Mutex::new(None),
            next_timer: AtomicU64::new(0),
        }
    }

    /// [`Writer::run`], waiting as told.
    #[inline]
    pub async fn run<T>(&self, wait: Wait, mut transaction: impl FnMut() -> Result<T, Halt>) -> Result<T> {
        if wait == Wait::Block {
            return self.shared.writer.run(transaction);
        }
        let mut room = RoomRequest::default();
        loop {
            if let Some(result) = room.result_of(transaction()) {
                return result;
            }
            let room_made = self.shared.room_made.listen();
            self.start_thread()?;
            self.shared.request(|requests| requests.room_bytes = requests.room_bytes.max(Some(room.bytes())));
            self.unless_forked(room_made).await?;
            self.shared.room_error.lock().clone().map_or(Ok(()), Err)?;
        }
    }

    /// [`Writer::wait_durable`], waiting as told.
    #[inline]
    pub async fn wait_durable(&self, wait: Wait, lsn: Lsn) -> Result<()> {
        let Shared { writer, log, .. } = &*self.shared;
        if wait == Wait::Block || writer.is_durable(lsn) {
            return writer.wait_durable(lsn);
        }
        self.start_thread()?;
        let request_sync = || self.shared.request(|requests| requests.sync = true);
        self.unless_forked(poll_fn(|context| log.poll_durable(lsn, context.waker(), request_sync))).await?
    }

    /// Waits for a key or a state value to be released, for `time` at most. It may also return early.
    pub async fn wait_for_release(&self, wait: Wait, mut released: EventListener, time: Duration) -> Result<()> {
        let deadline = Instant::now() + time.min(MAX_KEY_WAIT);
        if wait == Wait::Block {
            released.wait_deadline(deadline);
            return Ok(());
        }
        self.start_thread()?;
        let timer = Timer { shared: &self.shared, key: (deadline, self.next_timer.fetch_add(1, Ordering::Relaxed)) };
        self.unless_forked(poll_fn(|context| match pin!(&mut released).poll(context) {
            Poll::Pending => timer.poll(context.waker()),
            ready => ready,
        }))
        .await
    }

    /// Fails a wait that a forked child has inherited, since the thread that would end it is the parent's.
    async fn unless_forked<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        let mut wait = pin!(wait);
        poll_fn(|context| {
            self.shared.context.check_process()?;
            wait.as_mut().poll(context).map(Ok)
        })
        .await
    }

    #[inline]
    fn start_thread(&self) -> Result<()> {
        self.shared.context.check_process()?;
        if !self.is_started.load(Ordering::Relaxed) {
            let mut thread = self.thread.lock();
            if thread.is_none() {
                let shared = Arc::clone(&self.shared);
                *thread = Some(spawn("firstseen-async", move || shared.serve())?);
            }
            self.is_started.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(in crate::engine) fn stop(&self) {
        self.shared.request(|requests| requests.stop = true);
        let thread = self.thread.lock().take();
        // Waking a task can drop it, and with it the store's last handle, on the waiting thread itself.
        if let Some(thread) = thread.filter(|it| it.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

/// Simulations do the thread's work by hand, so that they decide when each wait ends.
#[cfg(any(test, fuzzing))]
impl Waiter {
    /// To be called before the first async wait.
    pub fn start_no_thread(&self) {
        self.is_started.store(true, Ordering::Relaxed);
    }

    pub fn is_asked_for_room(&self) -> bool {
        self.shared.requests.lock().room_bytes.is_some()
    }

    /// Makes the room and the sync that have been asked for. False if there was nothing to do.
    pub fn serve_by_hand(&self) -> bool {
        self.shared.serve_once(&mut self.shared.requests.lock())
    }
}

impl Shared {
    fn request(&self, add: impl FnOnce(&mut Requests)) {
        add(&mut self.requests.lock());
        self.request_added.notify_one();
    }

    /// The thread's loop.
    fn serve(&self) {
        let mut requests = self.requests.lock();
        while !requests.stop {
            if !self.serve_once(&mut requests) {
                let next_deadline = requests.timers.first_key_value().map(|(key, _)| key.0);
                let sleep = next_deadline.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
                self.request_added.wait_for(&mut requests, sleep);
            }
        }
    }

    /// Does what has been asked so far, and says whether there was anything. A failure trips the latch, which the
    /// callers find when they wake.
    fn serve_once(&self, requests: &mut MutexGuard<'_, Requests>) -> bool {
        let (sync, room_bytes) = (std::mem::take(&mut requests.sync), requests.room_bytes.take());
        let due = requests.take_due_timers();
        if !sync && room_bytes.is_none() && due.is_empty() {
            return false;
        }
        let tasks_remain = MutexGuard::unlocked(requests, || {
            if let Some(bytes) = room_bytes {
                let made = self.context.contain_panic(|| self.writer.periods.make_room(bytes));
                *self.room_error.lock() = made.and_then(Result::err);
                self.room_made.notify(usize::MAX);
            }
            due.into_values().for_each(Waker::wake);
            // After a panic, one more round wakes the tasks.
            sync && self.context.contain_panic(|| self.log.serve_tasks()).unwrap_or(true)
        });
        requests.sync |= tasks_remain;
        true
    }
}

impl Requests {
    fn take_due_timers(&mut self) -> BTreeMap<TimerKey, Waker> {
        if self.timers.is_empty() {
            return BTreeMap::new();
        }
        let later = self.timers.split_off(&(Instant::now(), u64::MAX));
        std::mem::replace(&mut self.timers, later)
    }
}

impl Timer<'_> {
    fn poll(&self, waker: &Waker) -> Poll<()> {
        if Instant::now() >= self.key.0 {
            return Poll::Ready(());
        }
        let mut requests = self.shared.requests.lock();
        requests.timers.insert(self.key, waker.clone());
        if requests.timers.first_key_value().is_some_and(|(first, _)| *first == self.key) {
            self.shared.request_added.notify_one();
        }
        Poll::Pending
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        if self.shared.context.check_process().is_ok() {
            let waker = self.shared.requests.lock().timers.remove(&self.key);
            drop(waker);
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
        Change::put_persistent(&mut large, b"large", Some(&[&vec![7; 256 << 10]]));
        let mut keys = (0_u32..).map(|serial| Key::new(serial.to_string()).unwrap());
        for wait in [Wait::Block, Wait::Yield] {
            let mut attempts = 0;
            let commit = engine.waiter.run(wait, || {
                attempts += 1;
                assert!(attempts < 10, "the room that is made for it is always taken");
                // What other threads commit while this one gets ready.
                store.insert_batch(&keys.by_ref().take(3000).collect::<Vec<_>>())?;
                engine.writer.begin_persistent()?.commit(Commit::Changes(&large))
            });
            match wait {
                Wait::Block => block_on(commit).unwrap(),
                Wait::Yield => tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(commit).unwrap(),
            }
        }
    }
}
