//! How far a partition has got in each topic that it reads.

use std::collections::BTreeMap;

use rdkafka::Timestamp;
use zerocopy::little_endian::I64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::gaps::Gaps;
use crate::Fingerprint;

/// How far one topic's partition has been handled.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cursor {
    /// The first message still to be handled, or -1 before the first owner has chosen where to start.
    /// The group's own offset expires; this does not.
    pub next_offset: i64,
    pub gaps: Gaps,
    /// No handler has been given a message at or above this offset, and none may be until the next commit.
    pub started_below: i64,
    pub landmark: Landmark,
}

/// A recent message. If another is at its offset, the topic was recreated or lost its tail.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Landmark {
    pub offset: I64,
    pub timestamp_ms: I64,
}

/// A cursor without its gaps, as a checkpoint stores it.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct PackedCursor {
    next_offset: I64,
    started_below: I64,
    landmark: Landmark,
}

/// The part of a checkpoint that has no fixed size. Format 1 has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Appendix {
    /// Those of the first topic.
    pub gaps: Gaps,
    /// The cursors of the other topics that any owner has read, by the fingerprints of their names.
    others: BTreeMap<[u8; 16], Cursor>,
}

impl Cursor {
    pub fn unstarted() -> Self {
        Self::at(-1)
    }

    pub fn at(next_offset: i64) -> Self {
        Self { next_offset, gaps: Gaps::default(), started_below: 0, landmark: Landmark::NONE }
    }

    /// The next offset, once an owner has chosen where to start.
    pub fn handled_below(&self) -> Option<i64> {
        Some(self.next_offset).filter(|&offset| offset >= 0)
    }

    pub(super) fn pack(&self) -> PackedCursor {
        let &Self { next_offset, started_below, landmark, .. } = self;
        PackedCursor { next_offset: next_offset.into(), started_below: started_below.into(), landmark }
    }
}

impl PackedCursor {
    pub fn unpack(self, gaps: Gaps) -> Cursor {
        let Self { next_offset, started_below, landmark } = self;
        Cursor { next_offset: next_offset.get(), gaps, started_below: started_below.get(), landmark }
    }
}

impl Landmark {
    pub const NONE: Self = Self { offset: I64::new(-1), timestamp_ms: I64::new(-1) };

    pub fn new(offset: i64, timestamp: Timestamp) -> Self {
        Self { offset: offset.into(), timestamp_ms: timestamp.to_millis().unwrap_or(-1).into() }
    }
}

impl Appendix {
    /// That of a new changelog. The re-routing topic is read from its start, whatever `auto.offset.reset` says.
    pub fn first(rerouted: Option<&str>) -> Self {
        let mut appendix = Self::default();
        rerouted.inspect(|topic| appendix.insert(topic, Cursor::at(0)));
        appendix
    }

    /// That of a partition which has split from this one: the same topics, each from its start.
    pub fn for_child(&self) -> Self {
        Self { gaps: Gaps::default(), others: self.others.keys().map(|&topic| (topic, Cursor::at(0))).collect() }
    }

    pub fn get(&self, topic: &str) -> Option<&Cursor> {
        self.others.get(&Fingerprint::of(topic).to_bytes())
    }

    pub fn insert(&mut self, topic: &str, cursor: Cursor) {
        self.others.insert(Fingerprint::of(topic).to_bytes(), cursor);
    }

    pub fn is_empty(&self) -> bool {
        self.gaps.unfinished.is_empty() && self.others.is_empty()
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        self.gaps.encode(bytes);
        for (topic, cursor) in &self.others {
            bytes.extend_from_slice(topic);
            bytes.extend_from_slice(cursor.pack().as_bytes());
            cursor.gaps.encode(bytes);
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let ((gaps, mut rest), mut others) = (Gaps::decode(bytes)?, BTreeMap::new());
        while !rest.is_empty() {
            let (topic, after_topic) = rest.split_first_chunk()?;
            let (packed, after_cursor) = PackedCursor::read_from_prefix(after_topic).ok()?;
            let (gaps, after_gaps) = Gaps::decode(after_cursor)?;
            others.insert(*topic, packed.unpack(gaps));
            rest = after_gaps;
        }
        Some(Self { gaps, others })
    }
}
