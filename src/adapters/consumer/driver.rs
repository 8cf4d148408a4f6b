//! Keeping a consumer's handlers going, and watching for its shutdown, while it waits for something else.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_timer::Delay;
use futures_util::FutureExt;

use super::BrokerError;
use super::shutdown::{LONGEST_WAIT, Shutdown};
use crate::receiver::claims::dispatch::{Dispatcher, Tasks};

/// Handlers and the caller's shutdown future may borrow and need not be `Send`, so they cannot be spawned. Instead,
/// every wait of the loop goes through this type, which polls them alongside it.
pub(super) struct Driver<'a, M, T: Tasks<M>, F> {
    pub dispatcher: Dispatcher<M, T>,
    pub shutdown: Shutdown,
    signal: Pin<&'a mut F>,
    /// How often the broker must be asked for more time, and the timer for that.
    extension: Option<(Duration, Delay)>,
}

impl<'a, M, T: Tasks<M>, F: Future> Driver<'a, M, T, F> {
    pub fn new(
        dispatcher: Dispatcher<M, T>,
        shutdown: Shutdown,
        signal: Pin<&'a mut F>,
        extension_interval: Option<Duration>,
    ) -> Self {
        let extension =
            extension_interval.map(|it| it.min(LONGEST_WAIT)).map(|interval| (interval, Delay::new(interval)));
        Self { dispatcher, shutdown, signal, extension }
    }

    /// Ready when a commit, a retry or an extension of the broker's deadlines is due.
    pub fn poll_due(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let extension = self.extension.as_mut().filter(|_| self.dispatcher.load().jobs > 0);
        if extension.is_some_and(|(_, timer)| timer.poll_unpin(context).is_ready()) {
            return Poll::Ready(());
        }
        self.dispatcher.poll_due(context)
    }

    /// Whether an extension is due. If so, the next one falls due after the interval.
    pub fn take_due_extension(&mut self) -> bool {
        let Some((interval, timer)) = &mut self.extension else { return false };
        timer.now_or_never().inspect(|()| *timer = Delay::new(*interval)).is_some()
    }

    pub fn is_stopping(&mut self) -> bool {
        is_stopping(&self.shutdown, self.signal.as_mut(), &mut Context::from_waker(Waker::noop()))
    }

    /// Runs the handlers until `event` is ready. It is polled whenever the dispatcher or the shutdown may have changed.
    pub async fn run_until<O>(&mut self, mut event: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<O>) -> O {
        poll_fn(|context| {
            self.poll(context, true);
            event(self, context)
        })
        .await
    }

    /// Runs the handlers until `work` has ended. If they run one at a time, no new one starts.
    pub async fn run_during<O>(&mut self, work: impl Future<Output = O>) -> O {
        let mut work = pin!(work);
        poll_fn(|context| {
            // Thousands of acknowledgements would otherwise use up tokio's budget for this task each time, and leave
            // none for the handlers.
            self.poll(context, !self.dispatcher.is_serial());
            work.as_mut().poll(context)
        })
        .await
    }

    /// See [`Shutdown::wait_for_broker`].
    pub async fn wait_for_broker<O>(
        &mut self,
        action: &str,
        request: impl Future<Output = Result<O, BrokerError>>,
    ) -> Result<O, BrokerError> {
        let (shutdown, request) = (self.shutdown.clone(), pin!(request));
        self.run_during(pin!(shutdown.wait_for_broker(action, request))).await
    }

    fn poll(&mut self, context: &mut Context<'_>, may_start: bool) {
        self.dispatcher
            .poll(context, |context| !is_stopping(&self.shutdown, self.signal.as_mut(), context) && may_start);
    }
}

/// Requests the shutdown if the caller's future is ready.
fn is_stopping(shutdown: &Shutdown, signal: Pin<&mut impl Future>, context: &mut Context<'_>) -> bool {
    if !shutdown.is_requested() && signal.poll(context).is_ready() {
        shutdown.request();
    }
    shutdown.is_requested()
}
