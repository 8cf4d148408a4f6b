//! One file of the log.

use std::sync::Arc;

use crate::codec::{self, HEADER_BYTES, Magic};
use crate::disk::{Folder, OpenFile, Window};
use crate::error::Result;
use crate::placement::Placement;

pub(super) const MAGIC: Magic = b"FSEENLOG";

/// A log file's entry in the manifest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LogInfo {
    pub number: u64,
    /// The file's place in the chain. A file that is used again gets a new one.
    pub ordinal: u32,
    pub bytes: u64,
}

impl LogInfo {
    pub const SUFFIX: &str = ".wal";

    pub fn name(&self) -> String {
        format!("{:010}{}", self.number, Self::SUFFIX)
    }

    /// The odd factor makes two uses of a file always differ, and not only in the first byte. If just
    /// that differed, one byte of a torn head could make the old frame under it valid again.
    pub fn salt(&self, placement: Placement) -> u32 {
        placement.salt(self.number).wrapping_add(self.ordinal.wrapping_mul(0x9e37_79b9))
    }
}

pub(crate) struct LogFile {
    pub info: LogInfo,
    /// The store time after which it must not be started.
    pub use_by_ms: u64,
    /// Where the frames of its latest use end.
    pub(super) end: usize,
    /// Where those of the use before end. The file is zero beyond both.
    older_end: usize,
    pub(super) file: Arc<OpenFile>,
    /// Present if frames are stored through a mapping instead of being written.
    pub(super) window: Option<Box<dyn Window>>,
}

impl LogFile {
    /// Writes the whole file once. A sync over written blocks touches no file system metadata,
    /// which makes it much faster than one after an append.
    pub fn create(folder: &Folder, info: LogInfo, mapped: bool) -> Result<Self> {
        folder.create_with(&info.name(), |file| {
            file.fill(&codec::header(MAGIC), info.bytes)?;
            file.sync()?;
            let window = mapped.then(|| file.window()).transpose()?;
            Ok(Self { info, use_by_ms: u64::MAX, end: HEADER_BYTES, older_end: 0, file: Arc::new(file), window })
        })
    }

    /// Readies a used file for another use, and wipes the older frames that it did not overwrite.
    pub fn renew(&mut self, info: LogInfo, use_by_ms: u64) -> Result<()> {
        if self.older_end > self.end {
            self.file.zero(self.end as u64..self.older_end as u64)?;
            self.file.sync()?;
        }
        (self.info, self.use_by_ms, self.older_end, self.end) = (info, use_by_ms, self.end, HEADER_BYTES);
        Ok(())
    }
}
