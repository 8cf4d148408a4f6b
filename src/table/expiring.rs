//! One stripe's hash table.
//!
//! Keys lie in the order of their arrival, with an index beside them. A fresh UUIDv7 is ruled out
//! without the index, and all stripes' indexes together have too many pages for the CPU's TLB. So
//! UUIDv7s enter the index in bursts, each of which stays within one stripe's pages.

use super::index::{self, Index};
use super::recent::{GENERATION_KEYS, Recent};
use super::{STRIPES, clear_and_fit, prefetch_end, stripe_of};
use crate::codec::{Reader, Writer, reserve_for_value};
use crate::commit::{Entry, PLAIN, Value};
use crate::disk::prefetch;
use crate::key::{Id, KeyTime};
use crate::placement::Placement;

/// A burst comes after this many keys. The filter of recent keys must cover them all.
const BURST_KEYS: usize = 256;
const _: () = assert!(BURST_KEYS <= GENERATION_KEYS);

/// What every insert writes comes first.
#[derive(Clone)]
#[repr(C)]
pub(crate) struct ExpiringTable {
    ids: Vec<Id>,
    recent: Recent,
    /// From this number on, UUIDv7s are in the filter of recent keys and not yet in the index.
    waiting_from: usize,
    index: Index,
    placement: Placement,
    /// For each key, one more than the offset of its value in `values`. A key with zero, or past
    /// the end, is plain, so a table of plain keys has none.
    value_refs: Vec<u32>,
    values: Vec<u8>,
    tombstones: usize,
    /// Keys whose live record was in an older table or segment.
    replaced: Vec<Id>,
}

/// Where a value starts in its table, known without touching it. Empty for a plain key.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stored<'a>(&'a [u8]);

impl<'a> Stored<'a> {
    #[inline]
    pub fn get(self) -> Value<'a> {
        if self.0.is_empty() { PLAIN } else { Reader(self.0).value().expect("written whole") }
    }

    #[inline]
    pub fn prefetch(self) {
        self.0.iter().step_by(64).take(3).for_each(prefetch);
    }
}

impl ExpiringTable {
    pub fn new(placement: Placement) -> Self {
        Self {
            placement,
            index: Index::new(),
            waiting_from: 0,
            recent: Recent::default(),
            ids: Vec::new(),
            value_refs: Vec::new(),
            values: Vec::new(),
            tombstones: 0,
            replaced: Vec::new(),
        }
    }

    /// An empty table that takes this many keys without growing or a page fault.
    pub fn with_room(placement: Placement, keys: usize) -> Self {
        let mut table = Self::new(placement);
        table.index.reset(keys);
        table.ids.resize(keys, Id::MAX);
        table.ids.clear();
        table
    }

    /// Prepares for a [`Self::get`].
    #[inline(always)]
    pub fn prefetch(&self, id: Id, hash: u64) {
        match self.recent.cell_for(KeyTime::of(id), hash) {
            Some(cell) => prefetch(cell),
            None => self.index.prefetch(hash),
        }
    }

    #[inline(always)]
    pub fn get(&self, id: Id, hash: u64) -> Entry<'_> {
        Entry::of(self.number_of(id, hash).map(|number| self.value(number)))
    }

    #[inline]
    pub fn put(&mut self, id: Id, hash: u64, value: Value<'_>, replaces: bool) {
        if let Some(number) = self.number_of(id, hash) {
            return self.set_value(number, value);
        }
        self.push(id, hash);
        if value.is_none_or(|value| !value.is_empty()) {
            self.set_value(self.ids.len() - 1, value);
        }
        if replaces {
            self.replaced.push(id);
        }
    }

    /// Adds a plain key that is known to have no live record.
    #[inline(always)]
    pub fn put_new(&mut self, id: Id, hash: u64) {
        if self.tombstones == 0 { self.push(id, hash) } else { self.put(id, hash, PLAIN, false) }
    }

    #[inline(always)]
    fn push(&mut self, id: Id, hash: u64) {
        let (number, time) = (self.ids.len(), KeyTime::of(id));
        if number == self.index.capacity() {
            self.grow(hash);
        }
        self.ids.push(id);
        prefetch_end(&mut self.ids, 1);
        if !self.recent.has_filter() {
            self.index.add(hash, number);
            self.waiting_from = number + 1;
        } else if time == KeyTime::NONE {
            self.index.add(hash, number);
        }
        self.recent.add(time, hash, number + 1);
        // Stripes fill evenly, so they take turns, to spread their bursts over calls.
        if number % BURST_KEYS == stripe_of(hash) * BURST_KEYS / STRIPES {
            self.index_waiting();
        }
    }

    #[inline(never)]
    fn index_waiting(&mut self) {
        let mut burst = Vec::with_capacity(BURST_KEYS);
        for (&id, number) in self.ids[self.waiting_from..].iter().zip(self.waiting_from..) {
            if KeyTime::of(id) != KeyTime::NONE {
                let hash = self.placement.hash(id);
                self.index.prefetch(hash);
                burst.push((hash, number));
            }
        }
        burst.into_iter().for_each(|(hash, number)| self.index.add(hash, number));
        self.waiting_from = self.ids.len();
    }

    #[inline(always)]
    fn number_of(&self, id: Id, hash: u64) -> Option<usize> {
        if self.rules_out(id, hash) { None } else { self.search(id, hash) }
    }

    /// The first step of a lookup, which touches only the CPU's cache.
    #[inline(always)]
    pub fn rules_out(&self, id: Id, hash: u64) -> bool {
        self.recent.rules_out(KeyTime::of(id), hash)
    }

    #[inline(always)]
    pub fn prefetch_search(&self, hash: u64) {
        self.index.prefetch(hash);
    }

    /// The second step: the key's number.
    #[inline(always)]
    pub fn search(&self, id: Id, hash: u64) -> Option<usize> {
        self.index.find(hash, |number| self.ids[number] == id).or_else(|| self.search_waiting(id, hash))
    }

    #[inline(always)]
    fn search_waiting(&self, id: Id, hash: u64) -> Option<usize> {
        if KeyTime::of(id) == KeyTime::NONE || !self.recent.may_have(hash) {
            return None;
        }
        self.ids[self.waiting_from..].iter().rposition(|&waiting| waiting == id).map(|at| self.waiting_from + at)
    }

    #[inline]
    pub fn value(&self, number: usize) -> Value<'_> {
        self.stored(number).get()
    }

    #[inline]
    fn stored(&self, number: usize) -> Stored<'_> {
        match self.value_refs.get(number) {
            None | Some(0) => Stored::default(),
            Some(&at) => Stored(&self.values[at as usize - 1..]),
        }
    }

    fn set_value(&mut self, number: usize, value: Value<'_>) {
        self.tombstones -= usize::from(self.tombstones > 0 && self.value(number).is_none());
        self.tombstones += usize::from(value.is_none());
        self.value_refs.resize(self.value_refs.len().max(number + 1), 0);
        self.value_refs[number] = u32::try_from(self.values.len() + 1).expect("tables are frozen long before this");
        reserve_for_value(&mut self.values, value.map_or(0, <[u8]>::len));
        self.values.put_value(value);
        prefetch_end(&mut self.values, 3);
    }

    /// Stripes fill evenly. Each grows by a factor of its own, or one call would have to grow them all.
    #[cold]
    fn grow(&mut self, dice: u64) {
        assert!(self.ids.len() * 3 <= index::MAX_KEYS, "tables are frozen long before this");
        self.index.reset(self.ids.len() * (24 + dice as usize % 15) / 16);
        for (number, &id) in self.ids.iter().enumerate() {
            self.index.add(self.placement.hash(id), number);
        }
        self.waiting_from = self.ids.len();
    }

    pub fn ids(&self) -> &[Id] {
        &self.ids
    }

    pub fn records(&self) -> impl Iterator<Item = (Id, Stored<'_>)> + Clone {
        self.ids.iter().enumerate().map(|(number, &id)| (id, self.stored(number)))
    }

    pub fn newest_key(&self) -> KeyTime {
        self.recent.newest()
    }

    pub fn all_plain(&self) -> bool {
        self.value_refs.is_empty()
    }

    pub fn live_records(&self) -> usize {
        self.ids.len() - self.tombstones
    }

    pub fn replaced(&self) -> &[Id] {
        &self.replaced
    }

    /// The memory that the records need, whatever the table kept from earlier use.
    pub fn memory_bytes(&self) -> usize {
        let per_key = size_of::<Id>() + index::BYTES_PER_KEY;
        self.ids.len() * per_key + size_of_val(&*self.value_refs) + self.values.len() + size_of_val(&*self.replaced)
    }

    /// Empties the table and keeps as much memory as this use of it needed, up to `max_value_bytes` for values.
    pub fn clear(&mut self, max_value_bytes: usize) {
        self.index.reset(self.ids.len());
        clear_and_fit(&mut self.ids);
        clear_and_fit(&mut self.value_refs);
        clear_and_fit(&mut self.values);
        self.values.shrink_to(max_value_bytes);
        self.replaced = Vec::new();
        self.tombstones = 0;
        self.waiting_from = 0;
        self.recent = Recent::default();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::key::Key;

    const PLACEMENT: Placement = Placement { seed: 7 };
    const KEYS: usize = 8 * GENERATION_KEYS;

    /// The hash that the key would have if it belonged to this stripe.
    fn hash_in(stripe: u64, id: Id) -> u64 {
        PLACEMENT.hash(id) << STRIPES.ilog2() >> STRIPES.ilog2() | stripe << (u64::BITS - STRIPES.ilog2())
    }

    fn new_id(rng: &mut fastrand::Rng, serial: usize, timed_percent: u32) -> Id {
        let random: [u8; 16] = rng.u128(..).to_le_bytes();
        let late_ms = if rng.u32(..100) == 0 { rng.u64(..10_000) } else { rng.u64(..50) };
        let ms = 1_800_000_000_000 + serial as u64 / 16 - late_ms;
        let id = match rng.u32(..100) < timed_percent {
            true => uuid::Builder::from_unix_timestamp_millis(ms, random.first_chunk().unwrap()),
            false => uuid::Builder::from_random_bytes(random),
        };
        Key::new(id.into_uuid()).unwrap().id()
    }

    #[test]
    fn keys_are_found_before_during_and_after_their_wait_for_the_index() {
        let (mut rng, mut table) = (fastrand::Rng::with_seed(1), ExpiringTable::new(PLACEMENT));
        // The first round grows the index, and the others find it large enough.
        for (stripe, timed_percent) in [(0, 100), (63, 100), (17, 50), (40, 0)] {
            let (mut model, mut most_waiting) = (HashMap::new(), 0);
            for serial in 0..KEYS {
                let id = new_id(&mut rng, serial, timed_percent);
                assert_eq!(table.get(id, hash_in(stripe, id)), Entry::Absent);
                table.put_new(id, hash_in(stripe, id));
                most_waiting = most_waiting.max(serial + 1 - table.waiting_from);

                for reach in [1, BURST_KEYS, 3 * GENERATION_KEYS, KEYS] {
                    let id = table.ids()[serial - rng.usize(..reach.min(serial + 1))];
                    let expected = model.get(&id).copied().unwrap_or(PLAIN);
                    assert_eq!(table.get(id, hash_in(stripe, id)).record(), Some(expected));
                    if rng.u32(..20) == 0 {
                        let value = rng.bool().then_some(&b"result"[..]);
                        table.put(id, hash_in(stripe, id), value, false);
                        model.insert(id, value);
                    }
                }
            }
            assert_eq!((table.ids().len(), most_waiting), (KEYS, BURST_KEYS - 1));
            table.clear(usize::MAX);
        }
    }
}
