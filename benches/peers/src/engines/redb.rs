//! redb: one write transaction.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::peer::{self, CACHE_BYTES, Entry, Peer, SEEN, STATE, TABLES};
use super::{Engine, Setup};

struct Redb(Database);

pub fn open(dir: &Path, _: &Setup) -> Result<Arc<dyn Engine>> {
    let redb = Redb(Database::builder().set_cache_size(CACHE_BYTES).create(dir.join("redb"))?);
    // Creates the tables.
    redb.write([&[], &[], &[]])?;
    Ok(peer::engine(redb))
}

fn definition(table: usize) -> TableDefinition<'static, &'static [u8], &'static [u8]> {
    TableDefinition::new(TABLES[table])
}

impl Peer for Redb {
    fn put_absent(&self, entries: &[Entry]) -> Result<Vec<Option<Vec<u8>>>> {
        let txn = self.0.begin_write()?;
        let mut seen = txn.open_table(definition(SEEN))?;
        let mut found = Vec::with_capacity(entries.len());
        for &(key, value) in entries {
            found.push(match seen.entry(key)? {
                redb::Entry::Occupied(entry) => Some(entry.get()?.value().to_vec()),
                redb::Entry::Vacant(entry) => entry.insert(value).map(|_| None)?,
            });
        }
        drop(seen);
        if found.contains(&None) {
            txn.commit()?;
        } else {
            txn.abort()?;
        }
        Ok(found)
    }

    fn read_state(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        let txn = self.0.begin_read()?;
        let state = txn.open_table(definition(STATE))?;
        keys.iter().map(|key| Ok(state.get(key)?.map(|value| value.value().to_vec()))).collect()
    }

    fn write(&self, tables: [&[Entry]; 3]) -> Result<()> {
        let txn = self.0.begin_write()?;
        for (table, entries) in tables.into_iter().enumerate() {
            let mut table = txn.open_table(definition(table))?;
            for (key, value) in entries {
                table.insert(key, value)?;
            }
        }
        Ok(txn.commit()?)
    }

    fn settle(&self) -> Result<()> {
        // Every commit is synced, and there is no background work.
        Ok(())
    }
}
