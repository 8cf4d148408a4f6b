//! Running one partition's handlers, on its owner's thread. Nothing that they write is applied until Kafka has committed it.

use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::task::{Context, Poll};
use std::thread;

use futures_timer::Delay;
use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::changelog::is_damage;
use super::message::KafkaMessage;
use super::threads::TICK;
use crate::adapters::BrokerError;
use crate::adapters::consumer::{Delivery, Handling, Shutdown, Stopwatch};
use crate::receiver::claims::dispatch::{Dispatcher, Finished, Handler, Load, Tasks};
use crate::{Error, Failure, OutboxMessage, Work};

/// No handler starts while this much waits to be sent.
const MAX_SENT_BYTES: usize = 64 << 20;

/// A record, and what its handler's last run has sent.
pub(super) struct Consumed {
    pub record: KafkaMessage,
    pub sent: Vec<OutboxMessage>,
}

pub(super) type Held = Delivery<Consumed>;

/// Calls the user's handler, and keeps count of what the calls mean for the next commit.
pub(super) struct Calls<'a> {
    handling: &'a Handling,
    shutdown: &'a Shutdown,
    timer: Stopwatch,
    sent_bytes: Cell<usize>,
    highest_token: Cell<u64>,
    /// The store's damage, if a handler has met any.
    damage: OnceCell<Error>,
}

impl<'a> Calls<'a> {
    pub fn new(handling: &'a Handling, shutdown: &'a Shutdown, timer: Stopwatch) -> Self {
        let (sent_bytes, highest_token) = (Cell::new(0), Cell::new(0));
        Self { handling, shutdown, timer, sent_bytes, highest_token, damage: OnceCell::new() }
    }

    pub fn of<'c, F>(&'c self, handler: &'c F) -> Counted<'c, F> {
        Counted { calls: self, handler }
    }

    async fn call<R>(
        &self,
        Consumed { record, sent }: &mut Consumed,
        work: &mut Work,
        handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
    ) -> Result<R, Failure> {
        self.highest_token.set(self.highest_token.get().max(work.token()));
        let mut result = self.handling.call(self.shutdown, &self.timer, async { handler(record, work).await }).await;
        // Only this partition's messages change its state, so waiting cannot cure a stale `expect`.
        // It must count as an attempt.
        if keeps_writes(&result)
            && let Err(conflict) = work.check_expectations()
        {
            result = Err(conflict.into());
        }
        let cause = result.as_ref().err().and_then(Failure::cause);
        if let Some(damage) = cause.and_then(|cause| cause.downcast_ref()).filter(|error| is_damage(error)) {
            self.damage.get_or_init(|| damage.clone());
        }
        let bytes_before = work.state().encoded_bytes();
        *sent = if keeps_writes(&result) { work.take_sent() } else { Vec::new() };
        self.sent_bytes.set(self.sent_bytes.get() + if sent.is_empty() { 0 } else { bytes_before });
        result
    }

    fn may_start(&self) -> bool {
        !self.shutdown.is_requested() && self.sent_bytes.get() < MAX_SENT_BYTES && self.damage.get().is_none()
    }
}

/// The user's handler, called through [`Calls`].
pub(super) struct Counted<'a, F> {
    calls: &'a Calls<'a>,
    handler: &'a F,
}

impl<R: AsRef<[u8]>, F: AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>> Handler<Held> for Counted<'_, F> {
    type Output = R;

    async fn call(&self, held: &mut Held, work: &mut Work) -> Result<R, Failure> {
        self.calls.call(&mut held.message, work, self.handler).await
    }
}

fn keeps_writes<R>(result: &Result<R, Failure>) -> bool {
    result.as_ref().err().is_none_or(Failure::keeps_writes)
}

pub(super) struct Driver<'a, T: Tasks<Held>> {
    pub dispatcher: Dispatcher<Held, T>,
    calls: &'a Calls<'a>,
    /// The caller's, on which handlers may use timers and I/O.
    runtime: &'a Handle,
}

impl<'a, T: Tasks<Held>> Driver<'a, T> {
    pub fn new(dispatcher: Dispatcher<Held, T>, calls: &'a Calls<'a>, runtime: &'a Handle) -> Self {
        Self { dispatcher, calls, runtime }
    }

    /// Claims the messages that were added and the retries that are due. The store needs no sync for that.
    pub fn claim(&mut self) -> crate::Result<()> {
        self.runtime.block_on(self.dispatcher.claim()).map(drop)
    }

    /// Runs the handlers until a commit or a retry is due, or `wants_more` says so. If they are all waiting, it also
    /// returns after a [`TICK`].
    pub fn run(&mut self, wants_more: impl Fn(Load) -> bool) {
        let mut tick = None;
        self.run_until(true, |dispatcher, context| {
            let load = dispatcher.load();
            if wants_more(load) || dispatcher.poll_due(context).is_ready() {
                return Poll::Ready(());
            }
            // The batch is about to end, or its commit to fall due.
            if load.finished > 0 {
                return Poll::Pending;
            }
            tick.get_or_insert_with(|| Delay::new(TICK)).poll_unpin(context)
        });
    }

    /// Makes a call that blocks. If there are handlers to run meanwhile, it is made on another thread.
    pub fn run_during<O: Send>(&mut self, call: impl FnOnce() -> O + Send) -> Result<O, BrokerError> {
        let (Load { ready, running, .. }, may_start) = (self.dispatcher.load(), !self.dispatcher.is_serial());
        if running == 0 && (ready == 0 || !may_start) {
            return Ok(call());
        }
        thread::scope(|scope| {
            let (is_running, mut has_ended) = oneshot::channel::<()>();
            let thread = thread::Builder::new().spawn_scoped(scope, move || (call(), is_running).0);
            let thread = thread.map_err(|cause| BrokerError::new("start a thread", cause))?;
            self.run_until(may_start, |_, context| has_ended.poll_unpin(context).map(drop));
            Ok(thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }

    /// The finished messages, and the highest token that a handler has been given.
    pub fn take_finished(&mut self) -> crate::Result<(Finished<Held>, u64)> {
        self.calls.damage.get().map_or(Ok(()), |damage| Err(damage.clone()))?;
        self.calls.sent_bytes.set(0);
        Ok((self.dispatcher.take_finished()?, self.calls.highest_token.get()))
    }

    fn run_until(
        &mut self,
        may_start: bool,
        mut event: impl FnMut(&mut Dispatcher<Held, T>, &mut Context<'_>) -> Poll<()>,
    ) {
        self.runtime.block_on(poll_fn(|context| {
            self.dispatcher.poll(context, |_| may_start && self.calls.may_start());
            event(&mut self.dispatcher, context)
        }));
    }
}
