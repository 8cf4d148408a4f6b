//! The Bloom filter of a scattered segment: 18 bits a key, and one bit set in each word of a 64-byte cell.
//!
//! The cell rises with the scattered key, so a sorted stream fills the filter from front to back.

use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use super::Segment;
use super::pages::{Pages, PagesWriter, Part};
use crate::codec::Writer;
use crate::disk::prefetch;
use crate::error::Result;

/// One cache line.
type Cell = [U64; 8];

pub(super) const CELL_BYTES: usize = size_of::<Cell>();
/// One absent key in 2,000 passes. In a store that is larger than memory, each costs a read.
const KEYS_PER_CELL: usize = 28;

/// A key's part in a filter test, the same for every segment.
#[derive(Clone, Copy, Default)]
pub(crate) struct FilterProbe {
    place: u64,
    bits: [u64; 8],
}

impl FilterProbe {
    #[inline]
    pub fn new(scattered: u128) -> Self {
        let place = (scattered >> 64) as u64;
        // Keys in one cell share the top of `place`; the product spreads the rest over the word.
        let spread = place.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { place, bits: std::array::from_fn(|word| 1 << (spread >> (16 + 6 * word) & 63)) }
    }

    #[inline]
    fn cell(&self, cells: usize) -> usize {
        ((u128::from(self.place) * cells as u128) >> 64) as usize
    }
}

pub(crate) struct Filter<'a> {
    cells: &'a [[u8; CELL_BYTES]],
    /// The pages, while some of the filter's are still to be checked.
    unchecked: Option<&'a Pages>,
}

impl Filter<'_> {
    #[inline(always)]
    pub fn prefetch(&self, probe: &FilterProbe) {
        prefetch(&self.cells[probe.cell(self.cells.len())]);
    }

    /// False if the key is certainly absent.
    #[inline(always)]
    pub fn admits(&self, probe: &FilterProbe) -> Result<bool> {
        let cell = probe.cell(self.cells.len());
        if let Some(pages) = self.unchecked {
            pages.get(Part::Filter, cell * CELL_BYTES, CELL_BYTES)?;
        }
        let words: &Cell = zerocopy::transmute_ref!(&self.cells[cell]);
        Ok(words.iter().zip(probe.bits).fold(0, |missing, (word, bit)| missing | bit & !word.get()) == 0)
    }
}

impl Segment {
    #[inline(always)]
    pub fn filter(&self) -> Filter<'_> {
        let unchecked = (!self.pages.is_checked(Part::Filter)).then_some(&self.pages);
        Filter { cells: self.pages.unchecked(Part::Filter).as_chunks().0, unchecked }
    }

    /// Checks and faults in what every lookup reads, so that callers need not.
    pub fn warm(&self) -> Result<()> {
        [Part::Filter, Part::Fences].into_iter().try_for_each(|part| self.pages.whole(part).map(drop))
    }
}

pub(super) struct FilterWriter {
    cells: usize,
    written: usize,
    open_cell: Cell,
}

impl FilterWriter {
    pub fn new(keys: usize) -> Self {
        Self { cells: keys.div_ceil(KEYS_PER_CELL).max(1), written: 0, open_cell: Cell::default() }
    }

    pub fn bytes(&self) -> usize {
        self.cells * CELL_BYTES
    }

    /// Keys must come in order.
    #[inline]
    pub fn add(&mut self, pages: &mut PagesWriter, scattered: u128) -> Result<()> {
        let probe = FilterProbe::new(scattered);
        self.write_up_to(pages, probe.cell(self.cells))?;
        self.open_cell.iter_mut().zip(probe.bits).for_each(|(word, bit)| *word |= bit);
        Ok(())
    }

    pub fn finish(mut self, pages: &mut PagesWriter) -> Result<()> {
        self.write_up_to(pages, self.cells)
    }

    #[inline]
    fn write_up_to(&mut self, pages: &mut PagesWriter, cell: usize) -> Result<()> {
        while self.written < cell {
            pages.append(Part::Filter, |out| out.put(std::mem::take(&mut self.open_cell).as_bytes()))?;
            self.written += 1;
        }
        Ok(())
    }
}
