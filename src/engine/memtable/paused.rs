//! The whole memtable at one moment, with every stripe locked.

use std::mem;
use std::sync::Arc;

use super::locked::Locked;
use super::stripes::Many;
use crate::engine::view::View;
use crate::log::Lsn;
use crate::sync::Mutex;
use crate::table::{ExpiringTable, PersistentTable, Tables};

/// No commit or lookup runs while this lives.
pub(crate) struct Paused<'m> {
    locked: Locked<'m, Many<'m>>,
    shared_view: &'m Mutex<Arc<View>>,
}

impl<'m> Paused<'m> {
    pub(super) fn new(mut locked: Locked<'m, Many<'m>>, shared_view: &'m Mutex<Arc<View>>) -> Self {
        locked.lock_persistent();
        Self { locked, shared_view }
    }

    /// The last write to any table.
    pub fn lsn(&self) -> Lsn {
        self.locked.lsn()
    }

    pub fn view(&mut self) -> Arc<View> {
        Arc::clone(&self.locked.persistent_stripe().view)
    }

    /// Replaces the view in every stripe.
    pub fn publish(&mut self, edit: impl FnOnce(&mut View)) {
        let mut view = View::clone(&self.view());
        edit(&mut view);
        let view = Arc::new(view);
        self.locked.stripes.iter_mut().for_each(|stripe| stripe.view = Arc::clone(&view));
        self.locked.persistent_stripe().view = Arc::clone(&view);
        *self.shared_view.lock() = view;
    }

    pub fn expiring_tables(&mut self) -> impl Iterator<Item = &ExpiringTable> {
        self.locked.stripes.iter_mut().map(|stripe| &stripe.table)
    }

    pub fn persistent_table(&mut self) -> &PersistentTable {
        &self.locked.persistent_stripe().table
    }

    pub fn memory_bytes(&mut self) -> u64 {
        let expiring: usize = self.expiring_tables().map(ExpiringTable::memory_bytes).sum();
        (expiring + self.persistent_table().memory_bytes()) as u64
    }

    pub fn copy_tables(&mut self) -> Tables {
        let expiring = self.expiring_tables().cloned().collect();
        Tables { expiring, persistent: self.persistent_table().clone() }
    }

    /// Puts `tables` in the place of the active ones, and returns those. The caller must publish them as
    /// frozen before it unpauses.
    pub fn swap_tables(&mut self, mut tables: Tables) -> Tables {
        for (stripe, table) in self.locked.stripes.iter_mut().zip(&mut tables.expiring) {
            mem::swap(&mut stripe.table, table);
        }
        mem::swap(&mut self.locked.persistent_stripe().table, &mut tables.persistent);
        tables
    }
}
