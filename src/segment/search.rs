//! Finding keys in expiring segments.
//!
//! A binary search waits for memory at every step. Many searches are therefore run in lock step,
//! each prefetching its next probe while the others take their turns.

use super::Segment;
use super::expiring::Block;
use crate::commit::Value;
use crate::disk::prefetch;
use crate::error::Result;

/// The search for one key in one segment. `tag` is the caller's.
pub(crate) struct Search<'a, T> {
    segment: &'a Segment,
    tag: T,
    /// The sort key, and once the block is known, its distance from the fence.
    wanted: u128,
    fences: &'a [[u8; 16]],
    block: Block<'a>,
    /// The last item that is not above `wanted` lies in `low..low + len`.
    low: usize,
    len: usize,
}

impl<'a, T> Search<'a, T> {
    #[inline]
    pub fn new(segment: &'a Segment, sort_key: u128, tag: T) -> Result<Self> {
        let fences = segment.fences()?;
        Ok(Self { segment, tag, wanted: sort_key, fences, block: Block::default(), low: 0, len: fences.len() })
    }

    /// Halves the range by the item in its middle, and returns the next middle.
    #[inline]
    fn halve(&mut self, item: impl FnOnce(&Self, usize) -> u128) -> usize {
        let middle = self.low + self.len / 2;
        self.low = std::hint::select_unpredictable(is_below(self.wanted, item(self, middle)), self.low, middle);
        self.len -= self.len / 2;
        self.low + self.len / 2
    }
}

/// Runs the searches, which it leaves empty, and passes each record that it finds to `found`.
pub(crate) fn search_all<'a, T: Copy>(
    searches: &mut Vec<Search<'a, T>>,
    mut found: impl FnMut(T, Value<'a>),
) -> Result<()> {
    in_lock_step(searches, |search| {
        let next = search.halve(|search, at| u128::from_le_bytes(search.fences[at]));
        prefetch(&search.fences[next]);
    });
    searches.retain_mut(|search| {
        let fence = search.fences.get(search.low).map(|&fence| u128::from_le_bytes(fence));
        let Some(distance) = fence.and_then(|fence| search.wanted.checked_sub(fence)) else { return false };
        search.wanted = distance;
        search.segment.prefetch_entry(search.low);
        true
    });
    for search in searches.iter_mut() {
        search.block = search.segment.block(search.low)?;
        (search.low, search.len) = (0, search.block.count);
        search.block.prefetch(search.len / 2);
    }
    in_lock_step(searches, |search| {
        let next = search.halve(|search, at| search.block.distance(at));
        search.block.prefetch(next);
    });
    for search in searches.drain(..) {
        if search.block.distance(search.low) == search.wanted {
            found(search.tag, search.segment.value(&search.block, search.low)?);
        }
    }
    Ok(())
}

/// `left < right` by halves: the compiler turns a choice by a 128-bit comparison into a branch.
#[inline(always)]
fn is_below(left: u128, right: u128) -> bool {
    let (left_high, right_high) = ((left >> 64) as u64, (right >> 64) as u64);
    (left_high < right_high) | (left_high == right_high) & ((left as u64) < right as u64)
}

#[inline]
fn in_lock_step<'a, T>(searches: &mut [Search<'a, T>], mut step: impl FnMut(&mut Search<'a, T>)) {
    let longest = searches.iter().map(|search| search.len).max().unwrap_or(0);
    for _ in 0..longest.next_power_of_two().ilog2() {
        searches.iter_mut().filter(|search| search.len > 1).for_each(&mut step);
    }
}
