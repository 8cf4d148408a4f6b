//! What a partition's next owner must know. Every transaction writes it to the state topic.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Timestamp};
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::gaps::Gaps;
use crate::clock::{system_time, unix_ms};
use crate::retention::Retention;
use crate::{Fingerprint, Key};

/// Its key in the state topic. No record's name starts with this byte.
pub(super) const CHECKPOINT_KEY: &[u8] = b"#checkpoint";

/// The first byte of a checkpoint and of a chunk.
pub(super) const FORMAT: u8 = 1;

/// The first byte of a checkpoint that is followed by [`Gaps`].
const FORMAT_WITH_GAPS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Checkpoint {
    format: u8,
    /// When the changelog began, which tells it from an earlier one of the same name.
    pub created_ms: U64,
    /// The fingerprint of the source topic's name. The default prefixes of two consumers can collide.
    source: [u8; 16],
    /// The partition count by which this partition accepts record keys. It rises when the partition splits.
    pub partitions: U32,
    /// The first message still to be handled, or -1 before the first owner has chosen where to start.
    /// The group's own offset expires; this does not.
    next_offset: I64,
    /// No handler has been given a message at or above this offset.
    pub started_below: I64,
    pub landmark: Landmark,
    /// A recent value of the store's sequence, from which versions and tokens come. Every commit raises it.
    pub sequence: U64,
    pub keys: KeysSummary,
}

/// A recent message. If another is at its offset, the source topic was recreated or lost its tail.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Landmark {
    pub offset: I64,
    pub timestamp_ms: I64,
}

/// A summary of the keys topic up to some point.
///
/// Each chunk starts with the summary of those before it, and the checkpoint has the summary of all.
/// So however many chunks Kafka has deleted, the oldest summary that is left describes them.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct KeysSummary {
    pub chunks: U64,
    /// The newest plausible time among their keys: the horizon, once they are gone.
    pub newest_key_ms: U64,
    /// When the last was written, and the retention that was promised then.
    pub written_ms: U64,
    pub retention_ms: U64,
}

impl Checkpoint {
    pub fn first(source: &str, partitions: u32) -> Self {
        Self {
            format: FORMAT,
            created_ms: now_ms().into(),
            source: Fingerprint::of(source).to_bytes(),
            partitions: partitions.into(),
            next_offset: (-1).into(),
            landmark: Landmark::NONE,
            ..Self::new_zeroed()
        }
    }

    pub fn next_offset(&self) -> Option<i64> {
        Some(self.next_offset.get()).filter(|&offset| offset >= 0)
    }

    pub fn set_next_offset(&mut self, offset: i64) {
        self.next_offset = offset.into();
    }

    pub fn is_for(&self, source: &str) -> bool {
        self.source == Fingerprint::of(source).to_bytes()
    }

    /// The checkpoint in a record of the state topic, if it holds one.
    pub fn in_record(record: &BorrowedMessage<'_>) -> Option<Self> {
        Some(Self::decode(record.payload().filter(|_| record.key() == Some(CHECKPOINT_KEY))?).ok()?.0)
    }

    pub fn encode(&self, gaps: &Gaps) -> Vec<u8> {
        let mut bytes = self.as_bytes().to_vec();
        if !gaps.unfinished.is_empty() {
            bytes[0] = FORMAT_WITH_GAPS;
            gaps.encode(&mut bytes);
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<(Self, Gaps), &'static str> {
        let decoded = Self::read_from_prefix(bytes).ok().and_then(|(checkpoint, rest)| match checkpoint.format {
            FORMAT if rest.is_empty() => Some((checkpoint, Gaps::default())),
            FORMAT_WITH_GAPS => Some((Self { format: FORMAT, ..checkpoint }, Gaps::decode(rest)?)),
            _ => None,
        });
        match bytes.first() {
            Some(&format) if format > FORMAT_WITH_GAPS => Err("a later release wrote it"),
            _ => decoded.ok_or("its checkpoint is malformed"),
        }
    }
}

impl Landmark {
    pub const NONE: Self = Self { offset: I64::new(-1), timestamp_ms: I64::new(-1) };

    pub fn new(offset: i64, timestamp: Timestamp) -> Self {
        Self { offset: offset.into(), timestamp_ms: timestamp.to_millis().unwrap_or(-1).into() }
    }
}

impl KeysSummary {
    pub fn add_chunk(&mut self, retention: Retention, now_ms: u64) {
        self.chunks += 1;
        (self.written_ms, self.retention_ms) = (now_ms.into(), retention.as_ms().into());
    }

    /// Counts a key of the last chunk. Its time is ignored unless it is within `plausible_ms`.
    pub fn add_key(&mut self, key: Key, plausible_ms: &RangeInclusive<u64>) {
        if let Some(key_ms) = key.time_ms().filter(|ms| plausible_ms.contains(ms)) {
            self.newest_key_ms = self.newest_key_ms.max(key_ms.into());
        }
    }

    /// The horizon of a store that lacks these chunks. It fails, with the age of the youngest, if
    /// they should still be remembered.
    pub fn horizon(&self, retention: Retention, now_ms: u64) -> Result<SystemTime, Duration> {
        let age_ms = now_ms.saturating_sub(self.written_ms.get());
        match age_ms >= retention.as_ms().min(self.retention_ms.get()) {
            true => Ok(system_time(self.newest_key_ms.get())),
            false => Err(Duration::from_millis(age_ms)),
        }
    }
}

pub(super) fn now_ms() -> u64 {
    unix_ms(SystemTime::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: u64 = 1_800_000_000_000;

    fn retention(ms: u64) -> Retention {
        Retention::from_ms(ms).unwrap()
    }

    fn summary_with(key_times_ms: &[u64]) -> KeysSummary {
        let (mut summary, retention) = (KeysSummary::new_zeroed(), retention(8000));
        summary.add_chunk(retention, NOW_MS);
        for &ms in key_times_ms {
            let id = uuid::Builder::from_unix_timestamp_millis(ms, &[7; 10]).into_uuid();
            summary.add_key(Key::new(id).unwrap(), &retention.plausible_key_times(NOW_MS));
        }
        summary
    }

    #[test]
    fn implausible_key_times_do_not_move_the_horizon() {
        assert_eq!(summary_with(&[5, NOW_MS + 1001]).newest_key_ms, 0);
        assert_eq!(summary_with(&[NOW_MS + 1000, NOW_MS - 9]).newest_key_ms, NOW_MS + 1000);
    }

    #[test]
    fn chunks_may_be_gone_after_the_shorter_of_the_old_and_the_new_retention() {
        let summary = summary_with(&[NOW_MS]);
        assert_eq!(summary.horizon(retention(8000), NOW_MS + 7999), Err(Duration::from_millis(7999)));
        assert_eq!(summary.horizon(retention(u64::MAX), NOW_MS + 8000).map(unix_ms), Ok(NOW_MS));
        assert_eq!(summary.horizon(retention(1000), NOW_MS + 1000).map(unix_ms), Ok(NOW_MS));
    }

    #[test]
    fn other_formats_are_refused() {
        let checkpoint = Checkpoint::first("orders", 3);
        assert_eq!(checkpoint.as_bytes().len(), 101);
        assert_eq!(Checkpoint::decode(checkpoint.as_bytes()), Ok((checkpoint, Gaps::default())));
        assert_eq!(Checkpoint::decode(&checkpoint.as_bytes()[..100]), Err("its checkpoint is malformed"));
        assert_eq!(Checkpoint::decode(&[FORMAT_WITH_GAPS + 1]), Err("a later release wrote it"));
    }

    #[test]
    fn gaps_are_written_only_if_there_are_any_and_are_checked_when_read() {
        let checkpoint = Checkpoint::first("orders", 3);
        let with = |finished_below, unfinished: &[i64]| Gaps { finished_below, unfinished: unfinished.to_vec() };
        assert_eq!(checkpoint.encode(&with(9, &[])), checkpoint.as_bytes());
        assert_eq!(Checkpoint::decode(&checkpoint.encode(&with(9, &[2, 7]))), Ok((checkpoint, with(9, &[2, 7]))));
        for gaps in [with(9, &[7, 2]), with(7, &[2, 7])] {
            assert_eq!(Checkpoint::decode(&checkpoint.encode(&gaps)), Err("its checkpoint is malformed"));
        }
    }
}
