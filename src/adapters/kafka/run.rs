//! From the caller's async world to the consumer's threads, and back.

use std::panic::resume_unwind;
use std::pin::pin;

use futures_util::future::{Either, select};
use tokio::runtime::Handle;

use super::message::KafkaMessage;
use super::options::KafkaConsumer;
use super::plan::Plan;
use super::stop::Stop;
use super::{group, owner};
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Failure, Work};

impl KafkaConsumer {
    /// Handles messages until `shutdown` is ready: each partition in order, on a thread of its own.
    ///
    /// The handler's result is stored for repeats, and committed with all that it wrote to its
    /// [`Work`]. If it fails or panics, its partition waits and tries that message again. Outages and
    /// rebalances are waited out.
    ///
    /// At shutdown running handlers finish, their batches commit and the consumer leaves the group.
    /// Dropping the future starts the same, and does not wait for it.
    ///
    /// # Errors
    ///
    /// If an option is invalid, Kafka cannot be reached at the start or refuses a request for good, the
    /// partition count has changed, the changelog has lost records or has settings that would, a handler
    /// sends to the changelog, or a store fails.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub async fn run<R: AsRef<[u8]>>(
        &self,
        shutdown: impl Future,
        handler: impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure> + Send + Sync + 'static,
    ) -> Result<(), ConsumerError> {
        let (options, runtime, guard) = (self.clone(), Handle::current(), StopOnDrop(Stop::default()));
        let stop = guard.0.clone();
        let serving = tokio::task::spawn_blocking(move || {
            let plan = Plan::new(options, runtime)?;
            let (config, topic) = (plan.settings.member(), plan.topics.source.clone());
            group::serve(&config, &topic, &stop, move |assignment| owner::own(&plan, assignment, &handler))
        });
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

struct StopOnDrop(Stop);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.request();
    }
}
