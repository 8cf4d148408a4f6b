//! What a partition's next owner must know. Every transaction writes it to the state topic.

use std::time::{Duration, SystemTime};

use rdkafka::Timestamp;
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Fingerprint, Key};

/// Its key in the state topic. No record's name starts with this byte.
pub(super) const CHECKPOINT_KEY: &[u8] = b"#checkpoint";

/// The first byte of a checkpoint and of a chunk.
pub(super) const FORMAT: u8 = 1;

/// 2020-01-01. No real UUIDv7 is older.
const EARLIEST_KEY_MS: u64 = 1_577_836_800_000;

#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Checkpoint {
    format: u8,
    /// When the changelog began, which tells it from an earlier one of the same name.
    pub history: U64,
    /// The fingerprint of the source topic's name. Two groups and topics can spell one prefix.
    source: [u8; 16],
    /// The source topic's partition count.
    pub partitions: U32,
    /// The first message still to be handled. The group's own offset expires; this does not.
    pub next_offset: I64,
    /// No handler has been given a message at or above this offset.
    pub started_below: I64,
    pub landmark: Landmark,
    /// A recent token. Versions and tokens come from one sequence, and none is far above it.
    pub sequence: U64,
    pub trail: Trail,
}

/// A recent message, which tells the source topic from a later one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Landmark {
    pub offset: I64,
    pub timestamp_ms: I64,
}

/// A summary of the keys topic up to some point.
///
/// Each chunk starts with the trail of those before it, and the checkpoint has the trail of all.
/// So whatever Kafka has deleted, the first thing left says what is gone.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Trail {
    pub chunks: U64,
    /// The newest plausible time among their keys: the horizon, once they are gone.
    pub newest_key_ms: U64,
    /// When the last was written, and the retention that was promised then.
    pub written_ms: U64,
    pub retention_ms: U64,
}

impl Checkpoint {
    pub fn first(source: &str, partitions: u32) -> Self {
        let (history, source) = (now_ms().into(), Fingerprint::of(source).to_bytes());
        Self { format: FORMAT, history, source, partitions: partitions.into(), ..Self::new_zeroed() }
    }

    pub fn is_for(&self, source: &str) -> bool {
        self.source == Fingerprint::of(source).to_bytes()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, &'static str> {
        match Self::read_from_bytes(bytes) {
            Ok(checkpoint) if checkpoint.format == FORMAT => Ok(checkpoint),
            _ if bytes.first().is_some_and(|&format| format > FORMAT) => Err("a later release wrote it"),
            _ => Err("its checkpoint is malformed"),
        }
    }
}

impl Landmark {
    pub fn new(offset: i64, timestamp: Timestamp) -> Self {
        Self { offset: offset.into(), timestamp_ms: timestamp.to_millis().unwrap_or(-1).into() }
    }
}

impl Trail {
    /// Counts a key in the chunk that is being written at `self.written_ms`.
    pub fn add_key(&mut self, key: Key) {
        let latest_ms = self.written_ms.get().saturating_add(self.retention_ms.get() / 8);
        if let Some(key_ms) = key.time().map(unix_ms).filter(|ms| (EARLIEST_KEY_MS..=latest_ms).contains(ms)) {
            self.newest_key_ms = self.newest_key_ms.max(key_ms.into());
        }
    }

    /// The horizon of a store that lacks these chunks. It fails, with the age of the youngest, if
    /// they should still be remembered.
    pub fn horizon(&self, retention_ms: u64, now_ms: u64) -> Result<SystemTime, Duration> {
        let age_ms = now_ms.saturating_sub(self.written_ms.get());
        match age_ms >= retention_ms.min(self.retention_ms.get()) {
            true => Ok(SystemTime::UNIX_EPOCH + Duration::from_millis(self.newest_key_ms.get())),
            false => Err(Duration::from_millis(age_ms)),
        }
    }
}

pub(super) fn now_ms() -> u64 {
    unix_ms(SystemTime::now())
}

fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: u64 = 1_800_000_000_000;

    fn trail_with(key_times_ms: &[u64]) -> Trail {
        let mut trail = Trail { written_ms: NOW_MS.into(), retention_ms: 8000.into(), ..Trail::new_zeroed() };
        for &ms in key_times_ms {
            let id = uuid::Builder::from_unix_timestamp_millis(ms, &[7; 10]).into_uuid();
            trail.add_key(Key::new(id).unwrap());
        }
        trail
    }

    #[test]
    fn implausible_key_times_do_not_move_the_horizon() {
        assert_eq!(trail_with(&[5, NOW_MS + 1001]).newest_key_ms, 0);
        assert_eq!(trail_with(&[NOW_MS + 1000, NOW_MS - 9]).newest_key_ms, NOW_MS + 1000);
    }

    #[test]
    fn chunks_may_be_gone_after_the_shorter_of_the_old_and_the_new_retention() {
        let trail = trail_with(&[NOW_MS]);
        assert_eq!(trail.horizon(8000, NOW_MS + 7999), Err(Duration::from_millis(7999)));
        assert_eq!(trail.horizon(u64::MAX, NOW_MS + 8000).map(unix_ms), Ok(NOW_MS));
        assert_eq!(trail.horizon(1000, NOW_MS + 1000).map(unix_ms), Ok(NOW_MS));
    }

    #[test]
    fn other_formats_are_refused() {
        let checkpoint = Checkpoint::first("orders", 3);
        assert_eq!(checkpoint.as_bytes().len(), 101);
        assert_eq!(Checkpoint::decode(checkpoint.as_bytes()), Ok(checkpoint));
        assert_eq!(Checkpoint::decode(&checkpoint.as_bytes()[..100]), Err("its checkpoint is malformed"));
        assert_eq!(Checkpoint::decode(&[FORMAT + 1]), Err("a later release wrote it"));
    }

    #[test]
    fn key_times_are_plausible_from_when_the_store_finds_them_so() {
        assert_eq!(super::EARLIEST_KEY_MS, crate::key::EARLIEST_PLAUSIBLE_MS);
    }
}
