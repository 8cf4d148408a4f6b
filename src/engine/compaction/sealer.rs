//! Sealing the oldest frozen tables, which frees their memory and their log files.

use std::sync::Arc;

use super::output::Output;
use super::seal;
use crate::engine::catalog::Catalog;
use crate::engine::context::Context;
use crate::engine::manifest::{Manifest, ManifestEdit, SealedTables};
use crate::engine::memtable::Memtable;
use crate::engine::view::{Frozen, Sealed};
use crate::engine::wakeup::Worker;
use crate::engine::wal::LogFiles;
use crate::error::Result;
use crate::retention::Age;
use crate::segment::Segment;

pub(super) struct Sealer {
    context: Arc<Context>,
    memtable: Arc<Memtable>,
    catalog: Arc<Catalog>,
    log_files: Arc<LogFiles>,
}

impl Sealer {
    pub fn new(
        context: &Arc<Context>,
        memtable: &Arc<Memtable>,
        catalog: &Arc<Catalog>,
        log_files: &Arc<LogFiles>,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            memtable: Arc::clone(memtable),
            catalog: Arc::clone(catalog),
            log_files: Arc::clone(log_files),
        }
    }

    /// The oldest frozen tables, if more than `left` wait.
    pub fn oldest_beyond(&self, left: usize) -> Option<Arc<Frozen>> {
        self.memtable.view().frozen.get(left..)?.last().cloned()
    }

    /// `frozen` must be the oldest.
    pub fn seal(&mut self, frozen: Arc<Frozen>) -> Result<()> {
        let Context { folder, placement, latch, settings, .. } = &*self.context;
        let write = |output: &Output<'_>| {
            // A store that only recycles its logs would never notice that its share of memory or disk has shrunk.
            self.context.update_max_log_bytes()?;
            self.write(&frozen, &self.catalog.sealed(), output)
        };
        let (tables, segments) =
            latch.watch(Output::with(folder, *placement, &|| self.catalog.new_file_number(), write))?;
        self.log_files.retire(&frozen, |logs| self.catalog.apply_with(ManifestEdit::Seal(tables, logs), segments))?;
        drop(frozen);
        settings.wakeup.wake(Worker::Maintenance);
        Ok(())
    }

    /// Whether these records would be deleted as soon as they were written. They must not hide older ones, or
    /// belong to locked keys.
    fn need_no_segment(&self, age: Age, manifest: &Manifest) -> Result<bool> {
        let time = &self.context.time;
        Ok(manifest.all_buckets().next().is_none()
            && time.has_expired(age.from_ms)
            && self.memtable.locked_key_count() == 0
            && (age.deletion_ms(time.retention) <= time.now_ms() || self.catalog.is_short_of_room(0)?))
    }

    fn write(
        &self,
        frozen: &Frozen,
        sealed: &Sealed,
        output: &Output<'_>,
    ) -> Result<(SealedTables, Vec<Arc<Segment>>)> {
        let mut bucket = frozen.empty_bucket(sealed.manifest.recovered_logs, &self.context.time);
        let is_expired = self.need_no_segment(bucket.age, &sealed.manifest)?;
        let mut segments = Vec::new();
        if !is_expired {
            segments = seal::write_expiring(frozen, &sealed.expiring.routes, output)?;
        }
        bucket.segments = segments.iter().map(|segment| segment.info.clone()).collect();
        bucket.keys = bucket.segments.iter().map(|info| info.records - info.tombstones).sum();
        let persistent = seal::write_persistent(frozen, !sealed.persistent.is_empty(), output)?;
        let tables = SealedTables {
            bucket,
            is_expired,
            replaced_keys: seal::count_replaced(frozen, sealed)?,
            persistent: persistent.as_ref().map(|segment| segment.info.clone()),
        };
        segments.extend(persistent);
        Ok((tables, segments))
    }
}
