//! What a caller can do while it has some stripes locked.

use std::ops::ControlFlow;

use event_listener::EventListener;

use super::key_locks::{KeyLock, Released, Wake};
use super::key_state::{KeyState, Lookup};
use super::stripes::{Many, One, PersistentStripe, Stripe, Stripes};
use crate::commit::{Commit, Entry, Value};
use crate::engine::view::{KeySnapshot, Page};
use crate::error::Result;
use crate::key::Id;
use crate::log::Lsn;
use crate::placement::Placement;
use crate::sync::{Mutex, MutexGuard};
use crate::table::{self, ExpiringTable, Target};

pub(crate) struct Locked<'m, S> {
    pub(super) stripes: S,
    persistent: Option<MutexGuard<'m, PersistentStripe>>,
    /// After the guards, so that it is dropped after them.
    pub(super) released: Released,
    persistent_mutex: &'m Mutex<PersistentStripe>,
    placement: Placement,
    lsn: Lsn,
}

impl<'m, S: Stripes> Locked<'m, S> {
    #[inline]
    pub(super) fn new(
        stripes: S,
        lsn: Lsn,
        persistent_mutex: &'m Mutex<PersistentStripe>,
        placement: Placement,
    ) -> Self {
        Self { stripes, persistent: None, released: Released::default(), persistent_mutex, placement, lsn }
    }

    /// How far the log must be durable before an answer may rest on what the caller has read or written.
    #[inline]
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// Locks the persistent space too, as a commit that changes it must do first. Returns its last write:
    /// while that stays the same, so does the space.
    pub fn lock_persistent(&mut self) -> Lsn {
        self.persistent_stripe().last_write
    }

    pub(super) fn persistent_stripe(&mut self) -> &mut PersistentStripe {
        let stripe = self.persistent.get_or_insert_with(|| self.persistent_mutex.lock());
        self.lsn = self.lsn.max(stripe.last_write);
        stripe
    }

    /// Whether a repair lost records of the persistent space, and no one has accepted that yet.
    pub fn persistent_is_stale(&mut self) -> bool {
        self.persistent_stripe().view.sealed.manifest.persistent_is_stale
    }

    /// The live value of a key in the persistent space.
    pub fn persistent_value(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        let stripe = self.persistent_stripe();
        match stripe.table.get(key) {
            Entry::Absent => stripe.view.find_persistent(key).map(Entry::live),
            active => Ok(active.live()),
        }
    }

    /// Reads up to `limit` persistent records whose keys start with `prefix`, from `from` on.
    pub fn persistent_page(&mut self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Page> {
        let stripe = self.persistent_stripe();
        Page::read(stripe.view.persistent_records(Some(&stripe.table), from)?, prefix, limit)
    }

    /// Passes the persistent records from `from` on to `visit`, in order and with the tombstones, until it breaks.
    pub fn scan_persistent(
        &mut self,
        from: &[u8],
        mut visit: impl FnMut(&[u8], Value<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let stripe = self.persistent_stripe();
        let mut records = stripe.view.persistent_records(Some(&stripe.table), from)?;
        while let Some((key, value, _)) = records.next()?
            && visit(key, value)?.is_continue()
        {}
        Ok(())
    }

    /// The persistent keys that start with this byte, to be counted after unlocking. All must have `N` bytes.
    pub fn persistent_keys<const N: usize>(&mut self, first_byte: u8) -> KeySnapshot<N> {
        let stripe = self.persistent_stripe();
        KeySnapshot::new(first_byte, &stripe.table, &stripe.view)
    }

    /// Puts less deletes since the opening, of the persistent keys that start with this byte.
    pub fn net_persistent_puts(&mut self, first_byte: u8) -> i64 {
        self.persistent_stripe().net_puts[usize::from(first_byte)]
    }

    /// The key's lock, even if it has timed out.
    #[inline]
    pub fn key_lock(&mut self, id: Id) -> Option<KeyLock> {
        let hash = self.placement.hash(id);
        let key_locks = &mut stripe(&mut self.stripes, hash).key_locks;
        key_locks.prepare_lookups();
        key_locks.get(id, hash)
    }

    /// Locks a key that is known to have no lock.
    #[inline(always)]
    pub fn add_key_lock(&mut self, id: Id, lock: KeyLock) {
        stripe(&mut self.stripes, self.placement.hash(id)).key_locks.add(id, lock);
    }

    /// Locks the key, in the place of any lock that it has.
    #[inline]
    pub fn set_key_lock(&mut self, id: Id, lock: KeyLock) {
        let hash = self.placement.hash(id);
        stripe(&mut self.stripes, hash).key_locks.replace(id, hash, lock);
    }

    /// Removes the key's lock, if it has one. Its waiters wake when the stripes are unlocked.
    #[inline]
    pub fn release_key(&mut self, id: Id) {
        self.release_key_waking(id, Wake::All);
    }

    /// [`Self::release_key`], for a key that is free to be claimed again. Only its next waiter wakes. If that one does
    /// not lock the key, it must call [`Self::release_key`] for the others.
    pub fn release_key_to_next(&mut self, id: Id) {
        self.release_key_waking(id, Wake::Next);
    }

    #[inline]
    fn release_key_waking(&mut self, id: Id, wake: Wake) {
        let hash = self.placement.hash(id);
        stripe(&mut self.stripes, hash).key_locks.release(id, hash, wake, &mut self.released);
    }

    /// A listener that fires when the key, which must have a lock, is released.
    pub fn listen_for_release(&mut self, id: Id) -> EventListener {
        stripe(&mut self.stripes, self.placement.hash(id)).key_locks.listen(id)
    }

    /// Applies a commit that the log has at `lsn`.
    #[inline]
    pub(in crate::engine) fn apply(&mut self, commit: Commit<'_>, lsn: Lsn) {
        self.lsn = lsn;
        let mut tables = ActiveTables { stripes: &mut self.stripes, persistent: self.persistent.as_deref_mut(), lsn };
        table::apply(commit, self.placement, &mut tables).expect("the changes were encoded here");
    }
}

impl Locked<'_, One<'_>> {
    #[inline]
    pub fn key_state(&self) -> Result<KeyState<'_>> {
        KeyState::of(&self.stripes)
    }

    /// Whether the key's newest record is in the active table.
    pub(in crate::engine) fn is_in_active_table(&self) -> bool {
        let One { stripe, id, hash } = &self.stripes;
        stripe.table.get(*id, *hash) != Entry::Absent
    }

    /// Prepares for a commit that replaces the key's record without looking it up first.
    #[inline]
    pub fn prefetch_record(&self) {
        let One { stripe, id, hash } = &self.stripes;
        stripe.table.prefetch(*id, *hash);
        stripe.table.prefetch_search(*hash);
    }
}

impl Locked<'_, Many<'_>> {
    /// The state of the key at `index`, as of the lookup.
    #[inline(always)]
    pub fn key_state<'a>(&'a self, lookup: &'a Lookup<'_>, index: usize) -> KeyState<'a> {
        lookup.key_state(&self.stripes, index)
    }

    /// [`Self::release_key`] for distinct keys that all have a lock.
    pub fn release_keys(&mut self, ids: impl ExactSizeIterator<Item = Id>) {
        let others_are_locked = self.stripes.iter_mut().map(|stripe| stripe.key_locks.len()).sum::<usize>() > ids.len();
        match others_are_locked {
            true => ids.for_each(|id| self.release_key(id)),
            false => self.stripes.iter_mut().for_each(|stripe| stripe.key_locks.release_all(&mut self.released)),
        }
    }
}

#[inline(always)]
fn stripe(stripes: &mut impl Stripes, hash: u64) -> &mut Stripe {
    stripes.get_mut(hash).expect("the key's stripe is locked")
}

/// Notes on each stripe that a commit changes where the log has that commit.
struct ActiveTables<'a, S> {
    stripes: &'a mut S,
    persistent: Option<&'a mut PersistentStripe>,
    lsn: Lsn,
}

impl<S: Stripes> Target for ActiveTables<'_, S> {
    const LOOKED_UP: bool = true;

    #[inline]
    fn expiring(&mut self, hash: u64) -> &mut ExpiringTable {
        let stripe = stripe(self.stripes, hash);
        stripe.last_write = self.lsn;
        &mut stripe.table
    }

    fn put_persistent(&mut self, key: &[u8], value: Value<'_>) {
        let stripe = self.persistent.as_mut().expect("the persistent space was locked before the commit");
        stripe.last_write = self.lsn;
        stripe.net_puts[usize::from(key[0])] += if value.is_some() { 1 } else { -1 };
        stripe.table.put(key, value);
    }
}
