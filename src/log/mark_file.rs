//! A small file beside the log that says how far the log has been synced.
//!
//! The marks inside the log lie in the region that they vouch for, so damage that wipes its end takes them
//! along. This copy is written after each sync and is never synced itself: any value that reaches the disk is true.
//!
//! The writer keeps the file open and never replaces it, so it also shows whether the path still leads to the store.

use super::frame::{Frame, frame_bytes};
use super::{LogInfo, Lsn};
use crate::disk::{Folder, OpenFile};
use crate::error::{Error, ErrorKind, Result};
use crate::placement::Placement;

pub(crate) struct MarkFile(OpenFile);

impl MarkFile {
    pub const NAME: &str = "firstseen.synced";

    /// Keeps the mark that is there, which recovery needs until it has sealed the log.
    pub fn open(folder: &Folder) -> Result<Self> {
        folder.open(Self::NAME).map(Self)
    }

    /// The mark for this chain, or the start of the log if there is none. Read it before the log files: a
    /// running writer moves it on.
    pub fn read(folder: &Folder, chain: &[LogInfo], placement: Placement) -> Result<Lsn> {
        let file = if chain.is_empty() { None } else { folder.read_if_present(Self::NAME)? };
        let mark_by = |log: &LogInfo| match Frame::decode(file.as_deref()?, log.salt(placement), 0)? {
            (Frame::Mark(lsn), _) => Some(Lsn(lsn.get())),
            _ => None,
        };
        Ok(chain.iter().find_map(mark_by).unwrap_or_default())
    }

    /// `salt` is that of the current log file, so the mark counts only while that file is in the chain.
    pub(super) fn write(&self, synced: Lsn, salt: u32) -> Result<()> {
        let (lsn, mut bytes) = (synced.0.into(), [0; frame_bytes(8)]);
        let frame = Frame::Mark(&lsn).encode();
        let (head, payload) = bytes.split_at_mut(frame_bytes(0));
        head.copy_from_slice(&frame.head(salt, 0));
        payload.copy_from_slice(frame.payload);
        self.0.write_at(0, &bytes)
    }

    /// Erases the mark after recovery, because a backup that is restored over the store would reuse file numbers, and so the salts of old marks.
    pub fn clear(&self) -> Result<()> {
        // If there is no room for it, there was no mark.
        self.0.write_at(0, &[0; frame_bytes(8)]).or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
    }

    /// Fails if whoever opens the store's path would not find what this writer writes.
    pub fn check_in_place(&self) -> Result<()> {
        if !self.0.is_gone() {
            return Ok(());
        }
        let message = "the store was moved, deleted or replaced while it was open";
        Err(Error::at(ErrorKind::Failed, self.0.path().parent().unwrap_or(self.0.path()), message))
    }
}
