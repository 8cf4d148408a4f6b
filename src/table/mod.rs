//! The in-memory tables that hold what the log holds, until it is sealed into segments.

mod expiring;
mod index;
mod persistent;
mod recent;

pub(crate) use expiring::{ExpiringTable, Stored};
pub(crate) use persistent::PersistentTable;

use crate::commit::{Change, Commit, PLAIN, Value};
use crate::disk::prefetch;
use crate::placement::Placement;

/// The expiring space is split this many ways, each under a lock of its own.
pub(crate) const STRIPES: usize = 64;

#[inline]
pub(crate) fn stripe_of(hash: u64) -> usize {
    (hash >> (u64::BITS - STRIPES.ilog2())) as usize
}

/// Where a commit is applied.
pub(crate) trait Target {
    /// Whether the keys of a [`Commit::Keys`] have just been looked up, and not read from a log.
    const LOOKED_UP: bool;

    fn expiring(&mut self, hash: u64) -> &mut ExpiringTable;
    fn put_persistent(&mut self, key: &[u8], value: Value<'_>);
}

/// The one way in which records enter tables, live or in recovery. `None` for malformed changes.
#[inline]
pub(crate) fn apply<T: Target>(commit: Commit<'_>, placement: Placement, target: &mut T) -> Option<()> {
    match commit {
        Commit::Keys(ids) => {
            for id in ids {
                let hash = placement.hash(id.get());
                match T::LOOKED_UP {
                    true => target.expiring(hash).put_new(id.get(), hash),
                    false => target.expiring(hash).put(id.get(), hash, PLAIN, false),
                }
            }
            Some(())
        }
        Commit::Changes(changes) => Change::decode_each(changes, |change| match change {
            Change::Expiring { id, value, replaces } => {
                let hash = placement.hash(id);
                target.expiring(hash).put(id, hash, value, replaces);
            }
            Change::Persistent { key, value } => target.put_persistent(key, value),
        }),
    }
}

/// A whole set of tables outside any lock.
#[derive(Clone)]
pub(crate) struct Tables {
    pub expiring: Vec<ExpiringTable>,
    pub persistent: PersistentTable,
}

impl Tables {
    pub fn new(placement: Placement) -> Self {
        Self::with_room(placement, 0)
    }

    pub fn with_room(placement: Placement, keys: usize) -> Self {
        let expiring = (0..STRIPES).map(|_| ExpiringTable::with_room(placement, keys / STRIPES)).collect();
        Self { expiring, persistent: PersistentTable::default() }
    }

    #[inline]
    pub fn stripe(&self, hash: u64) -> &ExpiringTable {
        &self.expiring[stripe_of(hash)]
    }

    pub fn memory_bytes(&self) -> usize {
        self.expiring.iter().map(ExpiringTable::memory_bytes).sum::<usize>() + self.persistent.memory_bytes()
    }

    /// Empties the tables and keeps their memory, except what huge values have added to the usual `full_bytes`.
    pub fn clear(&mut self, full_bytes: usize) {
        self.expiring.iter_mut().for_each(|table| table.clear(2 * full_bytes / STRIPES));
        self.persistent.clear(full_bytes);
    }
}

impl Target for Tables {
    const LOOKED_UP: bool = false;

    fn expiring(&mut self, hash: u64) -> &mut ExpiringTable {
        &mut self.expiring[stripe_of(hash)]
    }

    fn put_persistent(&mut self, key: &[u8], value: Value<'_>) {
        self.persistent.put(key, value);
    }
}

/// Empties a vector and keeps as much memory as this use of it needed.
fn clear_and_fit<T>(items: &mut Vec<T>) {
    let needed = items.len();
    items.clear();
    items.shrink_to(needed * 2);
}

/// Fetches the cache lines that the next pushes will write. Unlocking waits for every store, so a
/// store that misses the cache costs as much as a load.
#[inline(always)]
fn prefetch_end<T>(items: &mut Vec<T>, lines: usize) {
    let per_line = 64 / size_of::<T>();
    for line in 1..=lines {
        items.spare_capacity_mut().get(line * per_line).inspect(|item| prefetch(*item));
    }
}
