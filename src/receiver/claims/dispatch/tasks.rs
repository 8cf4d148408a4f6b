//! The futures of the jobs that are running.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::runner::{End, Handler, Start};

/// The futures' type has no name, and boxing them as `dyn` would force them all to be `Send`, or none. This trait hides it.
pub(crate) trait Tasks<M> {
    fn len(&self) -> usize;

    /// Runs a job until it first waits. Returns it if it has ended by then.
    fn start(&mut self, context: &mut Context<'_>, start: Start<M>) -> Option<End<M>>;

    /// Lets the jobs go on, until one ends.
    fn poll_ended(&mut self, context: &mut Context<'_>) -> Option<End<M>>;
}

/// Tasks that call `handler` on their messages.
pub(crate) fn tasks<M>(handler: &impl Handler<M>) -> impl Tasks<M> {
    FutureSet { launch: move |start: Start<M>| start.run(handler), futures: FuturesUnordered::new(), spare: None }
}

struct FutureSet<L, F> {
    launch: L,
    futures: FuturesUnordered<Pin<Box<F>>>,
    /// One that has ended, kept for its allocation.
    spare: Option<Pin<Box<F>>>,
}

impl<M, L: Fn(Start<M>) -> F, F: Future<Output = End<M>>> Tasks<M> for FutureSet<L, F> {
    fn len(&self) -> usize {
        self.futures.len()
    }

    fn start(&mut self, context: &mut Context<'_>, start: Start<M>) -> Option<End<M>> {
        let mut future = match self.spare.take() {
            Some(mut spare) => {
                spare.set((self.launch)(start));
                spare
            }
            None => Box::pin((self.launch)(start)),
        };
        let Poll::Ready(end) = future.as_mut().poll(context) else {
            self.futures.push(future);
            return None;
        };
        self.spare = Some(future);
        Some(end)
    }

    fn poll_ended(&mut self, context: &mut Context<'_>) -> Option<End<M>> {
        if self.futures.is_empty() {
            return None;
        }
        if let Poll::Ready(end) = self.futures.poll_next_unpin(context) { end } else { None }
    }
}
