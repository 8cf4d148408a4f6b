//! The active tables and the key locks, striped so that callers with different keys do not meet.
//!
//! This is the only code that touches a stripe. Stripes are locked in the order of their indexes, and the
//! persistent one last.

mod key_locks;
mod key_state;
mod locked;
mod paused;
mod stripes;

use std::array;
use std::sync::Arc;

pub(crate) use key_locks::KeyLock;
pub(crate) use key_state::{KeyState, Lookup};
pub(super) use locked::Locked;
pub(super) use paused::Paused;
pub(super) use stripes::NoStripes;
pub(crate) use stripes::{Many, One, Stripes};

use self::key_locks::{KeyLocks, Released};
use self::stripes::{PersistentStripe, Stripe};
use super::view::View;
use crate::error::Result;
use crate::key::Id;
use crate::log::Lsn;
use crate::placement::Placement;
use crate::sync::{Mutex, Padded};
use crate::table::{ExpiringTable, PersistentTable, STRIPES, Tables, stripe_of};

/// How many deleted keys are looked up to estimate the size of all.
const DELETE_SAMPLE: usize = 32;

pub(super) struct Memtable {
    placement: Placement,
    stripes: Box<[Padded<Mutex<Stripe>>]>,
    persistent: Padded<Mutex<PersistentStripe>>,
    /// The stripes' view, for those who have no stripe locked.
    view: Mutex<Arc<View>>,
    /// Empty tables for the next freeze. Fresh memory would cost callers a page fault every few keys.
    spare_tables: Mutex<Option<Tables>>,
}

impl Memtable {
    pub fn new(view: View) -> Self {
        let (placement, view, last_write) = (view.placement(), Arc::new(view), Lsn::default());
        let stripe = || Stripe {
            table: ExpiringTable::new(placement),
            key_locks: KeyLocks::new(placement),
            view: Arc::clone(&view),
            last_write,
        };
        let persistent = PersistentStripe {
            table: PersistentTable::default(),
            view: Arc::clone(&view),
            last_write,
            net_puts: Box::new([0; 256]),
        };
        Self {
            placement,
            stripes: (0..STRIPES).map(|_| Padded(Mutex::new(stripe()))).collect(),
            persistent: Padded(Mutex::new(persistent)),
            view: Mutex::new(view),
            spare_tables: Mutex::new(None),
        }
    }

    pub fn view(&self) -> Arc<View> {
        Arc::clone(&self.view.lock())
    }

    #[inline]
    pub fn lock_key(&self, id: Id) -> Locked<'_, One<'_>> {
        let hash = self.placement.hash(id);
        let mut stripe = self.stripes[stripe_of(hash)].lock();
        stripe.key_locks.prepare_lookups();
        let lsn = stripe.last_write;
        Locked::new(One { stripe, id, hash }, lsn, &self.persistent, self.placement)
    }

    pub fn lock_hashes(&self, mut hashes: impl Iterator<Item = u64>) -> Locked<'_, Many<'_>> {
        let mut mask = 0;
        while let Some(hash) = hashes.next().filter(|_| mask != u64::MAX) {
            mask |= 1 << stripe_of(hash);
        }
        self.lock_stripes(mask)
    }

    pub fn lock_persistent(&self) -> Locked<'_, NoStripes> {
        let mut locked = Locked::new(NoStripes, Lsn::default(), &self.persistent, self.placement);
        locked.lock_persistent();
        locked
    }

    pub fn pause(&self) -> Paused<'_> {
        Paused::new(self.lock_stripes(u64::MAX), &self.view)
    }

    fn lock_stripes(&self, mask: u64) -> Locked<'_, Many<'_>> {
        let stripes = Many(array::from_fn(|index| (mask >> index & 1 == 1).then(|| self.stripes[index].lock())));
        let lsn = stripes.0.iter().flatten().map(|stripe| stripe.last_write).max().unwrap_or_default();
        Locked::new(stripes, lsn, &self.persistent, self.placement)
    }

    /// Locks the keys' stripes and finds their records for `decide`. Segments are searched before
    /// locking, while other callers still run.
    pub fn look_up<'m, T>(
        &'m self,
        ids: &[Id],
        hashes: &[u64],
        decide: impl FnOnce(Locked<'m, Many<'m>>, &Lookup<'_>) -> T,
    ) -> Result<T> {
        let early_view = self.view();
        let mut in_view = early_view.find_all(ids)?;
        let mut locked = self.lock_hashes(hashes.iter().copied());
        let view = &Arc::clone(hashes.first().map_or(&early_view, |&hash| &locked.stripes.of(hash).view));
        if !Arc::ptr_eq(view, &early_view) {
            in_view = view.find_all(ids)?;
        }
        let lookup = Lookup::new(&mut locked.stripes, ids, hashes, view, in_view);
        Ok(decide(locked, &lookup))
    }

    pub fn locked_key_count(&self) -> usize {
        self.stripes.iter().map(|stripe| stripe.lock().key_locks.len()).sum()
    }

    pub fn locked_keys(&self) -> Vec<Id> {
        self.stripes.iter().flat_map(|stripe| stripe.lock().key_locks.ids().collect::<Vec<_>>()).collect()
    }

    /// Has everyone who waits for a key look again, because its lock may have timed out.
    pub fn wake_all_waiters(&self) {
        let mut released = Released::default();
        self.stripes.iter().for_each(|stripe| stripe.lock().key_locks.wake_all(&mut released));
    }

    pub fn has_persistent_changes(&self) -> bool {
        self.persistent.lock().table.len() > 0
    }

    /// About how many bytes of sealed state the active table has deleted, if it has at least `min_deletes` deletes.
    pub fn deleted_state_bytes(&self, min_deletes: usize) -> Result<u64> {
        let stripe = self.persistent.lock();
        let (deletes, view) = (stripe.table.deleted_keys().len(), Arc::clone(&stripe.view));
        if deletes < min_deletes.max(1) {
            return Ok(0);
        }
        let sample = stripe.table.deleted_keys().step_by(deletes.div_ceil(DELETE_SAMPLE));
        let sample: Vec<_> = sample.map(<[u8]>::to_vec).collect();
        drop(stripe);
        let size = |key: &Vec<u8>| Ok(view.find_persistent(key)?.live().map_or(0, |value| key.len() + value.len()));
        Ok((sample.iter().map(size).sum::<Result<usize>>()? / sample.len() * deletes) as u64)
    }

    pub fn take_spare_tables(&self) -> Tables {
        self.spare_tables.lock().take().unwrap_or_else(|| Tables::new(self.placement))
    }

    /// Keeps the memory of tables that have been sealed.
    pub fn recycle_tables(&self, mut tables: Tables, max_table_bytes: u64) {
        tables.clear(max_table_bytes as usize);
        self.replace_spare_tables(Some(tables));
    }

    pub fn free_spare_tables(&self) {
        self.replace_spare_tables(None);
    }

    /// Makes spare tables once the active ones are half full, unless a seal is about to give some back.
    pub fn prepare_spare_tables(&self, max_table_bytes: u64) {
        if self.spare_tables.lock().is_some() || !self.view().frozen.is_empty() {
            return;
        }
        let sample = self.stripes[0].lock();
        let [keys, bytes] = [sample.table.ids().len(), sample.table.memory_bytes()].map(|it| (it * STRIPES) as u64);
        drop(sample);
        if 2 * bytes >= max_table_bytes {
            // A quarter more, since tables overshoot their limit and stripes differ.
            let keys_when_full = keys * max_table_bytes / bytes * 5 / 4;
            self.replace_spare_tables(Some(Tables::with_room(self.placement, keys_when_full as usize)));
        }
    }

    /// The old ones are freed outside the mutex, which a freeze needs.
    fn replace_spare_tables(&self, tables: Option<Tables>) {
        let old = std::mem::replace(&mut *self.spare_tables.lock(), tables);
        drop(old);
    }
}
