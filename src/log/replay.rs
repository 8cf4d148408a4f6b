//! Reading the log back, and telling a torn tail from damage.
//!
//! Replay stops at the first frame that is not valid, and nothing behind it is ever used.
//!
//! | Behind the stop                         | Meaning                         | Outcome |
//! |-----------------------------------------|---------------------------------|---------|
//! | nothing valid                           | the end of the log              | opens   |
//! | frames, but no mark that covers the stop | unsynced writes, kept in part  | opens   |
//! | a mark that covers the stop             | synced bytes have changed       | damage  |
//!
//! A mark counts whether it is in the log or in the [`MarkFile`].

use super::file::MAGIC;
use super::frame::marks;
use super::{Frame, LogInfo, Lsn, MarkFile};
use crate::codec::{HEADER_BYTES, check_header, check_size};
use crate::disk::Folder;
use crate::error::{Error, Result};
use crate::placement::Placement;

/// Passes each commit and period to `visit`, which says `None` of one that it cannot read.
pub(crate) fn replay(
    folder: &Folder,
    chain: &[LogInfo],
    placement: Placement,
    mut visit: impl FnMut(&LogInfo, Frame<'_>) -> Option<()>,
) -> Result<()> {
    let marked = MarkFile::read(folder, chain, placement)?;
    let mut stop: Option<(&LogInfo, usize)> = None;
    for info in chain {
        let file = folder.read(&info.name())?;
        check_header_and_size(folder, info, &file)?;
        let salt = info.salt(placement);
        let mut offset = HEADER_BYTES;
        while stop.is_none() {
            let Some((frame, next)) = Frame::decode(&file, salt, offset) else {
                stop = Some((info, offset));
                break;
            };
            match frame {
                Frame::Commit(_) | Frame::Period(_) => {
                    visit(info, frame).ok_or_else(|| bad_frame(folder, info, offset))?
                }
                Frame::Mark(_) => {}
                Frame::End => break,
            }
            offset = next;
        }
        if let Some((stopped_in, stopped_at)) = stop {
            let stop = Lsn::new(stopped_in.ordinal, stopped_at);
            if marks(&file, salt, offset).chain([marked]).any(|synced| synced > stop) {
                return Err(bad_frame(folder, stopped_in, stopped_at));
            }
        }
    }
    Ok(())
}

pub(super) fn check_header_and_size(folder: &Folder, info: &LogInfo, file: &[u8]) -> Result<()> {
    let path = folder.path(&info.name());
    check_header(file, MAGIC, &path)?;
    check_size(file, info.bytes, &path)
}

pub(super) fn bad_frame(folder: &Folder, info: &LogInfo, offset: usize) -> Error {
    Error::damaged(&folder.path(&info.name()), format!("the synced frame at byte {offset} is not valid"))
}
