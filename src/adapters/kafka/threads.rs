//! Blocking work that a shutdown can end: threads that can be left behind, and retries.

use std::panic::resume_unwind;
use std::pin::pin;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use futures_util::FutureExt;

use crate::adapters::BrokerError;
use crate::adapters::consumer::Shutdown;

/// How often a waiting thread checks for a shutdown.
pub(super) const TICK: Duration = Duration::from_millis(50);

/// How often a thread checks whether another has finished.
pub(super) const JOIN_TICK: Duration = Duration::from_millis(5);

pub(super) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, BrokerError> {
    let spawned = thread::Builder::new().name(format!("firstseen-{name}")).spawn(work);
    spawned.map_err(|cause| BrokerError::new("start a thread", cause))
}

/// Runs `work` on another thread, because a call into librdkafka cannot be interrupted. Returns `None`,
/// and leaves the thread to finish by itself, if it is still running when the shutdown is overdue.
pub(super) fn run_until_overdue<T: Send + 'static>(
    name: &str,
    shutdown: &Shutdown,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>, BrokerError> {
    let thread = spawn(name, work)?;
    while !thread.is_finished() {
        if shutdown.is_overdue() {
            return Ok(None);
        }
        thread::sleep(JOIN_TICK);
    }
    Ok(Some(thread.join().unwrap_or_else(|panic| resume_unwind(panic))))
}

/// Waits for an admin request, which another thread completes. It needs no async runtime.
pub(super) fn block_on<T>(request: impl Future<Output = T>) -> T {
    let mut request = pin!(request);
    loop {
        match request.as_mut().now_or_never() {
            Some(answer) => return answer,
            None => thread::sleep(JOIN_TICK),
        }
    }
}

/// Calls `attempt` every `interval` for as long as `should_retry` accepts its error. Returns `None` if
/// a shutdown is requested first.
pub(super) fn retry<T, E>(
    shutdown: &Shutdown,
    interval: Duration,
    mut attempt: impl FnMut() -> Result<T, E>,
    should_retry: impl FnMut(&E) -> bool,
) -> Result<Option<T>, E> {
    let sleeper = shutdown.clone();
    (|| (!shutdown.is_requested()).then(&mut attempt).transpose())
        .retry(ConstantBuilder::new().with_delay(interval).without_max_times())
        .sleep(move |time| sleeper.sleep(time))
        .when(should_retry)
        .call()
}
