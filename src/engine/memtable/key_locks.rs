//! Locks on the keys that are being handled, and the callers that wait for them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use event_listener::{Event, EventListener};
use hashbrown::HashTable;

use crate::key::Id;
use crate::placement::Placement;

/// Up to this many locks are searched one by one.
const MAX_QUEUED: usize = 48;
/// Room for more locks than this, left by one huge batch, is given back.
const MAX_IDLE_CAPACITY: usize = 4096;

/// Says that a key is being handled. It lives in memory only. A locked key's record does not expire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct KeyLock {
    /// Tells its owner from an earlier one.
    pub token: u64,
    /// The store time at which it times out.
    pub until_ms: u64,
}

/// One stripe's key locks. They are usually few and end in the order in which they began, so they wait in
/// a queue, which is cheaper than hashing. A long queue moves to the table once a lock is looked for,
/// so a large reservation of fresh keys can commit without hashing them.
pub(super) struct KeyLocks {
    placement: Placement,
    queue: VecDeque<(Id, KeyLock)>,
    table: HashTable<(Id, KeyLock)>,
    /// An event for each key that someone waits for.
    waiters: BTreeMap<Id, Arc<Event>>,
}

/// The waiters of keys that have been released. They are woken when this is dropped, which must be after
/// the stripe is unlocked: waking a task can drop it, and its destructors may need the stripe.
#[derive(Default)]
pub(super) struct Released(Vec<(Arc<Event>, Wake)>);

/// Which of a released key's waiters to wake.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wake {
    All,
    /// The one that has waited longest, for a key that only one of them can use. If that one does not lock the key,
    /// it must release it again to wake the others.
    Next,
}

impl Drop for Released {
    #[inline]
    fn drop(&mut self) {
        self.0.iter().for_each(|(waiters, wake)| _ = waiters.notify(if *wake == Wake::All { usize::MAX } else { 1 }));
    }
}

impl KeyLocks {
    pub fn new(placement: Placement) -> Self {
        Self { placement, queue: VecDeque::new(), table: HashTable::new(), waiters: BTreeMap::new() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.queue.len() + self.table.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.queue.iter().chain(&self.table).map(|locked| locked.0)
    }

    /// Makes [`Self::get`] quick until more locks are added.
    #[inline]
    pub fn prepare_lookups(&mut self) {
        if self.queue.len() > MAX_QUEUED {
            self.move_to_table();
        }
    }

    fn move_to_table(&mut self) {
        let hash = |locked: &(Id, KeyLock)| self.placement.hash(locked.0);
        self.table.reserve(self.queue.len(), hash);
        for locked in self.queue.drain(..) {
            self.table.insert_unique(hash(&locked), locked, hash);
        }
        self.queue.shrink_to(MAX_IDLE_CAPACITY);
    }

    #[inline]
    pub fn get(&self, id: Id, hash: u64) -> Option<KeyLock> {
        let is_key = |locked: &(Id, KeyLock)| locked.0 == id;
        let queued = self.queue.iter().find(|locked| is_key(locked));
        queued
            .or_else(|| if self.table.is_empty() { None } else { self.table.find(hash, is_key) })
            .map(|locked| locked.1)
    }

    /// The key must not be locked.
    #[inline(always)]
    pub fn add(&mut self, id: Id, lock: KeyLock) {
        self.queue.push_back((id, lock));
    }

    /// Locks the key, in the place of any lock that it has. Its waiters go on waiting.
    #[inline]
    pub fn replace(&mut self, id: Id, hash: u64, lock: KeyLock) {
        self.remove(id, hash);
        self.add(id, lock);
    }

    /// The key must be locked. The listener fires when it is released.
    pub fn listen(&mut self, id: Id) -> EventListener {
        self.waiters.entry(id).or_default().listen()
    }

    #[inline]
    pub fn release(&mut self, id: Id, hash: u64, wake: Wake, released: &mut Released) {
        self.remove(id, hash);
        if !self.waiters.is_empty() {
            self.wake(id, wake, released);
        }
    }

    fn wake(&mut self, id: Id, wake: Wake, released: &mut Released) {
        let Some(waiters) = self.waiters.remove(&id) else { return };
        if wake == Wake::Next && waiters.total_listeners() > 0 {
            self.waiters.insert(id, Arc::clone(&waiters));
        }
        released.0.push((waiters, wake));
    }

    /// Wakes every waiter to look again.
    pub fn wake_all(&mut self, released: &mut Released) {
        released.0.extend(std::mem::take(&mut self.waiters).into_values().map(|waiters| (waiters, Wake::All)));
    }

    #[inline]
    fn remove(&mut self, id: Id, hash: u64) {
        self.prepare_lookups();
        let is_key = |locked: &(Id, KeyLock)| locked.0 == id;
        if let Some(at) = self.queue.iter().position(is_key) {
            self.queue.swap_remove_front(at);
        } else if let Ok(locked) = self.table.find_entry(hash, is_key) {
            locked.remove();
            if self.table.is_empty() {
                self.clear_table();
            }
        }
    }

    pub fn release_all(&mut self, released: &mut Released) {
        self.wake_all(released);
        self.queue.clear();
        self.queue.shrink_to(MAX_IDLE_CAPACITY);
        self.clear_table();
    }

    fn clear_table(&mut self) {
        if self.table.capacity() > MAX_IDLE_CAPACITY { self.table = HashTable::new() } else { self.table.clear() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACEMENT: Placement = Placement { seed: 7 };

    #[test]
    fn locks_are_found_as_they_move_between_the_queue_and_the_table() {
        let (mut rng, mut locks, mut model) = (fastrand::Rng::with_seed(1), KeyLocks::new(PLACEMENT), BTreeMap::new());
        let mut overflows = 0;
        for token in 0..20_000 {
            let (id, was_queued) = (rng.u128(..3 * MAX_QUEUED as Id), locks.table.is_empty());
            assert_eq!(locks.get(id, PLACEMENT.hash(id)), model.remove(&id));
            locks.remove(id, PLACEMENT.hash(id));
            if token % 2000 < 300 {
                locks.add(id, *model.entry(id).or_insert(KeyLock { token, until_ms: 0 }));
            }
            assert_eq!(locks.len(), model.len());
            assert!(locks.ids().all(|id| model.contains_key(&id)));
            overflows += usize::from(was_queued && !locks.table.is_empty());
        }
        assert!(overflows > 5);
    }

    #[test]
    fn the_locks_of_a_huge_batch_give_their_memory_back() {
        for ends_at_once in [false, true] {
            let (mut locks, ids) = (KeyLocks::new(PLACEMENT), 0..2 * MAX_IDLE_CAPACITY as Id);
            ids.clone().for_each(|id| locks.add(id, KeyLock { token: 1, until_ms: u64::MAX }));
            if ends_at_once {
                locks.release_all(&mut Released::default())
            } else {
                ids.for_each(|id| locks.remove(id, PLACEMENT.hash(id)))
            }
            assert!(locks.table.capacity().max(locks.queue.capacity()) <= MAX_IDLE_CAPACITY);
        }
    }
}
