//! The parts of the memtable that are locked apart, and the sets of them that a caller can lock.

use std::sync::Arc;

use super::key_locks::KeyLocks;
use crate::engine::view::View;
use crate::key::Id;
use crate::log::Lsn;
use crate::sync::MutexGuard;
use crate::table::{ExpiringTable, PersistentTable, STRIPES, stripe_of};

/// With the fields in this order, an insert dirties only the mutex's cache line and the next.
#[repr(C)]
pub(crate) struct Stripe {
    pub(super) last_write: Lsn,
    pub(super) table: ExpiringTable,
    pub(super) key_locks: KeyLocks,
    /// Each stripe has its own reference, so that a call touches nothing shared but the log.
    pub(super) view: Arc<View>,
}

/// The persistent space is one stripe, which is locked after any others.
pub(super) struct PersistentStripe {
    pub table: PersistentTable,
    pub view: Arc<View>,
    pub last_write: Lsn,
    /// Puts less deletes since the opening, by the key's first byte.
    pub net_puts: Box<[i64; 256]>,
}

/// A set of locked stripes of the expiring space.
pub(crate) trait Stripes {
    const IS_BATCH: bool = false;

    /// The stripe of the key with this hash, if it is in the set.
    fn get_mut(&mut self, hash: u64) -> Option<&mut Stripe>;
}

/// The empty set, for work on the persistent space alone.
pub(crate) struct NoStripes;

impl Stripes for NoStripes {
    fn get_mut(&mut self, _: u64) -> Option<&mut Stripe> {
        None
    }
}

/// The stripe of one key.
pub(crate) struct One<'m> {
    pub(super) stripe: MutexGuard<'m, Stripe>,
    pub(super) id: Id,
    pub(super) hash: u64,
}

impl Stripes for One<'_> {
    #[inline]
    fn get_mut(&mut self, hash: u64) -> Option<&mut Stripe> {
        debug_assert_eq!(stripe_of(hash), stripe_of(self.hash));
        Some(&mut self.stripe)
    }
}

/// The stripes of a batch's keys.
pub(crate) struct Many<'m>(pub(super) [Option<MutexGuard<'m, Stripe>>; STRIPES]);

impl<'m> Many<'m> {
    #[inline]
    pub(super) fn of(&self, hash: u64) -> &Stripe {
        self.0[stripe_of(hash)].as_ref().expect("the key's stripe is locked")
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stripe> + use<'_, 'm> {
        self.0.iter_mut().flatten().map(|stripe| &mut **stripe)
    }
}

impl Stripes for Many<'_> {
    const IS_BATCH: bool = true;

    #[inline]
    fn get_mut(&mut self, hash: u64) -> Option<&mut Stripe> {
        self.0[stripe_of(hash)].as_deref_mut()
    }
}
