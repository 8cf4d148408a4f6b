//! A handler's panic is a failed attempt, and does not end the run.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use crate::Failure;

pub(crate) async fn catching_panics<R>(handler: impl Future<Output = Result<R, Failure>>) -> Result<R, Failure> {
    AssertUnwindSafe(handler).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("the handler panicked: {}", text.unwrap_or("no message")).into())
    })
}
