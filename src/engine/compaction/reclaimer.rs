//! Freeing overwritten and deleted state on a disk that is too small for an ordinary merge.
//!
//! An ordinary merge sets aside room for all its inputs, garbage included. This measures what each segment still
//! needs, and rewrites them one at a time. That takes only the room for one segment's live records, and none for
//! a segment that is all garbage. So state fits in twice its live size, and a disk that it has filled recovers.

use std::sync::Arc;

use super::merger::Merger;
use super::policy::Urgency;
use super::survey::{Needed, survey};
use crate::engine::catalog::Catalog;
use crate::engine::context::Context;
use crate::engine::manifest::Manifest;
use crate::error::Result;
use crate::sync::Mutex;

/// A segment is worth rewriting once that frees this share of what it writes.
const WORTHWHILE_SHARE: u64 = 4;

pub(super) struct Reclaimer {
    context: Arc<Context>,
    catalog: Arc<Catalog>,
    merger: Arc<Merger>,
    unsurveyed: Mutex<Unsurveyed>,
}

/// What has been sealed since the last survey, each of which may have made garbage.
#[derive(Clone, Copy, Default)]
pub(super) struct Unsurveyed {
    pub bytes: u64,
    pub deletes: u64,
}

impl Reclaimer {
    pub fn new(context: &Arc<Context>, catalog: &Arc<Catalog>, merger: &Arc<Merger>) -> Self {
        Self {
            context: Arc::clone(context),
            catalog: Arc::clone(catalog),
            merger: Arc::clone(merger),
            // Nothing is known of what was there at the opening.
            unsurveyed: Mutex::new(Unsurveyed { bytes: u64::MAX, deletes: 0 }),
        }
    }

    pub fn note_sealed(&self, sealed: Unsurveyed) {
        let mut unsurveyed = self.unsurveyed.lock();
        unsurveyed.bytes = unsurveyed.bytes.saturating_add(sealed.bytes);
        unsurveyed.deletes += sealed.deletes;
    }

    /// Reclaims if the disk is tight and enough has changed. `incoming_bytes` are about to be sealed.
    ///
    /// The background starts early, with [`Urgency::Routine`]. If it falls behind, sealing does the work itself,
    /// before so much garbage piles up that no segment can be rewritten any more.
    pub fn reclaim_if_due(&self, urgency: Urgency, incoming_bytes: u64) -> Result<()> {
        if !self.is_due(urgency, incoming_bytes, &self.catalog.sealed().manifest)? {
            return Ok(());
        }
        if urgency == Urgency::Overdue {
            self.merger.wait_while(|_| Ok(true))?;
        }
        let unsurveyed = std::mem::take(&mut *self.unsurveyed.lock());
        let reclaimed = self.reclaim(urgency).inspect_err(|_| self.note_sealed(unsurveyed));
        if self.merger.check_cancelled(urgency).is_err() { Ok(()) } else { self.context.latch.watch(reclaimed) }
    }

    fn is_due(&self, urgency: Urgency, incoming_bytes: u64, manifest: &Manifest) -> Result<bool> {
        let (state_bytes, unsurveyed) = (manifest.persistent_bytes(), *self.unsurveyed.lock());
        if state_bytes == 0 {
            return Ok(false);
        }
        let room_bytes = self.context.latch.watch(self.merger.room_bytes())?.saturating_sub(incoming_bytes);
        let (tight_below, share) = if urgency == Urgency::Routine { (2 * state_bytes, 8) } else { (state_bytes, 4) };
        let records: u64 = manifest.persistent.iter().map(|segment| segment.records).sum();
        let has_changed_enough = unsurveyed.bytes > room_bytes / share || unsurveyed.deletes > records / share;
        Ok(room_bytes < tight_below && has_changed_enough)
    }

    fn reclaim(&self, urgency: Urgency) -> Result<()> {
        let segments = self.catalog.sealed().persistent.clone();
        let needed = survey(&segments, || self.merger.check_cancelled(urgency))?;
        // Oldest first, since those have the most garbage.
        let mut left: Vec<_> = segments.into_iter().map(|it| it.info.number).zip(needed).rev().collect();
        loop {
            self.catalog.collect_garbage()?;
            let Some(index) = self.choose(&left, urgency)? else { return Ok(()) };
            let (number, needed) = left.remove(index);
            self.merger.rewrite(number, needed, urgency)?;
        }
    }

    /// The segment to rewrite next. If none of the worthwhile rewrites fits, any that frees room for them will do.
    fn choose(&self, surveyed: &[(u64, Needed)], urgency: Urgency) -> Result<Option<usize>> {
        // In the background, a seal may be writing at the same time.
        let seal_bytes = if urgency == Urgency::Routine { 2 * self.context.sizes.max_table_log_bytes() } else { 0 };
        let (sealed, room_bytes) = (self.catalog.sealed(), self.merger.room_bytes()?.saturating_sub(seal_bytes));
        let segments = &sealed.manifest.persistent;
        let rewrites = surveyed.iter().enumerate().filter_map(|(index, (number, needed))| {
            let place = segments.iter().position(|segment| segment.number == *number)?;
            let written = needed.kept_by_rewrite(place > 0).file_bytes();
            let freed = segments[place].bytes.checked_sub(written).filter(|&freed| freed > 0)?;
            Some(Rewrite { index, fits: written <= room_bytes, is_worthwhile: freed >= written / WORTHWHILE_SHARE })
        });
        let any_is_worthwhile = rewrites.clone().any(|rewrite| rewrite.is_worthwhile);
        let mut fitting = rewrites.filter(|rewrite| rewrite.fits);
        let chosen =
            fitting.clone().find(|rewrite| rewrite.is_worthwhile).or_else(|| fitting.find(|_| any_is_worthwhile));
        Ok(chosen.map(|rewrite| rewrite.index))
    }
}

#[derive(Clone)]
struct Rewrite {
    index: usize,
    fits: bool,
    is_worthwhile: bool,
}
