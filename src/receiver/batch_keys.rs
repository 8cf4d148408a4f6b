//! The keys of one batch.

use super::Receiver;
use crate::disk::prefetch;
use crate::error::{Error, Result};
use crate::key::{Id, Key};
use crate::limits::MAX_BATCH_KEYS;

/// How many keys ahead of its use a slot is prefetched.
const PREFETCH_DISTANCE: usize = 8;

/// The keys of a batch, ready to be looked up.
pub(super) struct BatchKeys {
    pub ids: Vec<Id>,
    pub hashes: Vec<u64>,
}

impl BatchKeys {
    pub fn new(receiver: &Receiver, keys: impl ExactSizeIterator<Item = Key>) -> Result<Self> {
        Error::check_limit("the batch", keys.len(), MAX_BATCH_KEYS, "keys")?;
        receiver.engine.context.check_writable()?;
        let ids: Vec<_> = keys.map(Key::id).collect();
        Ok(Self { hashes: ids.iter().map(|&id| receiver.engine.context.placement.hash(id)).collect(), ids })
    }
}

/// Finds the repeats within a batch.
pub(super) struct Firsts<'a> {
    keys: &'a BatchKeys,
    /// One more than an index into the batch, or zero. Kept sparse, since a collision is a mispredicted branch.
    slots: Vec<u32>,
}

impl<'a> Firsts<'a> {
    pub fn new(keys: &'a BatchKeys) -> Self {
        Self { keys, slots: vec![0; (keys.ids.len() * 8).min(keys.ids.len() * 2 + (1 << 16)).next_power_of_two()] }
    }

    /// The index at which this key was first added, if that was earlier.
    #[inline(always)]
    pub fn add(&mut self, index: usize) -> Option<usize> {
        if let Some(&ahead) = self.keys.hashes.get(index + PREFETCH_DISTANCE) {
            prefetch(&self.slots[ahead as usize & (self.slots.len() - 1)]);
        }
        let mut at = self.keys.hashes[index] as usize;
        loop {
            at &= self.slots.len() - 1;
            match (self.slots[at] as usize).checked_sub(1) {
                Some(first) if self.keys.ids[first] == self.keys.ids[index] => return Some(first),
                Some(_) => at += 1,
                None => {
                    self.slots[at] = index as u32 + 1;
                    return None;
                }
            }
        }
    }
}
