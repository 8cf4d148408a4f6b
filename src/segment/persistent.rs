//! Segments of the persistent space: records in key order, and a directory of where each one starts.

use std::cmp::Ordering;
use std::ops::Range;

use super::pages::{Pages, PagesWriter, Part};
use super::{Segment, SegmentInfo};
use crate::codec::{Reader, Writer, value_code};
use crate::commit::{Entry, Value};
use crate::disk::OpenFile;
use crate::error::Result;
use crate::placement::Placement;

/// An entry is the offset of a record: its key behind the length, then its value behind the code.
const ENTRY_BYTES: usize = 8;

pub(super) fn fits(pages: &Pages, info: &SegmentInfo) -> bool {
    info.records.checked_mul(ENTRY_BYTES as u64) == Some(pages.unchecked(Part::Directory).len() as u64)
}

impl Segment {
    pub fn persistent_entry(&self, key: &[u8]) -> Result<Entry<'_>> {
        match self.persistent_index(key)? {
            Ok(index) => Ok(Entry::of(Some(self.persistent_record(index)?.1))),
            Err(_) => Ok(Entry::Absent),
        }
    }

    /// The records at and after `from`.
    pub fn persistent_records(
        &self,
        from: &[u8],
    ) -> Result<impl Iterator<Item = Result<(&[u8], Value<'_>)>> + use<'_>> {
        let (Ok(first) | Err(first)) = self.persistent_index(from)?;
        Ok((first..self.info.records as usize).map(|index| self.persistent_record(index)))
    }

    /// The indexes of the records whose keys start with this byte.
    pub fn persistent_indexes(&self, first_byte: u8) -> Result<Range<usize>> {
        let start_of = |byte| self.persistent_index(&[byte]).map(|(Ok(index) | Err(index))| index);
        Ok(start_of(first_byte)?..first_byte.checked_add(1).map_or(Ok(self.info.records as usize), start_of)?)
    }

    /// How many of these records, whose keys have `key_bytes` bytes, are not tombstones. A record that takes more room
    /// than a tombstone need not be read.
    pub fn count_persistent_values(&self, mut indexes: Range<usize>, key_bytes: usize) -> Result<usize> {
        if self.info.tombstones == 0 {
            return Ok(indexes.len());
        }
        let tombstone_bytes = key_bytes + 2 * size_of::<u32>();
        indexes.try_fold(0, |values, index| {
            let is_larger = index + 1 < self.info.records as usize
                && self.persistent_offset(index + 1)?.saturating_sub(self.persistent_offset(index)?) > tombstone_bytes;
            Ok(values + usize::from(is_larger || self.data_u32(self.persistent_key(index)?.1)? != 0))
        })
    }

    /// The key's index, or else that of the first key above it.
    fn persistent_index(&self, key: &[u8]) -> Result<Result<usize, usize>> {
        let (mut low, mut high) = (0, self.info.records as usize);
        while low < high && !key.is_empty() {
            let middle = low.midpoint(high);
            match self.persistent_key(middle)?.0.cmp(key) {
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
                Ordering::Equal => return Ok(Ok(middle)),
            }
        }
        Ok(Err(low))
    }

    /// The key, and the offset behind it. The value's pages are left unread: it may be large.
    #[inline]
    pub fn persistent_key(&self, index: usize) -> Result<(&[u8], usize)> {
        let offset = self.persistent_offset(index)?;
        let len = self.data_u32(offset)?;
        Ok((self.pages.get(Part::Data, offset + 4, len)?, offset + 4 + len))
    }

    #[inline]
    fn persistent_offset(&self, index: usize) -> Result<usize> {
        let entry = self.pages.get(Part::Directory, index * ENTRY_BYTES, ENTRY_BYTES)?;
        Ok(Reader(entry).u64().expect("eight bytes") as usize)
    }

    fn persistent_record(&self, index: usize) -> Result<(&[u8], Value<'_>)> {
        let (key, offset) = self.persistent_key(index)?;
        let len = self.data_u32(offset)?.checked_sub(1);
        Ok((key, len.map(|len| self.pages.get(Part::Data, offset + 4, len)).transpose()?))
    }

    #[inline]
    fn data_u32(&self, offset: usize) -> Result<usize> {
        Ok(Reader(self.pages.get(Part::Data, offset, 4)?).u32().expect("four bytes") as usize)
    }
}

pub(crate) struct PersistentWriter {
    info: SegmentInfo,
    placement: Placement,
    pages: PagesWriter,
}

impl PersistentWriter {
    /// The most that a segment takes, given the bytes of its keys and values.
    pub fn max_file_bytes(records: u64, payload_bytes: u64) -> u64 {
        PagesWriter::max_file_bytes(payload_bytes + records * (ENTRY_BYTES + 2 * size_of::<u32>()) as u64)
    }

    pub fn new(file: OpenFile, info: SegmentInfo, placement: Placement, max_records: usize) -> Self {
        Self { info, placement, pages: PagesWriter::new(file, [0, 0, max_records * ENTRY_BYTES]) }
    }

    /// Keys must rise, and none is empty.
    pub fn add(&mut self, key: &[u8], value: Value<'_>) -> Result<()> {
        self.info.records += 1;
        self.info.tombstones += u64::from(value.is_none());
        let offset = self.pages.len(Part::Data) as u64;
        self.pages.append(Part::Directory, |out| out.put_u64(offset))?;
        self.pages.append(Part::Data, |out| {
            out.put_bytes(key);
            out.put_u32(value_code(value));
        })?;
        self.pages.append_value(value.unwrap_or_default())
    }

    /// Ends and syncs the file.
    pub fn finish(mut self) -> Result<SegmentInfo> {
        self.info.bytes = self.pages.finish(self.placement.salt(self.info.number))?;
        Ok(self.info)
    }
}
