//! A time limit for the client's requests. By default the client retries many refusals for ever.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use super::Cause;

/// It outlasts the client's first retry, which comes after 5 seconds.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// Waits for `request`. `suspect` is the likely cause if there is no answer.
pub(super) fn answer<T>(
    request: impl Future<Output = Result<T, pulsar::Error>>,
    suspect: &'static str,
) -> impl Future<Output = Result<T, Cause>> {
    // The client's futures are large enough to overflow a thread's stack in a debug build.
    timeout(PATIENCE, Box::pin(request)).map(move |answered| match answered {
        Ok(result) => Ok(result?),
        Err(_) => Err(format!("no answer in {} seconds: {suspect}", PATIENCE.as_secs()).into()),
    })
}

/// Waits for a request that may have to connect. It runs to its end in a task of its own: if the client is
/// cancelled while it connects, all its later requests to that broker hang.
pub(super) fn lookup<T: Send + 'static>(
    request: impl Future<Output = Result<T, pulsar::Error>> + Send + 'static,
) -> impl Future<Output = Result<T, Cause>> {
    let task = tokio::spawn(request).map(|ended| ended.unwrap_or(Err(pulsar::Error::Executor)));
    answer(task, "the broker is out of reach")
}
