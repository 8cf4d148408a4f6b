//! Polling async calls by hand, on a store whose waiter has no thread.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use crate::Store;

pub(super) fn poll<T>(store: &Store, call: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    store.0.engine.waiter.start_no_thread();
    call.poll(&mut Context::from_waker(Waker::noop()))
}

/// Polls the call until it has returned or waits for a sync. Room in the log is made as it asks.
pub(super) fn poll_past_room<T>(store: &Store, mut call: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    let waiter = &store.0.engine.waiter;
    loop {
        match poll(store, call.as_mut()) {
            Poll::Pending if waiter.is_asked_for_room() => waiter.serve_by_hand(),
            polled => return polled,
        };
    }
}

/// Polls the call until it returns.
pub(super) fn finish<T>(store: &Store, call: impl Future<Output = T>) -> T {
    let mut call = pin!(call);
    loop {
        match poll(store, call.as_mut()) {
            Poll::Ready(output) => return output,
            Poll::Pending => assert!(store.0.engine.waiter.serve_by_hand(), "a call waits, and has asked for nothing"),
        }
    }
}
