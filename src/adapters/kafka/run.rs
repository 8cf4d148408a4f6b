//! From the caller's async task to the consumer's threads, and back.

use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use rdkafka::error::RDKafkaErrorCode::UnreleasedInstanceId;
use tokio::runtime::Handle;

use super::changelog::{Growth, Sweeper, Votes, publish_imports};
use super::client::has_code;
use super::group::{self, Assignment};
use super::message::KafkaMessage;
use super::options::KafkaConsumer;
use super::owner::{self, Shared};
use super::setup::{MissingTopics, Setup};
use super::threads;
use super::visit::visit_if_grown;
use crate::adapters::consumer::Shutdown;
use crate::adapters::{BrokerError, ConsumerError};
use crate::receiver::claims::dispatch::Slots;
use crate::{Failure, Work};

const REJOIN_INTERVAL: Duration = Duration::from_millis(500);

impl KafkaConsumer {
    /// Handles messages until `shutdown` is ready: each partition on a thread of its own, and by default in order.
    ///
    /// The handler's result is stored for repeats, and committed with all that it wrote to its
    /// [`Work`]. If it fails or panics, that message is tried again, and those that must follow it wait. Outages and
    /// rebalances are waited out.
    ///
    /// At shutdown running handlers have the [`grace`](Self::grace) period to finish, their batches commit
    /// and the consumer leaves the group. Dropping the future starts the same, and does not wait for it.
    ///
    /// # Errors
    ///
    /// - An option is invalid, or Kafka cannot be reached at the start.
    /// - Kafka refuses the login, or refuses a request for good.
    /// - The partition count has changed to one that is no multiple of the old, or
    ///   the producers disagree on the [`partitioner`](Self::partitioner).
    /// - Kafka has deleted messages before they were handled.
    /// - The changelog has lost records or has settings that would lose them, or a handler sends to it.
    /// - A store fails.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub async fn run<R: AsRef<[u8]>>(
        &self,
        shutdown: impl Future,
        handler: impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure> + Send + Sync + 'static,
    ) -> Result<(), ConsumerError> {
        let (options, runtime) = (self.clone(), Handle::current());
        let guard = RequestOnDrop(Shutdown::new(self.handling.grace));
        let request = guard.0.clone();
        let serving = tokio::task::spawn_blocking(move || serve(options, runtime, &request, handler));
        let serving = match select(serving, pin!(shutdown)).await {
            Either::Left((ended, _)) => Either::Left(std::future::ready(ended)),
            Either::Right((_, serving)) => Either::Right(serving),
        };
        drop(guard);
        serving.await.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => resume_unwind(panic),
            Err(cause) => Err(BrokerError::new("start the consumer", cause).into()),
        })
    }
}

fn serve<R: AsRef<[u8]>>(
    options: KafkaConsumer,
    runtime: Handle,
    shutdown: &Shutdown,
    handler: impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure> + Send + Sync + 'static,
) -> Result<(), ConsumerError> {
    let Some((setup, shared)) = prepare(options, runtime, shutdown)? else { return Ok(()) };
    let setup = Arc::new(setup);
    let _ready = setup.options.readiness.ready_until(shutdown);
    visit_if_grown(&setup, shutdown)?;
    let owners_setup = setup.clone();
    let (sweeper, _sweeping) = start_sweeper(&setup)?;
    let work = Arc::new(move |assignment: &Assignment| {
        sweeper.spare(assignment.partition, || owner::own(&owners_setup, &shared, assignment, &handler))
    });
    let join = || group::serve(&setup.clients, &setup.topics.source, shutdown, setup.options.handling.grace, &work);

    // With `group.protocol=consumer`, a `group.instance.id` is refused until its last holder has left.
    let start = Instant::now();
    let is_awaited = |error: &ConsumerError| {
        matches!(error, ConsumerError::Broker(error) if has_code(error, UnreleasedInstanceId))
            && start.elapsed() < setup.handover_time()
    };
    threads::retry(shutdown, REJOIN_INTERVAL, join, is_awaited).map(drop)
}

/// It sweeps until the guard is dropped.
fn start_sweeper(setup: &Arc<Setup>) -> Result<(Arc<Sweeper>, RequestOnDrop), BrokerError> {
    let (sweeper, guard) = (Arc::new(Sweeper::default()), RequestOnDrop(Shutdown::new(Duration::ZERO)));
    let (running, setup, shutdown) = (sweeper.clone(), setup.clone(), guard.0.clone());
    threads::spawn("sweep", move || running.run(&setup, &shutdown))?;
    Ok((sweeper, guard))
}

/// All that comes before joining the group. `None` if the shutdown comes first.
fn prepare(
    options: KafkaConsumer,
    runtime: Handle,
    shutdown: &Shutdown,
) -> Result<Option<(Setup, Shared)>, ConsumerError> {
    let request = shutdown.clone();
    let prepared = threads::run_until_overdue("setup", shutdown, move || {
        let Some(setup) = Setup::new(options, MissingTopics::Create, &request)? else { return Ok(None) };
        let slots = match setup.options.handling.concurrency() {
            1 => Slots::one_each(),
            handlers => Slots::new(handlers),
        };
        let shared = Shared { runtime, slots, votes: Votes::new(), growth: Growth::new() };
        publish_imports(&setup, &shared.growth, &request)?;
        Ok(Some((setup, shared)))
    });
    prepared?.unwrap_or(Ok(None))
}

struct RequestOnDrop(Shutdown);

impl Drop for RequestOnDrop {
    fn drop(&mut self) {
        self.0.request();
    }
}
