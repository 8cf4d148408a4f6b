//! Marks on keys that are being handled.

use hashbrown::HashTable;

use super::stripes::{Many, Stripe, Stripes};
use super::txn::Txn;
use crate::key::Id;

/// A table of holds that one huge batch has grown past this is not kept.
const KEPT_HOLDS: usize = 4096;

/// A mark on a key that lives in memory only. A held key's record does not expire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Hold {
    pub token: u64,
    pub until_ms: u64,
}

impl Stripe {
    #[inline]
    pub(super) fn hold(&self, id: Id, hash: u64) -> Option<Hold> {
        if self.holds.is_empty() {
            return None;
        }
        self.holds.find(hash, |held| held.0 == id).map(|held| held.1)
    }
}

impl<S: Stripes> Txn<'_, S> {
    #[inline]
    pub fn hold(&self, id: Id) -> Option<Hold> {
        let hash = self.engine.placement.hash(id);
        self.stripes.of(hash).hold(id, hash)
    }

    /// Sets or ends the key's hold. Whoever ends one fires the engine's hold event afterwards.
    #[inline]
    pub fn set_hold(&mut self, id: Id, hold: Option<Hold>) {
        let placement = self.engine.placement;
        let hash = placement.hash(id);
        let holds = &mut self.stripes.of_mut(hash).holds;
        match hold {
            Some(hold) => _ = holds.entry(hash, |held| held.0 == id, |held| placement.hash(held.0)).insert((id, hold)),
            None => {
                drop(holds.find_entry(hash, |held| held.0 == id).map(|held| held.remove()));
                if holds.is_empty() && holds.capacity() > KEPT_HOLDS {
                    *holds = HashTable::new();
                }
            }
        }
    }
}

impl Txn<'_, Many<'_>> {
    /// Holds keys that have no hold.
    pub fn add_holds(&mut self, ids: impl Iterator<Item = Id>, hold: Hold) {
        let placement = self.engine.placement;
        for id in ids {
            let hash = placement.hash(id);
            self.stripes.of_mut(hash).holds.insert_unique(hash, (id, hold), |held| placement.hash(held.0));
        }
    }

    /// Ends the holds of distinct keys that all have one.
    pub fn end_holds(&mut self, ids: impl ExactSizeIterator<Item = Id>) {
        if self.stripes.iter_mut().map(|stripe| stripe.holds.len()).sum::<usize>() > ids.len() {
            return ids.for_each(|id| self.set_hold(id, None));
        }
        // There are no others.
        for Stripe { holds, .. } in self.stripes.iter_mut() {
            if holds.capacity() > KEPT_HOLDS { *holds = HashTable::new() } else { holds.clear() }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Hold, KEPT_HOLDS};
    use crate::Store;
    use crate::table::stripe_of;

    #[test]
    fn the_holds_of_a_huge_batch_give_their_memory_back() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&dir).unwrap();
        let engine = &store.0.engine;
        let ids = (1..).filter(|&id| stripe_of(engine.placement.hash(id)) == 0);
        let ids: Vec<_> = ids.take(2 * KEPT_HOLDS).collect();
        let mut txn = engine.lock_all();
        txn.add_holds(ids.iter().copied(), Hold { token: 1, until_ms: u64::MAX });
        ids.iter().for_each(|&id| txn.set_hold(id, None));
        assert!(txn.stripes.iter_mut().all(|stripe| stripe.holds.capacity() <= KEPT_HOLDS));
    }
}
