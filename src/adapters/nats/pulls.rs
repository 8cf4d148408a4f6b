//! Pulling messages, one request at a time.
//!
//! The client's own streams can drop messages, which then wait out `ack_wait`. Its endless stream drops
//! those that are in transit when it is closed, and its batch drops those that are read after the deadline.

use std::collections::VecDeque;
use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::consumer::pull::BatchConfig;
use async_nats::jetstream::{Context, Message};
use async_nats::{Error, StatusCode, Subject, Subscriber};
use futures_util::{FutureExt, StreamExt};
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::adapters::Room;

const PULL_MESSAGES: usize = 1000;
/// Raised if the server allows a larger message. The server disconnects a client that is 64 MiB behind.
const PULL_BYTES: usize = 16 << 20;
/// What a delivery has beyond `max_payload`: its subject and its reply subject.
const SUBJECT_BYTES: usize = 64 << 10;
const NO_PULL: Room = Room { messages: 0, bytes: 0 };

/// The server's words for a pull that ended because the next message did not fit, and because it was full.
const OUT_OF_BYTES: &str = "Message Size Exceeds MaxBytes";
const COMPLETED: &str = "Batch Completed";

/// How long a pull stays open, which is also how long shutdown may wait for one.
///
/// Usual retry delays must not be multiples of it. If a retry falls due just as a pull expires, nats-server 2.9 holds that
/// message back for `ack_wait`, and delivers its latest one again instead.
const PULL_TIME: Duration = Duration::from_millis(450);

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
    /// What the open pull may still bring. It is used up if none is open.
    awaited: Room,
    /// Kept here so that a cancelled call drops none.
    arrived: VecDeque<Message>,
    /// The stream sequence of the latest message to arrive.
    last_sequence: Option<u64>,
    failed: u32,
    /// These two are kept here so that a cancelled call does not restart them.
    pause_until: Option<Instant>,
    silent_at: Option<Instant>,
}

impl Pulls {
    pub async fn new(jetstream: Context, consumer: PullConsumer) -> Result<Self, Error> {
        // The server refuses a pull that asks for more than the consumer allows. Zero allows any.
        let config = &consumer.cached_info().config;
        let within =
            |most: i64, wanted: usize| usize::try_from(most).ok().filter(|&it| it > 0).unwrap_or(wanted).min(wanted);
        let largest = jetstream.client().server_info().max_payload + SUBJECT_BYTES;
        let (batch, max_bytes) =
            (within(config.max_batch, PULL_MESSAGES), within(config.max_bytes, PULL_BYTES.max(largest)));
        let time = Some(config.max_expires).filter(|most| !most.is_zero() && *most < PULL_TIME);
        let request = BatchConfig { batch, max_bytes, expires: time.or(Some(PULL_TIME)), ..BatchConfig::default() };

        let inbox = Subject::from(jetstream.client().new_inbox());
        let replies = jetstream.client().subscribe(inbox.clone()).await?;
        Ok(Self {
            jetstream,
            consumer,
            request,
            inbox,
            replies,
            awaited: NO_PULL,
            arrived: VecDeque::new(),
            last_sequence: None,
            failed: 0,
            pause_until: None,
            silent_at: None,
        })
    }

    pub fn last_sequence(&self) -> Option<u64> {
        self.last_sequence
    }

    /// Waits for a message or the end of a pull, and returns those that have arrived and fit.
    pub async fn next(&mut self, mut room: Room) -> Result<Vec<Message>, Error> {
        if let Some(time) = self.pause_until {
            sleep_until(time).await;
            self.pause_until = None;
        }
        if self.arrived.is_empty() {
            self.keep_open().await?;
            match self.read().await {
                Ok(()) => self.failed = 0,
                Err(cause) if self.failed + 1 == MAX_FAILED_PULLS => return Err(cause),
                Err(_) => {
                    self.failed += 1;
                    self.pause_until = Some(Instant::now() + Duration::from_secs(1));
                }
            }
            let last = self.arrived.back().and_then(|message| message.info().ok());
            self.last_sequence = last.map(|info| info.stream_sequence).or(self.last_sequence);
            // The server fills the next pull while these messages are handled.
            if self.pause_until.is_none() {
                self.keep_open().await?;
            }
        }
        let mut messages = Vec::with_capacity(self.arrived.len().min(room.messages));
        while !room.is_used_up()
            && let Some(message) = self.arrived.pop_front()
        {
            room.take(message.payload.len());
            messages.push(message);
        }
        Ok(messages)
    }

    /// Waits out the open pull, and returns the messages that no one has taken.
    pub async fn finish(mut self) -> VecDeque<Message> {
        while !self.awaited.is_used_up() && self.read().await.is_ok() {}
        self.arrived
    }

    async fn keep_open(&mut self) -> Result<(), Error> {
        if self.awaited.is_used_up() {
            self.consumer.request_batch(self.request.clone(), self.inbox.clone()).await?;
            self.awaited = Room { messages: self.request.batch, bytes: self.request.max_bytes };
        }
        Ok(())
    }

    /// Waits for one reply, and takes all others that are ready.
    async fn read(&mut self) -> Result<(), Error> {
        let silent_at = *self.silent_at.get_or_insert_with(|| Instant::now() + SILENCE);
        let mut ready = timeout_at(silent_at, unconstrained(self.replies.next())).await.ok();
        self.silent_at = None;
        if ready.is_none() {
            self.awaited = NO_PULL;
            return Err("no answer: the server is out of reach, or the consumer was deleted".into());
        }
        while let Some(reply) = ready {
            let message = reply.ok_or("the connection was closed")?;
            match message.status {
                None | Some(StatusCode::OK) => {
                    self.awaited.take(message.length);
                    self.arrived.push_back(Message { message, context: self.jetstream.clone() });
                }
                Some(StatusCode::TIMEOUT) => self.awaited = NO_PULL,
                // It follows the pull's last message, so the next pull may be open already.
                Some(_) if message.description.as_deref() == Some(COMPLETED) => {}
                // If the pull brought nothing, the consumer's `max_bytes` is below one message.
                Some(_)
                    if message.description.as_deref() == Some(OUT_OF_BYTES)
                        && self.awaited.messages < self.request.batch =>
                {
                    self.awaited = NO_PULL
                }
                Some(status) => {
                    self.awaited = NO_PULL;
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
