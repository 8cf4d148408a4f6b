//! Sealing the oldest frozen tables, which frees their memory and their log files.

use std::sync::Arc;

use super::output::Output;
use super::seal;
use crate::engine::catalog::Catalog;
use crate::engine::context::Context;
use crate::engine::manifest::{ManifestEdit, SealedTables};
use crate::engine::memtable::Memtable;
use crate::engine::view::{Frozen, Sealed};
use crate::engine::wakeup::Worker;
use crate::engine::wal::LogFiles;
use crate::error::Result;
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

    /// How many sets of frozen tables there are.
    pub fn waiting(&self) -> usize {
        self.memtable.view().frozen.len()
    }

    pub fn seal_oldest(&mut self) -> Result<()> {
        let Context { latch, settings, .. } = &*self.context;
        latch.check()?;
        let frozen = Arc::clone(self.memtable.view().frozen.last().expect("one waits"));
        let (tables, segments) = latch.watch(self.write(&frozen, &self.catalog.sealed()))?;
        // A store that only recycles its logs would never notice that its share of memory or disk has shrunk.
        latch.watch(self.context.update_max_log_bytes())?;
        self.log_files.retire(&frozen, |logs| self.catalog.apply_with(ManifestEdit::Seal(tables, logs), segments))?;
        drop(frozen);
        settings.wakeup.wake(Worker::Maintenance);
        settings.wakeup.wake(Worker::Merge);
        Ok(())
    }

    fn write(&self, frozen: &Frozen, sealed: &Sealed) -> Result<(SealedTables, Vec<Arc<Segment>>)> {
        let Context { folder, time, placement, .. } = &*self.context;
        let output = Output { folder, placement: *placement, new_file_number: &|| self.catalog.new_file_number() };
        let mut bucket = frozen.empty_bucket(time);
        // Records that have expired need not be written, unless they hide older ones or belong to locked keys.
        let is_expired = sealed.manifest.buckets.is_empty()
            && time.has_expired(bucket.aging_from_ms)
            && self.memtable.locked_key_count() == 0;

        let mut segments = Vec::new();
        if !is_expired {
            segments = seal::write_expiring(frozen, &sealed.expiring.routes, &output)?;
        }
        bucket.segments = segments.iter().map(|segment| segment.info.clone()).collect();
        bucket.keys = bucket.segments.iter().map(|info| info.records - info.tombstones).sum();
        let persistent = seal::write_persistent(frozen, !sealed.persistent.is_empty(), &output)?;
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
