//! A hash index from a key to its number in a table.
//!
//! A key has one cache line, whose tags are compared all at once. So a miss and an insert each cost
//! one access to memory and no branch that is hard to predict.

use crate::disk::prefetch;

/// A slot holds a tag from the hash above the key's number.
const NUMBER_BITS: u32 = 22;
pub(super) const MAX_KEYS: usize = 1 << NUMBER_BITS;
const SLOTS_PER_LINE: usize = 15;
/// At this load one line in twenty spills into the next.
const MAX_KEYS_PER_LINE: usize = 10;
const USUAL_KEYS_PER_LINE: usize = 8;
/// The average over an index's growth.
pub(super) const BYTES_PER_KEY: usize = size_of::<Line>() * 3 / 2 / USUAL_KEYS_PER_LINE;

/// The slots, and last the count of those in use. That has no tag, and neither has a free slot.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Line([u32; SLOTS_PER_LINE + 1]);

#[derive(Clone)]
pub(super) struct Index {
    lines: Vec<Line>,
}

impl Index {
    pub fn new() -> Self {
        Self { lines: vec![Line::default()] }
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.lines.len() * MAX_KEYS_PER_LINE
    }

    /// Empties the index and sizes it for about this many keys.
    pub fn reset(&mut self, keys: usize) {
        let lines = keys.div_ceil(USUAL_KEYS_PER_LINE).max(1);
        self.lines.clear();
        if !(lines..2 * lines).contains(&self.lines.capacity()) {
            self.lines = Vec::new();
        }
        self.lines.resize(lines, Line::default());
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        prefetch(&self.lines[self.home(hash)]);
    }

    /// The number of the key with this hash that `is_key` accepts.
    #[inline(always)]
    pub fn find(&self, hash: u64, is_key: impl Fn(usize) -> bool) -> Option<usize> {
        let (mut at, tag) = (self.home(hash), tag(hash));
        loop {
            let Line(slots) = &self.lines[at];
            if slots.iter().fold(false, |any, slot| any | (slot >> NUMBER_BITS == tag)) {
                let tagged = slots.iter().filter(|&slot| slot >> NUMBER_BITS == tag);
                if let Some(number) = tagged.map(|&slot| slot as usize % MAX_KEYS).find(|&number| is_key(number)) {
                    return Some(number);
                }
            }
            if (slots[SLOTS_PER_LINE] as usize) < SLOTS_PER_LINE {
                return None;
            }
            at = (at + 1) % self.lines.len();
        }
    }

    /// The key must be absent, and the index below its capacity.
    #[inline(always)]
    pub fn add(&mut self, hash: u64, number: usize) {
        let mut at = self.home(hash);
        loop {
            let Line(slots) = &mut self.lines[at];
            let used = slots[SLOTS_PER_LINE] as usize;
            if used < SLOTS_PER_LINE {
                slots[used] = tag(hash) << NUMBER_BITS | number as u32;
                slots[SLOTS_PER_LINE] += 1;
                return;
            }
            at = (at + 1) % self.lines.len();
        }
    }

    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        ((u64::from(hash as u32) * self.lines.len() as u64) >> 32) as usize
    }
}

/// Bits of the hash that choose neither the stripe nor the line. Never zero.
#[inline(always)]
fn tag(hash: u64) -> u32 {
    ((hash >> 32) as u32 % (1 << (u32::BITS - NUMBER_BITS))).max(1)
}
