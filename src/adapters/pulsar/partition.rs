//! The task that owns the client's consumer of one partition.
//!
//! The client handles a consumer's deliveries and requests in one queue, and stops at a delivery for which
//! its buffer has no room. So an acknowledgement goes out only after the messages that were fetched before
//! it have been taken, and any request must be made while the buffer has room.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use pulsar::proto::MessageIdData;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::entries::{EntryId, OpenEntries};
use super::health::Health;
use super::message::{Delivery, PulsarMessage};
use super::patience::PATIENCE;
use super::subscription::{Consumer, Subscription};
use super::{Cause, Client};

/// A message, or why no more will come.
pub(super) type Arrival = Result<PulsarMessage, Cause>;

/// A probe that takes longer has failed.
const PROBE_TIME: Duration = Duration::from_secs(2);

/// At close, the buffer counts as empty once nothing has arrived for this long.
const QUIET: Duration = Duration::from_millis(2);

/// The time for the first attempt to close. It grows with each, to allow for a distant broker.
const CLOSE_STEP: Duration = Duration::from_millis(50);

/// The handle of a partition's task. Dropping it ends the task.
#[derive(Debug)]
pub(super) struct Partition {
    finished: mpsc::UnboundedSender<EntryId>,
    task: JoinHandle<Result<(), Cause>>,
}

/// What a partition's messages are labelled with, and where they go.
pub(super) struct Outlet {
    pub topic: Arc<str>,
    pub source: usize,
    pub arrivals: mpsc::Sender<Arrival>,
}

impl Partition {
    pub async fn subscribe(
        client: &Client,
        name: String,
        subscription: &str,
        window: u32,
        outlet: Outlet,
    ) -> Result<Self, Cause> {
        let subscription = Subscription { client: client.clone(), partition: name, name: subscription.into(), window };
        let consumer = subscription.attach().await?;
        let (finished, to_acknowledge) = mpsc::unbounded_channel();
        let task = Task { subscription, consumer, entries: OpenEntries::default(), health: Health::new(), outlet };
        Ok(Self { finished, task: tokio::spawn(task.run(to_acknowledge)) })
    }

    /// Acknowledges the entry, if this was its last unfinished message.
    pub fn finish(&self, entry: EntryId) {
        // The task outlives this handle, unless the runtime is shutting down.
        let _ = self.finished.send(entry);
    }

    /// Sends the remaining acknowledgements, and detaches. The broker keeps all other messages.
    pub async fn close(self) -> Result<(), Cause> {
        drop(self.finished);
        self.task.await?
    }
}

struct Task {
    subscription: Subscription,
    consumer: Consumer,
    entries: OpenEntries,
    health: Health,
    outlet: Outlet,
}

impl Task {
    async fn run(mut self, mut finished: mpsc::UnboundedReceiver<EntryId>) -> Result<(), Cause> {
        let arrivals = self.outlet.arrivals.clone();
        let (mut slot, mut has_failed) = (None, false);
        loop {
            // A failure is reported behind the messages that came before it, which are still acknowledged.
            tokio::select! {
                biased;
                entry = finished.recv() => match entry {
                    Some(entry) => self.finish(entry).await,
                    None => return self.close().await,
                },
                Ok(reserved) = arrivals.reserve(), if slot.is_none() && !has_failed => slot = Some(reserved),
                next = timeout_at(self.health.next_probe(), self.consumer.next()), if slot.is_some() => {
                    let arrival = match next {
                        Ok(Some(delivery)) => self.admit(delivery).transpose(),
                        Ok(None) => self.reattach().await.err().map(Err),
                        Err(_) => self.probe().await.err().map(Err),
                    };
                    if let Some(arrival) = arrival && let Some(slot) = slot.take() {
                        has_failed = arrival.is_err();
                        slot.send(arrival.map_err(|cause| format!("{}: {cause}", self.subscription.partition).into()));
                    }
                }
            }
        }
    }

    /// `None` for a copy of a message that the consumer still has.
    fn admit(&mut self, delivery: Result<Delivery, pulsar::Error>) -> Result<Option<PulsarMessage>, Cause> {
        let message = PulsarMessage::new(delivery?, Arc::clone(&self.outlet.topic), self.outlet.source)?;
        let (index, size) = (message.position().batch_index.unwrap_or(0), message.metadata().num_messages_in_batch());
        // Outside a batch the index is absent or -1.
        if !self.entries.admit(message.entry(), index.max(0), size) {
            return Ok(None);
        }
        self.health.message_arrived();
        Ok(Some(message))
    }

    async fn finish(&mut self, entry: EntryId) {
        if self.entries.finish(entry) {
            let id = MessageIdData { ledger_id: entry.ledger, entry_id: entry.entry, ..Default::default() };
            // This fails only if the client has given up, and then the entry comes again.
            let _ = self.consumer.ack_with_id(&self.subscription.partition, id).await;
        }
    }

    async fn reattach(&mut self) -> Result<(), Cause> {
        // A consumer that gives up again and again has no lasting connection either.
        self.health.probed(None)?;
        self.consumer = self.subscription.reattach().await?;
        Ok(())
    }

    async fn probe(&mut self) -> Result<(), Cause> {
        let stats = timeout(PROBE_TIME, self.consumer.get_stats()).await;
        let stats = stats.ok().and_then(Result::ok).and_then(|mut stats| stats.pop());
        self.health.probed(stats.and_then(|stats| stats.connected_since))
    }

    /// The broker's answer to the close shows that it has all earlier acknowledgements. The request
    /// waits behind deliveries, so those are discarded until it gets through.
    async fn close(mut self) -> Result<(), Cause> {
        let (give_up, mut limit) = (Instant::now() + PATIENCE, CLOSE_STEP);
        while Instant::now() < give_up && !self.health.is_lost() {
            let stop_discarding = Instant::now() + CLOSE_STEP;
            while Instant::now() < stop_discarding
                && let Ok(Some(_)) = timeout(QUIET, self.consumer.next()).await
            {}
            if let Ok(closed) = timeout(limit, self.consumer.close()).await {
                return Ok(closed?);
            }
            limit += CLOSE_STEP;
        }
        Err("the broker does not answer".into())
    }
}
