//! Letting a handler finish after its client has disconnected.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

/// A future that goes on in a task of its own if it is dropped, as it is when the client hangs up.
///
/// Until then it runs in the caller's task, so it costs no spawn, and spans and panics reach the
/// layers further out.
pub(super) struct Uninterrupted<T: Send + 'static>(Option<BoxFuture<'static, T>>);

impl<T: Send> Uninterrupted<T> {
    pub fn new(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(work)))
    }
}

impl<T: Send> Future for Uninterrupted<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // Taken out, so that work which panics is dropped and never resumed.
        let mut work = self.0.take().expect("a future is not polled after its end");
        let poll = work.as_mut().poll(context);
        self.0 = poll.is_pending().then_some(work);
        poll
    }
}

impl<T: Send> Drop for Uninterrupted<T> {
    fn drop(&mut self) {
        if let Some(work) = self.0.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}
