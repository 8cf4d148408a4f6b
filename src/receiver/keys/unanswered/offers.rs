//! Which keys are on offer, and which calls wait for each.
//!
//! Nearly every offer goes to the call that made it, unseen by any other. So a batch's offers stay in the hash set
//! that the batch built to find its own repeats, and cost nothing for each key. An offer moves to the shared table
//! only when another call meets it.

use std::collections::BTreeMap;
use std::{iter, mem};

use hashbrown::HashTable;

use crate::key::Id;
use crate::placement::Placement;
use crate::receiver::keys::batch::{BatchKeys, DistinctKeys};
use crate::receiver::keys::status::Unfinished;
use crate::receiver::keys::verdict::Verdict;

/// A search probes each batch's set in turn. With more batches than this, the oldest move to the shared table.
const MAX_SEARCHED_BATCHES: usize = 32;

/// Marks a key that has left its batch's set. The nil UUID is never a key.
const MOVED: Id = 0;

/// The unfinished claim that an insert's record replaced, if there was one.
pub(crate) type Replaced = Option<Box<Unfinished>>;

/// One async insert. The oldest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallId {
    /// No record that it waits for was written before this store time.
    since_ms: u64,
    serial: u64,
}

pub(super) struct Offers {
    placement: Placement,
    last_serial: u64,
    calls: BTreeMap<CallId, Call>,
    batches: BTreeMap<CallId, (BatchKeys, DistinctKeys)>,
    shared: HashTable<Offer>,
}

#[derive(Default)]
struct Call {
    /// The keys that it has waited for in the shared table.
    shared_ids: Vec<Id>,
    /// The index and the verdict of each key that has gone to another call.
    lost: Vec<(usize, Verdict)>,
}

struct Offer {
    id: Id,
    replaced: Replaced,
    first: Waiter,
    later: Vec<Waiter>,
}

#[derive(Clone, Copy)]
struct Waiter {
    call: CallId,
    /// The key's index among the call's keys.
    index: usize,
}

impl Offer {
    fn waiters(&self) -> impl Iterator<Item = Waiter> {
        iter::once(self.first).chain(self.later.iter().copied())
    }

    fn has_waiter(&self, call: CallId) -> bool {
        self.waiters().any(|waiter| waiter.call == call)
    }
}

impl Offers {
    pub fn new(placement: Placement) -> Self {
        Self { placement, last_serial: 0, calls: BTreeMap::new(), batches: BTreeMap::new(), shared: HashTable::new() }
    }

    pub fn add_call(&mut self, since_ms: u64) -> CallId {
        self.last_serial += 1;
        let call = CallId { since_ms, serial: self.last_serial };
        self.calls.insert(call, Call::default());
        call
    }

    pub fn oldest_call_ms(&self) -> Option<u64> {
        self.calls.first_key_value().map(|(call, _)| call.since_ms)
    }

    pub fn offer_one(&mut self, call: CallId, id: Id, replaced: Replaced) {
        self.share(id, replaced, Waiter { call, index: 0 });
    }

    pub fn offer_batch(&mut self, call: CallId, batch: BatchKeys, new: DistinctKeys, replaced: Vec<(Id, Replaced)>) {
        self.batches.insert(call, (batch, new));
        for (id, replaced) in replaced {
            self.find(id).expect("the batch has it").replaced = replaced;
        }
    }

    /// If the key is on offer, a time that is not later than its record.
    pub fn oldest_ms(&mut self, id: Id) -> Option<u64> {
        self.find(id).map(|offer| offer.first.call.since_ms)
    }

    pub fn replaced_by(&mut self, id: Id) -> Option<&Replaced> {
        self.find(id).map(|offer| &offer.replaced)
    }

    /// Has the call wait for an offer. False for a batch's second copy of the key.
    pub fn join(&mut self, call: CallId, id: Id, index: usize) -> bool {
        // A call joins all its offers in one go, so an earlier copy would be the last waiter.
        let is_other = |offer: &&mut Offer| offer.later.last().is_none_or(|waiter| waiter.call != call);
        let Some(offer) = self.find(id).filter(is_other) else { return false };
        offer.later.push(Waiter { call, index });
        self.call(call).shared_ids.push(id);
        true
    }

    /// Gives the key's `New` to `taker`, or to a blocking insert. False if it is not on offer.
    pub fn take(&mut self, id: Id, taker: Option<CallId>) -> bool {
        let Some(offer) = self.remove(id) else { return false };
        self.tell(offer.waiters().filter(|waiter| Some(waiter.call) != taker), Verdict::Duplicate);
        true
    }

    /// Ends the offer of a record that has been taken back.
    pub fn withdraw(&mut self, id: Id) {
        if let Some(offer) = self.remove(id) {
            self.tell(offer.waiters(), Verdict::InFlight);
        }
    }

    /// Ends the offer of a record that has been overwritten. The first waiter keeps its `New`, as if it had returned
    /// before that. It may yet be cancelled, so the others cannot be told `Duplicate`.
    pub fn end_overwritten(&mut self, id: Id) {
        if let Some(offer) = self.remove(id) {
            self.tell(offer.later.into_iter(), Verdict::InFlight);
        }
    }

    /// Takes the call off an offer that others wait for too. True if it is the only waiter, and so stays.
    pub fn leave_unless_last(&mut self, call: CallId, id: Id) -> bool {
        let Some(offer) = self.find(id) else { return false };
        offer.later.retain(|waiter| waiter.call != call);
        if offer.first.call == call {
            let Some(next) = offer.later.pop() else { return true };
            offer.first = next;
        }
        false
    }

    /// Ends the call, giving it each offer that it still waits for. Returns what it has lost.
    pub fn answer(&mut self, call: CallId) -> Vec<(usize, Verdict)> {
        self.batches.remove(&call);
        for id in mem::take(&mut self.call(call).shared_ids) {
            let hash = self.placement.hash(id);
            if self.shared.find(hash, |offer| offer.id == id).is_some_and(|offer| offer.has_waiter(call)) {
                self.take(id, Some(call));
            }
        }
        self.remove_call(call)
    }

    /// Every key that the call may still wait for, in order.
    pub fn keys_of(&mut self, call: CallId) -> Vec<Id> {
        self.share_batch(call);
        let mut ids = mem::take(&mut self.call(call).shared_ids);
        ids.sort_unstable();
        ids
    }

    /// Forgets a call that waits for nothing any more. Returns what it has lost.
    pub fn remove_call(&mut self, call: CallId) -> Vec<(usize, Verdict)> {
        let lost = self.calls.remove(&call).map(|call| call.lost).unwrap_or_default();
        if self.calls.is_empty() {
            // Gives back the room that one huge batch took.
            self.shared.shrink_to(4096, |offer| self.placement.hash(offer.id));
        }
        lost
    }

    /// The key's offer, which is moved to the shared table if it is still in its batch.
    fn find(&mut self, id: Id) -> Option<&mut Offer> {
        while self.batches.len() > MAX_SEARCHED_BATCHES {
            self.share_batch(*self.batches.keys().next().expect("there are many"));
        }
        let hash = self.placement.hash(id);
        if self.shared.find(hash, |offer| offer.id == id).is_none() {
            let waiter = self.batches.iter_mut().find_map(|(&call, (batch, new))| {
                let index = new.find(batch, id, hash)?;
                batch.ids[index] = MOVED;
                Some(Waiter { call, index })
            })?;
            self.share(id, None, waiter);
        }
        self.shared.find_mut(hash, |offer| offer.id == id)
    }

    fn remove(&mut self, id: Id) -> Option<Offer> {
        self.find(id)?;
        Some(self.shared.find_entry(self.placement.hash(id), |offer| offer.id == id).ok()?.remove().0)
    }

    fn share(&mut self, id: Id, replaced: Replaced, first: Waiter) {
        let offer = Offer { id, replaced, first, later: Vec::new() };
        self.shared.insert_unique(self.placement.hash(id), offer, |offer| self.placement.hash(offer.id));
        self.call(first.call).shared_ids.push(id);
    }

    fn share_batch(&mut self, call: CallId) {
        let Some((batch, new)) = self.batches.remove(&call) else { return };
        for index in new.indexes().filter(|&index| batch.ids[index] != MOVED) {
            self.share(batch.ids[index], None, Waiter { call, index });
        }
    }

    fn tell(&mut self, losers: impl Iterator<Item = Waiter>, verdict: Verdict) {
        losers.for_each(|waiter| self.call(waiter.call).lost.push((waiter.index, verdict)));
    }

    fn call(&mut self, call: CallId) -> &mut Call {
        self.calls.get_mut(&call).expect("a call stays registered while it waits for an offer")
    }
}
