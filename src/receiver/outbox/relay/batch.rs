//! The async relay.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::lanes::Order;
use super::pump::{MAX_BATCH_MESSAGES, Pump, Sent};
use crate::engine::Wait;
use crate::error::Result;
use crate::receiver::outbox::{Outbox, OutboxMessage};

/// Sends the outbox in batches, on any async runtime. Each topic stays in order, and none waits for another.
///
/// ```
/// use firstseen::{BatchRelay, OutboxMessage};
///
/// async fn publish(topic: &str, messages: &[OutboxMessage]) -> std::io::Result<()> {
///     // Return once the broker has them all.
///     Ok(())
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let dir = tempfile::tempdir()?;
/// # let (store, shutdown) = (firstseen::Store::open(&dir)?, async {});
/// let relay = BatchRelay::new(&store.outbox());
/// let task = tokio::spawn(relay.run(shutdown, async |batch| publish(&batch[0].topic, batch).await));
/// task.await??;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct BatchRelay {
    outbox: Outbox,
    batch_size: usize,
    grace: Duration,
    last_error: Arc<Mutex<Option<String>>>,
}

impl BatchRelay {
    /// A relay for this outbox, which must have no other reader while it runs.
    pub fn new(outbox: &Outbox) -> Self {
        let (batch_size, grace) = (MAX_BATCH_MESSAGES, Duration::from_secs(5));
        Self { outbox: outbox.clone(), batch_size, grace, last_error: Arc::default() }
    }

    /// The most messages in a batch, from 1 to the default of 1,024. A batch also ends once it has 4 MiB.
    pub fn batch_size(self, messages: usize) -> Self {
        Self { batch_size: messages.clamp(1, MAX_BATCH_MESSAGES), ..self }
    }

    /// How long it may go on sending after the shutdown: 5 seconds by default.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// The latest error that is holding a topic up, or the one that ended the run. Clones share it.
    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }

    /// Passes batches to `send`, and acknowledges those for which it returns `Ok`.
    ///
    /// A batch is the oldest messages of one topic, and is never empty. Each topic has one under way at a time, and up
    /// to 1,024 topics are served at once. After an error, the topic's first message is tried again alone: after 10 ms
    /// at first, and about 30 s at most. Its batches then grow back. To give up on a message, have `send` put it aside
    /// and return `Ok`.
    ///
    /// Once `shutdown` is ready, it sends what is left, without retries, for the [`grace`](Self::grace) period at most.
    /// Dropping the future stops it at once. Either way, unacknowledged messages stay in the outbox.
    ///
    /// To spawn the future, write `send` as an `async move` closure: the compiler cannot prove one that borrows `Send`.
    ///
    /// # Errors
    ///
    /// If the store is read-only, is damaged or has failed.
    pub async fn run<E: Display>(
        self,
        shutdown: impl Future,
        send: impl AsyncFn(&[OutboxMessage]) -> Result<(), E>,
    ) -> Result<()> {
        let Self { outbox, batch_size, grace, last_error } = &self;
        let (queue, order) = (&outbox.queue, Order::ByTopic);
        let pump = Pump { queue, order, max_batch: *batch_size, grace: *grace, wait: Wait::Yield, last_error };
        let send = async move |messages: &[OutboxMessage]| match send(messages).await {
            Ok(()) => Sent { count: messages.len(), error: None },
            Err(error) => Sent { count: 0, error: Some(error.to_string()) },
        };
        pump.run(shutdown, send).await
    }
}

impl fmt::Debug for BatchRelay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchRelay").field("last_error", &self.last_error()).finish_non_exhaustive()
    }
}
