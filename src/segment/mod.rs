//! Sealed segments: sorted, immutable, memory-mapped files.

mod expiring;
mod filter;
mod pages;
mod persistent;
mod search;

use std::ops::RangeInclusive;

pub(crate) use expiring::ExpiringWriter;
pub(crate) use filter::FilterProbe;
pub(crate) use persistent::PersistentWriter;
pub(crate) use search::{Search, search_all};

use crate::disk::Folder;
use crate::error::Result;
use crate::key::{Id, time_of};
use crate::placement::Placement;
use pages::{Pages, Part};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    /// UUIDv7s that lie close together in time, in their own order. The range of times is filter
    /// enough.
    Ordered = 0,
    /// All other expiring keys, in scattered order behind a filter.
    Scattered = 1,
    /// Byte keys of the persistent space.
    Persistent = 2,
}

impl Layout {
    /// The key behind the number by which an expiring segment sorts it.
    #[inline]
    pub fn id_of(self, sort_key: u128, placement: Placement) -> Id {
        if self == Self::Scattered { placement.gather(sort_key) } else { sort_key }
    }
}

/// A segment's entry in the manifest.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SegmentInfo {
    pub number: u64,
    pub layout: Layout,
    pub bytes: u64,
    pub records: u64,
    pub tombstones: u64,
    /// The times of its UUIDv7s. Empty if it has none.
    pub key_times_ms: RangeInclusive<u64>,
    pub has_keys_without_time: bool,
    /// The store times between which its records were written.
    pub recorded_ms: RangeInclusive<u64>,
}

impl SegmentInfo {
    pub const SUFFIX: &str = ".segment";

    /// The entry of a segment with no number and no records yet.
    pub fn new(layout: Layout, recorded_ms: RangeInclusive<u64>) -> Self {
        Self {
            number: 0,
            layout,
            bytes: 0,
            records: 0,
            tombstones: 0,
            key_times_ms: RangeInclusive::new(u64::MAX, 0),
            has_keys_without_time: false,
            recorded_ms,
        }
    }

    pub fn name(&self) -> String {
        format!("{:010}{}", self.number, Self::SUFFIX)
    }

    #[inline]
    pub fn may_hold(&self, key_time_ms: Option<u64>) -> bool {
        key_time_ms.map_or(self.has_keys_without_time, |time| self.key_times_ms.contains(&time))
    }

    #[inline]
    fn note_key(&mut self, id: Id) {
        match time_of(id) {
            Some(time) => {
                self.key_times_ms = time.min(*self.key_times_ms.start())..=time.max(*self.key_times_ms.end());
            }
            None => self.has_keys_without_time = true,
        }
    }
}

pub(crate) struct Segment {
    pub info: SegmentInfo,
    pages: Pages,
}

impl Segment {
    /// Checks the header and the footer. Every other page is checked when it is first used.
    pub fn open(folder: &Folder, info: SegmentInfo, placement: Placement) -> Result<Self> {
        Self::of(Pages::open(folder, &info, placement)?, info)
    }

    /// Opens a damaged file for what it still holds, whatever its header says or follows its end.
    pub fn open_damaged(folder: &Folder, info: SegmentInfo, placement: Placement) -> Result<Self> {
        let (file, path) = (folder.map(&info.name())?, folder.path(&info.name()));
        Self::of(Pages::by_footer(file, path, &info, placement)?, info)
    }

    /// Checks every page, and returns the whole file.
    pub fn checked_file(&self) -> Result<&[u8]> {
        self.pages.checked_file()
    }

    /// Has every page checked again when it is next used: it may have been evicted, and have rotted on the disk.
    pub fn expire_checks(&self) {
        let is_searched = self.pages.is_checked(Part::Fences);
        self.pages.forget_checks();
        if is_searched {
            // A lookup needs all the fences, and would stall to check them. If they fail here, they fail for it too.
            let _ = self.pages.whole(Part::Fences);
        }
    }

    fn of(pages: Pages, info: SegmentInfo) -> Result<Self> {
        let fits = match info.layout {
            Layout::Persistent => persistent::fits(&pages, &info),
            Layout::Ordered | Layout::Scattered => expiring::fits(&pages, &info),
        };
        if !fits {
            return Err(pages.malformed());
        }
        Ok(Self { info, pages })
    }
}

#[cfg(test)]
mod tests;
