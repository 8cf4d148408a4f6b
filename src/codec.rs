//! Little-endian fields, and the header that every file starts with.

use std::path::Path;

use crate::error::{Error, ErrorKind, Result};

/// The version of the file formats that is written. `docs/formats.md` describes it and the earlier ones.
pub(crate) const FORMAT_VERSION: u32 = 2;
pub(crate) const HEADER_BYTES: usize = 16;

pub(crate) type Magic = &'static [u8; 8];

/// The magic number, the format version, and a checksum that tells a newer version from damage.
pub(crate) fn header(magic: Magic) -> Vec<u8> {
    let mut header = magic.to_vec();
    header.put_u32(FORMAT_VERSION);
    header.put_u32(crc32fast::hash(&header));
    header
}

/// Returns the file's format version.
pub(crate) fn check_header(file: &[u8], magic: Magic, path: &Path) -> Result<u32> {
    let mut fields = Reader(file);
    let version = (|| {
        let (found, version, checksum) = (fields.array()?, fields.u32()?, fields.u32()?);
        (found == *magic && checksum == crc32fast::hash(&file[..12])).then_some(version)
    })();
    match version {
        Some(known @ 1..=FORMAT_VERSION) => Ok(known),
        Some(newer) if newer > FORMAT_VERSION => Err(Error::at(
            ErrorKind::NewerFormat,
            path,
            format!("has format version {newer}, and this release reads up to {FORMAT_VERSION}; upgrade firstseen"),
        )),
        _ => Err(Error::damaged(path, "the header is not valid")),
    }
}

pub(crate) fn check_size(file: &[u8], listed_bytes: u64, path: &Path) -> Result<()> {
    match file.len() as u64 == listed_bytes {
        true => Ok(()),
        false => Err(Error::damaged(path, format!("it has {} bytes, not {listed_bytes}", file.len()))),
    }
}

/// Takes fields off the front of a slice. `None` means that the bytes ran out.
#[derive(Clone)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn u128(&mut self) -> Option<u128> {
        self.array().map(u128::from_le_bytes)
    }

    /// Bytes behind their length.
    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.take(len as usize)
    }

    /// A value or a tombstone behind its [`value_code`].
    #[inline]
    pub fn value(&mut self) -> Option<Option<&'a [u8]>> {
        match self.u32()?.checked_sub(1) {
            Some(len) => self.take(len as usize).map(Some),
            None => Some(None),
        }
    }

    /// Items behind their count.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }
}

/// Zero for a tombstone, and otherwise one more than the value's length.
#[inline]
pub(crate) fn value_code(value: Option<&[u8]>) -> u32 {
    value.map_or(0, |value| value.len() as u32 + 1)
}

/// The counterpart of [`Reader`].
pub(crate) trait Writer: Sized {
    fn put(&mut self, bytes: &[u8]);

    #[inline]
    fn put_u32(&mut self, number: u32) {
        self.put(&number.to_le_bytes());
    }

    #[inline]
    fn put_u64(&mut self, number: u64) {
        self.put(&number.to_le_bytes());
    }

    #[inline]
    fn put_u128(&mut self, number: u128) {
        self.put(&number.to_le_bytes());
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_u32(bytes.len() as u32);
        self.put(bytes);
    }

    #[inline]
    fn put_value(&mut self, value: Option<&[u8]>) {
        self.put_u32(value_code(value));
        self.put(value.unwrap_or_default());
    }

    fn put_list<T>(&mut self, items: &[T], mut put_item: impl FnMut(&mut Self, &T)) {
        self.put_u32(items.len() as u32);
        items.iter().for_each(|item| put_item(self, item));
    }
}

/// Makes room for a value. Doubling, as a vector does by itself, would waste as much again as a huge one takes.
#[inline]
pub(crate) fn reserve_for_value(buffer: &mut Vec<u8>, value_bytes: usize) {
    const HUGE_BYTES: usize = 1 << 20;
    if value_bytes >= HUGE_BYTES {
        // With some to spare for the small records that follow.
        buffer.reserve_exact(value_bytes + HUGE_BYTES / 4);
    }
}

impl Writer for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}
