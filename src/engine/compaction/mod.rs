//! Sealing, which writes frozen tables out as segments, and merging, which combines segments.
//!
//! [`seal`] and [`merge`] are plain functions from tables and segments to new segments. The types here
//! decide when they run, and commit what they return.

mod merge;
mod merger;
mod output;
mod policy;
mod reclaimer;
mod seal;
mod sealer;
mod sort;
mod split;
mod survey;

use std::sync::Arc;

pub(crate) use policy::Urgency;

use self::merger::Merger;
use self::reclaimer::{Reclaimer, Unsurveyed};
use self::sealer::Sealer;
use super::catalog::Catalog;
use super::context::Context;
use super::memtable::Memtable;
use super::wakeup::Worker;
use super::wal::LogFiles;
use crate::error::Result;
use crate::sync::Mutex;

pub(crate) struct Compactor {
    /// Tables are sealed one at a time, in order.
    sealer: Mutex<Sealer>,
    merger: Arc<Merger>,
    reclaimer: Reclaimer,
    context: Arc<Context>,
    catalog: Arc<Catalog>,
}

impl Compactor {
    pub(super) fn new(
        context: &Arc<Context>,
        memtable: &Arc<Memtable>,
        catalog: &Arc<Catalog>,
        log_files: &Arc<LogFiles>,
    ) -> Self {
        let merger = Arc::new(Merger::new(context, catalog));
        Self {
            sealer: Mutex::new(Sealer::new(context, memtable, catalog, log_files)),
            reclaimer: Reclaimer::new(context, catalog, &merger),
            merger,
            context: Arc::clone(context),
            catalog: Arc::clone(catalog),
        }
    }

    /// Seals frozen tables, oldest first, until no more than `left` wait.
    pub fn seal_down_to(&self, left: usize) -> Result<()> {
        let mut sealer = self.sealer.lock();
        while let Some(frozen) = sealer.oldest_beyond(left) {
            let state = &frozen.tables.persistent;
            let changes = Unsurveyed { bytes: state.memory_bytes() as u64, deletes: state.deleted_keys().len() as u64 };
            self.make_disk_room(frozen.tables.memory_bytes() as u64)?;
            sealer.seal(frozen)?;
            self.reclaimer.note_sealed(changes);
            self.context.settings.wakeup.wake(Worker::Merge);
            // Back-pressure: sealing waits for merging, and callers for sealing, before lookups can grow slow.
            while self.merger.merge_next(Urgency::Overdue)? {}
        }
        Ok(())
    }

    /// On a tight disk, frees garbage and waits for merges, so that `bytes` can be written without filling it.
    pub(super) fn make_disk_room(&self, bytes: u64) -> Result<()> {
        self.context.check_writable()?;
        self.reclaimer.reclaim_if_due(Urgency::Overdue, bytes)?;
        let is_short = |merge_bytes| Ok(self.merger.free_bytes_after_log_growth()? < merge_bytes + bytes);
        if self.context.latch.watch(self.merger.wait_while(is_short))? {
            self.catalog.collect_garbage()?;
        }
        Ok(())
    }

    /// Does one merge, and says whether there was one to do.
    pub fn merge_next(&self, urgency: Urgency) -> Result<bool> {
        self.context.check_writable()?;
        self.reclaimer.reclaim_if_due(urgency, 0)?;
        self.merger.merge_next(urgency)
    }
}

#[cfg(test)]
mod tests;
