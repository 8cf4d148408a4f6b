//! One run of a consumer: receive, settle and relay the outbox, while its handlers run.

use std::error::Error;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use event_listener::Event;
use futures_util::future::Either;

use super::driver::Driver;
use super::monitor::{Monitor, MonitorSource, Stopwatch};
use super::{
    Broker, BrokerError, ConsumerError, Delivery, Handling, Intake, Message, Readiness, Reason, Room, Settlement,
    Shutdown,
};
use crate::receiver::claims::dispatch::{BoxedJob, Dispatcher, Finished, Group, Handler, Slots, Tasks, tasks};
use crate::telemetry::trace;
use crate::{Failure, Outcome, Store, Work};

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

/// A message, and whether its order is this consumer's to keep, so that it cannot go back to the broker for a retry.
struct Received<M> {
    message: M,
    retries_here: bool,
}

type Held<B> = Delivery<Received<<B as Broker>::Message>>;

/// Messages whose outcome is durable, by what the broker must be told.
struct Decided<M> {
    acknowledge: Vec<M>,
    retry: Vec<(M, Duration)>,
    dead_letter: Vec<(M, Reason)>,
}

/// The user's handler, within the limits that the consumer sets.
struct Limited<'a, H> {
    handler: H,
    handling: &'a Handling,
    shutdown: Shutdown,
    timer: Stopwatch,
}

impl<M, H: Handler<M>> Handler<Delivery<Received<M>>> for Limited<'_, H> {
    type Output = H::Output;

    async fn call(&self, held: &mut Delivery<Received<M>>, work: &mut Work) -> Result<H::Output, Failure> {
        self.handling.call(&self.shutdown, &self.timer, self.handler.call(&mut held.message.message, work)).await
    }
}

pub(super) async fn run<B: Broker>(
    settings: &Settings,
    broker: B,
    signal: Pin<&mut impl Future>,
    handler: impl Handler<B::Message>,
) -> Result<(), ConsumerError> {
    let Settings { store, handling, .. } = settings;
    let (shutdown, monitor) = (Shutdown::new(handling.grace), settings.monitor.start_run(store.path()));
    let handler = Limited { handler, handling, shutdown: shutdown.clone(), timer: monitor.handler_timer() };
    let dispatcher = Dispatcher::new(&store.0.claims, Slots::new(handling.concurrency()), tasks(&handler));
    let mut session = Session {
        settings,
        driver: Driver::new(dispatcher, shutdown, signal, broker.extension_interval()),
        broker,
        intake: Intake::new(handling, BATCH_BYTES).with_full_batches(),
        unsent_dead_letters: Vec::new(),
        monitor,
        relay_paused_until: None,
    };
    let ended = session.consume().await;
    let drained = session.drain().await;
    let closed = session.close().await;
    ended.and(drained).and(closed.map_err(Into::into))
}

struct Session<'a, B: Broker, T: Tasks<Held<B>>, F> {
    settings: &'a Settings,
    broker: B,
    driver: Driver<'a, Held<B>, T, F>,
    intake: Intake,
    /// They have ended the run, and go back to the broker.
    unsent_dead_letters: Vec<B::Message>,
    monitor: Monitor,
    relay_paused_until: Option<Instant>,
}

impl<B: Broker, T: Tasks<Held<B>>, F: Future> Session<'_, B, T, F> {
    async fn consume(&mut self) -> Result<(), ConsumerError> {
        self.relay_all().await?;
        let _ready = self.settings.readiness.ready_until(&self.driver.shutdown);
        while !self.driver.is_stopping() {
            let room = self.intake.room(self.driver.dispatcher.load());
            let mut is_quiet = false;
            if room.is_used_up() {
                self.wait_for_room().await;
            } else {
                let messages = self.receive(room).await?;
                is_quiet = messages.is_empty();
                self.add(messages);
            }
            let claims = self.driver.dispatcher.claim().await?;
            self.driver.run_during(claims.finish()).await?;
            self.extend_deadlines().await?;
            let is_due = self.driver.dispatcher.is_commit_due();
            if is_due {
                self.settle().await?;
            }
            if is_due || is_quiet {
                self.relay_all().await?;
            }
        }
        Ok(())
    }

    async fn extend_deadlines(&mut self) -> Result<(), BrokerError> {
        if !self.driver.take_due_extension() {
            return Ok(());
        }
        self.driver.wait_for_broker("ask for more time", self.broker.extend_deadlines()).await
    }

    /// Also returns when other work is due, and at shutdown.
    async fn wait_for_room(&mut self) {
        let intake = &self.intake;
        let waited = self.driver.run_until(|driver, context| {
            match driver.shutdown.is_requested() || !intake.room(driver.dispatcher.load()).is_used_up() {
                true => Poll::Ready(()),
                false => driver.poll_due(context),
            }
        });
        waited.await;
    }

    /// Returns early, perhaps with nothing, when other work is due, and at shutdown.
    async fn receive(&mut self, room: Room) -> Result<Vec<B::Message>, BrokerError> {
        let due = Event::new();
        let mut receive = pin!(match self.settings.handling.overlaps_batches() {
            true => Either::Left(self.broker.receive_until(room, due.listen())),
            false => Either::Right(self.broker.receive(room)),
        });
        let received = self.driver.run_until(|driver, context| {
            if driver.shutdown.is_requested() {
                return Poll::Ready(Ok(Vec::new()));
            }
            if driver.poll_due(context).is_ready() {
                due.notify(1);
            }
            receive.as_mut().poll(context)
        });
        received.await
    }

    fn add(&mut self, messages: Vec<B::Message>) {
        let (handling, ticket) = (&self.settings.handling, self.monitor.new_ticket());
        self.monitor.received(ticket, messages.len());
        for message in messages {
            let by_ordering_key = || B::ordering_key(&message).filter(|_| handling.concurrency() > 1).map(Group::of);
            let (request, own_group) = (handling.request(&message), handling.group(&message).or_else(by_ordering_key));
            let group =
                own_group.or_else(|| B::group(&message).map(Group::of)).or_else(|| handling.lone_group(&request));
            let (bytes, retries_here) = (message.payload().len(), own_group.is_some());
            self.driver.dispatcher.add(Delivery::job(
                Received { message, retries_here },
                request,
                group,
                bytes,
                ticket,
            ));
        }
    }

    /// Publishes the outbox until it is empty, or holds little more than what handlers have added meanwhile. At
    /// shutdown it stops after one round.
    async fn relay_all(&mut self) -> Result<(), ConsumerError> {
        loop {
            let published = self.relay().await?;
            let has_caught_up = published < RELAY_MESSAGES && self.driver.dispatcher.load().jobs > 0;
            if published == 0 || has_caught_up || self.driver.is_stopping() {
                return Ok(());
            }
        }
    }

    /// Publishes the oldest outbox messages, and returns how many.
    async fn relay(&mut self) -> Result<usize, ConsumerError> {
        if !self.settings.relays_outbox || self.relay_paused_until.is_some_and(|until| Instant::now() < until) {
            return Ok(0);
        }
        let outbox = self.settings.store.outbox();
        let messages = self.driver.run_during(outbox.read_async(RELAY_MESSAGES)).await?;
        if messages.is_empty() {
            return Ok(0);
        }
        match self.driver.wait_for_broker("publish the outbox", self.broker.publish(&messages)).await {
            Ok(()) => self.driver.run_during(outbox.acknowledge_async(&messages)).await?,
            Err(error) if error.is_paused() => {
                self.pause_relay(&error);
                return Ok(0);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(messages.len())
    }

    fn pause_relay(&mut self, _cause: &BrokerError) {
        trace!(warn, error = %_cause, "the outbox waits for the broker");
        self.relay_paused_until = Some(Instant::now() + RELAY_PAUSE);
    }

    /// Makes the finished messages durable, and tells the broker about them.
    async fn settle(&mut self) -> Result<(), ConsumerError> {
        let Finished { jobs, took, commit } = self.driver.dispatcher.take_finished()?;
        self.intake.pace(jobs.len(), took);
        self.driver.run_during(commit.finish()).await?;
        let Decided { mut acknowledge, mut retry, dead_letter } = self.decide(jobs).await?;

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
                Err(_) => self.unsent_dead_letters.push(message),
            }
        }
        self.driver.wait_for_broker("acknowledge", self.broker.acknowledge(acknowledge)).await?;
        self.driver.wait_for_broker("hand messages back", self.broker.retry(retry)).await?;
        self.monitor.report_oldest();
        if is_paused { Ok(()) } else { copied }
    }

    /// Reports the outcomes, and sorts the messages. Those that are retried here go back to the dispatcher.
    async fn decide(&mut self, jobs: Vec<BoxedJob<Held<B>>>) -> Result<Decided<B::Message>, crate::Error> {
        let (Settings { handling, on_outcome, .. }, now) = (self.settings, Instant::now());
        let acknowledge = Vec::with_capacity(jobs.len());
        let mut decided = Decided { acknowledge, retry: Vec::new(), dead_letter: Vec::new() };
        let mut failed_groups = Vec::new();
        for mut job in jobs {
            let (settlement, Delivery { message: Received { message, retries_here }, ticket, .. }) =
                (Delivery::settlement(&job), &job.message);
            let is_retry = matches!(settlement, Settlement::Retry);
            let delay = if is_retry { handling.backoff.delay(B::deliveries(message)) } else { Duration::ZERO };
            if let Some((key, outcome)) = job.outcome()
                && !(*retries_here && matches!(outcome, Outcome::InFlight))
            {
                on_outcome.iter().for_each(|observe| observe(message, outcome));
                self.monitor.outcome(key, outcome);
                if is_retry && !retries_here {
                    self.monitor.handed_back(key, *ticket, delay);
                }
            }
            if is_retry && *retries_here {
                let time = Delivery::retry_time(&mut job, handling.backoff, now);
                self.driver.dispatcher.retry_at(job, time);
                continue;
            }
            self.monitor.settled(*ticket);
            failed_groups.extend(job.group().filter(|_| is_retry));
            let message = job.message.message.message;
            match settlement {
                Settlement::Acknowledge => decided.acknowledge.push(message),
                Settlement::Retry => decided.retry.push((message, delay)),
                Settlement::DeadLetter(reason) => decided.dead_letter.push((message, reason)),
            }
        }
        // The later messages of a group go back too, to keep their order.
        for job in self.driver.dispatcher.take_groups(&failed_groups).await? {
            self.monitor.settled(job.message.ticket);
            decided.retry.push((job.message.message.message, Duration::ZERO));
        }
        Ok(decided)
    }

    async fn copy_dead_letters(&mut self, dead: &[(B::Message, Reason)]) -> Result<(), ConsumerError> {
        let [(_, first_reason), ..] = dead else { return Ok(()) };
        if let Some(keep) = &self.settings.on_dead_letter {
            let kept = dead.iter().try_for_each(|(message, reason)| keep(message, reason));
            return Ok(kept.map_err(|cause| BrokerError::new("keep a dead letter", cause))?);
        }
        let has_destination = self.driver.wait_for_broker("send a dead letter", self.broker.dead_letter(dead)).await?;
        if has_destination { Ok(()) } else { Err(ConsumerError::NoDeadLetter(first_reason.clone())) }
    }

    /// Lets the running handlers end, and settles them. The grace period limits this after an error too.
    async fn drain(&mut self) -> Result<(), ConsumerError> {
        self.driver.shutdown.request();
        let mut settled = Ok(());
        loop {
            let can_settle = settled.is_ok();
            let waited = self.driver.run_until(|Driver { dispatcher, .. }, context| match dispatcher.is_idle() {
                true => Poll::Ready(()),
                false if can_settle => dispatcher.poll_due(context),
                false => Poll::Pending,
            });
            waited.await;
            if !can_settle || self.driver.dispatcher.load().finished == 0 {
                return settled;
            }
            settled = self.settle().await;
            if settled.is_ok() {
                settled = self.relay_all().await;
            }
        }
    }

    /// Hands back the messages that are left, and disconnects.
    async fn close(self) -> Result<(), BrokerError> {
        let Self { mut broker, driver: Driver { dispatcher, shutdown, .. }, unsent_dead_letters, .. } = self;
        let waiting = dispatcher.into_messages().map(|held| held.message.message);
        let unfinished = unsent_dead_letters.into_iter().chain(waiting).map(|it| (it, Duration::ZERO)).collect();
        let handed_back = shutdown.wait_for_broker("hand messages back", broker.retry(unfinished)).await;
        let closed = shutdown.wait_for_broker("disconnect", pin!(broker.close())).await;
        handed_back.and(closed)
    }
}
