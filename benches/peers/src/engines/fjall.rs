//! fjall: point reads, then a write batch.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use firstseen::Durability;
use fjall::config::{HashRatioPolicy, PartitioningPolicy, PinningPolicy};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};

use super::peer::{self, CACHE_BYTES, Entry, KeyLocks, Peer, SEEN, STATE, TABLES};
use super::{Engine, Setup};

struct Fjall {
    tables: Vec<Keyspace>,
    db: Database,
    persist: PersistMode,
    locks: KeyLocks,
}

pub fn open(dir: &Path, setup: &Setup) -> Result<Arc<dyn Engine>> {
    let db = Database::builder(dir).cache_size(CACHE_BYTES as u64).open()?;
    let options = || {
        KeyspaceCreateOptions::default()
            .filter_block_pinning_policy(PinningPolicy::all(true))
            .index_block_pinning_policy(PinningPolicy::all(true))
            .filter_block_partitioning_policy(PartitioningPolicy::all(false))
            .index_block_partitioning_policy(PartitioningPolicy::all(false))
            .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
    };
    let tables = TABLES.iter().map(|name| db.keyspace(name, options));
    Ok(peer::engine(Fjall {
        tables: tables.collect::<Result<_, _>>()?,
        db,
        persist: if setup.durability == Durability::PowerLoss { PersistMode::SyncData } else { PersistMode::Buffer },
        locks: KeyLocks::new(),
    }))
}

impl Fjall {
    fn read<'a>(&self, table: usize, keys: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Option<Vec<u8>>>> {
        keys.map(|key| Ok(self.tables[table].get(key)?.map(|value| value.to_vec()))).collect()
    }
}

impl Peer for Fjall {
    fn put_absent(&self, entries: &[Entry]) -> Result<Vec<Option<Vec<u8>>>> {
        let found = self.read(SEEN, entries.iter().map(|entry| entry.0))?;
        self.write([&peer::absent(entries, &found), &[], &[]])?;
        Ok(found)
    }

    fn put_one_absent(&self, key: &[u8]) -> Result<bool> {
        let _guard = self.locks.lock(key);
        let is_new = !self.tables[SEEN].contains_key(key)?;
        if is_new {
            // This already hands the journal entry to the kernel.
            self.tables[SEEN].insert(key, [])?;
            if self.persist != PersistMode::Buffer {
                self.db.persist(self.persist)?;
            }
        }
        Ok(is_new)
    }

    fn read_state(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        self.read(STATE, keys.iter().copied())
    }

    fn write(&self, tables: [&[Entry]; 3]) -> Result<()> {
        let mut batch = self.db.batch().durability(Some(self.persist));
        for (table, entries) in self.tables.iter().zip(tables) {
            for &(key, value) in entries {
                batch.insert(table, key, value);
            }
        }
        Ok(batch.commit()?)
    }

    fn settle(&self) -> Result<()> {
        self.db.persist(PersistMode::SyncData)?;
        let is_flushing = || self.tables.iter().any(|table| table.sealed_memtable_count() > 0);
        while is_flushing() || self.db.active_compactions() > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}
