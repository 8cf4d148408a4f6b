//! The limit on handlers that run at once, which several dispatchers may share.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_timer::Delay;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

/// The most handlers that can run at once.
pub(crate) const MAX_CONCURRENCY: usize = 1 << 14;

/// How long a request for all slots holds others up at first, and at most. It doubles each time that it was too short.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_PATIENCE: Duration = Duration::from_secs(64);
/// The others then have the slots for this many times as long.
const REST_FACTOR: u32 = 4;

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
    /// Ends a wait for all slots, or the rest after one. A handler that hangs would otherwise stall every dispatcher.
    timer: Option<Delay>,
    patience: Duration,
}

impl SlotLine {
    pub fn new(slots: Slots) -> Self {
        Self { slots, waiting: None, spare: None, timer: None, patience: FIRST_PATIENCE }
    }

    pub fn poll_take(&mut self, context: &mut Context<'_>, wants_all: bool) -> Poll<Permit> {
        let count = if wants_all { self.slots.count } else { 1 };
        if let Some(spare) = self.spare.take().filter(|spare| spare.num_permits() == count as usize) {
            return Poll::Ready(spare);
        }
        if self.waiting.as_ref().is_some_and(|(asked, _)| *asked != count) {
            self.leave();
        }
        if wants_all && self.slots.count > 1 {
            ready!(self.poll_may_wait_for_all(context));
        }
        let semaphore = &self.slots.semaphore;
        if self.waiting.is_none()
            && let Ok(permit) = Arc::clone(semaphore).try_acquire_many_owned(count)
        {
            self.leave();
            return Poll::Ready(permit);
        }
        let ask = || (count, Arc::clone(semaphore).acquire_many_owned(count).boxed());
        let permit = ready!(self.waiting.get_or_insert_with(ask).1.poll_unpin(context));
        self.leave();
        Poll::Ready(permit.expect("the semaphore is never closed"))
    }

    /// Takes turns between waiting in line and resting.
    fn poll_may_wait_for_all(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let mut is_resting = self.timer.is_some() && self.waiting.is_none();
        while self.timer.get_or_insert_with(|| Delay::new(self.patience)).poll_unpin(context).is_ready() {
            is_resting = !is_resting;
            self.waiting = None;
            self.timer = is_resting.then(|| Delay::new(REST_FACTOR * self.patience));
            self.patience = if is_resting { LONGEST_PATIENCE.min(2 * self.patience) } else { self.patience };
        }
        if is_resting { Poll::Pending } else { Poll::Ready(()) }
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
        (self.waiting, self.timer) = (None, None);
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures_util::future::{Either, select};

    use super::*;

    #[tokio::test]
    async fn a_wait_for_all_slots_lets_others_pass_while_a_handler_hangs() {
        let slots = Slots::new(4);
        let [mut hung, mut suspect, mut other] = [(); 3].map(|()| SlotLine::new(slots.clone()));
        let _hung = poll_fn(|context| hung.poll_take(context, false)).await;
        let alone = poll_fn(|context| suspect.poll_take(context, true));
        let first = select(alone, poll_fn(|context| other.poll_take(context, false))).await;
        assert!(matches!(first, Either::Right(_)));
    }
}
