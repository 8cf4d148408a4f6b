//! Ids as a pure function of their serial number, so that a stream can repeat any earlier id
//! without remembering it. Distinct serial numbers give distinct ids by construction.

use std::io::Write;

use firstseen::Key;
use uuid::Uuid;

const DISORDER_MS: u64 = 50;
const LAG_MS: u64 = 3_600_000;

/// The kind of id that producers send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// UUIDv7, up to 50 ms out of order.
    V7,
    /// UUIDv7, strictly ascending.
    V7Ordered,
    /// As `V7`, but one producer in ten is an hour behind.
    V7Lagging,
    /// As `V7`, but 1% carry any time that 48 bits can hold.
    V7WrongClocks,
    /// UUIDv7 whose only other content is a counter.
    V7Counter,
    /// One of 100 tenant names, then a `V7` id.
    V7Scoped,
    /// Random UUIDs.
    V4,
    /// Random text of 20 to 60 bytes.
    Text,
    /// `order-1`, `order-2` and so on.
    TextCounter,
}

impl Shape {
    /// The key that a consumer would make from `id`.
    #[inline(always)]
    pub fn key(self, id: &[u8]) -> Key {
        let uuid = |bytes: &[u8]| Uuid::from_bytes(bytes.try_into().expect("the id is a UUID"));
        match self {
            Self::Text | Self::TextCounter => Key::new(id),
            Self::V7Scoped => {
                let (tenant, id) = id.split_at(id.len() - size_of::<Uuid>());
                let tenant = str::from_utf8(tenant).expect("tenant names are text");
                Key::new(uuid(id)).map(|key| key.scoped(tenant))
            }
            _ => Key::new(uuid(id)),
        }
        .expect("generated ids are never empty or nil")
    }

    /// Appends id number `serial`, sent at `time_ms`, to `out`.
    pub(super) fn write(self, seed: u64, serial: u64, time_ms: u64, out: &mut Vec<u8>) {
        let unique = mix(serial.wrapping_add(mix(seed)));
        let dice = mix(unique);
        let random = u128::from(mix(dice)) << 64 | u128::from(unique);
        let late_ms = time_ms - (dice >> 32) % (DISORDER_MS + 1);
        let v7 = |time_ms, tail| uuid(7, time_ms, tail);
        let id = match self {
            Self::V7Lagging if dice.is_multiple_of(10) => v7(late_ms - LAG_MS, random),
            Self::V7WrongClocks if dice.is_multiple_of(100) => v7(dice >> 16, random),
            Self::V7 | Self::V7Lagging | Self::V7WrongClocks => v7(late_ms, random),
            Self::V7Ordered => {
                // The counter wraps with the millisecond, at the reference pace.
                v7(time_ms, u128::from(serial % 1000) << 64 | u128::from(unique))
            }
            Self::V7Counter => v7(time_ms, u128::from(serial) << 32),
            Self::V7Scoped => {
                write!(out, "tenant-{:02}", dice % 100).expect("a Vec takes any write");
                v7(late_ms, random)
            }
            Self::V4 => uuid(4, dice >> 16, random),
            Self::Text => return write_text(unique, 20 + (dice % 41) as usize, out),
            Self::TextCounter => {
                return write!(out, "order-{}", serial + 1).expect("a Vec takes any write");
            }
        };
        out.extend_from_slice(&id);
    }
}

/// Lays 48 bits of `head` and 74 bits of `tail` around the version and variant fields.
fn uuid(version: u128, head: u64, tail: u128) -> [u8; 16] {
    let (high, low) = (tail >> 62 & 0xfff, tail & ((1 << 62) - 1));
    (u128::from(head) << 80 | version << 76 | high << 64 | 0b10 << 62 | low).to_be_bytes()
}

/// The first 16 letters spell `unique`. None is a hex digit, so the text never names a UUID.
fn write_text(unique: u64, len: usize, out: &mut Vec<u8>) {
    let words = std::iter::successors(Some(unique), |&word| Some(mix(!word)));
    let letters = words.flat_map(|word| (0..16).map(move |at| b'g' + (word >> (4 * at) & 15) as u8));
    out.extend(letters.take(len));
}

/// A permutation of the 64-bit integers that looks random (the finaliser of SplitMix64).
fn mix(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}
