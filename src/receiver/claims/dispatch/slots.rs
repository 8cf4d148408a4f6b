//! The limit on handlers that run at once, which several dispatchers may share.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

/// The most handlers that can run at once.
pub(crate) const MAX_CONCURRENCY: usize = 1 << 14;

/// A running handler holds one slot, or all of them if it must run alone. They are granted first come, first served.
#[derive(Clone)]
pub(crate) struct Slots {
    semaphore: Arc<Semaphore>,
    count: u32,
    /// The most handlers of one dispatcher.
    each: usize,
}

pub(super) type Permit = OwnedSemaphorePermit;

impl Slots {
    /// So many handlers among all the dispatchers that get a clone.
    pub fn new(concurrency: usize) -> Self {
        let count = concurrency.clamp(1, MAX_CONCURRENCY);
        Self { semaphore: Arc::new(Semaphore::new(count)), count: count as u32, each: count }
    }

    /// One handler for each dispatcher that gets a clone.
    #[cfg(feature = "kafka")]
    pub fn one_each() -> Self {
        Self { each: 1, ..Self::new(MAX_CONCURRENCY) }
    }

    pub(super) fn each(&self) -> usize {
        self.each
    }

    pub(super) fn is_all(&self, permit: &Permit) -> bool {
        permit.num_permits() == self.count as usize
    }
}

/// One dispatcher's place in the line for slots.
pub(super) struct SlotLine {
    pub slots: Slots,
    /// How many it has asked for, and the request.
    waiting: Option<(u32, BoxFuture<'static, Result<Permit, AcquireError>>)>,
    /// That of a handler which returned without waiting. Passing it on spares the semaphore, which threads share.
    spare: Option<Permit>,
}

impl SlotLine {
    pub fn new(slots: Slots) -> Self {
        Self { slots, waiting: None, spare: None }
    }

    pub fn poll_take(&mut self, context: &mut Context<'_>, wants_all: bool) -> Poll<Permit> {
        let count = if wants_all { self.slots.count } else { 1 };
        if let Some(spare) = self.spare.take().filter(|spare| spare.num_permits() == count as usize) {
            return Poll::Ready(spare);
        }
        self.waiting.take_if(|(asked, _)| *asked != count);
        let semaphore = &self.slots.semaphore;
        if self.waiting.is_none()
            && let Ok(permit) = Arc::clone(semaphore).try_acquire_many_owned(count)
        {
            return Poll::Ready(permit);
        }
        let ask = || (count, Arc::clone(semaphore).acquire_many_owned(count).boxed());
        let permit = ready!(self.waiting.get_or_insert_with(ask).1.poll_unpin(context));
        self.waiting = None;
        Poll::Ready(permit.expect("the semaphore is never closed"))
    }

    /// Keeps a permit for the next [`Self::poll_take`].
    pub fn keep(&mut self, permit: Permit) {
        self.spare = Some(permit);
    }

    pub fn release_spare(&mut self) {
        self.spare = None;
    }

    /// Gives up its place, and any slots that were set aside for it.
    pub fn leave(&mut self) {
        self.waiting = None;
    }
}
