//! Sealing, which writes frozen tables out as segments, and merging, which combines segments.
//!
//! [`seal`] and [`merge`] are plain functions from tables and segments to new segments. The types here
//! decide when they run, and commit what they return.

mod merge;
mod merger;
mod output;
mod policy;
mod seal;
mod sealer;
mod sort;
mod split;

use std::sync::Arc;

pub(crate) use policy::Urgency;

use self::merger::Merger;
use self::sealer::Sealer;
use super::catalog::Catalog;
use super::context::Context;
use super::memtable::Memtable;
use super::wal::LogFiles;
use crate::error::Result;
use crate::sync::Mutex;

pub(crate) struct Compactor {
    /// Tables are sealed one at a time, in order.
    sealer: Mutex<Sealer>,
    merger: Merger,
}

impl Compactor {
    pub(super) fn new(
        context: &Arc<Context>,
        memtable: &Arc<Memtable>,
        catalog: &Arc<Catalog>,
        log_files: &Arc<LogFiles>,
    ) -> Self {
        Self {
            sealer: Mutex::new(Sealer::new(context, memtable, catalog, log_files)),
            merger: Merger::new(context, catalog),
        }
    }

    /// Seals frozen tables, oldest first, until no more than `left` wait.
    pub fn seal_down_to(&self, left: usize) -> Result<()> {
        let mut sealer = self.sealer.lock();
        while sealer.waiting() > left {
            sealer.seal_oldest()?;
            // Back-pressure: sealing waits for merging, and callers for sealing, before lookups can grow slow.
            while self.merger.merge_next(Urgency::Overdue)? {}
        }
        Ok(())
    }

    /// Does one merge, and says whether there was one to do.
    pub fn merge_next(&self, urgency: Urgency) -> Result<bool> {
        self.merger.merge_next(urgency)
    }
}

#[cfg(test)]
mod tests;
