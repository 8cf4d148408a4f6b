//! One run of a consumer: relay the outbox, receive, handle, settle, and again.

use std::error::Error;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backlog::{Backlog, Decided};
use super::monitor::{Monitor, MonitorSource};
use super::signal::Signal;
use super::{Broker, BrokerError, ConsumerError, Handling, Message, Readiness, Reason, Room, Settlement, Shutdown};
use crate::telemetry::trace;
use crate::{Failure, Outcome, Store, Work};

/// With a slow handler, finished messages are committed and acknowledged about this often, so that
/// the broker does not time them out while the rest of their batch is handled.
const SETTLE_INTERVAL: Duration = Duration::from_secs(1);

const BATCH_BYTES: usize = 16 << 20;

/// Outbox messages to publish at once.
const RELAY_MESSAGES: usize = 1000;

/// How long the outbox is left alone after the broker has paused publishing.
const RELAY_PAUSE: Duration = Duration::from_secs(1);

type OnOutcome = dyn Fn(&dyn Message, &Outcome) + Send + Sync;
type OnDeadLetter = dyn Fn(&dyn Message, &Reason) -> Result<(), Box<dyn Error + Send + Sync>> + Send + Sync;

/// What a [`Consumer`](super::Consumer) was configured with.
#[derive(Clone)]
pub(super) struct Settings {
    pub store: Store,
    pub handling: Handling,
    pub readiness: Readiness,
    pub monitor: MonitorSource,
    pub relays_outbox: bool,
    pub on_outcome: Option<Arc<OnOutcome>>,
    pub on_dead_letter: Option<Arc<OnDeadLetter>>,
}

pub(super) struct Session<'a, B: Broker, F> {
    settings: &'a Settings,
    broker: B,
    backlog: Backlog<B>,
    shutdown: Shutdown,
    signal: Signal<'a, F>,
    monitor: Monitor,
    relay_paused_until: Option<Instant>,
}

impl<'a, B: Broker, F: Future> Session<'a, B, F> {
    pub fn new(settings: &'a Settings, broker: B, signal: Pin<&'a mut F>) -> Self {
        let shutdown = Shutdown::new(settings.handling.grace);
        Self {
            settings,
            broker,
            backlog: Backlog::new(),
            signal: Signal::new(signal, shutdown.clone()),
            shutdown,
            monitor: settings.monitor.start_run(settings.store.path()),
            relay_paused_until: None,
        }
    }

    pub async fn run<R: AsRef<[u8]>>(
        mut self,
        mut handler: impl AsyncFnMut(&B::Message, &mut Work) -> Result<R, Failure>,
    ) -> Result<(), ConsumerError> {
        let ended = self.consume(&mut handler).await;
        let closed = self.close().await;
        ended.and(closed.map_err(Into::into))
    }

    async fn consume<R: AsRef<[u8]>>(
        &mut self,
        handler: &mut impl AsyncFnMut(&B::Message, &mut Work) -> Result<R, Failure>,
    ) -> Result<(), ConsumerError> {
        self.relay_all().await?;
        let _ready = self.settings.readiness.ready_until(&self.shutdown);
        while !self.signal.is_requested() {
            if self.backlog.is_empty() {
                self.receive().await?;
            }
            let settle_at = Instant::now() + SETTLE_INTERVAL;
            while self.backlog.has_unclaimed() && Instant::now() < settle_at && !self.signal.is_requested() {
                self.handle_batch(settle_at, handler).await?;
            }
            self.settle().await?;
            self.relay_all().await?;
        }
        Ok(())
    }

    /// Publishes the outbox until it is empty. At shutdown it stops after one round.
    async fn relay_all(&mut self) -> Result<(), ConsumerError> {
        while self.relay().await? && !self.signal.is_requested() {}
        Ok(())
    }

    /// Publishes the oldest outbox messages. Returns whether it published any.
    async fn relay(&mut self) -> Result<bool, ConsumerError> {
        if !self.settings.relays_outbox || self.relay_paused_until.is_some_and(|until| Instant::now() < until) {
            return Ok(false);
        }
        let outbox = self.settings.store.outbox();
        let messages = outbox.read_async(RELAY_MESSAGES).await?;
        self.monitor.outbox_read(&messages);
        if messages.is_empty() {
            return Ok(false);
        }
        match self.signal.wait_for_broker("publish the outbox", self.broker.publish(&messages)).await {
            Ok(()) => outbox.acknowledge_async(&messages).await?,
            Err(error) if error.is_paused() => {
                self.pause_relay(&error);
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    fn pause_relay(&mut self, _cause: &BrokerError) {
        trace!(warn, error = %_cause, "the outbox waits for the broker");
        self.relay_paused_until = Some(Instant::now() + RELAY_PAUSE);
    }

    async fn receive(&mut self) -> Result<(), BrokerError> {
        let handling = &self.settings.handling;
        let room = Room { messages: handling.batch_size(), bytes: BATCH_BYTES };
        let Some(messages) = self.signal.until_requested(self.broker.receive(room)).await else { return Ok(()) };
        for message in messages? {
            let request = handling.request(&message);
            self.backlog.push(message, request);
        }
        if !self.backlog.is_empty() {
            self.monitor.batch_received();
        }
        Ok(())
    }

    /// Claims what it can, and handles it until `settle_at` or shutdown. Messages that it does not
    /// reach stay unclaimed.
    async fn handle_batch<R: AsRef<[u8]>>(
        &mut self,
        settle_at: Instant,
        handler: &mut impl AsyncFnMut(&B::Message, &mut Work) -> Result<R, Failure>,
    ) -> Result<(), crate::Error> {
        let Settings { store, handling, on_outcome, .. } = self.settings;
        let (claimed, requests): (Vec<_>, Vec<_>) =
            self.backlog.claimable().map(|(index, request)| ((index, request.key()), request.clone())).unzip();

        let mut batch = store.claim_batch_async(requests).await?;
        let mut reached = claimed.len();
        while let Some(mut turn) = batch.next_turn_async().await? {
            let position = turn.index();
            let result = {
                let _running = self.monitor.handler_started();
                let call = pin!(async { handler(self.backlog.message(claimed[position].0), &mut turn).await });
                self.signal.watch_during(pin!(handling.call(&self.shutdown, call))).await
            };
            turn.end(result);
            if Instant::now() >= settle_at || self.signal.is_requested() {
                reached = position + 1;
                break;
            }
        }

        for (position, outcome) in batch.finish_async().await?.into_iter().enumerate() {
            if position >= reached && matches!(outcome, Outcome::InFlight) {
                continue;
            }
            let (index, key) = claimed[position];
            let message = self.backlog.message(index);
            if let Some(observe) = on_outcome {
                observe(message, &outcome);
            }
            let settlement = Settlement::of(key, &outcome);
            let retry_delay = match settlement {
                Settlement::Retry => handling.backoff.delay(B::deliveries(message)),
                _ => Duration::ZERO,
            };
            self.monitor.outcome(key, &outcome, retry_delay);
            self.backlog.decide(index, settlement, retry_delay);
        }
        self.backlog.hold_back_groups();
        Ok(())
    }

    /// Tells the broker about every message whose outcome is known.
    async fn settle(&mut self) -> Result<(), ConsumerError> {
        let Decided { mut acknowledge, mut retry, dead_letter } = self.backlog.take_decided();
        let copied = self.copy_dead_letters(&dead_letter).await;
        let is_paused = matches!(&copied, Err(ConsumerError::Broker(error)) if error.is_paused());
        for (message, reason) in dead_letter {
            match copied {
                Ok(()) => {
                    self.monitor.dead_lettered(&reason);
                    acknowledge.push(message);
                }
                Err(_) if is_paused => {
                    let delay = self.settings.handling.backoff.delay(B::deliveries(&message));
                    retry.push((message, delay));
                }
                Err(_) => self.backlog.push(message, Err(reason)),
            }
        }
        self.signal.wait_for_broker("acknowledge", self.broker.acknowledge(acknowledge)).await?;
        self.signal.wait_for_broker("hand messages back", self.broker.retry(retry)).await?;
        self.monitor.settled(self.backlog.is_empty());
        if is_paused { Ok(()) } else { copied }
    }

    async fn copy_dead_letters(&mut self, dead: &[(B::Message, Reason)]) -> Result<(), ConsumerError> {
        let [(_, first_reason), ..] = dead else { return Ok(()) };
        if let Some(keep) = &self.settings.on_dead_letter {
            let kept = dead.iter().try_for_each(|(message, reason)| keep(message, reason));
            return Ok(kept.map_err(|cause| BrokerError::new("keep a dead letter", cause))?);
        }
        let has_destination = self.signal.wait_for_broker("send a dead letter", self.broker.dead_letter(dead)).await?;
        if has_destination { Ok(()) } else { Err(ConsumerError::NoDeadLetter(first_reason.clone())) }
    }

    /// Hands back the backlog and disconnects. The grace period limits this after an error too.
    async fn close(self) -> Result<(), BrokerError> {
        let Self { mut broker, backlog, shutdown, .. } = self;
        shutdown.request();
        let unfinished = backlog.into_messages().map(|message| (message, Duration::ZERO)).collect();
        let handed_back = shutdown.wait_for_broker("hand messages back", broker.retry(unfinished)).await;
        let closed = shutdown.wait_for_broker("disconnect", pin!(broker.close())).await;
        handed_back.and(closed)
    }
}
