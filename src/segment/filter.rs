//! The Bloom filter of a scattered segment: 16 bits a key, and 8 bits set in one 16-byte cell.
//!
//! The cell rises with the scattered key, so a sorted stream fills the filter from front to back.

use super::Segment;
use super::pages::{Pages, PagesWriter, Part};
use crate::codec::Writer;
use crate::disk::prefetch;
use crate::error::Result;

pub(super) const CELL_BYTES: usize = 16;
const KEYS_PER_CELL: usize = 8;

/// A key's part in a filter test, the same for every segment.
#[derive(Clone, Copy, Default)]
pub(crate) struct FilterProbe {
    place: u64,
    bits: [u64; 2],
}

impl FilterProbe {
    #[inline]
    pub fn new(scattered: u128) -> Self {
        let place = (scattered >> 64) as u64;
        // Keys in one cell share the top of `place`; the product spreads the rest over the word.
        let spread = place.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let word = |first: u32| (first..first + 4).fold(0, |bits, n| bits | 1 << (spread >> (16 + 6 * n) & 63));
        Self { place, bits: [word(0), word(4)] }
    }

    #[inline]
    fn cell(self, cells: usize) -> usize {
        ((u128::from(self.place) * cells as u128) >> 64) as usize
    }

    #[inline]
    fn mask(self) -> u128 {
        u128::from(self.bits[1]) << 64 | u128::from(self.bits[0])
    }
}

pub(crate) struct Filter<'a> {
    cells: &'a [[u8; CELL_BYTES]],
    /// The pages, while some of the filter's are still to be checked.
    unchecked: Option<&'a Pages>,
}

impl Filter<'_> {
    #[inline(always)]
    pub fn prefetch(&self, probe: FilterProbe) {
        prefetch(&self.cells[probe.cell(self.cells.len())]);
    }

    /// False if the key is certainly absent.
    #[inline(always)]
    pub fn admits(&self, probe: FilterProbe) -> Result<bool> {
        let cell = probe.cell(self.cells.len());
        if let Some(pages) = self.unchecked {
            pages.get(Part::Filter, cell * CELL_BYTES, CELL_BYTES)?;
        }
        Ok(u128::from_le_bytes(self.cells[cell]) & probe.mask() == probe.mask())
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
    open_cell: u128,
}

impl FilterWriter {
    pub fn new(keys: usize) -> Self {
        Self { cells: keys.div_ceil(KEYS_PER_CELL).max(1), written: 0, open_cell: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.cells * CELL_BYTES
    }

    /// Keys must come in order.
    #[inline]
    pub fn add(&mut self, pages: &mut PagesWriter, scattered: u128) -> Result<()> {
        let probe = FilterProbe::new(scattered);
        self.write_up_to(pages, probe.cell(self.cells))?;
        self.open_cell |= probe.mask();
        Ok(())
    }

    pub fn finish(mut self, pages: &mut PagesWriter) -> Result<()> {
        self.write_up_to(pages, self.cells)
    }

    #[inline]
    fn write_up_to(&mut self, pages: &mut PagesWriter, cell: usize) -> Result<()> {
        while self.written < cell {
            pages.append(Part::Filter, |out| out.put_u128(std::mem::take(&mut self.open_cell)))?;
            self.written += 1;
        }
        Ok(())
    }
}
