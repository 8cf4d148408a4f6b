//! One stripe's hash table.
//!
//! Keys lie in the order of their arrival, and the table proper is an array of four-byte slots
//! that point at them. A new key thus touches one cache line of a small array, and the end of
//! another.

use crate::codec::{Reader, Writer};
use crate::commit::{PLAIN, Value};
use crate::disk::prefetch;
use crate::key::{Id, time_of};
use crate::placement::Placement;

/// A slot holds a tag from the hash above the key's index plus one. Zero is a free slot.
const INDEX_BITS: u32 = 22;
const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
const FIRST_SLOTS: usize = 8;

#[derive(Clone)]
pub(crate) struct TimedTable {
    placement: Placement,
    /// A power of two of them, at most half in use.
    slots: Vec<u32>,
    ids: Vec<Id>,
    /// For each key, one more than the offset of its value in `values`. A key with zero, or past
    /// the end, is plain, so a table of plain keys has none.
    value_refs: Vec<u32>,
    values: Vec<u8>,
    tombstones: usize,
    newest_key_ms: Option<u64>,
    /// Keys whose live record was in an older table or segment.
    replaced: Vec<Id>,
}

impl TimedTable {
    pub fn new(placement: Placement) -> Self {
        Self {
            placement,
            slots: vec![0; FIRST_SLOTS],
            ids: Vec::new(),
            value_refs: Vec::new(),
            values: Vec::new(),
            tombstones: 0,
            newest_key_ms: None,
            replaced: Vec::new(),
        }
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        prefetch(&self.slots[hash as usize & (self.slots.len() - 1)]);
    }

    #[inline]
    pub fn get(&self, id: Id, hash: u64) -> Option<Value<'_>> {
        self.probe(id, hash).ok().map(|index| self.value(index))
    }

    #[inline]
    pub fn put(&mut self, id: Id, hash: u64, value: Value<'_>, replaces: bool) {
        match self.probe(id, hash) {
            Ok(index) => self.set_value(index, value),
            Err(free_slot) => {
                self.ids.push(id);
                self.newest_key_ms = self.newest_key_ms.max(time_of(id));
                assert!(self.ids.len() <= INDEX_MASK as usize, "tables are frozen long before this");
                self.slots[free_slot] = tag(hash) | self.ids.len() as u32;
                if value.is_none_or(|value| !value.is_empty()) {
                    self.set_value(self.ids.len() - 1, value);
                }
                if replaces {
                    self.replaced.push(id);
                }
                if self.ids.len() * 2 > self.slots.len() {
                    self.grow();
                }
            }
        }
    }

    /// The key's index, or else the free slot where it belongs.
    #[inline]
    fn probe(&self, id: Id, hash: u64) -> Result<usize, usize> {
        let mut at = hash as usize;
        loop {
            at &= self.slots.len() - 1;
            let slot = self.slots[at];
            if slot == 0 {
                return Err(at);
            }
            let index = (slot & INDEX_MASK) as usize - 1;
            if slot & !INDEX_MASK == tag(hash) && self.ids[index] == id {
                return Ok(index);
            }
            at += 1;
        }
    }

    #[inline]
    fn value(&self, index: usize) -> Value<'_> {
        match self.value_refs.get(index) {
            None | Some(0) => PLAIN,
            Some(&at) => Reader(&self.values[at as usize - 1..]).value().expect("written whole"),
        }
    }

    fn set_value(&mut self, index: usize, value: Value<'_>) {
        self.tombstones -= usize::from(self.value(index).is_none());
        self.tombstones += usize::from(value.is_none());
        self.value_refs.resize(self.value_refs.len().max(index + 1), 0);
        self.value_refs[index] = u32::try_from(self.values.len() + 1).expect("tables are frozen long before this");
        self.values.put_value(value);
    }

    #[cold]
    fn grow(&mut self) {
        self.slots = vec![0; self.slots.len() * 2];
        for (index, &id) in self.ids.iter().enumerate() {
            let hash = self.placement.hash(id);
            let free_slot = self.probe(id, hash).expect_err("keys are distinct");
            self.slots[free_slot] = tag(hash) | (index as u32 + 1);
        }
    }

    pub fn ids(&self) -> &[Id] {
        &self.ids
    }

    pub fn records(&self) -> impl Iterator<Item = (Id, Value<'_>)> {
        self.ids.iter().enumerate().map(|(index, &id)| (id, self.value(index)))
    }

    pub fn newest_key_ms(&self) -> Option<u64> {
        self.newest_key_ms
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
        let per_key = size_of::<Id>() + 3 * size_of::<u32>();
        self.ids.len() * per_key + size_of_val(&*self.value_refs) + self.values.len() + size_of_val(&*self.replaced)
    }

    /// Empties the table and keeps as much memory as this use of it needed.
    pub fn clear(&mut self) {
        let slots = self.slots.len().min((self.ids.len() * 4).next_power_of_two().max(FIRST_SLOTS));
        clear_and_fit(&mut self.slots, slots);
        self.slots.resize(slots, 0);
        let (ids, refs, values) = (self.ids.len(), self.value_refs.len(), self.values.len());
        clear_and_fit(&mut self.ids, ids * 2);
        clear_and_fit(&mut self.value_refs, refs * 2);
        clear_and_fit(&mut self.values, values * 2);
        self.replaced = Vec::new();
        self.tombstones = 0;
        self.newest_key_ms = None;
    }
}

fn clear_and_fit<T>(items: &mut Vec<T>, capacity: usize) {
    items.clear();
    items.shrink_to(capacity);
}

/// Bits of the hash that choose neither the stripe nor the slot.
#[inline]
fn tag(hash: u64) -> u32 {
    ((hash >> 32) as u32) << INDEX_BITS
}
