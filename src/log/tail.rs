//! The end of the log: which file frames go to, and which bytes the disk does not have yet.

use std::mem;
use std::sync::Arc;

use super::frame::{Encoded, Frame, frame_bytes};
use super::{LogFile, Lsn};
use crate::codec::{HEADER_BYTES, reserve_for_value};
use crate::disk::OpenFile;
use crate::placement::Placement;

/// Room that commits leave free: for the marks of the sync in flight and of the one after it, and
/// for the end frame.
const HEADROOM_BYTES: usize = 2 * frame_bytes(8) + frame_bytes(0);

/// What a file holds besides its commits: the header, a period, two marks for syncs that began in
/// earlier files, and the headroom.
pub(super) const OVERHEAD_BYTES: usize = HEADER_BYTES + frame_bytes(16) + 2 * frame_bytes(8) + HEADROOM_BYTES;

/// A buffer that one large commit has grown past this is not kept.
const KEPT_BUFFER_BYTES: usize = 4 << 20;

/// Bytes to write to a file that then needs a sync.
pub(super) struct Chunk {
    pub file: Arc<OpenFile>,
    pub offset: usize,
    pub bytes: Vec<u8>,
}

struct Started {
    log: LogFile,
    salt: u32,
    /// The last bytes before the file's end. Always empty for a mapped file.
    unwritten: Vec<u8>,
    /// Whether it has frames that no sync has picked up.
    unsynced: bool,
}

pub(super) struct Tail {
    placement: Placement,
    /// Takes new frames. It lies here, beside the lock, and not behind a pointer.
    current: Option<Started>,
    /// The files before it, oldest first.
    ended: Vec<Started>,
    /// A written chunk's buffer, kept for its capacity.
    free_buffer: Vec<u8>,
}

impl Tail {
    pub fn new(placement: Placement) -> Self {
        Self { placement, current: None, ended: Vec::new(), free_buffer: Vec::new() }
    }

    /// Whether a commit that takes `bytes` fits in the current file.
    #[inline]
    pub fn fits(&self, bytes: usize) -> bool {
        self.current.as_ref().is_some_and(|file| file.log.end + bytes + HEADROOM_BYTES <= file.log.info.bytes as usize)
    }

    pub fn started(&self) -> impl Iterator<Item = &LogFile> {
        self.ended.iter().chain(&self.current).map(|file| &file.log)
    }

    pub fn current(&self) -> Option<&LogFile> {
        self.current.as_ref().map(|file| &file.log)
    }

    pub fn current_salt(&self) -> Option<u32> {
        self.current.as_ref().map(|file| file.salt)
    }

    /// Adds a frame to the current file and returns the LSN behind it.
    #[inline]
    pub fn push(&mut self, frame: &Encoded<'_>) -> Lsn {
        let file = self.current.as_mut().expect("the log has a file");
        let (offset, head) = (file.log.end, frame.head(file.salt, file.log.end));
        file.log.end += frame.bytes();
        assert!(file.log.end as u64 <= file.log.info.bytes, "the headroom is too small");
        file.unsynced = true;
        match &mut file.log.window {
            Some(window) => {
                if !frame.payload.len().is_multiple_of(8) {
                    // The padding would keep bytes of the file's earlier use.
                    window.store(file.log.end - 8, [0; 8], &[]);
                }
                window.store(offset, head, frame.payload);
            }
            None => {
                let padded = file.unwritten.len() + frame.bytes();
                reserve_for_value(&mut file.unwritten, frame.bytes());
                file.unwritten.extend_from_slice(&head);
                file.unwritten.extend_from_slice(frame.payload);
                file.unwritten.resize(padded, 0);
            }
        }
        Lsn::new(file.log.info.ordinal, file.log.end)
    }

    /// Ends the current file and starts `log`.
    pub fn advance(&mut self, log: LogFile) {
        if self.current.is_some() {
            self.push(&Frame::End.encode());
        }
        let salt = log.info.salt(self.placement);
        self.ended.extend(self.current.replace(Started { log, salt, unwritten: Vec::new(), unsynced: false }));
    }

    /// Hands over the unwritten bytes of every file with unsynced frames, in order.
    pub fn take_chunks(&mut self, for_sync: bool) -> Vec<Chunk> {
        let files = self.ended.iter_mut().chain(&mut self.current).filter(|file| file.unsynced);
        files
            .map(|file| {
                file.unsynced = !for_sync;
                let bytes = mem::replace(&mut file.unwritten, mem::take(&mut self.free_buffer));
                Chunk { file: Arc::clone(&file.log.file), offset: file.log.end - bytes.len(), bytes }
            })
            .collect()
    }

    pub fn recycle(&mut self, mut written: Vec<Chunk>) {
        if let Some(mut chunk) = written.pop().filter(|chunk| chunk.bytes.capacity() <= KEPT_BUFFER_BYTES) {
            chunk.bytes.clear();
            self.free_buffer = chunk.bytes;
        }
    }

    /// Takes out the files up to `ordinal`, whose records are in segments now.
    pub fn release(&mut self, ordinal: u32) -> Vec<LogFile> {
        let is_sealed = |file: &mut Started| file.log.info.ordinal <= ordinal;
        let close = |mut file: Started| {
            // These are never written, so older frames still lie in their place.
            file.log.end -= file.unwritten.len();
            file.log
        };
        self.ended.extract_if(.., is_sealed).chain(self.current.take_if(is_sealed)).map(close).collect()
    }
}
