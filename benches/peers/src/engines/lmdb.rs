//! LMDB: one write transaction, appending where it can.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use firstseen::Durability;
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, PutFlags, RwTxn};

use super::peer::{self, Entry, Peer, SEEN, STATE, TABLES};
use super::{Engine, Setup};

const MAP_BYTES: usize = 64 << 30;

struct Lmdb {
    env: Env,
    tables: Vec<Database<'static, Bytes, Bytes>>,
}

pub fn open(dir: &Path, setup: &Setup) -> Result<Arc<dyn Engine>> {
    let mut options = EnvOpenOptions::new();
    options.map_size(MAP_BYTES).max_dbs(TABLES.len() as u32);
    let mut flags = EnvFlags::NO_MEM_INIT;
    if setup.durability == Durability::ProcessCrash {
        flags |= EnvFlags::NO_SYNC | EnvFlags::WRITE_MAP;
    }
    // SAFETY: the directory is this run's own, and nothing else opens or changes its files.
    let env = unsafe { options.flags(flags).open(dir)? };
    let create = |name: &&str| {
        let created = env.create_databases_and_commit(env.write_txn()?, |opener, txn| {
            opener.create_database(txn, Some(name)).map(CommitOrAbort::<_, ()>::Commit)
        });
        created.map(CommitOrAbort::unwrap_commit)
    };
    let tables = TABLES.iter().map(create).collect::<Result<_, _>>()?;
    Ok(peer::engine(Lmdb { env, tables }))
}

impl Lmdb {
    /// Appends the entries that sort after the whole table, and returns the others.
    fn append<'a, 'b>(&self, txn: &mut RwTxn, table: usize, entries: &'a [Entry<'b>]) -> Result<&'a [Entry<'b>]> {
        let table = self.tables[table];
        let last = table.last(txn)?.map(|(key, _)| key);
        let (inside, above) = entries.split_at(entries.partition_point(|entry| Some(entry.0) <= last));
        for (key, value) in above {
            table.put_with_flags(txn, PutFlags::APPEND, key, value)?;
        }
        Ok(inside)
    }
}

impl Peer for Lmdb {
    fn put_absent(&self, entries: &[Entry]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut txn = self.env.write_txn()?;
        let mut found = vec![None; entries.len()];
        for ((key, value), found) in self.append(&mut txn, SEEN, entries)?.iter().zip(&mut found) {
            *found = self.tables[SEEN].get_or_put(&mut txn, key, value)?.map(<[u8]>::to_vec);
        }
        txn.commit()?;
        Ok(found)
    }

    fn put_one_absent(&self, key: &[u8]) -> Result<bool> {
        let mut txn = self.env.write_txn()?;
        let is_new = self.tables[SEEN].get_or_put(&mut txn, key, &[])?.is_none();
        txn.commit()?;
        Ok(is_new)
    }

    fn read_state(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        let txn = self.env.read_txn()?;
        keys.iter().map(|key| Ok(self.tables[STATE].get(&txn, key)?.map(<[u8]>::to_vec))).collect()
    }

    fn write(&self, tables: [&[Entry]; 3]) -> Result<()> {
        let mut txn = self.env.write_txn()?;
        for (table, entries) in tables.into_iter().enumerate() {
            for (key, value) in self.append(&mut txn, table, entries)? {
                self.tables[table].put(&mut txn, key, value)?;
            }
        }
        Ok(txn.commit()?)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.env.force_sync()?)
    }
}
