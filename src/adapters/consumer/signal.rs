//! The caller's shutdown future, connected to a [`Shutdown`].

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use super::BrokerError;
use super::shutdown::{Shutdown, cancel_on};

/// Requests a [`Shutdown`] when the caller's future is ready.
///
/// The future may borrow and need not be `Send`, so it cannot be spawned. Instead, every long wait of
/// the loop goes through this type, which polls the future alongside it.
pub(super) struct Signal<'a, F> {
    future: Pin<&'a mut F>,
    shutdown: Shutdown,
}

impl<'a, F: Future> Signal<'a, F> {
    pub fn new(future: Pin<&'a mut F>, shutdown: Shutdown) -> Self {
        Self { future, shutdown }
    }

    pub fn is_requested(&mut self) -> bool {
        self.poll(&mut Context::from_waker(Waker::noop()));
        self.shutdown.is_requested()
    }

    /// Runs `work` to its end, and meanwhile watches for the signal.
    pub async fn watch_during<T>(&mut self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        poll_fn(|context| {
            let progress = work.as_mut().poll(context);
            if progress.is_pending() {
                self.poll(context);
            }
            progress
        })
        .await
    }

    /// Runs `work`, or cancels it and returns `None` as soon as the signal comes.
    pub async fn until_requested<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let shutdown = self.shutdown.clone();
        let work = pin!(work);
        self.watch_during(pin!(cancel_on(shutdown.requested(), work))).await
    }

    /// See [`Shutdown::wait_for_broker`].
    pub async fn wait_for_broker<T>(
        &mut self,
        action: &str,
        request: impl Future<Output = Result<T, BrokerError>>,
    ) -> Result<T, BrokerError> {
        let shutdown = self.shutdown.clone();
        let request = pin!(request);
        self.watch_during(pin!(shutdown.wait_for_broker(action, request))).await
    }

    fn poll(&mut self, context: &mut Context<'_>) {
        if !self.shutdown.is_requested() && self.future.as_mut().poll(context).is_ready() {
            self.shutdown.request();
        }
    }
}
