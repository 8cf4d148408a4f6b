//! The container of every segment: four sections, checksummed in pages of 4 KiB.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::SegmentInfo;
use crate::codec::{self, HEADER_BYTES, Magic, Reader, Writer};
use crate::disk::{Folder, Mapped, OpenFile, PIECE_BYTES, Reads};
use crate::error::{Error, Result};
use crate::placement::Placement;

const MAGIC: Magic = b"FSEENSEG";
const PAGE_BYTES: usize = 4096;
/// Reading in order asks for twice this many pages, each time it has used this many.
const READ_AHEAD_PAGES: usize = 16;
/// The page cache keeps an aligned write of this size in one huge page, where a large filter's random
/// reads are a third faster.
const HUGE_PAGE_BYTES: usize = 2 << 20;
const SECTION_ALIGNMENT: usize = 64;
const FOOTER_BYTES: usize = 4 * 16 + 4;

/// The sections, in the order in which they lie in the file.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Filter,
    Fences,
    Directory,
    Data,
}

pub(super) struct Pages {
    file: Mapped,
    path: PathBuf,
    sections: [Section; 4],
}

struct Section {
    span: Range<usize>,
    checksums_at: usize,
    /// A bit for each page that has passed. Two threads may check a page twice, which is harmless.
    checked: Box<[AtomicU64]>,
    unchecked_pages: AtomicUsize,
}

impl Section {
    #[inline]
    fn has_checked(&self, page: usize) -> bool {
        self.checked[page / 64].load(Relaxed) & 1 << (page % 64) != 0
    }
}

impl Pages {
    pub fn open(folder: &Folder, info: &SegmentInfo, placement: Placement) -> Result<Self> {
        let (file, path) = (folder.map(&info.name())?, folder.path(&info.name()));
        codec::check_header(&file, MAGIC, &path)?;
        codec::check_size(&file, info.bytes, &path)?;
        Self::by_footer(file, path, info, placement)
    }

    /// Trusts the footer alone, which is enough to check every page.
    pub fn by_footer(file: Mapped, path: PathBuf, info: &SegmentInfo, placement: Placement) -> Result<Self> {
        match file.get(..info.bytes as usize).and_then(|listed| parse_footer(listed, placement.salt(info.number))) {
            Some(sections) => {
                // Otherwise a store that is larger than memory reads a hundred pages for each old key.
                file.expect(Reads::Scattered, sections[Part::Data as usize].span.clone());
                Ok(Self { file, path, sections })
            }
            None => Err(Error::damaged(&path, "the footer is not valid")),
        }
    }

    /// Checks every page, and returns the whole file.
    pub fn checked_file(&self) -> Result<&[u8]> {
        let parts = [Part::Filter, Part::Fences, Part::Directory, Part::Data];
        parts.into_iter().try_for_each(|part| self.whole(part).map(drop))?;
        Ok(&self.file)
    }

    /// Has every page checked again when it is next used.
    pub fn forget_checks(&self) {
        for section in &self.sections {
            for word in &section.checked {
                // The count may wrap for a moment while another thread checks a page. It ends up right.
                section.unchecked_pages.fetch_add(word.swap(0, Relaxed).count_ones() as usize, Relaxed);
            }
        }
    }

    /// The section with no check, for its size and for prefetching.
    #[inline]
    pub fn unchecked(&self, part: Part) -> &[u8] {
        &self.file[self.sections[part as usize].span.clone()]
    }

    #[inline(always)]
    pub fn is_checked(&self, part: Part) -> bool {
        self.sections[part as usize].unchecked_pages.load(Relaxed) == 0
    }

    #[inline(always)]
    pub fn get(&self, part: Part, start: usize, len: usize) -> Result<&[u8]> {
        let bytes = self.unchecked(part).get(start..).and_then(|rest| rest.get(..len));
        let bytes = bytes.ok_or_else(|| self.malformed())?;
        if !self.is_checked(part) {
            self.check_span(part, start, len)?;
        }
        Ok(bytes)
    }

    fn check_span(&self, part: Part, start: usize, len: usize) -> Result<()> {
        let pages = start / PAGE_BYTES..(start + len).div_ceil(PAGE_BYTES);
        let mut unchecked = pages.filter(|&page| !self.sections[part as usize].has_checked(page));
        unchecked.try_for_each(|page| self.check_page(part, page))
    }

    #[inline(always)]
    pub fn whole(&self, part: Part) -> Result<&[u8]> {
        self.get(part, 0, self.unchecked(part).len())
    }

    #[cold]
    fn check_page(&self, part: Part, page: usize) -> Result<()> {
        let section = &self.sections[part as usize];
        let (at, rest) = (section.span.start + page * PAGE_BYTES, &self.unchecked(part)[page * PAGE_BYTES..]);
        // A scan or a replayed backlog comes to a page from the one before.
        if page % READ_AHEAD_PAGES == 1 && section.has_checked(page - 1) {
            self.file.expect(Reads::Soon, at..at + rest.len().min(2 * READ_AHEAD_PAGES * PAGE_BYTES));
        }
        let checksum = crc32fast::hash(&rest[..rest.len().min(PAGE_BYTES)]);
        if Reader(&self.file[section.checksums_at + page * 4..]).u32() != Some(checksum) {
            return Err(Error::damaged(&self.path, format!("the page at byte {at} fails its checksum")));
        }
        if section.checked[page / 64].fetch_or(1 << (page % 64), Relaxed) & 1 << (page % 64) == 0 {
            section.unchecked_pages.fetch_sub(1, Relaxed);
        }
        Ok(())
    }

    #[cold]
    pub fn malformed(&self) -> Error {
        Error::damaged(&self.path, "its parts do not fit together")
    }
}

fn parse_footer(file: &[u8], salt: u32) -> Option<[Section; 4]> {
    let footer_at = file.len().checked_sub(FOOTER_BYTES)?;
    let (spans, checksum) = file[footer_at..].split_at(FOOTER_BYTES - 4);
    if Reader(checksum).u32()? != crc32fast::hash(spans) ^ salt {
        return None;
    }
    let mut fields = Reader(spans);
    let mut next_span = || {
        let start = usize::try_from(fields.u64()?).ok()?;
        let end = start.checked_add(usize::try_from(fields.u64()?).ok()?)?;
        (end <= footer_at).then_some(start..end)
    };
    let spans = [next_span()?, next_span()?, next_span()?, next_span()?];
    let mut checksums_end = spans[Part::Data as usize].end;
    let sections = spans.map(|span| {
        let (pages, checksums_at) = (span.len().div_ceil(PAGE_BYTES), checksums_end);
        checksums_end += pages * 4;
        let checked = (0..pages.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Section { span, checksums_at, checked, unchecked_pages: AtomicUsize::new(pages) }
    });
    (checksums_end == footer_at).then_some(sections)
}

/// Writes the sections side by side, so that memory does not grow with the segment.
pub(super) struct PagesWriter {
    file: OpenFile,
    sections: [SectionWriter; 4],
}

#[derive(Default)]
struct SectionWriter {
    start: usize,
    piece_bytes: usize,
    /// Whole pages that have been written, and have left the buffer.
    done: usize,
    /// What has been written of the buffer.
    buffer_written: usize,
    buffer: Vec<u8>,
    checksums: Vec<u8>,
}

impl PagesWriter {
    /// The most that a file takes whose sections have so many bytes.
    pub fn max_file_bytes(section_bytes: u64) -> u64 {
        section_bytes + section_bytes / (PAGE_BYTES as u64 / 4) + PAGE_BYTES as u64
    }

    /// `room` is the most that each section before the data can take.
    pub fn new(file: OpenFile, room: [usize; 3]) -> Self {
        let mut sections: [SectionWriter; 4] = Default::default();
        let mut end = HEADER_BYTES;
        for (section, room) in sections.iter_mut().zip(room.into_iter().chain([0])) {
            section.start = end.next_multiple_of(SECTION_ALIGNMENT);
            section.piece_bytes = if room >= 4 * HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { PIECE_BYTES };
            end = section.start + room;
        }
        Self { file, sections }
    }

    #[inline]
    pub fn len(&self, part: Part) -> usize {
        let section = &self.sections[part as usize];
        section.done + section.buffer.len()
    }

    /// Lets `fill` append to the section.
    #[inline]
    pub fn append(&mut self, part: Part, fill: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let section = &mut self.sections[part as usize];
        fill(&mut section.buffer);
        if section.buffer.len() < section.piece_bytes + PAGE_BYTES {
            return Ok(());
        }
        let past_piece = (section.start + section.done + section.buffer.len()) % section.piece_bytes;
        section.write(&self.file, section.buffer.len() - past_piece)?;
        section.pass(section.buffer_written / PAGE_BYTES * PAGE_BYTES);
        Ok(())
    }

    /// Appends a value to the data. A huge one goes a piece at a time, so that the buffer stays small.
    #[inline]
    pub fn append_value(&mut self, value: &[u8]) -> Result<()> {
        value.chunks(PIECE_BYTES).try_for_each(|piece| self.append(Part::Data, |out| out.put(piece)))
    }

    /// Ends and syncs the file, and returns its size.
    pub fn finish(mut self, salt: u32) -> Result<u64> {
        let (mut trailer, mut spans) = (Vec::new(), Vec::new());
        self.file.write_at(0, &codec::header(MAGIC))?;
        for section in &mut self.sections {
            section.write(&self.file, section.buffer.len())?;
            section.pass(section.buffer.len());
            trailer.put(&section.checksums);
            spans.put_u64(section.start as u64);
            spans.put_u64(section.done as u64);
        }
        trailer.put(&spans);
        trailer.put_u32(crc32fast::hash(&spans) ^ salt);
        let data = &self.sections[Part::Data as usize];
        let trailer_at = data.start + data.done;
        self.file.write_at(trailer_at as u64, &trailer)?;
        self.file.sync()?;
        Ok((trailer_at + trailer.len()) as u64)
    }
}

impl SectionWriter {
    fn write(&mut self, file: &OpenFile, end: usize) -> Result<()> {
        let from = std::mem::replace(&mut self.buffer_written, end);
        file.write_paced((self.start + self.done + from) as u64, &self.buffer[from..end])
    }

    /// Checksums written bytes, and takes them out of the buffer.
    fn pass(&mut self, len: usize) {
        for page in self.buffer[..len].chunks(PAGE_BYTES) {
            self.checksums.put_u32(crc32fast::hash(page));
        }
        self.buffer.drain(..len);
        (self.done, self.buffer_written) = (self.done + len, self.buffer_written - len);
    }
}
