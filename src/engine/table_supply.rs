//! Keeping a set of tables ready. Fresh memory costs callers a page fault every few keys.

use super::Engine;
use crate::sync::Ordering;
use crate::table::{STRIPES, Tables};

impl Engine {
    pub(super) fn take_spare_tables(&self) -> Tables {
        self.spare_tables.lock().take().unwrap_or_else(|| Tables::new(self.placement))
    }

    pub(super) fn recycle_tables(&self, mut tables: Tables) {
        if !self.closing.load(Ordering::Relaxed) {
            tables.clear();
            self.replace_spare_tables(Some(tables));
        }
    }

    /// Makes spare tables once the first ones are half full, and frees those of an idle store.
    pub(super) fn tend_spare_tables(&self) {
        if self.log.current().is_none() && self.log.spare_count() == 0 {
            return self.replace_spare_tables(None);
        }
        if self.spare_tables.lock().is_some() || !self.view().frozen.is_empty() {
            return;
        }
        let sample = self.stripe(0).lock();
        let (keys, bytes) =
            ((sample.table.ids().len() * STRIPES) as u64, (sample.table.memory_bytes() * STRIPES) as u64);
        drop(sample);
        if 2 * bytes >= self.max_table_bytes() {
            // A quarter more, since tables overshoot their limit and stripes differ.
            let keys_when_full = keys * self.max_table_bytes() / bytes * 5 / 4;
            self.replace_spare_tables(Some(Tables::with_room(self.placement, keys_when_full as usize)));
        }
    }

    /// The old ones are freed outside the lock, which a freeze needs.
    fn replace_spare_tables(&self, tables: Option<Tables>) {
        let old = std::mem::replace(&mut *self.spare_tables.lock(), tables);
        drop(old);
    }
}
