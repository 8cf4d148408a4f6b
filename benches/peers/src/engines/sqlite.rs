//! SQLite: `INSERT OR IGNORE` in one transaction.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use firstseen::Durability;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};

use super::peer::{self, CACHE_BYTES, Entry, Peer, TABLES};
use super::{Engine, Setup};

const INSERT: &str = "INSERT OR IGNORE INTO seen VALUES (?, ?)";

struct Sqlite(Mutex<Connection>);

pub fn open(dir: &Path, setup: &Setup) -> Result<Arc<dyn Engine>> {
    let db = Connection::open(dir.join("sqlite"))?;
    let is_durable = setup.durability == Durability::PowerLoss;
    db.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    db.pragma_update(None, "journal_mode", "WAL")?;
    db.pragma_update(None, "synchronous", if is_durable { "FULL" } else { "OFF" })?;
    db.pragma_update(None, "cache_size", -(CACHE_BYTES as i64 / 1024))?;
    for table in TABLES {
        let columns = "key BLOB PRIMARY KEY, value BLOB";
        db.execute(&format!("CREATE TABLE {table} ({columns}) WITHOUT ROWID"), [])?;
    }
    Ok(peer::engine(Sqlite(Mutex::new(db))))
}

impl Peer for Sqlite {
    fn put_absent(&self, entries: &[Entry]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut db = self.0.lock();
        let txn = db.transaction()?;
        let mut insert = txn.prepare_cached(INSERT)?;
        let mut select = txn.prepare_cached("SELECT value FROM seen WHERE key = ?")?;
        let mut found = Vec::with_capacity(entries.len());
        for &(key, value) in entries {
            found.push(match insert.execute((key, value))? {
                // A plain key has no value to read back.
                0 if value.is_empty() => Some(Vec::new()),
                0 => Some(select.query_row([key], |row| row.get(0))?),
                _ => None,
            });
        }
        drop((insert, select));
        txn.commit()?;
        Ok(found)
    }

    fn put_one_absent(&self, key: &[u8]) -> Result<bool> {
        Ok(self.0.lock().prepare_cached(INSERT)?.execute([key, &[]])? == 1)
    }

    fn read_state(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut db = self.0.lock();
        let txn = db.transaction()?;
        let mut select = txn.prepare_cached("SELECT value FROM state WHERE key = ?")?;
        keys.iter().map(|key| Ok(select.query_row([key], |row| row.get(0)).optional()?)).collect()
    }

    fn write(&self, tables: [&[Entry]; 3]) -> Result<()> {
        let mut db = self.0.lock();
        let txn = db.transaction()?;
        for (table, entries) in TABLES.iter().zip(tables) {
            let mut upsert = txn
                .prepare_cached(&format!("INSERT INTO {table} VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2"))?;
            for &entry in entries {
                upsert.execute(entry)?;
            }
        }
        Ok(txn.commit()?)
    }

    fn settle(&self) -> Result<()> {
        let checkpoint = "PRAGMA synchronous = FULL; PRAGMA wal_checkpoint";
        Ok(self.0.lock().execute_batch(checkpoint)?)
    }
}
