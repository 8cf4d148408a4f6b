//! A relay's loop: read, start the batches that are due, and wait for one to end or for new messages.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::lanes::{Batch, Lanes, Order};
use crate::engine::Wait;
use crate::error::Result;
use crate::receiver::outbox::message::OutboxMessage;
use crate::receiver::outbox::queue::{Loaded, Queue};
use crate::telemetry::trace;

/// Messages between a lane's acknowledgements, and so the most of them that a crash has sent again.
pub(super) const MAX_BATCH_MESSAGES: usize = 1024;

/// What the batches under way hold together, apart from the last message of each.
const MAX_RUNNING_BYTES: usize = 64 << 20;
/// A batch takes this share of what is left, so that those that hang leave some for the others.
const BATCH_SHARE: usize = 16;

/// What came of sending a batch.
pub(super) struct Sent {
    /// How many messages, from the first, have arrived.
    pub count: usize,
    /// Why the next has not.
    pub error: Option<String>,
}

pub(super) struct Pump<'a> {
    pub queue: &'a Queue,
    pub order: Order,
    pub max_batch: usize,
    /// How long it may go on after the shutdown.
    pub grace: Duration,
    /// With [`Wait::Block`] it never yields, unless `send` does.
    pub wait: Wait,
    pub last_error: &'a Mutex<Option<String>>,
}

impl Pump<'_> {
    pub async fn run(&self, shutdown: impl Future, send: impl AsyncFn(&[OutboxMessage]) -> Sent) -> Result<()> {
        let ended = self.send_until(shutdown, &send).await;
        ended.inspect_err(|error| *self.last_error.lock() = Some(error.to_string()))
    }

    async fn send_until(&self, shutdown: impl Future, send: &impl AsyncFn(&[OutboxMessage]) -> Sent) -> Result<()> {
        self.queue.engine.context.check_writable()?;
        let (mut shutdown, mut stopping_since) = (pin!(shutdown), None::<Instant>);
        let (mut lanes, mut running, mut running_bytes) = (Lanes::new(self.order, self.max_batch), Vec::new(), 0);
        loop {
            let grace_left = stopping_since.map(|since| self.grace.saturating_sub(since.elapsed()));
            if grace_left == Some(Duration::ZERO) {
                return Ok(());
            }
            let changed = self.queue.listen();
            let has_more = lanes.read(self.queue)?;
            for mut batch in lanes.take_due(grace_left.is_none().then(Instant::now)) {
                let max_bytes = MAX_RUNNING_BYTES.saturating_sub(running_bytes) / BATCH_SHARE;
                let loaded = self.queue.load(&batch.sequences, max_bytes)?;
                batch.sequences.truncate(loaded.looked_up);
                running_bytes += loaded.bytes;
                running.push((loaded.bytes, Box::pin(self.deliver(batch, loaded, send))));
            }
            if grace_left.is_some() && !has_more && running.is_empty() {
                return Ok(());
            }

            let until_retry = || Some(lanes.next_retry()?.saturating_duration_since(Instant::now()));
            let idle_time =
                if has_more { Duration::ZERO } else { grace_left.or_else(until_retry).unwrap_or(Duration::MAX) };
            let mut idle = pin!(self.queue.engine.waiter.wait_for_release(self.wait, changed, idle_time));
            poll_fn(|context| {
                let mut has_news = stopping_since.is_none() && shutdown.as_mut().poll(context).is_ready();
                stopping_since = stopping_since.or(has_news.then(Instant::now));
                for at in (0..running.len()).rev() {
                    if let Poll::Ready((done, error)) = running[at].1.as_mut().poll(context)? {
                        running_bytes -= running.swap_remove(at).0;
                        lanes.finish(&done, error);
                        has_news = true;
                    }
                }
                if has_news { Poll::Ready(Ok(())) } else { idle.as_mut().poll(context) }
            })
            .await?;
            *self.last_error.lock() = lanes.last_error().map(str::to_owned);
            if self.wait == Wait::Yield {
                yield_now().await;
            }
        }
    }

    /// Sends and acknowledges. Returns the part of the batch that has left the outbox, and why the rest has not.
    async fn deliver(
        &self,
        mut batch: Batch,
        Loaded { messages, lsn, .. }: Loaded,
        send: &impl AsyncFn(&[OutboxMessage]) -> Sent,
    ) -> Result<(Batch, Option<String>)> {
        // Someone else has acknowledged them all.
        if messages.is_empty() {
            return Ok((batch, None));
        }
        self.queue.engine.waiter.wait_durable(self.wait, lsn).await?;
        let Sent { count, error } = send(&messages).await;
        if let Some(unsent) = messages.get(count) {
            batch.sequences.retain(|&sequence| sequence < unsent.sequence);
            if let Some(_error) = &error {
                trace!(warn, id = %unsent.id, topic = unsent.topic, error = _error, "an outbox message could not be sent");
            }
        }
        self.queue.remove(batch.sequences.clone(), self.wait).await?;
        Ok((batch, error))
    }
}

/// Lets the runtime's other tasks run. Reading a long outbox would otherwise never wait.
async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| match std::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await;
}
