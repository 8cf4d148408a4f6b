//! The two kinds of closure that a consumer takes.

use futures_util::lock::Mutex;

use crate::receiver::claims::dispatch::Handler;
use crate::{Failure, Work};

/// A handler whose calls may overlap.
pub(super) struct Shared<F>(pub F);

impl<M, R: AsRef<[u8]>, F: AsyncFn(&M, &mut Work) -> Result<R, Failure>> Handler<M> for Shared<F> {
    type Output = R;

    async fn call(&self, message: &mut M, work: &mut Work) -> Result<R, Failure> {
        self.0(message, work).await
    }
}

/// A handler that may change what it has captured. It is called by one task at a time, so no one waits for the lock.
pub(super) struct Exclusive<F>(Mutex<F>);

impl<F> Exclusive<F> {
    pub fn new(handler: F) -> Self {
        Self(Mutex::new(handler))
    }
}

impl<M, R: AsRef<[u8]>, F: AsyncFnMut(&M, &mut Work) -> Result<R, Failure>> Handler<M> for Exclusive<F> {
    type Output = R;

    async fn call(&self, message: &mut M, work: &mut Work) -> Result<R, Failure> {
        (*self.0.lock().await)(message, work).await
    }
}
