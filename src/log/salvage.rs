//! Reading a chain past its damage, and writing frames out as a new chain.

use super::file::MAGIC;
use super::frame::{HEAD_BYTES, frame_bytes, marks};
use super::replay::{bad_frame, check_header_and_size};
use super::{Frame, LogInfo, Lsn};
use crate::codec::{self, HEADER_BYTES};
use crate::disk::Folder;
use crate::error::{Error, Result};
use crate::placement::Placement;

/// Anything shorter is a mark or an end.
const MIN_COMMIT_BYTES: usize = frame_bytes(16);
/// Every file that is used starts with a period.
const FIRST_COMMIT_AT: usize = HEADER_BYTES + frame_bytes(16);

/// What can be read of one file.
#[derive(Default)]
pub(crate) struct Salvage<'a> {
    /// Its commits and periods.
    pub frames: Vec<Frame<'a>>,
    pub damage: Option<Error>,
    /// How many of the frames come before the last place at which commits may be missing.
    pub last_gap: Option<usize>,
}

/// Reads as [`replay`](super::replay) does, but goes on behind damage. A torn tail still ends the log.
/// `marked` is what the mark file says.
pub(crate) fn salvage<'a>(
    folder: &Folder,
    chain: &'a [(LogInfo, Result<Vec<u8>>)],
    marked: Lsn,
    placement: Placement,
) -> Vec<Salvage<'a>> {
    let bytes_of = |file: &'a Result<Vec<u8>>| file.as_deref().unwrap_or_default();
    let all_marks = chain.iter().flat_map(|(info, file)| marks(bytes_of(file), info.salt(placement), HEADER_BYTES));
    let synced = all_marks.fold(marked, Lsn::max);

    let mut log_has_ended = false;
    let read = |(info, file): &'a (LogInfo, Result<Vec<u8>>)| {
        let whole = file.as_ref().map_err(Error::clone).and_then(|file| check_header_and_size(folder, info, file));
        let mut salvage = Salvage { damage: whole.err(), ..Salvage::default() };
        log_has_ended = log_has_ended || salvage.read(folder, info, bytes_of(file), info.salt(placement), synced);
        salvage
    };
    chain.iter().map(read).collect()
}

impl<'a> Salvage<'a> {
    /// Says whether the log ends in this file.
    fn read(&mut self, folder: &Folder, info: &LogInfo, file: &'a [u8], salt: u32, synced: Lsn) -> bool {
        let mut offset = HEADER_BYTES;
        loop {
            match Frame::decode(file, salt, offset) {
                Some((Frame::End, _)) => return false,
                Some((Frame::Mark(_), next)) => offset = next,
                Some((frame, next)) => {
                    self.frames.push(frame);
                    offset = next;
                }
                None => {
                    let is_synced = Lsn::new(info.ordinal, offset) < synced;
                    let is_unused = file.get(offset..offset + HEAD_BYTES) == Some(&[0; HEAD_BYTES]);
                    // A cut may have taken the marks along with the frames.
                    if !is_synced && (is_unused || file.len() as u64 >= info.bytes) {
                        return true;
                    }
                    self.damage.get_or_insert_with(|| bad_frame(folder, info, offset));
                    let mut later = (offset..file.len()).step_by(HEAD_BYTES);
                    let next = later.find(|&at| Frame::decode(file, salt, at).is_some());
                    if next.is_none_or(|next| next.saturating_sub(offset.max(FIRST_COMMIT_AT)) >= MIN_COMMIT_BYTES) {
                        self.last_gap = Some(self.frames.len());
                    }
                    let Some(next) = next else { return false };
                    offset = next;
                }
            }
        }
    }
}

/// Writes and syncs a file for each list of frames, numbered from `first_number`. They have no room
/// to spare, since recovery never appends to a log.
pub(crate) fn write_chain(
    folder: &Folder,
    files: &[Vec<Frame<'_>>],
    first_number: u64,
    placement: Placement,
) -> Result<Vec<LogInfo>> {
    let write = |(ordinal, frames): (u32, &Vec<Frame<'_>>)| {
        let mut info = LogInfo { number: first_number + u64::from(ordinal - 1), ordinal, bytes: 0 };
        let (salt, mut file) = (info.salt(placement), codec::header(MAGIC));
        frames.iter().for_each(|&frame| push(&mut file, frame, salt));
        let end = Lsn::new(ordinal, file.len());
        push(&mut file, Frame::Mark(&end.0.into()), salt);
        push(&mut file, Frame::End, salt);
        info.bytes = file.len() as u64;
        folder.write(&info.name(), &file).map(|()| info)
    };
    (1..).zip(files.iter().filter(|frames| !frames.is_empty())).map(write).collect()
}

fn push(file: &mut Vec<u8>, frame: Frame<'_>, salt: u32) {
    let (frame, offset) = (frame.encode(), file.len());
    file.extend_from_slice(&frame.head(salt, offset));
    file.extend_from_slice(frame.payload);
    file.resize(offset + frame.bytes(), 0);
}
