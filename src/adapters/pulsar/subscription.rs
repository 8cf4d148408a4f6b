//! Attaching the client's consumer to one partition.

use std::time::Duration;

use pulsar::consumer::InitialPosition;
use pulsar::{ConsumerBuilder, ConsumerOptions, SubType, TokioExecutor};
use tokio::time::{Instant, sleep};

use super::patience::{PATIENCE, answer};
use super::topic::Topic;
use super::{Cause, Client};

pub(super) type Consumer = pulsar::Consumer<Vec<u8>, TokioExecutor>;

const REATTACH_TRIES: u32 = 5;
const REATTACH_PAUSE: Duration = Duration::from_millis(100);

/// An exclusive subscription to one partition.
pub(super) struct Subscription {
    pub client: Client,
    pub partition: String,
    pub name: String,
    /// See [`durable_consumer`].
    pub window: u32,
}

impl Subscription {
    pub async fn attach(&self) -> Result<Consumer, Cause> {
        let consumer = durable_consumer(&self.client, &self.partition, &self.name, self.window);
        let suspect = "the subscription probably has another consumer, and each partition can have only one";
        answer(consumer.with_subscription_type(SubType::Exclusive).build(), suspect).await
    }

    /// Replaces a consumer that has given up. That can happen at any lost connection: the consumers that share
    /// it race to reconnect, and one may be handed the dead connection again.
    pub async fn reattach(&self) -> Result<Consumer, Cause> {
        let (give_up, mut tries) = (Instant::now() + PATIENCE, 0);
        loop {
            sleep(REATTACH_PAUSE).await;
            tries += 1;
            let attached = async {
                Topic::find(&self.client, &self.partition).await?;
                self.attach().await
            };
            match attached.await {
                Err(_) if tries < REATTACH_TRIES && Instant::now() < give_up => {}
                attached => return attached,
            }
        }
    }
}

/// A consumer whose subscription, if new, starts at the oldest message. The client keeps up to `window`
/// messages in its buffer, and asks the broker for as many more.
pub(super) fn durable_consumer(
    client: &Client,
    partition: &str,
    subscription: &str,
    window: u32,
) -> ConsumerBuilder<TokioExecutor> {
    let options = ConsumerOptions::default().durable(true).with_initial_position(InitialPosition::Earliest);
    let consumer = client.consumer().with_topic(partition).with_subscription(subscription);
    consumer.with_batch_size(window).with_options(options.with_receiver_queue_size(window))
}
