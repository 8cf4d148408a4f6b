//! The unsealed part of the persistent space.
//!
//! Reads and overwrites go through a hash table. Only a new key pays for its place in the tree that
//! scans use.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::codec::{reserve_for_value, value_code};
use crate::commit::{Entry, Value};

/// A record's place, its slot in the hash table and its share of a tree node.
const RECORD_OVERHEAD_BYTES: usize = 112;

#[derive(Clone, Default)]
pub(crate) struct PersistentTable {
    /// Keys and values.
    bytes: Vec<u8>,
    places: Vec<Place>,
    by_hash: HashTable<u32>,
    by_key: BTreeMap<SortKey, u32>,
    long_key_bytes: usize,
    /// The keys that entered with a tombstone, and so may delete a record in a segment.
    deleted: Vec<u32>,
}

/// Where a record lies in `bytes`.
#[derive(Clone, Copy)]
struct Place {
    hash: u64,
    key_at: u32,
    key_len: u32,
    value_at: u32,
    value_code: u32,
}

/// Sorts as the key does, and mostly by comparing two numbers: the first 15 bytes padded with zeros,
/// then how many of those there are, then the rest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct SortKey(u64, u64, Box<[u8]>);

impl SortKey {
    fn of(key: &[u8]) -> Self {
        let ((front, rest), mut padded) = (key.split_at(key.len().min(15)), [0; 16]);
        padded[..front.len()].copy_from_slice(front);
        padded[15] = front.len() as u8;
        let number = u128::from_be_bytes(padded);
        Self((number >> 64) as u64, number as u64, rest.into())
    }
}

impl PersistentTable {
    pub fn get(&self, key: &[u8]) -> Entry<'_> {
        Entry::of(self.find(key, hash(key)).map(|number| self.value(&self.places[number])))
    }

    pub fn put(&mut self, key: &[u8], value: Value<'_>) {
        let hash = hash(key);
        let number = self.find(key, hash).unwrap_or_else(|| {
            self.deleted.extend(value.is_none().then_some(self.places.len() as u32));
            self.add(key, hash)
        });
        let (place, bytes) = (self.places[number], value.unwrap_or_default());
        if value_code(value) <= place.value_code {
            self.bytes[place.value_at as usize..][..bytes.len()].copy_from_slice(bytes);
        } else {
            self.places[number].value_at = self.append(bytes);
        }
        self.places[number].value_code = value_code(value);
    }

    /// The records at and after `from`.
    pub fn scan(&self, from: &[u8]) -> impl Iterator<Item = (&[u8], Value<'_>)> + use<'_> {
        let places = self.by_key.range(SortKey::of(from)..).map(|(_, &number)| &self.places[number as usize]);
        places.map(|place| (self.key(place), self.value(place)))
    }

    /// The keys whose first change here was a delete.
    pub fn deleted_keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.deleted.iter().map(|&number| self.key(&self.places[number as usize]))
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + self.long_key_bytes + self.places.len() * RECORD_OVERHEAD_BYTES
    }

    /// Empties the table and keeps as much memory as this use of it needed, up to `max_value_bytes` for values.
    pub fn clear(&mut self, max_value_bytes: usize) {
        self.by_hash.clear();
        self.by_hash.shrink_to(self.places.len(), |_| 0);
        self.by_key.clear();
        super::clear_and_fit(&mut self.bytes);
        self.bytes.shrink_to(max_value_bytes);
        super::clear_and_fit(&mut self.places);
        self.long_key_bytes = 0;
        self.deleted = Vec::new();
    }

    fn find(&self, key: &[u8], hash: u64) -> Option<usize> {
        let is_key = |&number: &u32| self.key(&self.places[number as usize]) == key;
        self.by_hash.find(hash, is_key).map(|&number| number as usize)
    }

    /// Adds the key with a tombstone.
    fn add(&mut self, key: &[u8], hash: u64) -> usize {
        let (number, key_at, sort_key) = (self.places.len(), self.append(key), SortKey::of(key));
        self.places.push(Place { hash, key_at, key_len: key.len() as u32, value_at: 0, value_code: 0 });
        self.by_hash.insert_unique(hash, number as u32, |&number| self.places[number as usize].hash);
        self.long_key_bytes += sort_key.2.len();
        self.by_key.insert(sort_key, number as u32);
        number
    }

    fn append(&mut self, bytes: &[u8]) -> u32 {
        let at = u32::try_from(self.bytes.len()).expect("tables are frozen long before this");
        reserve_for_value(&mut self.bytes, bytes.len());
        self.bytes.extend_from_slice(bytes);
        super::prefetch_end(&mut self.bytes, 4);
        at
    }

    fn key(&self, place: &Place) -> &[u8] {
        &self.bytes[place.key_at as usize..][..place.key_len as usize]
    }

    fn value(&self, place: &Place) -> Value<'_> {
        place.value_code.checked_sub(1).map(|len| &self.bytes[place.value_at as usize..][..len as usize])
    }
}

/// No hash leaves the process, so one random seed serves every table.
fn hash(key: &[u8]) -> u64 {
    static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
    xxh3_64_with_seed(key, *SEED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_like_an_ordered_map() {
        let (mut table, mut map, mut random) =
            (PersistentTable::default(), BTreeMap::new(), fastrand::Rng::with_seed(1));
        // Mostly zeros, which padding could be taken for.
        let mut bytes = || (0..random.usize(..20)).map(|_| u8::from(random.u8(..8) == 0)).collect::<Vec<_>>();
        for _ in 0..2000 {
            let (key, value, from) = (bytes(), Some(bytes()).filter(|value| value.len() < 17), bytes());
            table.put(&key, value.as_deref());
            map.insert(key, value);
            assert_eq!(table.get(&from).record(), map.get(&from).map(Option::as_deref));
            let expected = map.range(from.clone()..).map(|(key, value)| (&key[..], value.as_deref()));
            assert!(table.scan(&from).take(5).eq(expected.take(5)));
        }
    }
}
