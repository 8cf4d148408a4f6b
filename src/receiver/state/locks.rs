//! Locks on the names of contended state values.
//!
//! Transactions are optimistic: they take no lock, and check their reads at the commit. Among many on one value, each
//! commit would send all the others back to the start. So one that has met a conflict locks the names for its rerun,
//! and others that write those names wait their turn.
//!
//! The locks only save reruns. Every commit still checks its reads, so a lock can safely be ignored or taken away,
//! and that is why no wait lasts for ever:
//!
//! - A request joins the queues of all its names at once, and holds none while it waits. So no cycle can form.
//! - A lock that is held for too long passes to the next in line.
//! - A caller that would block its thread does not queue behind a request made on that thread.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener};

use crate::engine::{Engine, Wait};
use crate::error::Result;
use crate::sync::{AtomicBool, Mutex, Ordering};

/// A lock lasts for this long, and twice as long as its holder's last run took.
const MIN_HOLD: Duration = Duration::from_secs(1);
const MAX_HOLD: Duration = Duration::from_secs(600);

/// The persistent keys of some state values.
pub(super) type Names = BTreeSet<Vec<u8>>;

/// A request's place in the order of all requests.
type Ticket = u64;

pub(super) struct NameLocks {
    engine: Arc<Engine>,
    /// Whether `table` has a request. The persistent space's mutex orders it with the holder's reads.
    any: AtomicBool,
    /// Locked after the persistent space.
    table: Mutex<Table>,
}

/// A request for some names, which waits or holds them. Dropping it releases them.
pub(super) struct NameLock {
    locks: Arc<NameLocks>,
    ticket: Ticket,
}

#[derive(Default)]
struct Table {
    last_ticket: Ticket,
    requests: BTreeMap<Ticket, Request>,
    /// The requests for each name. One that is first in all its queues is a holder.
    queues: HashMap<Vec<u8>, BTreeSet<Ticket>>,
    holders: BTreeSet<(Instant, Ticket)>,
    /// The events of new holders. They fire once the table is unlocked, since waking a task can drop it.
    to_wake: Vec<Event>,
}

struct Request {
    names: Names,
    thread: ThreadId,
    hold_for: Duration,
    stage: Stage,
}

enum Stage {
    Waiting(Event),
    HeldUntil(Instant),
}

impl NameLocks {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self { engine: Arc::clone(engine), any: AtomicBool::new(false), table: Mutex::default() }
    }

    /// Whether a request other than `own` is first in line for one of the names.
    #[inline]
    pub fn is_any_taken<'a>(&self, mut names: impl Iterator<Item = &'a Vec<u8>>, own: Option<&NameLock>) -> bool {
        self.any.load(Ordering::Relaxed) && {
            let (table, own) = (self.table.lock(), own.map(|lock| &lock.ticket));
            names.any(|name| table.queues.get(name).is_some_and(|queue| queue.first() != own))
        }
    }

    /// Waits until the caller holds all the names. `None` if it must go on without them, as it would wait for itself.
    pub async fn lock(self: &Arc<Self>, names: Names, last_run: Duration, wait: Wait) -> Result<Option<NameLock>> {
        self.engine.context.check_process()?;
        let Some(ticket) = self.change(|table| table.enqueue(names, hold_time(last_run), wait)) else {
            return Ok(None);
        };
        let lock = NameLock { locks: Arc::clone(self), ticket };
        while let Some((granted, until_timeout)) = self.change(|table| table.listen(ticket)) {
            self.engine.waiter.wait_for_release(wait, granted, until_timeout).await?;
        }
        Ok(Some(lock))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.table.lock();
        let (output, to_wake) = (change(&mut table), std::mem::take(&mut table.to_wake));
        self.any.store(!table.requests.is_empty(), Ordering::Relaxed);
        drop(table);
        to_wake.iter().for_each(|granted| _ = granted.notify(1));
        output
    }
}

fn hold_time(last_run: Duration) -> Duration {
    MAX_HOLD.min(MIN_HOLD + 2 * last_run)
}

impl NameLock {
    /// If it still holds all these names, restarts its timeout and returns true.
    pub fn renew(&self, names: &Names, last_run: Duration) -> bool {
        self.locks.engine.context.check_process().is_ok()
            && self.locks.change(|table| table.renew(self.ticket, names, hold_time(last_run)))
    }
}

impl Drop for NameLock {
    fn drop(&mut self) {
        if self.locks.engine.context.check_process().is_ok() {
            self.locks.change(|table| table.remove(self.ticket));
        }
    }
}

impl Table {
    fn enqueue(&mut self, names: Names, hold_for: Duration, wait: Wait) -> Option<Ticket> {
        let thread = thread::current().id();
        let mut ahead = names.iter().filter_map(|name| self.queues.get(name)).flatten();
        if wait == Wait::Block && ahead.any(|ticket| self.requests[ticket].thread == thread) {
            return None;
        }
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        names.iter().for_each(|name| _ = self.queues.entry(name.clone()).or_default().insert(ticket));
        self.requests.insert(ticket, Request { names, thread, hold_for, stage: Stage::Waiting(Event::new()) });
        self.grant_if_first(ticket);
        Some(ticket)
    }

    /// Removes the holders that have timed out. Then, unless the request's wait is over, returns a listener for it and
    /// the time after which it must look again.
    fn listen(&mut self, ticket: Ticket) -> Option<(EventListener, Duration)> {
        let now = Instant::now();
        while let Some(&(_, overdue)) = self.holders.first().filter(|(until, _)| *until <= now) {
            self.remove(overdue);
        }
        let request = self.requests.get_mut(&ticket)?;
        // A task may have moved.
        request.thread = thread::current().id();
        let Stage::Waiting(granted) = &request.stage else { return None };
        let first_timeout = self.holders.first().map_or(MIN_HOLD, |(until, _)| *until - now);
        Some((granted.listen(), first_timeout.min(MIN_HOLD)))
    }

    fn renew(&mut self, ticket: Ticket, names: &Names, hold_for: Duration) -> bool {
        let Some(Request { names: held, stage: Stage::HeldUntil(until), thread, .. }) = self.requests.get_mut(&ticket)
        else {
            return false;
        };
        if !names.is_subset(held) {
            return false;
        }
        self.holders.remove(&(*until, ticket));
        (*until, *thread) = (Instant::now() + hold_for, thread::current().id());
        self.holders.insert((*until, ticket))
    }

    fn remove(&mut self, ticket: Ticket) {
        let Some(request) = self.requests.remove(&ticket) else { return };
        if let Stage::HeldUntil(until) = request.stage {
            self.holders.remove(&(until, ticket));
        }
        let mut next = BTreeSet::new();
        for name in &request.names {
            let queue = self.queues.get_mut(name).expect("a request is in all its queues");
            queue.remove(&ticket);
            match queue.first() {
                Some(&first) => _ = next.insert(first),
                None => _ = self.queues.remove(name),
            }
        }
        next.into_iter().for_each(|ticket| self.grant_if_first(ticket));
    }

    fn grant_if_first(&mut self, ticket: Ticket) {
        let request = self.requests.get_mut(&ticket).expect("a queue has only requests");
        let is_first = |name| self.queues[name].first() == Some(&ticket);
        if matches!(request.stage, Stage::Waiting(_)) && request.names.iter().all(is_first) {
            let until = Instant::now() + request.hold_for;
            self.holders.insert((until, ticket));
            if let Stage::Waiting(granted) = std::mem::replace(&mut request.stage, Stage::HeldUntil(until)) {
                self.to_wake.push(granted);
            }
        }
    }
}
