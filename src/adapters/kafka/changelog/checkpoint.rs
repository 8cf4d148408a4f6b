//! What a partition's next owner must know. Every transaction writes it to the state topic.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::cursor::{Appendix, Cursor, PackedCursor};
use crate::clock::{system_time, unix_ms};
use crate::retention::Retention;
use crate::{Fingerprint, Key};

/// Its key in the state topic. No record's name starts with this byte.
pub(super) const CHECKPOINT_KEY: &[u8] = b"#checkpoint";

/// The first byte of a checkpoint and of a chunk.
pub(super) const FORMAT: u8 = 1;

/// The first byte of a checkpoint that is followed by an [`Appendix`].
const FORMAT_WITH_APPENDIX: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Checkpoint {
    format: u8,
    /// When the changelog began, which tells it from an earlier one of the same name.
    pub created_ms: U64,
    /// The fingerprint of the first source topic's name. The default prefixes of two consumers can collide.
    source: [u8; 16],
    /// The partition count by which this partition accepts record keys. It rises when the partition splits.
    pub partitions: U32,
    /// That of the first source topic.
    cursor: PackedCursor,
    /// A recent value of the store's sequence, from which versions and tokens come. Every commit raises it.
    pub sequence: U64,
    pub keys: KeysSummary,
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
            cursor: Cursor::unstarted().pack(),
            ..Self::new_zeroed()
        }
    }

    pub fn is_for(&self, source: &str) -> bool {
        self.source == Fingerprint::of(source).to_bytes()
    }

    pub(super) fn cursor(&self, appendix: &Appendix, topic: &str) -> Cursor {
        match self.is_for(topic) {
            true => self.cursor.unpack(appendix.gaps.clone()),
            false => appendix.get(topic).cloned().unwrap_or_else(Cursor::unstarted),
        }
    }

    pub(super) fn set_cursor(&mut self, appendix: &mut Appendix, topic: &str, cursor: Cursor) {
        match self.is_for(topic) {
            true => (self.cursor, appendix.gaps) = (cursor.pack(), cursor.gaps),
            false => appendix.insert(topic, cursor),
        }
    }

    /// The checkpoint in a record of the state topic, if it holds one.
    pub fn in_record(record: &BorrowedMessage<'_>) -> Option<(Self, Appendix)> {
        Self::decode(record.payload().filter(|_| record.key() == Some(CHECKPOINT_KEY))?).ok()
    }

    pub(super) fn encode(&self, appendix: &Appendix) -> Vec<u8> {
        let mut bytes = self.as_bytes().to_vec();
        if !appendix.is_empty() {
            bytes[0] = FORMAT_WITH_APPENDIX;
            appendix.encode(&mut bytes);
        }
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<(Self, Appendix), &'static str> {
        let decoded = Self::read_from_prefix(bytes).ok().and_then(|(checkpoint, rest)| match checkpoint.format {
            FORMAT if rest.is_empty() => Some((checkpoint, Appendix::default())),
            FORMAT_WITH_APPENDIX => Some((Self { format: FORMAT, ..checkpoint }, Appendix::decode(rest)?)),
            _ => None,
        });
        match bytes.first() {
            Some(&format) if format > FORMAT_WITH_APPENDIX => Err("a later release wrote it"),
            _ => decoded.ok_or("its checkpoint is malformed"),
        }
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
    use super::super::gaps::Gaps;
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
        assert_eq!(Checkpoint::decode(checkpoint.as_bytes()), Ok((checkpoint, Appendix::default())));
        assert_eq!(Checkpoint::decode(&checkpoint.as_bytes()[..100]), Err("its checkpoint is malformed"));
        assert_eq!(Checkpoint::decode(&[FORMAT_WITH_APPENDIX + 1]), Err("a later release wrote it"));
    }

    #[test]
    fn gaps_are_written_only_if_there_are_any_and_are_checked_when_read() {
        let checkpoint = Checkpoint::first("orders", 3);
        let with = |finished_below, unfinished: &[i64]| {
            let mut appendix = Appendix::default();
            appendix.gaps = Gaps { finished_below, unfinished: unfinished.to_vec() };
            appendix
        };
        assert_eq!(checkpoint.encode(&with(9, &[])), checkpoint.as_bytes());
        assert_eq!(Checkpoint::decode(&checkpoint.encode(&with(9, &[2, 7]))), Ok((checkpoint, with(9, &[2, 7]))));
        for gaps in [with(9, &[7, 2]), with(7, &[2, 7])] {
            assert_eq!(Checkpoint::decode(&checkpoint.encode(&gaps)), Err("its checkpoint is malformed"));
        }
    }

    #[test]
    fn each_topic_has_its_own_cursor() {
        let (mut checkpoint, mut appendix) = (Checkpoint::first("orders", 3), Appendix::default());
        let gaps = Gaps { finished_below: 9, unfinished: vec![2, 7] };
        let cursors = [("orders", Cursor::at(5)), ("refunds", Cursor { gaps, started_below: 12, ..Cursor::at(2) })];
        cursors.iter().for_each(|(topic, cursor)| checkpoint.set_cursor(&mut appendix, topic, cursor.clone()));
        let bytes = checkpoint.encode(&appendix);
        let (checkpoint, appendix) = Checkpoint::decode(&bytes).unwrap();
        cursors.iter().for_each(|(topic, cursor)| assert_eq!(checkpoint.cursor(&appendix, topic), *cursor));
        assert_eq!(checkpoint.cursor(&appendix, "fees"), Cursor::unstarted());
        assert_eq!(Checkpoint::decode(&bytes[..bytes.len() - 1]), Err("its checkpoint is malformed"));
    }
}
