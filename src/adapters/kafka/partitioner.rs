//! The hash functions with which producers choose a record's partition.

use crate::Key;

/// How a topic's producers choose a partition from a record's key.
///
/// See [`KafkaConsumer::partitioner`](super::KafkaConsumer::partitioner).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Partitioner {
    /// The default of the Java client, Kafka Streams, kafka-python, KafkaJS 2 and franz-go. librdkafka
    /// calls it `murmur2_random`.
    Murmur2,
    /// The default of librdkafka and the clients that are built on it, which call it `consistent_random`.
    Crc32,
    /// The default of Sarama. librdkafka calls it `fnv1a_random`.
    Fnv1a,
    /// Sarama's `NewReferenceHashPartitioner`.
    Fnv1aReference,
    /// The producers have a rule of their own, which sends every repeat to the same partition. The
    /// consumer checks nothing.
    Custom,
}

/// A partitioner's index here is its bit in [`Candidates`], which the changelog stores.
const COMMON: [Partitioner; 4] =
    [Partitioner::Murmur2, Partitioner::Crc32, Partitioner::Fnv1a, Partitioner::Fnv1aReference];

impl Partitioner {
    /// The partition, out of `count`, that it chooses for a record key. `None` for [`Self::Custom`], or no partitions.
    pub fn partition(self, key: &[u8], count: u32) -> Option<i32> {
        let hash = match self {
            Self::Murmur2 => murmur2(key) & 0x7fff_ffff,
            Self::Crc32 => crc32fast::hash(key),
            Self::Fnv1a => fnv1a(key).cast_signed().unsigned_abs(),
            Self::Fnv1aReference => fnv1a(key) & 0x7fff_ffff,
            Self::Custom => return None,
        };
        hash.checked_rem(count).map(u32::cast_signed)
    }

    /// How a producer selects it.
    pub(super) fn setting(self) -> &'static str {
        match self {
            Self::Murmur2 => "`partitioner=murmur2_random` (Java's default)",
            Self::Crc32 => "`partitioner=consistent_random` (librdkafka's default; Java's is `murmur2_random`)",
            Self::Fnv1a => "`partitioner=fnv1a_random` (Sarama's default)",
            Self::Fnv1aReference => "Sarama's reference hash partitioner",
            Self::Custom => "a custom partitioner",
        }
    }
}

/// The partition of the re-routing topic, out of `count`, that an idempotency key belongs to.
pub(super) fn rerouted_partition(key: Key, count: u32) -> i32 {
    Partitioner::Murmur2.partition(key.to_uuid().as_bytes(), count).expect("a topic has a partition")
}

/// A set of the common partitioners.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Candidates(u8);

impl Candidates {
    pub const ALL: Self = Self((1 << COMMON.len()) - 1);

    pub fn only(partitioner: Partitioner) -> Self {
        Self::ALL.filter(|it| it == partitioner)
    }

    pub fn from_bits(bits: u8) -> Self {
        Self(bits & Self::ALL.0)
    }

    pub fn bits(self) -> u8 {
        self.0
    }

    pub fn filter(self, keep: impl Fn(Partitioner) -> bool) -> Self {
        Self(self.members().filter(|&(_, it)| keep(it)).map(|(bit, _)| bit).sum())
    }

    pub fn first(self) -> Option<Partitioner> {
        self.members().next().map(|(_, it)| it)
    }

    /// Those that are in both sets, or `self` if none is.
    pub fn narrowed_to(self, other: Self) -> Self {
        Some(Self(self.0 & other.0)).filter(|both| both.0 != 0).unwrap_or(self)
    }

    fn members(self) -> impl Iterator<Item = (u8, Partitioner)> {
        (0..).map(|index| 1 << index).zip(COMMON).filter(move |(bit, _)| self.0 & bit != 0)
    }
}

/// 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for &word in words {
        let word = u32::from_le_bytes(word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let tail = tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ tail).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

fn fnv1a(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hashes_give_their_published_values() {
        let keys = ["", "4", "34", "234", "1234", "kafka"];
        let java = [0x106e_08d9, 0x5a4b_5ca1, 0x8739_30da, 0xe7c0_09ca, 0x9fc9_7b14, 0xd067_cf64];
        assert_eq!(keys.map(|key| murmur2(key.as_bytes())), java);
        assert_eq!(fnv1a(b"a"), 0xe40c_292c);
        let sarama = [Partitioner::Fnv1a, Partitioner::Fnv1aReference].map(|it| it.partition(b"a", 1000));
        assert_eq!(sarama, [Some(0x1bf3_d6d4 % 1000), Some(0x640c_292c % 1000)]);
    }

    #[test]
    fn narrowing_never_leaves_no_candidate() {
        let [java, crc] = [Partitioner::Murmur2, Partitioner::Crc32].map(Candidates::only);
        assert_eq!(Candidates::ALL.narrowed_to(crc).narrowed_to(java), crc);
    }
}
