//! The one write path: lock, look up, append to the log, apply to the tables.
//!
//! The log position is taken before the stripes are released, so the log's order is the order in
//! which callers saw each other's records.

use std::array;
use std::sync::Arc;

use super::Engine;
use super::holds::Hold;
use super::stripes::{KeptStripe, Many, NoStripes, One, Stripe, Stripes};
use super::view::View;
use crate::commit::{Commit, Value};
use crate::error::{Error, Result};
use crate::key::Id;
use crate::log::{Frame, MAX_PAYLOAD_BYTES, Position};
use crate::sync::{Mutex, MutexGuard, Ordering};
use crate::table::{self, KeptTable, Target, TimedTable, stripe_of};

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
        let mut stripe = self.stripe(stripe_of(hash)).lock();
        stripe.holds.prepare_lookups();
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

impl Txn<'_, Many<'_>> {
    /// Replaces the view everywhere. All stripes must be locked.
    pub(super) fn publish(&mut self, edit: impl FnOnce(&mut View)) {
        let mut view = View::clone(&self.kept().view);
        edit(&mut view);
        let view = Arc::new(view);
        self.stripes.iter_mut().for_each(|stripe| stripe.view = Arc::clone(&view));
        self.kept().view = Arc::clone(&view);
        *self.engine.view.lock() = view;
    }

    /// Ends the holds of distinct keys that all have one.
    pub fn end_holds(&mut self, ids: impl ExactSizeIterator<Item = Id>) {
        match self.stripes.iter_mut().map(|stripe| stripe.holds.len()).sum::<usize>() > ids.len() {
            true => ids.for_each(|id| self.set_hold(id, None)),
            false => self.stripes.iter_mut().for_each(|stripe| stripe.holds.clear()),
        }
    }
}

impl<S: Stripes> Txn<'_, S> {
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

    #[inline]
    pub fn hold(&mut self, id: Id) -> Option<Hold> {
        let hash = self.engine.placement.hash(id);
        let holds = &mut self.stripes.of_mut(hash).holds;
        holds.prepare_lookups();
        holds.get(id, hash)
    }

    /// Holds a key that has no hold.
    #[inline(always)]
    pub fn add_hold(&mut self, id: Id, hold: Hold) {
        self.stripes.of_mut(self.engine.placement.hash(id)).holds.add(id, hold);
    }

    /// Sets or ends the key's hold. Whoever ends one fires the engine's hold event afterwards.
    #[inline]
    pub fn set_hold(&mut self, id: Id, hold: Option<Hold>) {
        let hash = self.engine.placement.hash(id);
        let holds = &mut self.stripes.of_mut(hash).holds;
        holds.remove(id, hash);
        hold.into_iter().for_each(|hold| holds.add(id, hold));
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
        if S::IS_BATCH && engine.settings.sync_commits && commit.bytes() >= engine.large_commit_bytes() {
            engine.log.start_sync();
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
