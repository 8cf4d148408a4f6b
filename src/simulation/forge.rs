//! Making the checksums of changed files right again, so that a fuzzer reaches what lies behind them.

use super::disk::Image;
use crate::codec::{HEADER_BYTES, Reader};
use crate::engine::manifest::Manifest;
use crate::engine::manifest::layout::{MANIFEST, MANIFEST_COPY};

/// `listed` is the manifest from before the change.
pub(super) fn repair_checksums(image: &mut Image, listed: &Manifest) {
    let mut forge = |name: &str, repair: &dyn Fn(&mut [u8]) -> Option<()>| {
        let file = image.get_mut(name).expect("the file is listed");
        header(file).and_then(|()| repair(file));
    };
    [MANIFEST, MANIFEST_COPY].into_iter().for_each(|name| forge(name, &manifest));
    for info in &listed.logs {
        forge(&info.name(), &|file| log(file, info.salt(listed.placement())));
    }
    for info in listed.segments() {
        forge(&info.name(), &|file| segment(file, listed.placement().salt(info.number)));
    }
}

fn put(file: &mut [u8], at: usize, checksum: u32) -> Option<()> {
    file.get_mut(at..)?.first_chunk_mut().map(|field| *field = checksum.to_le_bytes())
}

fn header(file: &mut [u8]) -> Option<()> {
    put(file, 12, crc32fast::hash(file.get(..12)?))
}

fn manifest(file: &mut [u8]) -> Option<()> {
    let end = file.len() - 4;
    put(file, end, crc32fast::hash(&file[..end]))
}

fn log(file: &mut [u8], salt: u32) -> Option<()> {
    let mut offset = HEADER_BYTES;
    loop {
        let mut fields = Reader(file.get(offset + 4..)?);
        let word = fields.u32().filter(|&word| word != 0)?;
        let payload = fields.take(word as usize % (1 << 28))?;
        let next = offset + 8 + payload.len().next_multiple_of(8);
        put(file, offset, crc32fast::hash(payload) ^ word.rotate_left(16) ^ salt ^ offset as u32)?;
        offset = next;
    }
}

fn segment(file: &mut [u8], salt: u32) -> Option<()> {
    let (spans_at, spans_end) = (file.len().checked_sub(68)?, file.len() - 4);
    put(file, spans_end, crc32fast::hash(&file[spans_at..spans_end]) ^ salt)?;
    let (mut spans, mut checksums, mut end) = (Reader(&file[spans_at..]), Vec::new(), 0);
    for _ in 0..4 {
        let (start, len) = (spans.u64()? as usize, spans.u64()? as usize);
        checksums.extend(file.get(start..)?.get(..len)?.chunks(4096).map(crc32fast::hash));
        end = start + len;
    }
    checksums.into_iter().enumerate().try_for_each(|(page, checksum)| put(file, end + 4 * page, checksum))
}
