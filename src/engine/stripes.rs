//! The locked parts of the active tables, and the sets of them that a transaction can have.

use std::sync::Arc;

use super::holds::Holds;
use super::view::View;
use crate::key::Id;
use crate::log::Position;
use crate::sync::MutexGuard;
use crate::table::{KeptTable, STRIPES, TimedTable, stripe_of};

/// In this order, an insert dirties only the lock's cache line and the next.
#[repr(C)]
pub(crate) struct Stripe {
    pub(super) last_write: Position,
    pub(super) table: TimedTable,
    pub(super) holds: Holds,
    /// Each stripe has its own reference, so that a call touches nothing shared but the log.
    pub(super) view: Arc<View>,
}

pub(super) struct KeptStripe {
    pub table: KeptTable,
    pub view: Arc<View>,
    pub last_write: Position,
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

pub(crate) struct Many<'e>(pub(super) [Option<MutexGuard<'e, Stripe>>; STRIPES]);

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
