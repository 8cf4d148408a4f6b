//! Pulling messages, one request at a time.
//!
//! The client's own streams would strand messages until `ack_wait` has passed: the endless one
//! those that are on their way when it is dropped, and a batch those that are read after its deadline.

use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::consumer::pull::BatchConfig;
use async_nats::jetstream::{Context, Message};
use async_nats::{Error, StatusCode, Subject, Subscriber};
use futures_util::{FutureExt, StreamExt};
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

const PULL_MESSAGES: usize = 1000;

/// Also the longest that a consumer waits at shutdown.
const PULL_TIME: Duration = Duration::from_millis(500);

/// A pull that is silent for this long has failed.
const SILENCE: Duration = Duration::from_secs(2);

/// Pulls fail during a reconnection or an election. This many in a row, a second apart, are an error.
const MAX_FAILED_PULLS: u32 = 5;

pub(super) struct Pulls {
    jetstream: Context,
    consumer: PullConsumer,
    request: BatchConfig,
    inbox: Subject,
    replies: Subscriber,
    /// How many more messages the open pull may bring. Zero if none is open.
    awaited: usize,
    /// Kept here so that a cancelled call drops none.
    arrived: Vec<Message>,
    failed: u32,
}

impl Pulls {
    pub async fn new(jetstream: Context, consumer: PullConsumer) -> Result<Self, Error> {
        // The server refuses a pull that asks for more than the consumer allows. Zero allows any.
        let config = &consumer.cached_info().config;
        let messages = usize::try_from(config.max_batch).ok().filter(|most| (1..PULL_MESSAGES).contains(most));
        let time = Some(config.max_expires).filter(|most| !most.is_zero() && *most < PULL_TIME);
        let (batch, expires) = (messages.unwrap_or(PULL_MESSAGES), time.or(Some(PULL_TIME)));
        let request = BatchConfig { batch, expires, ..BatchConfig::default() };

        let inbox = Subject::from(jetstream.client().new_inbox());
        let replies = jetstream.client().subscribe(inbox.clone()).await?;
        Ok(Self { jetstream, consumer, request, inbox, replies, awaited: 0, arrived: Vec::new(), failed: 0 })
    }

    /// Waits for a message or the end of a pull, and returns up to `limit` of those that have arrived.
    pub async fn next(&mut self, limit: usize) -> Result<Vec<Message>, Error> {
        if self.arrived.is_empty() {
            self.keep_open().await?;
            match self.read().await {
                Ok(()) => self.failed = 0,
                Err(cause) if self.failed + 1 == MAX_FAILED_PULLS => return Err(cause),
                Err(_) => {
                    self.failed += 1;
                    sleep(Duration::from_secs(1)).await;
                }
            }
            // The server fills the next pull while these messages are handled.
            self.keep_open().await?;
        }
        Ok(self.arrived.drain(..limit.min(self.arrived.len())).collect())
    }

    /// Waits out the open pull, and returns the messages that no one has taken.
    pub async fn finish(mut self) -> Vec<Message> {
        while self.awaited > 0 && self.read().await.is_ok() {}
        self.arrived
    }

    async fn keep_open(&mut self) -> Result<(), Error> {
        if self.awaited == 0 {
            self.consumer.request_batch(self.request.clone(), self.inbox.clone()).await?;
            self.awaited = self.request.batch;
        }
        Ok(())
    }

    /// Waits for one reply, and takes all others that are ready.
    async fn read(&mut self) -> Result<(), Error> {
        let mut ready = timeout(SILENCE, self.replies.next()).await.ok();
        if ready.is_none() {
            self.awaited = 0;
            return Err("no answer: the server is out of reach, or the consumer was deleted".into());
        }
        while let Some(reply) = ready {
            let message = reply.ok_or("the connection was closed")?;
            match message.status {
                None | Some(StatusCode::OK) => {
                    self.awaited = self.awaited.saturating_sub(1);
                    self.arrived.push(Message { message, context: self.jetstream.clone() });
                }
                Some(StatusCode::TIMEOUT) => self.awaited = 0,
                Some(status) => {
                    self.awaited = 0;
                    let cause = message.description.as_deref().unwrap_or("the consumer is not there");
                    return Err(format!("{cause} (status {status})").into());
                }
            }
            // Tokio's budget would end every batch after 128 messages.
            ready = unconstrained(self.replies.next()).now_or_never();
        }
        Ok(())
    }
}
