//! Segments of 16-byte keys, in blocks of 64.
//!
//! A block stores each key as its distance from the block's first key, the fence, in as few bytes
//! as the last one needs. Only a block with a value or a tombstone says anything about values.

use super::filter::{CELL_BYTES, FilterWriter};
use super::pages::{Pages, PagesWriter, Part};
use super::{Layout, Segment, SegmentInfo};
use crate::codec::{Reader, Writer, value_code};
use crate::commit::{PLAIN, Value};
use crate::disk::{OpenFile, prefetch};
use crate::error::Result;
use crate::placement::Placement;

const BLOCK_RECORDS: usize = 64;
const FENCE_BYTES: usize = 16;
const ENTRY_BYTES: usize = 8;
/// A distance is read as 16 bytes and masked, so the data ends with this much padding.
const WIDE_READ_BYTES: usize = 16;
/// A directory entry is the offset of the block's distances, above this flag and their width.
const HAS_VALUES: u64 = 0x80;

pub(super) fn fits(pages: &Pages, info: &SegmentInfo) -> bool {
    let blocks = info.records.div_ceil(BLOCK_RECORDS as u64);
    let has = |part, bytes_each| pages.unchecked(part).len() as u64 == blocks * bytes_each as u64;
    let filter_bytes = pages.unchecked(Part::Filter).len();
    has(Part::Fences, FENCE_BYTES)
        && has(Part::Directory, ENTRY_BYTES)
        && (info.layout == Layout::Ordered || filter_bytes >= CELL_BYTES)
}

#[derive(Clone, Copy, Default)]
pub(super) struct Block<'a> {
    pub count: usize,
    /// Where the distances start in the data. The values lie just before.
    offset: usize,
    width: usize,
    mask: u128,
    distances: &'a [u8],
    /// A [`value_code`] for each record, or nothing if all are plain.
    codes: &'a [[u8; 4]],
}

impl Block<'_> {
    #[inline]
    pub fn distance(&self, index: usize) -> u128 {
        Reader(&self.distances[index * self.width..]).u128().expect("the block is padded") & self.mask
    }

    #[inline]
    pub fn prefetch(&self, index: usize) {
        prefetch(&self.distances[index * self.width]);
    }

    /// The bytes of the values from the one at `index` on.
    fn value_bytes_from(&self, index: usize) -> usize {
        self.codes.iter().skip(index).map(|&code| u32::from_le_bytes(code).saturating_sub(1) as usize).sum()
    }
}

impl Segment {
    #[inline]
    pub(super) fn fences(&self) -> Result<&[[u8; FENCE_BYTES]]> {
        Ok(self.pages.whole(Part::Fences)?.as_chunks().0)
    }

    #[inline]
    pub(super) fn prefetch_entry(&self, block: usize) {
        prefetch(&self.pages.unchecked(Part::Directory)[block * ENTRY_BYTES]);
    }

    #[inline]
    pub(super) fn block(&self, index: usize) -> Result<Block<'_>> {
        let entry = self.pages.get(Part::Directory, index * ENTRY_BYTES, ENTRY_BYTES)?;
        let entry = Reader(entry).u64().expect("eight bytes");
        let (offset, width) = ((entry >> 8) as usize, (entry & (HAS_VALUES - 1)) as usize);
        if !(1..=16).contains(&width) {
            return Err(self.pages.malformed());
        }
        let count = BLOCK_RECORDS.min(self.info.records as usize - index * BLOCK_RECORDS);
        let code_bytes = if entry & HAS_VALUES == 0 { 0 } else { count * 4 };
        let distances = self.pages.get(Part::Data, offset, count * width + code_bytes + WIDE_READ_BYTES)?;
        let codes = distances[count * width..][..code_bytes].as_chunks().0;
        Ok(Block { count, offset, width, mask: u128::MAX >> (128 - 8 * width), distances, codes })
    }

    #[inline]
    pub(super) fn value(&self, block: &Block<'_>, index: usize) -> Result<Value<'_>> {
        self.value_at(block, index, block.value_bytes_from(index))
    }

    /// The value that starts `before` bytes ahead of the block's distances.
    #[inline]
    fn value_at(&self, block: &Block<'_>, index: usize, before: usize) -> Result<Value<'_>> {
        match block.codes.get(index).map(|&code| u32::from_le_bytes(code)) {
            None | Some(1) => Ok(PLAIN),
            Some(0) => Ok(None),
            Some(code) => {
                let start = block.offset.checked_sub(before).ok_or_else(|| self.pages.malformed())?;
                self.pages.get(Part::Data, start, code as usize - 1).map(Some)
            }
        }
    }

    /// The records in order, under their sort keys.
    pub fn expiring_records(&self) -> ExpiringCursor<'_> {
        ExpiringCursor {
            segment: self,
            next: 0,
            block: Block::default(),
            fence: 0,
            last_key: None,
            value_bytes_left: 0,
        }
    }
}

pub(crate) struct ExpiringCursor<'a> {
    segment: &'a Segment,
    next: usize,
    block: Block<'a>,
    fence: u128,
    last_key: Option<u128>,
    value_bytes_left: usize,
}

impl<'a> ExpiringCursor<'a> {
    #[inline]
    fn read(&mut self) -> Result<(u128, Value<'a>)> {
        let (block, index) = (self.next / BLOCK_RECORDS, self.next % BLOCK_RECORDS);
        if index == 0 {
            self.block = self.segment.block(block)?;
            let fence = self.segment.pages.get(Part::Fences, block * FENCE_BYTES, FENCE_BYTES)?;
            self.fence = Reader(fence).u128().expect("sixteen bytes");
            self.value_bytes_left = self.block.value_bytes_from(0);
        }
        let value = self.segment.value_at(&self.block, index, self.value_bytes_left)?;
        self.value_bytes_left -= value.map_or(0, <[u8]>::len);
        // A merge would pass keys that do not rise on into a segment that cannot be searched.
        let key = self.fence.wrapping_add(self.block.distance(index));
        if self.last_key >= Some(key) {
            return Err(self.segment.pages.malformed());
        }
        (self.next, self.last_key) = (self.next + 1, Some(key));
        Ok((key, value))
    }
}

impl<'a> Iterator for ExpiringCursor<'a> {
    type Item = Result<(u128, Value<'a>)>;

    /// A damaged block gives one error, and the records behind it follow.
    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let more = (self.next as u64) < self.segment.info.records;
        more.then(|| self.read().inspect_err(|_| self.next = (self.next + 1).next_multiple_of(BLOCK_RECORDS)))
    }
}

pub(crate) struct ExpiringWriter {
    info: SegmentInfo,
    placement: Placement,
    pages: PagesWriter,
    filter: Option<FilterWriter>,
    keys: Vec<u128>,
    codes: Vec<u32>,
}

impl ExpiringWriter {
    pub fn new(file: OpenFile, info: SegmentInfo, placement: Placement, max_records: usize) -> Self {
        let filter = (info.layout == Layout::Scattered).then(|| FilterWriter::new(max_records));
        let blocks = max_records.div_ceil(BLOCK_RECORDS);
        let room = [filter.as_ref().map_or(0, FilterWriter::bytes), blocks * FENCE_BYTES, blocks * ENTRY_BYTES];
        Self { info, placement, pages: PagesWriter::new(file, room), filter, keys: Vec::new(), codes: Vec::new() }
    }

    /// Sort keys must rise.
    #[inline]
    pub fn add(&mut self, sort_key: u128, value: Value<'_>) -> Result<()> {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            self.pages.append_value(value)?;
        }
        self.keys.push(sort_key);
        self.codes.push(value_code(value));
        if self.keys.len() == BLOCK_RECORDS { self.end_block() } else { Ok(()) }
    }

    fn end_block(&mut self) -> Result<()> {
        let (Some(&fence), Some(&last)) = (self.keys.first(), self.keys.last()) else { return Ok(()) };
        self.info.records += self.keys.len() as u64;
        self.info.tombstones += self.codes.iter().filter(|&&code| code == 0).count() as u64;
        match &mut self.filter {
            Some(filter) => {
                for &key in &self.keys {
                    filter.add(&mut self.pages, key)?;
                    self.info.note_key(self.placement.gather(key));
                }
            }
            None => [fence, last].into_iter().for_each(|id| self.info.note_key(id)),
        }

        let width = ((last - fence) | 1).ilog2() as usize / 8 + 1;
        let has_values = self.codes.iter().any(|&code| code != value_code(PLAIN));
        let entry = (self.pages.len(Part::Data) as u64) << 8 | if has_values { HAS_VALUES } else { 0 } | width as u64;
        self.pages.append(Part::Fences, |out| out.put_u128(fence))?;
        self.pages.append(Part::Directory, |out| out.put_u64(entry))?;
        self.pages.append(Part::Data, |out| {
            for key in &self.keys {
                out.put_u128(key - fence);
                out.truncate(out.len() - (16 - width));
            }
            if has_values {
                self.codes.iter().for_each(|&code| out.put_u32(code));
            }
        })?;
        self.keys.clear();
        self.codes.clear();
        Ok(())
    }

    /// Ends and syncs the file.
    pub fn finish(mut self) -> Result<SegmentInfo> {
        self.end_block()?;
        self.pages.append(Part::Data, |out| out.put(&[0; WIDE_READ_BYTES]))?;
        if let Some(filter) = self.filter {
            filter.finish(&mut self.pages)?;
        }
        self.info.bytes = self.pages.finish(self.placement.salt(self.info.number))?;
        Ok(self.info)
    }
}
