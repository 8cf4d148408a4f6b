//! Receiving, claiming and handling.

use std::collections::HashSet;
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{Either, FusedFuture, select};

use super::panics::catching_panics;
use super::settle::{Entry, Fate};
use super::{Broker, Consumer, ConsumerError, Reason, Room};
use crate::{Action, Failure, Outcome, Work};

/// A slow handler's finished messages are committed and acknowledged about this often, so that
/// the broker does not time them out while the rest of their batch is handled.
const SLICE: Duration = Duration::from_secs(1);

const BATCH_BYTES: usize = 16 << 20;

/// Outbox messages to publish at once.
const RELAY_MESSAGES: usize = 1000;

impl Consumer {
    /// Handles messages one at a time until `shutdown` is ready.
    ///
    /// The handler's result is stored for repeats, and committed with all that it wrote to its
    /// [`Work`]. If it fails or panics, the message is tried again later.
    ///
    /// At shutdown a handler that is running finishes, all that is finished is committed and
    /// acknowledged, and the rest goes back to the broker. Dropping the future loses nothing either,
    /// but counts as a failed attempt at the message in hand.
    ///
    /// # Errors
    ///
    /// If the store or the broker fails, or a message needs a dead-letter destination and there is
    /// none.
    pub async fn run<B: Broker, R: AsRef<[u8]>>(
        &self,
        mut broker: B,
        shutdown: impl Future,
        mut handler: impl AsyncFnMut(&B::Message, &mut Work) -> Result<R, Failure>,
    ) -> Result<(), ConsumerError> {
        let mut entries = Vec::new();
        let shutdown = pin!(shutdown.map(drop).fuse());
        let ended = self.consume(&mut broker, &mut entries, shutdown, &mut handler).await;
        let unfinished = entries.into_iter().map(|entry| (entry.message, Duration::ZERO)).collect();
        let handed_back = broker.retry(unfinished).await;
        let closed = broker.close().await;
        ended.and(handed_back.and(closed).map_err(Into::into))
    }

    async fn consume<B: Broker, R: AsRef<[u8]>>(
        &self,
        broker: &mut B,
        entries: &mut Vec<Entry<B::Message>>,
        mut shutdown: Pin<&mut impl FusedFuture>,
        handler: &mut impl AsyncFnMut(&B::Message, &mut Work) -> Result<R, Failure>,
    ) -> Result<(), ConsumerError> {
        loop {
            while self.relay(broker).await? && !is_ready(&mut shutdown) {}
            if is_ready(&mut shutdown) {
                return Ok(());
            }
            if entries.is_empty() {
                let room = Room { messages: self.batch_size, bytes: BATCH_BYTES };
                match select(shutdown.as_mut(), pin!(broker.receive(room))).await {
                    Either::Left(_) => return Ok(()),
                    Either::Right((messages, _)) => entries.extend(messages?.into_iter().map(|it| self.admit::<B>(it))),
                }
            }
            let until = Instant::now() + SLICE;
            let mut must_pause = || Instant::now() >= until || is_ready(&mut shutdown);
            while self.handle_batch::<B, R>(entries, &mut must_pause, handler).await? && !must_pause() {}
            self.settle(broker, entries).await?;
        }
    }

    fn admit<B: Broker>(&self, message: B::Message) -> Entry<B::Message> {
        let fate = self.key_from.request(&message, self.compare).map_or_else(Fate::DeadLetter, Fate::Open);
        Entry { message, fate }
    }

    /// Claims and handles open entries, only the first of each group. Returns whether any are left.
    async fn handle_batch<B: Broker, R: AsRef<[u8]>>(
        &self,
        entries: &mut [Entry<B::Message>],
        must_pause: &mut impl FnMut() -> bool,
        handler: &mut impl AsyncFnMut(&B::Message, &mut Work) -> Result<R, Failure>,
    ) -> Result<bool, crate::Error> {
        let (mut claimed, mut requests, mut groups) = (Vec::new(), Vec::new(), HashSet::new());
        for (at, Entry { message, fate }) in entries.iter().enumerate() {
            if let Fate::Open(request) = fate
                && B::group(message).is_none_or(|group| groups.insert(group))
            {
                claimed.push((at, request.key()));
                requests.push(request.clone());
            }
        }
        if claimed.is_empty() {
            return Ok(false);
        }

        let mut batch = self.store.claim_batch_async(requests).await?;
        let mut reached = claimed.len();
        while let Some(mut turn) = batch.next_turn_async().await? {
            let index = turn.index();
            let run = async { handler(&entries[claimed[index].0].message, &mut turn).await };
            let result = catching_panics(run).await;
            turn.end(result);
            if must_pause() {
                reached = index + 1;
                break;
            }
        }

        for (index, outcome) in batch.finish_async().await?.into_iter().enumerate() {
            if index >= reached && matches!(outcome, Outcome::InFlight) {
                continue;
            }
            let (at, key) = claimed[index];
            let Entry { message, fate } = &mut entries[at];
            if let Some(observe) = &self.on_outcome {
                observe(message, &outcome);
            }
            *fate = match Reason::of(key, &outcome) {
                Some(reason) => Fate::DeadLetter(reason),
                None if outcome.action() == Action::Acknowledge => Fate::Acknowledge,
                None => Fate::Retry(self.backoff.delay(B::deliveries(message))),
            };
        }
        hold_back_groups::<B>(entries);
        Ok(entries.iter().any(|entry| matches!(entry.fate, Fate::Open(_))))
    }

    /// Publishes the oldest outbox messages. Returns whether there were any.
    async fn relay(&self, broker: &mut impl Broker) -> Result<bool, ConsumerError> {
        if !self.relays_outbox {
            return Ok(false);
        }
        let outbox = self.store.outbox();
        let messages = outbox.read_async(RELAY_MESSAGES).await?;
        if !messages.is_empty() {
            broker.publish(&messages).await?;
            outbox.acknowledge_async(&messages).await?;
        }
        Ok(!messages.is_empty())
    }
}

/// Sends back the messages behind a retry in their group. The broker keeps them behind it.
fn hold_back_groups<B: Broker>(entries: &mut [Entry<B::Message>]) {
    let mut blocked = HashSet::new();
    for Entry { message, fate } in entries {
        let Some(group) = B::group(message) else { continue };
        match fate {
            Fate::Retry(_) => _ = blocked.insert(group),
            Fate::Open(_) if blocked.contains(group) => *fate = Fate::Retry(Duration::ZERO),
            _ => {}
        }
    }
}

fn is_ready(future: &mut Pin<&mut impl FusedFuture>) -> bool {
    future.is_terminated() || future.as_mut().now_or_never().is_some()
}
