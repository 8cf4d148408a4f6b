//! The keys of one batch.

use crate::disk::prefetch;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::key::{Id, Key};
use crate::limits::MAX_BATCH_KEYS;

/// How many keys ahead of its use a slot is prefetched.
const PREFETCH_DISTANCE: usize = 8;

/// The keys of a batch, hashed for a lookup.
#[derive(Clone)]
pub(crate) struct BatchKeys {
    pub ids: Vec<Id>,
    pub hashes: Vec<u64>,
}

impl BatchKeys {
    /// Fails if the batch is too large, or the store cannot be written.
    pub fn new(engine: &Engine, keys: impl ExactSizeIterator<Item = Key>) -> Result<Self> {
        Error::check_limit("the batch", keys.len(), MAX_BATCH_KEYS, "keys")?;
        engine.context.check_writable()?;
        let ids: Vec<_> = keys.map(Key::id).collect();
        Ok(Self { hashes: ids.iter().map(|&id| engine.context.placement.hash(id)).collect(), ids })
    }
}

/// A hash set of some of a batch's keys, which finds the repeats within the batch.
pub(crate) struct DistinctKeys {
    /// One more than an index into the batch, or zero. Kept sparse, since a collision is a mispredicted branch.
    slots: Vec<u32>,
}

impl DistinctKeys {
    pub fn with_room_for(keys: &BatchKeys) -> Self {
        Self { slots: vec![0; (keys.ids.len() * 8).min(keys.ids.len() * 2 + (1 << 16)).next_power_of_two()] }
    }

    /// Adds the key at `index`. If the set has it already, returns the index of that first copy.
    #[inline(always)]
    pub fn add(&mut self, keys: &BatchKeys, index: usize) -> Option<usize> {
        if let Some(&ahead) = keys.hashes.get(index + PREFETCH_DISTANCE) {
            prefetch(&self.slots[ahead as usize & (self.slots.len() - 1)]);
        }
        self.probe(keys, keys.ids[index], keys.hashes[index]).map_err(|free| self.slots[free] = index as u32 + 1).ok()
    }

    /// The index in the batch of a key that is in the set.
    #[inline]
    pub fn find(&self, keys: &BatchKeys, id: Id, hash: u64) -> Option<usize> {
        self.probe(keys, id, hash).ok()
    }

    /// The indexes of all keys in the set, in no order.
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        self.slots.iter().filter_map(|&slot| (slot as usize).checked_sub(1))
    }

    /// The key's index in the batch, or else the free slot where it would go.
    #[inline(always)]
    fn probe(&self, keys: &BatchKeys, id: Id, hash: u64) -> Result<usize, usize> {
        let mut at = hash as usize;
        loop {
            at &= self.slots.len() - 1;
            match (self.slots[at] as usize).checked_sub(1) {
                Some(index) if keys.ids[index] == id => return Ok(index),
                Some(_) => at += 1,
                None => return Err(at),
            }
        }
    }
}
