//! Stopping within a bounded time: work in progress gets a grace period, and is then cancelled.
//!
//! The timers here need no particular async runtime, because a user's own `Broker` may run on any.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use event_listener::Event;
use futures_timer::Delay;
use futures_util::future::{Either, select};

use super::BrokerError;

/// How long the broker may still be waited for after the grace period. Without this, one handler that
/// uses all of the grace would keep finished messages from being acknowledged.
const BROKER_EXTENSION: Duration = Duration::from_secs(2);

/// Longer waits are cut to this, so that adding one to an `Instant` cannot overflow.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A request to stop, and the grace period that it starts. Clones share the request.
#[derive(Clone, Debug)]
pub(crate) struct Shutdown(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    grace: Duration,
    /// When the grace period ends. Set by the first request.
    deadline: OnceLock<Instant>,
    requested: Event,
}

impl Shutdown {
    pub fn new(grace: Duration) -> Self {
        Self(Arc::new(Shared { grace: grace.min(LONGEST_WAIT), deadline: OnceLock::new(), requested: Event::new() }))
    }

    /// Starts the grace period, unless it has started already.
    pub fn request(&self) {
        self.0.deadline.get_or_init(|| Instant::now() + self.0.grace);
        self.0.requested.notify(usize::MAX);
    }

    pub fn is_requested(&self) -> bool {
        self.0.deadline.get().is_some()
    }

    /// Waits for the request, and returns the time at which the grace period ends.
    pub async fn requested(&self) -> Instant {
        loop {
            let listener = self.0.requested.listen();
            match self.0.deadline.get() {
                Some(&deadline) => return deadline,
                None => listener.await,
            }
        }
    }

    /// Runs `work`, or cancels it and returns `None` when the grace period ends.
    pub async fn within_grace<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        cancel_on(async { sleep_until(self.requested().await).await }, work).await
    }

    /// Waits for a request to the broker, and fails if the grace period ends first. A request that
    /// starts near the end of the grace period, or after it, has up to [`BROKER_EXTENSION`] longer.
    pub async fn wait_for_broker<T>(
        &self,
        action: &str,
        request: impl Future<Output = Result<T, BrokerError>>,
    ) -> Result<T, BrokerError> {
        let overdue = async {
            let deadline = self.requested().await;
            sleep_until(deadline.max(Instant::now().min(deadline) + BROKER_EXTENSION)).await;
        };
        let no_answer = || Err(BrokerError::new(action, "the broker did not answer within the grace period"));
        cancel_on(overdue, request).await.unwrap_or_else(no_answer)
    }
}

/// For consumers that wait on threads of their own.
#[cfg(feature = "kafka")]
impl Shutdown {
    /// Blocks for `time`, or until the request.
    pub fn sleep(&self, time: Duration) {
        let listener = self.0.requested.listen();
        if !self.is_requested() {
            event_listener::Listener::wait_timeout(listener, time.min(LONGEST_WAIT));
        }
    }

    /// Whether the grace period has ended, and the broker's extension too.
    pub fn is_overdue(&self) -> bool {
        self.0.deadline.get().is_some_and(|&deadline| Instant::now() >= deadline + BROKER_EXTENSION)
    }
}

/// Runs `work`, or cancels it and returns `None` after `limit`.
pub(super) async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let deadline = Instant::now() + limit.min(LONGEST_WAIT);
    cancel_on(sleep_until(deadline), work).await
}

/// Runs `work` until `cancel` is ready. `work` is polled first, so if it never waits, no timer is set.
pub(crate) async fn cancel_on<T>(cancel: impl Future, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(work), pin!(cancel)).await {
        Either::Left((done, _)) => Some(done),
        Either::Right(_) => None,
    }
}

async fn sleep_until(deadline: Instant) {
    Delay::new(deadline.saturating_duration_since(Instant::now())).await;
}
