//! Pulling messages, one request at a time.
//!
//! The client's endless stream cannot be stopped without stranding the messages on their way to it
//! until `ack_wait` has passed. A single pull has an end, which a consumer that stops can wait for.

use std::time::Duration;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::consumer::pull::Batch;
use futures_util::{FutureExt, StreamExt};
use tokio::task::unconstrained;

const PULL_MESSAGES: usize = 1000;
const PULL_TIME: Duration = Duration::from_millis(500);

/// A pull fails when the consumer's leader changes. This many in a row, a second apart, are an error.
const MAX_FAILED_PULLS: u32 = 5;

pub(super) struct Pulls {
    consumer: PullConsumer,
    open: Option<Batch>,
    /// Kept here so that a cancelled call drops none.
    arrived: Vec<Message>,
    failed: u32,
}

impl Pulls {
    pub fn new(consumer: PullConsumer) -> Self {
        Self { consumer, open: None, arrived: Vec::new(), failed: 0 }
    }

    /// Waits for a message or the end of a pull, and returns up to `limit` of those that have arrived.
    pub async fn next(&mut self, limit: usize) -> Result<Vec<Message>, async_nats::Error> {
        if self.arrived.is_empty() {
            self.keep_open().await?;
            match self.read().await {
                Ok(()) => self.failed = 0,
                Err(cause) if self.failed + 1 == MAX_FAILED_PULLS => return Err(cause),
                Err(_) => {
                    (self.open, self.failed) = (None, self.failed + 1);
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
            // The server fills the next pull while these messages are handled.
            self.keep_open().await?;
        }
        Ok(self.arrived.drain(..limit.min(self.arrived.len())).collect())
    }

    /// Waits out the open pull, and returns the messages that no one has taken.
    pub async fn finish(mut self) -> Vec<Message> {
        while self.open.is_some() && self.read().await.is_ok() {}
        self.arrived
    }

    async fn keep_open(&mut self) -> Result<(), async_nats::Error> {
        if self.open.is_none() {
            // The server refuses a pull that asks for more than the consumer allows. Zero allows any.
            let config = &self.consumer.cached_info().config;
            let messages = usize::try_from(config.max_batch).ok().filter(|most| (1..PULL_MESSAGES).contains(most));
            let time = Some(config.max_expires).filter(|most| !most.is_zero() && *most < PULL_TIME);
            let pull = self.consumer.batch().max_messages(messages.unwrap_or(PULL_MESSAGES));
            self.open = Some(pull.expires(time.unwrap_or(PULL_TIME)).messages().await?);
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<(), async_nats::Error> {
        let Some(pull) = &mut self.open else { return Ok(()) };
        let mut next = pull.next().await;
        while let Some(message) = next {
            self.arrived.push(message?);
            // Tokio's budget would end every batch after 128 messages.
            let Some(ready) = unconstrained(pull.next()).now_or_never() else { return Ok(()) };
            next = ready;
        }
        self.open = None;
        Ok(())
    }
}
