//! Keys, values and names for a simulation to submit.

use fastrand::Rng;
use uuid::{Builder, Uuid};

use crate::{Fingerprint, Key};

#[derive(Default)]
pub(super) struct Inputs {
    pub rng: Rng,
    used_keys: Vec<Key>,
    values_made: u64,
}

impl Inputs {
    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    /// Half of all keys are repeats. A UUIDv7 that is written again among fresher ones is an outlier
    /// there, which puts it in both segment layouts.
    pub fn key(&mut self, now_ms: u64, retention_ms: u64) -> Key {
        let used = self.used_keys.len();
        match self.rng.u8(..8) {
            0..3 if used > 0 => self.used_keys[self.rng.usize(used.saturating_sub(12)..used)],
            3 if used > 0 => self.used_keys[self.rng.usize(..used)],
            _ => self.fresh_key(now_ms, retention_ms),
        }
    }

    pub fn fresh_key(&mut self, now_ms: u64, retention_ms: u64) -> Key {
        let rng = &mut self.rng;
        let time_ms = match rng.u8(..16) {
            0..8 => Some(now_ms - rng.u64(..20)),
            8 => Some(now_ms - rng.u64(..retention_ms / 8)),
            9 => Some(now_ms - rng.u64(..2 * retention_ms)),
            10 => Some(now_ms + rng.u64(..retention_ms / 4)),
            11 => Some([0, rng.u64(..1 << 40), rng.u64(..1 << 48), (1 << 48) - 1][rng.usize(..4)]),
            _ => None,
        };
        // Real UUIDv7s often have a counter and zeros where others have random bits.
        let bits = if rng.bool() { rng.u128(1..) } else { rng.u128(1..256) };
        let uuid = match time_ms {
            Some(time_ms) => {
                let tail = bits.to_be_bytes()[6..].try_into().expect("ten bytes");
                Builder::from_unix_timestamp_millis(time_ms, &tail).into_uuid()
            }
            None => Uuid::from_u128(bits),
        };
        let key = Key::new(uuid).expect("it is not nil");
        self.used_keys.push(key);
        key
    }

    /// Bytes that no other value has. A few are larger than a log file or a segment's page.
    pub fn value(&mut self) -> Vec<u8> {
        self.values_made += 1;
        let padding = if self.one_in(48) { self.rng.usize(..6000) } else { self.rng.usize(..24) };
        [&self.values_made.to_le_bytes()[..], &vec![self.rng.u8(..); padding]].concat()
    }

    /// Few names, so that transactions meet.
    pub fn name(&mut self) -> String {
        ["", "a", "a/1", "a/2", "b", "é"][self.rng.usize(..6)].to_owned()
    }

    pub fn fingerprint(&mut self) -> Option<Fingerprint> {
        [None, Some(1), Some(1), Some(1), Some(2)][self.rng.usize(..5)].map(|it| Fingerprint::from_bytes([it; 16]))
    }

    pub fn label(&mut self) -> &'static str {
        ["", "", "order 1", "order 2"][self.rng.usize(..4)]
    }
}
