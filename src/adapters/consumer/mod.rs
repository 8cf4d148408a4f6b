//! The receiver loop: from any broker to a deduplicated handler.

mod backoff;
mod broker;
mod compare;
mod error;
mod key_from;
mod message;
mod panics;
mod reason;
mod room;
mod run;
mod settle;

use std::error::Error;
use std::fmt;
use std::sync::Arc;

pub use self::backoff::Backoff;
pub use self::broker::Broker;
pub use self::compare::Compare;
pub use self::error::{BrokerError, ConsumerError};
pub use self::key_from::KeyFrom;
pub use self::message::{KEY_HEADER, Message};
#[cfg(feature = "kafka")]
pub(super) use self::panics::catching_panics;
pub use self::reason::{REASON_HEADER, Reason};
pub use self::room::Room;
use crate::{Outcome, Store};

type OnOutcome = dyn Fn(&dyn Message, &Outcome) + Send + Sync;
type OnDeadLetter = dyn Fn(&dyn Message, &Reason) -> Result<(), Box<dyn Error + Send + Sync>> + Send + Sync;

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
pub struct Consumer {
    store: Store,
    key_from: KeyFrom,
    compare: Compare,
    backoff: Backoff,
    batch_size: usize,
    relays_outbox: bool,
    on_outcome: Option<Arc<OnOutcome>>,
    on_dead_letter: Option<Arc<OnDeadLetter>>,
}

impl Consumer {
    /// A consumer that remembers in `store` the keys that `key_from` finds.
    pub fn new(store: &Store, key_from: KeyFrom) -> Self {
        Self {
            store: store.clone(),
            key_from,
            compare: Compare::default(),
            backoff: Backoff::default(),
            batch_size: 1000,
            relays_outbox: true,
            on_outcome: None,
            on_dead_letter: None,
        }
    }

    /// How to tell a repeat from a key that was reused.
    pub fn compare(self, compare: Compare) -> Self {
        Self { compare, ..self }
    }

    /// How long a message waits before it is tried again.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    /// The most messages to claim at once: 1,000 by default, at least 1 and at most 65,536. A crash
    /// leaves that many in doubt. A batch also ends at 16 MiB of payloads, and the consumer never
    /// waits for one to fill.
    pub fn batch_size(self, messages: usize) -> Self {
        Self { batch_size: messages.clamp(1, 1 << 16), ..self }
    }

    /// Leaves the outbox to another reader. By default the consumer publishes it to its broker.
    pub fn without_relay(self) -> Self {
        Self { relays_outbox: false, ..self }
    }

    /// Calls `observe` for each message that has a key, once its outcome is durable and before the
    /// broker is told. This is the place to log a failure, or to reply with a stored result.
    pub fn on_outcome(self, observe: impl Fn(&dyn Message, &Outcome) + Send + Sync + 'static) -> Self {
        Self { on_outcome: Some(Arc::new(observe)), ..self }
    }

    /// Gives dead letters to `keep` instead of the broker's destination. A message is acknowledged
    /// if it returns `Ok`; an error stops the consumer.
    pub fn on_dead_letter(
        self,
        keep: impl Fn(&dyn Message, &Reason) -> Result<(), Box<dyn Error + Send + Sync>> + Send + Sync + 'static,
    ) -> Self {
        Self { on_dead_letter: Some(Arc::new(keep)), ..self }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("key_from", &self.key_from).finish_non_exhaustive()
    }
}
