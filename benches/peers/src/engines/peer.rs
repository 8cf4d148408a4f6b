//! Deduplication and claims on top of any key-value store, written once for all the peers.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use parking_lot::{Mutex, MutexGuard};

use super::{Engine, Handler, Pending};
use crate::workload::Messages;

pub const CACHE_BYTES: usize = 1 << 30;

/// The tables that every peer has, in the order that [`Peer::write`] takes them.
pub const TABLES: [&str; 3] = ["seen", "state", "outbox"];
pub const SEEN: usize = 0;
pub const STATE: usize = 1;

const CLAIMED: u8 = 1;
const COMPLETED: u8 = 2;

/// A key and its value.
pub type Entry<'a> = (&'a [u8], &'a [u8]);

/// A key-value store. Keys always arrive sorted and distinct.
pub trait Peer: Send + Sync + Sized + 'static {
    /// Adds the absent entries to `seen` in one commit, and returns the values that were there.
    fn put_absent(&self, entries: &[Entry]) -> Result<Vec<Option<Vec<u8>>>>;

    /// Adds one key to `seen`, atomically among threads, and says whether it was absent.
    fn put_one_absent(&self, key: &[u8]) -> Result<bool> {
        Ok(self.put_absent(&[(key, &[])])?[0].is_none())
    }

    /// As [`Self::put_one_absent`], for a peer with an async client.
    fn put_one_absent_async(&self, _key: &[u8]) -> Option<Pending<'_>> {
        None
    }

    /// Reads from `state`.
    fn read_state(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>>;

    /// Writes to each of [`TABLES`] in one commit.
    fn write(&self, tables: [&[Entry]; 3]) -> Result<()>;

    /// See [`Engine::settle`].
    fn settle(&self) -> Result<()>;
}

/// The entries for which nothing was `found`.
pub fn absent<'a>(entries: &[Entry<'a>], found: &[Option<Vec<u8>>]) -> Vec<Entry<'a>> {
    let pairs = entries.iter().zip(found);
    pairs.filter_map(|(entry, found)| found.is_none().then_some(*entry)).collect()
}

pub fn engine(peer: impl Peer) -> Arc<dyn Engine> {
    Arc::new(Receiver { peer, next_outbox_key: AtomicU64::new(0) })
}

struct Receiver<P> {
    peer: P,
    next_outbox_key: AtomicU64,
}

/// The first copy of each id in a batch, with its index in `messages`, sorted by id.
fn sorted_distinct(messages: &Messages, batch: Range<usize>) -> Vec<(&[u8], usize)> {
    // Comparing a leading integer first saves nearly every call to memcmp.
    let prefix = |id: &[u8]| id.first_chunk().map(|head| u128::from_be_bytes(*head));
    let mut ids: Vec<_> = batch.map(|index| (messages.id(index), index)).collect();
    ids.sort_unstable_by(|a, b| match (prefix(a.0), prefix(b.0)) {
        (Some(left), Some(right)) if left != right => left.cmp(&right),
        _ => a.cmp(b),
    });
    ids.dedup_by_key(|(id, _)| *id);
    ids
}

impl<P: Peer> Engine for Receiver<P> {
    fn insert(&self, id: &[u8]) -> Result<bool> {
        self.peer.put_one_absent(id)
    }

    fn insert_async(&self, id: &[u8]) -> Option<Pending<'_>> {
        self.peer.put_one_absent_async(id)
    }

    fn insert_batch(&self, messages: &Messages, batch: Range<usize>) -> Result<Vec<bool>> {
        let ids = sorted_distinct(messages, batch.clone());
        let entries: Vec<Entry> = ids.iter().map(|&(id, _)| (id, &[][..])).collect();
        let mut is_new = vec![false; batch.len()];
        for ((_, index), found) in ids.iter().zip(self.peer.put_absent(&entries)?) {
            is_new[index - batch.start] = found.is_none();
        }
        Ok(is_new)
    }

    fn process_batch(&self, messages: &Messages, batch: Range<usize>, handler: &Handler) -> Result<Vec<bool>> {
        let ids = sorted_distinct(messages, batch.clone());
        let claims: Vec<[u8; 17]> = ids
            .iter()
            .map(|(id, _)| {
                let mut claim = [CLAIMED; 17];
                claim[1..].copy_from_slice(&Handler::fingerprint(id).to_bytes());
                claim
            })
            .collect();
        let entries: Vec<Entry> = ids.iter().zip(&claims).map(|(id, claim)| (id.0, &claim[..])).collect();
        let found = self.peer.put_absent(&entries)?;

        let mut is_new = vec![false; batch.len()];
        let (mut acquired, mut records) = (Vec::new(), Vec::new());
        for ((&(id, index), claim), found) in ids.iter().zip(&claims).zip(found) {
            let record = [&[COMPLETED], &claim[1..], &handler.result].concat();
            if let Some(found) = found {
                ensure!(found == record, "a repeat got the wrong result back");
            } else {
                is_new[index - batch.start] = true;
                acquired.push(index);
                records.push((id, record));
            }
        }
        let records: Vec<Entry> = records.iter().map(|(id, record)| (*id, &record[..])).collect();
        if handler.keeps_ledger {
            let serials = acquired.iter().map(|&index| messages.serials[index]);
            self.complete_with_ledger(&records, serials, handler)?;
        } else {
            self.peer.write([&records, &[], &[]])?;
        }
        Ok(is_new)
    }

    fn settle(&self) -> Result<()> {
        self.peer.settle()
    }
}

impl<P: Peer> Receiver<P> {
    fn complete_with_ledger(
        &self,
        records: &[Entry],
        serials: impl Iterator<Item = u64>,
        handler: &Handler,
    ) -> Result<()> {
        let mut credits = BTreeMap::<String, usize>::new();
        for serial in serials {
            *credits.entry(Handler::account(serial)).or_default() += 1;
        }
        let accounts: Vec<&[u8]> = credits.keys().map(String::as_bytes).collect();
        let mut balances = Vec::with_capacity(accounts.len());
        for (stored, &times) in self.peer.read_state(&accounts)?.iter().zip(credits.values()) {
            let first = Handler::credit(stored.as_deref())?;
            balances.push((1..times).try_fold(first, |sum, _| Handler::credit(Some(&sum)))?);
        }
        let state: Vec<Entry> = accounts.iter().zip(&balances).map(|(name, sum)| (*name, &sum[..])).collect();

        let first = self.next_outbox_key.fetch_add(records.len() as u64, Ordering::Relaxed);
        let keys: Vec<_> = (first..).take(records.len()).map(u64::to_be_bytes).collect();
        let outbox: Vec<Entry> = keys.iter().map(|key| (&key[..], &handler.result[..])).collect();
        self.peer.write([records, &state, &outbox])
    }
}

/// Makes a read and a write atomic for one key, and lets other keys share the sync.
pub struct KeyLocks {
    hasher: RandomState,
    locks: Vec<Mutex<()>>,
}

impl KeyLocks {
    pub fn new() -> Self {
        Self { hasher: RandomState::new(), locks: (0..1 << 14).map(|_| Mutex::new(())).collect() }
    }

    pub fn lock(&self, key: &[u8]) -> MutexGuard<'_, ()> {
        self.locks[self.hasher.hash_one(key) as usize % self.locks.len()].lock()
    }
}
