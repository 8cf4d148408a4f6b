//! One stripe's hash table.
//!
//! Keys lie in the order of their arrival, with an index beside them. A key enters the index a few
//! keys after it arrives, by when its cache line has been fetched, so an insert never waits for one.

use super::index::{self, Index};
use super::recent::Recent;
use super::{clear_and_fit, prefetch_end};
use crate::codec::{Reader, Writer};
use crate::commit::{PLAIN, Value};
use crate::disk::prefetch;
use crate::key::{Id, KeyTime};
use crate::placement::Placement;

/// The last keys, which the index does not have yet.
const UNINDEXED_KEYS: usize = 4;

/// What every insert writes comes first.
#[derive(Clone)]
#[repr(C)]
pub(crate) struct TimedTable {
    ids: Vec<Id>,
    /// The hashes of the unindexed keys, each at its key's number modulo their count.
    unindexed: [u64; UNINDEXED_KEYS],
    recent: Recent,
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

impl TimedTable {
    pub fn new(placement: Placement) -> Self {
        Self {
            placement,
            index: Index::new(),
            unindexed: [0; UNINDEXED_KEYS],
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
    pub fn get(&self, id: Id, hash: u64) -> Option<Value<'_>> {
        self.number_of(id, hash).map(|number| self.value(number))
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
        let number = self.ids.len();
        if number == self.index.capacity() {
            self.grow(hash);
        }
        self.index.prefetch(hash);
        let due_hash = std::mem::replace(&mut self.unindexed[number % UNINDEXED_KEYS], hash);
        if let Some(due) = number.checked_sub(UNINDEXED_KEYS) {
            self.index.add(due_hash, due);
        }
        self.ids.push(id);
        prefetch_end(&mut self.ids, 1);
        self.recent.add(KeyTime::of(id), hash, number + 1);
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
        let is_key = |number: usize| self.ids[number] == id;
        if self.unindexed.iter().fold(false, |any, &unindexed| any | (unindexed == hash)) {
            let first = self.ids.len().saturating_sub(UNINDEXED_KEYS);
            if let Some(number) = (first..self.ids.len()).find(|&number| is_key(number)) {
                return Some(number);
            }
        }
        self.index.find(hash, is_key)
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
        self.values.put_value(value);
        prefetch_end(&mut self.values, 3);
    }

    /// Stripes fill evenly. Each grows by a factor of its own, or one call would have to grow them all.
    #[cold]
    fn grow(&mut self, dice: u64) {
        assert!(self.ids.len() * 3 <= index::MAX_KEYS, "tables are frozen long before this");
        self.index.reset(self.ids.len() * (24 + dice as usize % 15) / 16);
        for (number, &id) in self.ids.iter().enumerate().take(self.ids.len() - UNINDEXED_KEYS) {
            self.index.add(self.placement.hash(id), number);
        }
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

    /// Empties the table and keeps as much memory as this use of it needed.
    pub fn clear(&mut self) {
        self.index.reset(self.ids.len());
        clear_and_fit(&mut self.ids);
        clear_and_fit(&mut self.value_refs);
        clear_and_fit(&mut self.values);
        self.replaced = Vec::new();
        self.tombstones = 0;
        self.recent = Recent::default();
    }
}
