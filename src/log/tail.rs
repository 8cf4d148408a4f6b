//! The end of the log: which file frames go to, and which bytes the disk does not have yet.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::frame::{Encoded, Frame, frame_bytes};
use super::{LogFile, Position};
use crate::codec::HEADER_BYTES;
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
    end: usize,
    /// The last bytes before `end`. Always empty for a mapped file.
    unwritten: Vec<u8>,
    /// Whether it has frames that no sync has picked up.
    unsynced: bool,
}

pub(super) struct Tail {
    placement: Placement,
    /// Files in use, oldest first. The last takes new frames.
    started: Vec<Started>,
    pub spares: VecDeque<LogFile>,
    /// A written chunk's buffer, kept for its capacity.
    free_buffer: Vec<u8>,
}

impl Tail {
    pub fn new(placement: Placement) -> Self {
        Self { placement, started: Vec::new(), spares: VecDeque::new(), free_buffer: Vec::new() }
    }

    /// Whether a commit that takes `bytes` fits in the current file.
    #[inline]
    pub fn fits(&self, bytes: usize) -> bool {
        let current = self.started.last();
        current.is_some_and(|file| file.end + bytes + HEADROOM_BYTES <= file.log.info.bytes as usize)
    }

    pub fn current(&self) -> Option<&LogFile> {
        self.started.last().map(|file| &file.log)
    }

    /// Adds a frame to the current file and returns the position behind it.
    #[inline]
    pub fn push(&mut self, frame: &Encoded<'_>) -> Position {
        let file = self.started.last_mut().expect("the log has a file");
        let (offset, head) = (file.end, frame.head(file.salt, file.end));
        file.end += frame.bytes();
        assert!(file.end as u64 <= file.log.info.bytes, "the headroom is too small");
        file.unsynced = true;
        match &mut file.log.window {
            Some(window) => window.store(offset, head, frame.payload),
            None => {
                let padded = file.unwritten.len() + frame.bytes();
                file.unwritten.extend_from_slice(&head);
                file.unwritten.extend_from_slice(frame.payload);
                file.unwritten.resize(padded, 0);
            }
        }
        Position::new(file.log.info.ordinal, file.end)
    }

    /// Ends the current file and starts the first spare.
    pub fn advance(&mut self) {
        let log = self.spares.pop_front().expect("a spare is ready");
        if !self.started.is_empty() {
            self.push(&Frame::End.encode());
        }
        let salt = log.info.salt(self.placement);
        self.started.push(Started { log, salt, end: HEADER_BYTES, unwritten: Vec::new(), unsynced: false });
    }

    /// Hands over the unwritten bytes of every file with unsynced frames, in order.
    pub fn take_chunks(&mut self, for_sync: bool) -> Vec<Chunk> {
        let files = self.started.iter_mut().filter(|file| file.unsynced);
        files
            .map(|file| {
                file.unsynced = !for_sync;
                let bytes = mem::replace(&mut file.unwritten, mem::take(&mut self.free_buffer));
                Chunk { file: Arc::clone(&file.log.file), offset: file.end - bytes.len(), bytes }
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
        let count = self.started.partition_point(|file| file.log.info.ordinal <= ordinal);
        self.started.drain(..count).map(|file| file.log).collect()
    }
}
