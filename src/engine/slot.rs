//! Gathering all that is known of locked keys, one at a time or a batch together.

use std::sync::Arc;

use super::Engine;
use super::holds::Hold;
use super::lookup::Hits;
use super::stripes::{Many, One, Stripes};
use super::txn::{Halt, Txn};
use super::view::{Sealed, View};
use crate::commit::Value;
use crate::error::Result;
use crate::key::Id;

/// How many keys ahead of its use a line of the index is prefetched.
const PREFETCH_DISTANCE: usize = 24;

/// All that is known of a key.
pub(crate) struct Slot<'a> {
    pub hold: Option<Hold>,
    pub record: Option<Value<'a>>,
    pub sealed: &'a Sealed,
}

impl Slot<'_> {
    /// Whether the key has a record that is no tombstone.
    pub fn is_live(&self) -> bool {
        self.record.flatten().is_some()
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
    any_holds: bool,
}

impl Engine {
    /// Locks the keys for `decide`. Segments are searched first, while other callers still run.
    pub fn look_up<T>(
        &self,
        ids: &[Id],
        hashes: &[u64],
        decide: impl FnOnce(&mut Txn<'_, Many<'_>>, &Lookup<'_>) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let early_view = self.view();
        let mut in_view = early_view.find_all(ids)?;
        let mut txn = self.lock_hashes(hashes.iter().copied());
        let view = &Arc::clone(hashes.first().map_or(&early_view, |&hash| &txn.stripes.of(hash).view));
        if !Arc::ptr_eq(view, &early_view) {
            in_view = view.find_all(ids)?;
        }
        let in_table = find_in_tables(&txn.stripes, ids, hashes);
        txn.stripes.iter_mut().for_each(|stripe| stripe.holds.prepare_lookups());
        let any_holds = txn.stripes.iter_mut().any(|stripe| stripe.holds.len() > 0);
        decide(&mut txn, &Lookup { ids, hashes, view, in_view, in_table, any_holds })
    }
}

/// Each step is a short loop of its own, so that the CPU works on many keys at once.
fn find_in_tables(stripes: &Many<'_>, ids: &[Id], hashes: &[u64]) -> Vec<u32> {
    let mut doubtful = Vec::with_capacity(ids.len());
    let keys = ids.iter().zip(hashes).enumerate();
    doubtful.extend(keys.filter(|&(_, (&id, &hash))| !stripes.of(hash).table.rules_out(id, hash)).map(|key| key.0));
    let doubtful = doubtful.iter().map(|&index| (index, hashes[index]));
    let mut prefetches = doubtful.clone().map(|(_, hash)| stripes.of(hash).table.prefetch_search(hash));
    prefetches.by_ref().take(PREFETCH_DISTANCE).for_each(drop);
    let mut numbers = vec![0; ids.len()];
    for (index, hash) in doubtful {
        prefetches.next();
        if let Some(number) = stripes.of(hash).table.search(ids[index], hash) {
            numbers[index] = number as u32 + 1;
        }
    }
    numbers
}

impl Txn<'_, One<'_>> {
    /// Prepares for a commit that replaces the key's record without looking it up first.
    #[inline]
    pub fn prefetch_record(&self) {
        let One { stripe, id, hash } = &self.stripes;
        stripe.table.prefetch(*id, *hash);
        stripe.table.prefetch_search(*hash);
    }

    #[inline]
    pub fn slot(&self) -> Result<Slot<'_>> {
        let One { stripe, id, hash } = &self.stripes;
        // The view is searched while the table's cache line is on its way.
        stripe.table.prefetch(*id, *hash);
        let older = stripe.view.find(*id);
        let record = match stripe.table.get(*id, *hash) {
            Some(value) => Some(value),
            None => older?.map(|hit| hit.value),
        };
        Ok(Slot { hold: stripe.holds.get(*id, *hash), record, sealed: &stripe.view.sealed })
    }
}

impl Txn<'_, Many<'_>> {
    /// The slot of the key at `index`, as of the lookup.
    #[inline(always)]
    pub fn slot<'a>(&'a self, lookup: &Lookup<'a>, index: usize) -> Slot<'a> {
        let stripe = || self.stripes.of(lookup.hashes[index]);
        let record = match lookup.in_table[index].checked_sub(1) {
            Some(number) => Some(stripe().table.value(number as usize)),
            None => lookup.in_view.get(index).map(|hit| hit.value),
        };
        let hold = if lookup.any_holds { stripe().holds.get(lookup.ids[index], lookup.hashes[index]) } else { None };
        Slot { hold, record, sealed: &lookup.view.sealed }
    }
}
