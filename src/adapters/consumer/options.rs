//! [`Consumer`] and its options.

use std::error::Error;
use std::fmt;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::handler::{Exclusive, Shared};
use super::monitor::MonitorSource;
use super::session::{self, Settings};
use super::{Backoff, Broker, Compare, ConsumerError, Handling, KeyFrom, Message, Readiness, Reason};
use crate::{Failure, Outcome, Store, Work};

const DEFAULT_BATCH_SIZE: usize = 1000;

/// Takes batches from a [`Broker`], runs a handler once for each key, and acknowledges a message
/// only when its commit is durable.
///
/// ```
/// use firstseen::Store;
/// use firstseen::adapters::{Broker, Consumer, ConsumerError, KeyFrom, Message};
///
/// async fn consume(store: &Store, broker: impl Broker, shutdown: impl Future) -> Result<(), ConsumerError> {
///     let consumer = Consumer::new(store, KeyFrom::idempotency_header());
///     consumer.run(broker, shutdown, async |message, work| {
///         work.state().put("last order", message.payload())?;
///         work.send("receipts", message.payload())?;
///         Ok("accepted")
///     }).await
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Consumer<Mode = Serial>(Settings, PhantomData<Mode>);

/// The mode of a [`Consumer`] that runs one handler at a time. Its handler may change what it has captured.
#[derive(Clone, Copy, Debug)]
pub enum Serial {}

/// The mode of a [`Consumer`] that has been given a [`concurrency`](Consumer::concurrency).
#[derive(Clone, Copy, Debug)]
pub enum Concurrent {}

impl Consumer {
    /// A consumer that remembers in `store` the keys that `key_from` finds.
    pub fn new(store: &Store, key_from: KeyFrom) -> Self {
        Self(
            Settings {
                store: store.clone(),
                handling: Handling::new(key_from, DEFAULT_BATCH_SIZE),
                readiness: Readiness::new(),
                monitor: MonitorSource::new("default"),
                relays_outbox: true,
                on_outcome: None,
                on_dead_letter: None,
            },
            PhantomData,
        )
    }

    /// Handles messages one at a time until `shutdown` is ready.
    ///
    /// The handler's result is stored for repeats, and committed with all that it wrote to its
    /// [`Work`]. If it fails or panics, the message is tried again later.
    ///
    /// At shutdown a running handler has the [`grace`](Self::grace) period to finish. Finished messages
    /// are committed and acknowledged, and the rest go back to the broker. Dropping the future loses
    /// nothing either, but counts a failed attempt for the message that is being handled.
    ///
    /// # Errors
    ///
    /// If the store or the broker fails, the broker does not answer within the grace period, or a
    /// message needs a dead-letter destination and there is none.
    pub async fn run<B: Broker, R: AsRef<[u8]>>(
        &self,
        broker: B,
        shutdown: impl Future,
        handler: impl AsyncFnMut(&B::Message, &mut Work) -> Result<R, Failure>,
    ) -> Result<(), ConsumerError> {
        session::run(&self.0, broker, pin!(shutdown), Exclusive::new(handler)).await
    }
}

impl Consumer<Concurrent> {
    /// Like the `run` of a consumer without [`concurrency`](Self::concurrency), but several calls of the handler overlap.
    /// Dropping the future leaves the running messages in doubt.
    ///
    /// # Errors
    ///
    /// The same. Running handlers have the [`grace`](Self::grace) period to finish first.
    pub async fn run<B: Broker, R: AsRef<[u8]>>(
        &self,
        broker: B,
        shutdown: impl Future,
        handler: impl AsyncFn(&B::Message, &mut Work) -> Result<R, Failure>,
    ) -> Result<(), ConsumerError> {
        session::run(&self.0, broker, pin!(shutdown), Shared(handler)).await
    }
}

impl<Mode> Consumer<Mode> {
    /// The most handlers that run at once: 1 by default, and at most 16,384.
    ///
    /// They all run on the task that polls `run`, so this helps handlers that wait, and not those that
    /// compute. The messages of one [group](Self::group_by) still run one at a time, in order. Let the broker leave
    /// several times this many messages unacknowledged.
    pub fn concurrency(mut self, handlers: usize) -> Consumer<Concurrent> {
        self.0.handling.set_concurrency(handlers);
        Consumer(self.0, PhantomData)
    }

    /// Handles messages that have the same value here, such as an account, one at a time and in the order in which they
    /// arrive. One that fails waits for its retry in this process, and holds up its own group alone.
    ///
    /// A message that has no such value is ordered by the broker's [group](Broker::group) or
    /// [ordering key](Broker::ordering_key), if there is one.
    pub fn group_by(mut self, group: KeyFrom) -> Self {
        self.0.handling.set_group_by(group);
        self
    }

    /// How to tell a repeat from a key that was reused.
    pub fn compare(mut self, compare: Compare) -> Self {
        self.0.handling.compare = compare;
        self
    }

    /// How long a message waits before it is tried again.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.0.handling.backoff = backoff;
        self
    }

    /// The most messages to claim at once: 1,000 by default, at least 1 and at most 65,536. A crash
    /// leaves that many in doubt. A batch also ends at 16 MiB of payloads, and the consumer never
    /// waits for one to fill.
    pub fn batch_size(mut self, messages: usize) -> Self {
        self.0.handling.set_batch_size(messages);
        self
    }

    /// How long a running handler may continue after shutdown is requested: 20 seconds by default.
    /// It is then cancelled, which leaves its key in doubt and counts no attempt. Waits on the broker
    /// end at most 2 seconds later.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.0.handling.grace = grace;
        self
    }

    /// Cancels a handler that has run for this long. That counts as a failed attempt and leaves the
    /// key in doubt. By default there is no limit.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.0.handling.handler_timeout = Some(timeout);
        self
    }

    /// The `consumer` label of its metrics, `default` unless set. Name the consumers that share a store.
    pub fn name(mut self, name: &str) -> Self {
        self.0.monitor = MonitorSource::new(name);
        self
    }

    /// Leaves the outbox to another reader. By default the consumer publishes it to its broker.
    pub fn without_relay(mut self) -> Self {
        self.0.relays_outbox = false;
        self
    }

    /// Calls `observe` for each message that has a key, once its outcome is durable and before the
    /// broker is told. This is the place to log a failure, or to reply with a stored result.
    pub fn on_outcome(mut self, observe: impl Fn(&dyn Message, &Outcome) + Send + Sync + 'static) -> Self {
        self.0.on_outcome = Some(Arc::new(observe));
        self
    }

    /// Gives dead letters to `keep` instead of the broker's destination. A message is acknowledged
    /// if it returns `Ok`; an error stops the consumer.
    pub fn on_dead_letter(
        mut self,
        keep: impl Fn(&dyn Message, &Reason) -> Result<(), Box<dyn Error + Send + Sync>> + Send + Sync + 'static,
    ) -> Self {
        self.0.on_dead_letter = Some(Arc::new(keep));
        self
    }

    /// A handle for a readiness probe.
    pub fn readiness(&self) -> Readiness {
        self.0.readiness.clone()
    }
}

impl<Mode> fmt::Debug for Consumer<Mode> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("key_from", &self.0.handling.key_from).finish_non_exhaustive()
    }
}
