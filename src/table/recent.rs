//! Rules out a fresh UUIDv7 without a look at the index, which is too large to stay in the cache.
//!
//! A table's last one to two thousand keys are in a small Bloom filter, and of all before them the
//! newest time is known. A key that is newer than that and not in the filter is not in the table,
//! however far out of order it is among the recent ones. Nor is one that is older than all.

use crate::key::KeyTime;

pub(super) const GENERATION_KEYS: usize = 1024;
const CELLS: usize = GENERATION_KEYS / 4;

#[derive(Clone)]
pub(super) struct Recent {
    /// A word for this generation and one for the last. A small table needs none.
    cells: Option<Box<[[u64; 2]; CELLS]>>,
    /// The newest time so far, as of the start of this generation, and as of the start of the last.
    newest: [KeyTime; 3],
    oldest: KeyTime,
}

impl Default for Recent {
    fn default() -> Self {
        Self { cells: None, newest: Default::default(), oldest: KeyTime::at(u64::MAX) }
    }
}

impl Recent {
    pub fn newest(&self) -> KeyTime {
        self.newest[0]
    }

    /// The key's cell, if the filter can speak for a key with this time.
    #[inline(always)]
    pub fn cell_for(&self, time: KeyTime, hash: u64) -> Option<&[u64; 2]> {
        self.cells.as_ref().filter(|_| time > self.newest[2]).map(|cells| &cells[cell(hash)])
    }

    #[inline(always)]
    pub fn rules_out(&self, time: KeyTime, hash: u64) -> bool {
        time < self.oldest || self.cell_for(time, hash).is_some_and(|cell| !admits(cell, hash))
    }

    #[inline(always)]
    pub fn has_filter(&self) -> bool {
        self.cells.is_some()
    }

    /// Whether a UUIDv7 with this hash may be in the filter.
    #[inline(always)]
    pub fn may_have(&self, hash: u64) -> bool {
        self.cells.as_ref().is_some_and(|cells| admits(&cells[cell(hash)], hash))
    }

    /// Notes the key that makes the table's count `keys`.
    #[inline(always)]
    pub fn add(&mut self, time: KeyTime, hash: u64, keys: usize) {
        self.newest[0] = self.newest[0].max(time);
        self.oldest = self.oldest.min(time);
        if let Some(cells) = self.cells.as_mut().filter(|_| time != KeyTime::NONE) {
            cells[cell(hash)][0] |= bits(hash);
        }
        if keys.is_multiple_of(GENERATION_KEYS) {
            self.start_generation();
        }
    }

    #[cold]
    fn start_generation(&mut self) {
        let [newest, before_current, _] = self.newest;
        self.newest = [newest, newest, if self.cells.is_some() { before_current } else { newest }];
        let cells = self.cells.get_or_insert_with(|| Box::new([[0; 2]; CELLS]));
        cells.iter_mut().for_each(|cell| *cell = [0, cell[0]]);
    }
}

#[inline(always)]
fn admits([current, last]: &[u64; 2], hash: u64) -> bool {
    let bits = bits(hash);
    (current & bits == bits) | (last & bits == bits)
}

#[inline(always)]
fn cell(hash: u64) -> usize {
    (hash >> 42) as usize % CELLS
}

#[inline(always)]
fn bits(hash: u64) -> u64 {
    (0..4).fold(0, |bits, n| bits | 1 << (hash >> (6 * n) & 63))
}
