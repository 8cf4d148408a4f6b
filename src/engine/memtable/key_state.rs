//! All that is known of a key whose stripe is locked, gathered for one key or for a batch.

use super::key_locks::KeyLock;
use super::stripes::{Many, One};
use crate::commit::Entry;
use crate::engine::view::{Hits, Sealed, View};
use crate::error::Result;
use crate::key::Id;

/// How many keys ahead of its use a line of the index is prefetched.
const PREFETCH_DISTANCE: usize = 24;

pub(crate) struct KeyState<'a> {
    /// The key's lock, even if it has timed out.
    pub lock: Option<KeyLock>,
    /// Its newest record.
    pub entry: Entry<'a>,
    sealed: &'a Sealed,
}

impl<'a> KeyState<'a> {
    #[inline]
    pub(super) fn of(One { stripe, id, hash }: &'a One<'_>) -> Result<Self> {
        // The view is searched while the table's cache line is on its way.
        stripe.table.prefetch(*id, *hash);
        let older = stripe.view.find(*id);
        let entry = match stripe.table.get(*id, *hash) {
            Entry::Absent => Entry::of(older?.map(|hit| hit.value)),
            active => active,
        };
        Ok(Self { lock: stripe.key_locks.get(*id, *hash), entry, sealed: &stripe.view.sealed })
    }

    /// Whether the key has a record that is not a tombstone.
    pub fn is_live(&self) -> bool {
        matches!(self.entry, Entry::Live(_))
    }

    /// Whether the store may have had a key with this time, and have it no longer.
    #[inline]
    pub fn may_have_dropped(&self, key_time_ms: u64) -> bool {
        self.sealed.may_have_dropped(key_time_ms)
    }
}

/// Where the records of a batch's keys are.
pub(crate) struct Lookup<'a> {
    ids: &'a [Id],
    hashes: &'a [u64],
    view: &'a View,
    in_view: Hits<'a>,
    /// For each key, one more than its number in the active table, or zero.
    in_table: Vec<u32>,
    any_key_locks: bool,
}

impl<'a> Lookup<'a> {
    /// Adds the active tables to what was found in the stripes' view.
    pub(super) fn new(
        stripes: &mut Many<'_>,
        ids: &'a [Id],
        hashes: &'a [u64],
        view: &'a View,
        in_view: Hits<'a>,
    ) -> Self {
        let in_table = find_in_tables(stripes, ids, hashes);
        stripes.iter_mut().for_each(|stripe| stripe.key_locks.prepare_lookups());
        let any_key_locks = stripes.iter_mut().any(|stripe| stripe.key_locks.len() > 0);
        Self { ids, hashes, view, in_view, in_table, any_key_locks }
    }

    pub fn view(&self) -> &View {
        self.view
    }

    /// The layer of the view that has the newest record of the key at `index`, if one has.
    pub fn layer(&self, index: usize) -> Option<usize> {
        self.in_view.get(index).filter(|_| self.in_table[index] == 0).map(|hit| hit.layer)
    }

    #[inline(always)]
    pub(super) fn key_state<'s>(&'s self, stripes: &'s Many<'_>, index: usize) -> KeyState<'s> {
        let stripe = || stripes.of(self.hashes[index]);
        let entry = Entry::of(match self.in_table[index].checked_sub(1) {
            Some(number) => Some(stripe().table.value(number as usize)),
            None => self.in_view.get(index).map(|hit| hit.value),
        });
        let lock = if self.any_key_locks { stripe().key_locks.get(self.ids[index], self.hashes[index]) } else { None };
        KeyState { lock, entry, sealed: &self.view.sealed }
    }
}

/// Each step is a short loop of its own, so that the CPU works on many keys at once.
fn find_in_tables(stripes: &Many<'_>, ids: &[Id], hashes: &[u64]) -> Vec<u32> {
    let mut candidates = Vec::with_capacity(ids.len());
    let keys = ids.iter().zip(hashes).enumerate();
    candidates.extend(keys.filter(|&(_, (&id, &hash))| !stripes.of(hash).table.rules_out(id, hash)).map(|key| key.0));
    let candidates = candidates.iter().map(|&index| (index, hashes[index]));
    let mut prefetches = candidates.clone().map(|(_, hash)| stripes.of(hash).table.prefetch_search(hash));
    prefetches.by_ref().take(PREFETCH_DISTANCE).for_each(drop);
    let mut numbers = vec![0; ids.len()];
    for (index, hash) in candidates {
        prefetches.next();
        if let Some(number) = stripes.of(hash).table.search(ids[index], hash) {
            numbers[index] = number as u32 + 1;
        }
    }
    numbers
}
