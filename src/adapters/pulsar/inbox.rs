//! The messages on their way from the partitions to the loop.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::message::PulsarMessage;
use super::partition::{Arrival, Outlet, Partition};
use super::topic::Topic;
use super::{Cause, Client};
use crate::adapters::held_retries::HeldRetries;
use crate::adapters::{Message, Room};

/// How long `receive` waits for a message, so that an idle consumer still relays the outbox.
const IDLE_WAIT: Duration = Duration::from_secs(1);

const PARTITION_COUNT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Inbox {
    partitions: Vec<Partition>,
    arrivals: mpsc::Receiver<Arrival>,
    /// It arrived behind messages, which are handed over first.
    failure: Option<Cause>,
    /// On an exclusive subscription, a negative acknowledgement has the broker send all unacknowledged
    /// messages again at once. So retries wait here.
    waiting: HeldRetries<PulsarMessage>,
    /// The broker does not limit an exclusive consumer's unacknowledged messages.
    max_waiting: usize,
}

impl Inbox {
    pub async fn open(
        client: &Client,
        topic: Topic,
        partition_names: Vec<String>,
        subscription: &str,
        prefetch: usize,
    ) -> Result<Self, Cause> {
        // Half of the prefetch waits in the channel. The partitions share the rest, two windows each.
        let (sender, arrivals) = mpsc::channel(prefetch / 2 + partition_names.len());
        let window = (prefetch / 4 / partition_names.len()).max(1).try_into()?;
        let mut partitions = Vec::new();
        // In order, so that of two consumers that start together, one gets all the partitions.
        for (source, name) in partition_names.into_iter().enumerate() {
            let outlet = Outlet { topic: topic.given_name().clone(), source, arrivals: sender.clone() };
            partitions.push(Partition::subscribe(client, name, subscription, window, outlet).await?);
        }
        if topic.partitions() > 0 {
            tokio::spawn(watch_partition_count(client.clone(), topic, sender));
        }
        Ok(Self { partitions, arrivals, failure: None, waiting: HeldRetries::new(), max_waiting: prefetch.max(1) })
    }

    /// It holds no message across an `.await`, so it can be cancelled.
    pub async fn receive(&mut self, mut room: Room) -> Result<Vec<PulsarMessage>, Cause> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let mut messages = Vec::new();
        let mut first = None;
        let deadline = self.waiting.wait_deadline(IDLE_WAIT);
        let takes_new = self.waiting.len() < self.max_waiting;
        if deadline > Instant::now() && !room.is_used_up() {
            if takes_new {
                let arrival = timeout_at(deadline, self.arrivals.recv()).await.ok();
                first = arrival.map(|it| it.unwrap_or_else(|| Err("the subscription's tasks have ended".into())));
            } else {
                sleep_until(deadline).await;
            }
        }
        let now = Instant::now();
        while !room.is_used_up() {
            let due = || self.waiting.pop_due(now).map(|message| Ok(message.retried()));
            match first.take().or_else(due).or_else(|| takes_new.then(|| self.arrivals.try_recv().ok())?) {
                Some(Ok(message)) => {
                    room.take(message.payload().len());
                    messages.push(message);
                }
                Some(Err(failure)) if messages.is_empty() => return Err(failure),
                Some(Err(failure)) => {
                    self.failure = Some(failure);
                    break;
                }
                None => break,
            }
        }
        Ok(messages)
    }

    pub fn acknowledge(&self, message: &PulsarMessage) {
        self.partitions[message.source()].finish(message.entry());
    }

    pub fn retry(&mut self, message: PulsarMessage, delay: Duration) {
        self.waiting.hold(message, delay);
    }

    pub async fn close(self) -> Result<(), Cause> {
        join_all(self.partitions.into_iter().map(Partition::close)).await.into_iter().collect()
    }
}

/// Ends the run if partitions are added, as no one would read them.
async fn watch_partition_count(client: Client, topic: Topic, arrivals: mpsc::Sender<Arrival>) {
    while timeout(PARTITION_COUNT_INTERVAL, arrivals.closed()).await.is_err() {
        // The partitions report an outage.
        if let Ok(count) = client.lookup_partitioned_topic_number(topic.full_name()).await
            && count > topic.partitions()
        {
            let grown = format!("{} has grown from {} to {count} partitions", topic.full_name(), topic.partitions());
            let _ = arrivals.send(Err(grown.into())).await;
            return;
        }
    }
}
