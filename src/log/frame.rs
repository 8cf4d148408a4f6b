//! The bytes of a frame: a checksum, a word with kind and length, and a payload padded to 8.

use std::sync::LazyLock;

use crc32fast::Hasher;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Lsn;
use crate::codec::Reader;
use crate::commit::Commit;

pub(super) const HEAD_BYTES: usize = 8;
const LENGTH_BITS: u32 = 28;
pub(crate) const MAX_PAYLOAD_BYTES: usize = (1 << LENGTH_BITS) - 1;

// No kind is zero, so that a zeroed head is never valid.
const KEYS: u32 = 1;
const CHANGES: u32 = 2;
const PERIOD: u32 = 3;
const MARK: u32 = 4;
const END: u32 = 5;

/// The span of store time in which the commits that follow are made.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Period {
    pub start_ms: U64,
    pub end_ms: U64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Frame<'a> {
    Commit(Commit<'a>),
    Period(&'a Period),
    /// Everything before this LSN has been synced.
    Mark(&'a U64),
    /// The log goes on in the next file.
    End,
}

/// A frame with its checksum worked out, which is done before the log is locked.
pub(super) struct Encoded<'a> {
    word: u32,
    checksum: u32,
    pub payload: &'a [u8],
}

impl Encoded<'_> {
    /// The room that the frame takes.
    #[inline]
    pub fn bytes(&self) -> usize {
        frame_bytes(self.payload.len())
    }

    /// The head for a frame at `offset`. With another salt or offset the checksum always differs,
    /// so what is left from a file's earlier use is never valid.
    #[inline]
    pub fn head(&self, salt: u32, offset: usize) -> [u8; HEAD_BYTES] {
        let check = self.checksum ^ salt ^ offset as u32;
        (u64::from(self.word) << 32 | u64::from(check)).to_le_bytes()
    }
}

pub(super) const fn frame_bytes(payload_bytes: usize) -> usize {
    HEAD_BYTES + payload_bytes.next_multiple_of(8)
}

/// The CRC-32 of the payload, with the word folded in.
#[inline]
fn checksum(word: u32, payload: &[u8]) -> u32 {
    /// Making a hasher detects the CPU's features, which costs as much as hashing a key.
    static FRESH: LazyLock<Hasher> = LazyLock::new(Hasher::new);
    let mut hasher = FRESH.clone();
    hasher.update(payload);
    hasher.finalize() ^ word.rotate_left(16)
}

impl<'a> Frame<'a> {
    #[inline]
    pub(super) fn encode(self) -> Encoded<'a> {
        let (kind, payload) = match self {
            Self::Commit(Commit::Keys(keys)) => (KEYS, keys.as_bytes()),
            Self::Commit(Commit::Changes(changes)) => (CHANGES, changes),
            Self::Period(period) => (PERIOD, period.as_bytes()),
            Self::Mark(lsn) => (MARK, lsn.as_bytes()),
            Self::End => (END, &[][..]),
        };
        assert!(payload.len() <= MAX_PAYLOAD_BYTES);
        let word = kind << LENGTH_BITS | payload.len() as u32;
        Encoded { word, checksum: checksum(word, payload), payload }
    }

    /// The valid frame at `offset`, if there is one, and the offset of the next.
    pub(super) fn decode(file: &'a [u8], salt: u32, offset: usize) -> Option<(Self, usize)> {
        let mut fields = Reader(file.get(offset..)?);
        let head: [u8; HEAD_BYTES] = fields.array()?;
        let word = Reader(&head[4..]).u32()?;
        let payload = fields.take(word as usize & MAX_PAYLOAD_BYTES)?;
        let frame = match word >> LENGTH_BITS {
            KEYS => Self::Commit(Commit::Keys(FromBytes::ref_from_bytes(payload).ok()?)),
            CHANGES => Self::Commit(Commit::Changes(payload)),
            PERIOD => Self::Period(FromBytes::ref_from_bytes(payload).ok()?),
            MARK => Self::Mark(FromBytes::ref_from_bytes(payload).ok()?),
            END => Self::End,
            _ => return None,
        };
        let encoded = frame.encode();
        (encoded.head(salt, offset) == head).then(|| (frame, offset + encoded.bytes()))
    }
}

/// The LSNs in all valid marks from `offset` on, found without following the frames.
pub(super) fn marks(file: &[u8], salt: u32, offset: usize) -> impl Iterator<Item = Lsn> {
    const MARK_WORD: [u8; 4] = (MARK << LENGTH_BITS | 8).to_le_bytes();
    let heads = file.as_chunks::<HEAD_BYTES>().0.iter().enumerate().skip(offset / HEAD_BYTES);
    heads.filter(|(_, head)| head[4..] == MARK_WORD).filter_map(move |(index, _)| {
        match Frame::decode(file, salt, index * HEAD_BYTES)? {
            (Frame::Mark(lsn), _) => Some(Lsn(lsn.get())),
            _ => None,
        }
    })
}
