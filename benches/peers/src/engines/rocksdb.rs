//! RocksDB: a multi-get, then a write batch.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use firstseen::Durability;
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, DB, DBCompactionStyle, DBCompressionType, DBRecoveryMode,
    DataBlockIndexType, Options, WaitForCompactOptions, WriteBatch, WriteOptions,
};

use super::peer::{self, CACHE_BYTES, Entry, KeyLocks, Peer, SEEN, STATE, TABLES};
use super::{Engine, Setup};
use crate::workload::Shape;

const RECYCLED_LOG_BYTES: usize = 32 << 20;

struct RocksDb {
    db: DB,
    one: WriteOptions,
    many: WriteOptions,
    locks: KeyLocks,
}

pub fn open(dir: &Path, setup: &Setup) -> Result<Arc<dyn Engine>> {
    let mut blocks = BlockBasedOptions::default();
    blocks.set_bloom_filter(10.0, false);
    blocks.set_block_cache(&Cache::new_hyper_clock_cache(CACHE_BYTES, 0));
    blocks.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_block_based_table_factory(&blocks);
    options.set_compression_type(DBCompressionType::None);
    options.set_memtable_whole_key_filtering(true);
    options.set_memtable_prefix_bloom_ratio(0.05);
    options.set_max_write_buffer_number(4);
    options.set_recycle_log_file_num(4);
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    // A log can be recycled only once every table in it is flushed, and `state` fills slowly.
    options.set_max_total_wal_size(256 << 20);
    if matches!(setup.shape, Shape::V4 | Shape::Text) {
        options.set_compaction_style(DBCompactionStyle::Universal);
    }

    let write_options = |is_sorted_batch| {
        let mut options = WriteOptions::default();
        options.set_sync(setup.durability == Durability::PowerLoss);
        options.set_memtable_insert_hint_per_batch(is_sorted_batch);
        options
    };
    let db = DB::open_cf_with_opts(&options, dir, TABLES.map(|name| (name, options.clone())))?;
    // A database in service writes over old logs, which syncs faster than appending. A run of
    // single calls is too short to get there by itself.
    for filler_bytes in [RECYCLED_LOG_BYTES, 0] {
        db.put("filler", vec![1; filler_bytes])?;
        db.flush_wal(true)?;
        db.flush()?;
    }
    Ok(peer::engine(RocksDb { db, one: write_options(false), many: write_options(true), locks: KeyLocks::new() }))
}

impl RocksDb {
    fn table(&self, table: usize) -> &ColumnFamily {
        self.db.cf_handle(TABLES[table]).expect("opened with every table")
    }

    fn read<'a>(&self, table: usize, keys: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Option<Vec<u8>>>> {
        let values = self.db.batched_multi_get_cf(self.table(table), keys, true);
        values.into_iter().map(|value| Ok(value?.map(|value| value.to_vec()))).collect()
    }
}

impl Peer for RocksDb {
    fn put_absent(&self, entries: &[Entry]) -> Result<Vec<Option<Vec<u8>>>> {
        let found = self.read(SEEN, entries.iter().map(|entry| entry.0))?;
        self.write([&peer::absent(entries, &found), &[], &[]])?;
        Ok(found)
    }

    fn put_one_absent(&self, key: &[u8]) -> Result<bool> {
        let seen = self.table(SEEN);
        let _guard = self.locks.lock(key);
        let is_new = self.db.get_pinned_cf(seen, key)?.is_none();
        if is_new {
            self.db.put_cf_opt(seen, key, [], &self.one)?;
        }
        Ok(is_new)
    }

    fn read_state(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        self.read(STATE, keys.iter().copied())
    }

    fn write(&self, tables: [&[Entry]; 3]) -> Result<()> {
        let mut batch = WriteBatch::default();
        for (table, entries) in tables.into_iter().enumerate() {
            let table = self.table(table);
            for (key, value) in entries {
                batch.put_cf(table, key, value);
            }
        }
        if !batch.is_empty() {
            self.db.write_opt(batch, &self.many)?;
        }
        Ok(())
    }

    fn settle(&self) -> Result<()> {
        self.db.flush_wal(true)?;
        Ok(self.db.wait_for_compact(&WaitForCompactOptions::default())?)
    }
}
