//! Where a key goes. Seeded per store, so that no producer can aim keys at one spot.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::key::Id;

#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub seed: u64,
}

impl Placement {
    /// Picks a key's stripe and its slot in the active table.
    #[inline]
    pub fn hash(self, id: Id) -> u64 {
        xxh3_64_with_seed(&id.to_le_bytes(), self.seed)
    }

    /// A reversible shuffle (two Feistel rounds) whose top half is uniform whatever the keys are.
    /// Keys sorted by it fill a filter from front to back.
    #[inline]
    pub fn scatter(self, id: Id) -> u128 {
        let low = id as u64 ^ self.mix((id >> 64) as u64);
        join((id >> 64) as u64 ^ self.mix(low), low)
    }

    #[inline]
    pub fn gather(self, scattered: u128) -> Id {
        let high = (scattered >> 64) as u64 ^ self.mix(scattered as u64);
        join(high, scattered as u64 ^ self.mix(high))
    }

    /// Ties a file's checksums to its number and to this store.
    pub fn salt(self, file_number: u64) -> u32 {
        self.mix(file_number) as u32
    }

    #[inline]
    fn mix(self, half: u64) -> u64 {
        xxh3_64_with_seed(&half.to_le_bytes(), self.seed)
    }
}

#[inline]
fn join(high: u64, low: u64) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}
