//! The one write path: lock, look up, append to the log, apply to the tables.
//!
//! The log position is taken before the stripes are released, so the log's order is the order in
//! which callers saw each other's records.

use std::array;
use std::sync::Arc;

use hashbrown::HashTable;

use super::Engine;
use super::view::View;
use crate::commit::{Commit, Value};
use crate::error::{Error, Result};
use crate::key::Id;
use crate::log::{Frame, MAX_PAYLOAD_BYTES, Position};
use crate::sync::{Mutex, MutexGuard, Ordering};
use crate::table::{self, KeptTable, STRIPES, Target, TimedTable, stripe_of};

/// A table of holds that one huge batch has grown past this is not kept.
const KEPT_HOLDS: usize = 4096;

pub(crate) struct Stripe {
    pub(super) table: TimedTable,
    pub(super) holds: HashTable<(Id, Hold)>,
    /// Each stripe has its own reference, so that a call touches nothing shared but the log.
    pub(super) view: Arc<View>,
    pub(super) last_write: Position,
}

pub(super) struct KeptStripe {
    pub table: KeptTable,
    pub view: Arc<View>,
    pub last_write: Position,
}

/// A mark on a key that lives in memory only. A held key's record does not expire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Hold {
    pub token: u64,
    pub until_ms: u64,
}

/// The part of the log that must be durable before an answer is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(super) Position);

/// Why a transaction ended without a commit.
pub(crate) enum Halt {
    /// The log cannot take a payload of this size yet. Unlock, make room and start again.
    NeedsRoom(usize),
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// The stripes that a transaction has locked.
pub(crate) trait Stripes {
    const IS_BATCH: bool = false;

    fn of(&self, hash: u64) -> &Stripe;
    fn of_mut(&mut self, hash: u64) -> &mut Stripe;
}

pub(crate) struct One<'e> {
    pub(super) stripe: MutexGuard<'e, Stripe>,
    pub(super) id: Id,
    pub(super) hash: u64,
}

impl Stripes for One<'_> {
    #[inline]
    fn of(&self, _: u64) -> &Stripe {
        &self.stripe
    }

    #[inline]
    fn of_mut(&mut self, hash: u64) -> &mut Stripe {
        debug_assert_eq!(stripe_of(hash), stripe_of(self.hash));
        &mut self.stripe
    }
}

/// For transactions on the kept space alone.
pub(crate) struct NoStripes;

impl Stripes for NoStripes {
    fn of(&self, _: u64) -> &Stripe {
        unreachable!("no stripe is locked")
    }

    fn of_mut(&mut self, _: u64) -> &mut Stripe {
        unreachable!("no stripe is locked")
    }
}

pub(crate) struct Many<'e>([Option<MutexGuard<'e, Stripe>>; STRIPES]);

impl<'e> Many<'e> {
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stripe> + use<'_, 'e> {
        self.0.iter_mut().flatten().map(|stripe| &mut **stripe)
    }
}

impl Stripes for Many<'_> {
    const IS_BATCH: bool = true;

    #[inline]
    fn of(&self, hash: u64) -> &Stripe {
        self.0[stripe_of(hash)].as_ref().expect("the key's stripe is locked")
    }

    #[inline]
    fn of_mut(&mut self, hash: u64) -> &mut Stripe {
        self.0[stripe_of(hash)].as_mut().expect("the key's stripe is locked")
    }
}

pub(crate) struct Txn<'e, S> {
    pub engine: &'e Engine,
    pub(super) stripes: S,
    kept: Option<MutexGuard<'e, KeptStripe>>,
    /// Covers all that the transaction could have seen, and what it wrote.
    pub ticket: Ticket,
}

impl Engine {
    #[inline]
    pub fn lock_key(&self, id: Id) -> Txn<'_, One<'_>> {
        let hash = self.placement.hash(id);
        let stripe = self.stripe(stripe_of(hash)).lock();
        Txn { engine: self, ticket: Ticket(stripe.last_write), stripes: One { stripe, id, hash }, kept: None }
    }

    pub fn lock_ids(&self, ids: impl Iterator<Item = Id>) -> Txn<'_, Many<'_>> {
        self.lock_hashes(ids.map(|id| self.placement.hash(id)))
    }

    pub(super) fn lock_hashes(&self, mut hashes: impl Iterator<Item = u64>) -> Txn<'_, Many<'_>> {
        let mut mask = 0;
        while let Some(hash) = hashes.next().filter(|_| mask != u64::MAX) {
            mask |= 1 << stripe_of(hash);
        }
        self.lock_stripes(mask)
    }

    pub fn lock_kept(&self) -> Txn<'_, NoStripes> {
        let mut txn = Txn { engine: self, stripes: NoStripes, kept: None, ticket: Ticket::default() };
        txn.kept();
        txn
    }

    /// Stops all commits.
    pub(super) fn lock_all(&self) -> Txn<'_, Many<'_>> {
        let mut txn = self.lock_stripes(u64::MAX);
        txn.kept();
        txn
    }

    fn lock_stripes(&self, mask: u64) -> Txn<'_, Many<'_>> {
        let stripes = Many(array::from_fn(|index| (mask >> index & 1 == 1).then(|| self.stripe(index).lock())));
        let last_write = stripes.0.iter().flatten().map(|stripe| stripe.last_write).max();
        Txn { engine: self, stripes, kept: None, ticket: Ticket(last_write.unwrap_or_default()) }
    }

    #[inline]
    pub(super) fn stripe(&self, index: usize) -> &Mutex<Stripe> {
        &self.stripes[index]
    }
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

    /// Replaces the view everywhere. All stripes must be locked.
    pub(super) fn publish(&mut self, edit: impl FnOnce(&mut View)) {
        let mut view = View::clone(&self.kept().view);
        edit(&mut view);
        let view = Arc::new(view);
        self.stripes.iter_mut().for_each(|stripe| stripe.view = Arc::clone(&view));
        self.kept().view = Arc::clone(&view);
        *self.engine.view.lock() = view;
    }
}

impl<S: Stripes> Txn<'_, S> {
    pub fn hold(&self, id: Id) -> Option<Hold> {
        let hash = self.engine.placement.hash(id);
        self.stripes.of(hash).hold(id, hash)
    }

    /// Sets or ends the key's hold. Whoever ends one fires [`Engine::hold_event`] afterwards.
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

    /// Locks the kept space, as a commit that changes it must do first. While the ticket that this
    /// returns stays the same, so does the space.
    pub fn lock_kept(&mut self) -> Ticket {
        Ticket(self.kept().last_write)
    }

    pub(super) fn kept(&mut self) -> &mut KeptStripe {
        let kept = self.kept.get_or_insert_with(|| self.engine.kept.lock());
        self.ticket = self.ticket.max(Ticket(kept.last_write));
        kept
    }

    /// Whether a repair lost records of the kept space, and no one has accepted that yet.
    pub fn kept_is_stale(&mut self) -> bool {
        self.kept().view.sealed.manifest.kept_is_stale
    }

    pub fn kept_value(&mut self, key: &[u8]) -> Result<Value<'_>> {
        let kept = self.kept();
        kept.table.get(key).map_or_else(|| kept.view.find_kept(key), Ok)
    }

    /// Appends the commit to the log and applies it, or does nothing at all.
    #[inline]
    pub fn commit(&mut self, commit: Commit<'_>) -> Result<(), Halt> {
        let engine = self.engine;
        engine.check_writable()?;
        Error::check_limit("the commit", commit.bytes(), MAX_PAYLOAD_BYTES, "bytes")?;
        if engine.time.now_ms() >= engine.period_end_ms.load(Ordering::Acquire) {
            return Err(Halt::NeedsRoom(0));
        }
        self.ticket = Ticket(engine.log.append(Frame::Commit(commit)).map_err(Halt::NeedsRoom)?);
        // The disk writes a batch's frame while the tables take it in.
        if S::IS_BATCH && commit.bytes() >= engine.large_commit_bytes() {
            engine.start_sync();
        }
        table::apply(commit, engine.placement, self).expect("the changes were encoded here");
        Ok(())
    }
}

impl<S: Stripes> Target for Txn<'_, S> {
    const LOOKED_UP: bool = true;

    #[inline]
    fn timed(&mut self, hash: u64) -> &mut TimedTable {
        let stripe = self.stripes.of_mut(hash);
        stripe.last_write = self.ticket.0;
        &mut stripe.table
    }

    fn kept(&mut self) -> &mut KeptTable {
        let kept = self.kept.as_mut().expect("the kept space was locked before the commit");
        kept.last_write = self.ticket.0;
        &mut kept.table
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
