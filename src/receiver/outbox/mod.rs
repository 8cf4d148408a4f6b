//! Messages that were committed with a completion and wait to be sent.

mod depth;
mod gaps;
#[cfg(feature = "metrics")]
mod gauges;
mod headers;
mod message;
mod outgoing;
mod queue;
mod relay;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

pub use message::OutboxMessage;
pub(super) use message::{Content, EncodedMessage};
pub use outgoing::Outgoing;
pub use relay::{BatchRelay, Relay};

use self::queue::Queue;
use super::engine_handle::EngineHandle;
use crate::engine::{Wait, block_on};
use crate::error::Result;

/// The messages that handlers have queued with [`Work::send`](crate::Work::send).
///
/// A message stays until it is acknowledged, so it is sent at least once. Use one reader at a
/// time, since two would both get it. Calls fail if a segment is damaged or the log cannot be written.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let store = firstseen::Store::open(&dir)?;
/// # let publish = |_: &firstseen::OutboxMessage| ();
/// let outbox = store.outbox();
/// let messages = outbox.read(100)?;
/// messages.iter().for_each(publish);
/// outbox.acknowledge(&messages)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Outbox {
    queue: Arc<Queue>,
    engine: EngineHandle,
}

impl Outbox {
    pub(super) fn new(engine: &EngineHandle) -> Self {
        Self { queue: Arc::new(Queue::new(engine.shared())), engine: engine.clone() }
    }

    /// How many messages wait, including any whose commit is still being synced. It waits for no sync.
    ///
    /// The first call after an opening or an import counts them from the segments' directories, and later calls take
    /// constant time.
    pub fn len(&self) -> Result<u64> {
        self.queue.len()
    }

    /// Whether [`Self::len`] is 0.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// The oldest unacknowledged messages, `limit` at most, in the order of their commits.
    pub fn read(&self, limit: usize) -> Result<Vec<OutboxMessage>> {
        self.read_from(0, limit)
    }

    /// Like [`Self::read`], but only messages whose sequence number is at least `sequence`.
    pub fn read_from(&self, sequence: u64, limit: usize) -> Result<Vec<OutboxMessage>> {
        block_on(self.queue.read(sequence, limit, Wait::Block))
    }

    /// [`Self::read`], without blocking.
    pub async fn read_async(&self, limit: usize) -> Result<Vec<OutboxMessage>> {
        self.queue.read(0, limit, Wait::Yield).await
    }

    /// Removes messages that have been sent, in any order, with one sync.
    pub fn acknowledge<'a>(&self, messages: impl IntoIterator<Item = &'a OutboxMessage>) -> Result<()> {
        block_on(self.queue.remove(sequences(messages), Wait::Block))
    }

    /// [`Self::acknowledge`], without blocking.
    pub fn acknowledge_async<'a>(
        &self,
        messages: impl IntoIterator<Item = &'a OutboxMessage>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.queue.remove(sequences(messages), Wait::Yield)
    }

    /// Starts a thread that passes each message to `send`, in order, and then acknowledges it.
    ///
    /// A message that fails is tried again, after 10 ms at first and about 30 s at most, and those
    /// behind it wait. To give up on one, have `send` put it aside and return `Ok`. For async code, and for topics
    /// that must not wait for each other, there is [`BatchRelay`].
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let store = firstseen::Store::open(&dir)?;
    /// # fn post(_: &str, _: firstseen::Key, _: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// let relay = store.outbox().relay(|message| post(&message.topic, message.id, &message.payload))?;
    /// // Handle messages, and at shutdown:
    /// relay.stop()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the store is read-only or has failed, or the thread cannot be started.
    pub fn relay<E: Display>(
        &self,
        send: impl FnMut(&OutboxMessage) -> Result<(), E> + Send + 'static,
    ) -> Result<Relay> {
        Relay::start(self.clone(), send)
    }

    /// A job for each maintenance pass, which reports the outbox's metrics and says how soon it wants to run again.
    pub(super) fn reporter(&self) -> impl Fn() -> Duration + Send + use<> {
        #[cfg(feature = "metrics")]
        let gauges = parking_lot::Mutex::new(gauges::Gauges::new(&self.queue));
        move || {
            #[cfg(feature = "metrics")]
            return gauges.lock().refresh();
            #[cfg(not(feature = "metrics"))]
            Duration::MAX
        }
    }

    /// To be called in the transaction that imports messages or acknowledgements, with the persistent space locked.
    pub(super) fn note_import(&self) {
        self.queue.depth.note_import();
    }

    /// To be called after a commit that numbered its messages itself.
    #[inline]
    pub(super) fn note_appended(&self) {
        self.queue.wake_readers();
    }

    /// To be called after a commit of messages that were numbered earlier, by a staged batch or another store.
    /// They may lie among messages that have been sent.
    pub(super) fn note_inserted(&self, first_sequence: u64) {
        self.queue.rescan_from(first_sequence);
        self.queue.wake_readers();
    }
}

fn sequences<'a>(messages: impl IntoIterator<Item = &'a OutboxMessage>) -> Vec<u64> {
    messages.into_iter().map(|message| message.sequence).collect()
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").finish_non_exhaustive()
    }
}
