//! Marks on keys that are being handled.

use std::collections::VecDeque;

use hashbrown::HashTable;

use crate::key::Id;
use crate::placement::Placement;

/// Up to this many holds are searched one by one.
const MAX_QUEUED: usize = 48;
/// Room for holds that one huge batch has grown past this is not kept.
const KEPT_HOLDS: usize = 4096;

/// A mark on a key that lives in memory only. A held key's record does not expire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Hold {
    pub token: u64,
    pub until_ms: u64,
}

/// One stripe's holds. They are usually few and end in the order in which they began, so they wait in
/// a queue, which is cheaper than hashing. A long queue moves to the table once a hold is looked for,
/// so a large reservation of fresh keys can commit without hashing them.
pub(super) struct Holds {
    placement: Placement,
    queue: VecDeque<(Id, Hold)>,
    table: HashTable<(Id, Hold)>,
}

impl Holds {
    pub fn new(placement: Placement) -> Self {
        Self { placement, queue: VecDeque::new(), table: HashTable::new() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.queue.len() + self.table.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.queue.iter().chain(&self.table).map(|held| held.0)
    }

    /// Makes [`Self::get`] quick until more holds are added.
    #[inline]
    pub fn prepare_lookups(&mut self) {
        if self.queue.len() > MAX_QUEUED {
            self.move_to_table();
        }
    }

    fn move_to_table(&mut self) {
        let hash = |held: &(Id, Hold)| self.placement.hash(held.0);
        self.table.reserve(self.queue.len(), hash);
        for held in self.queue.drain(..) {
            self.table.insert_unique(hash(&held), held, hash);
        }
        self.queue.shrink_to(KEPT_HOLDS);
    }

    #[inline]
    pub fn get(&self, id: Id, hash: u64) -> Option<Hold> {
        let is_key = |held: &(Id, Hold)| held.0 == id;
        let queued = self.queue.iter().find(|held| is_key(held));
        queued.or_else(|| if self.table.is_empty() { None } else { self.table.find(hash, is_key) }).map(|held| held.1)
    }

    /// The key must have no hold.
    #[inline(always)]
    pub fn add(&mut self, id: Id, hold: Hold) {
        self.queue.push_back((id, hold));
    }

    #[inline]
    pub fn remove(&mut self, id: Id, hash: u64) {
        self.prepare_lookups();
        let is_key = |held: &(Id, Hold)| held.0 == id;
        if let Some(at) = self.queue.iter().position(is_key) {
            self.queue.swap_remove_front(at);
        } else if let Ok(held) = self.table.find_entry(hash, is_key) {
            held.remove();
            if self.table.is_empty() {
                self.clear_table();
            }
        }
    }

    pub fn clear(&mut self) {
        self.queue.clear();
        self.queue.shrink_to(KEPT_HOLDS);
        self.clear_table();
    }

    fn clear_table(&mut self) {
        if self.table.capacity() > KEPT_HOLDS { self.table = HashTable::new() } else { self.table.clear() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const PLACEMENT: Placement = Placement { seed: 7 };

    #[test]
    fn holds_are_found_as_they_move_between_the_queue_and_the_table() {
        let (mut rng, mut holds, mut model) = (fastrand::Rng::with_seed(1), Holds::new(PLACEMENT), BTreeMap::new());
        let mut overflows = 0;
        for token in 0..20_000 {
            let (id, was_queued) = (rng.u128(..3 * MAX_QUEUED as Id), holds.table.is_empty());
            assert_eq!(holds.get(id, PLACEMENT.hash(id)), model.remove(&id));
            holds.remove(id, PLACEMENT.hash(id));
            if token % 2000 < 300 {
                holds.add(id, *model.entry(id).or_insert(Hold { token, until_ms: 0 }));
            }
            assert_eq!(holds.len(), model.len());
            assert!(holds.ids().all(|id| model.contains_key(&id)));
            overflows += usize::from(was_queued && !holds.table.is_empty());
        }
        assert!(overflows > 5);
    }

    #[test]
    fn the_holds_of_a_huge_batch_give_their_memory_back() {
        for ends_at_once in [false, true] {
            let (mut holds, ids) = (Holds::new(PLACEMENT), 0..2 * KEPT_HOLDS as Id);
            ids.clone().for_each(|id| holds.add(id, Hold { token: 1, until_ms: u64::MAX }));
            if ends_at_once {
                holds.clear()
            } else {
                ids.for_each(|id| holds.remove(id, PLACEMENT.hash(id)))
            }
            assert!(holds.table.capacity().max(holds.queue.capacity()) <= KEPT_HOLDS);
        }
    }
}
