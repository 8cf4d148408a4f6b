//! Changing the set of files: commit a manifest, publish it, and only then unlink.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;

use super::Engine;
use super::layout::{self, Reserve};
use super::manifest::Manifest;
use super::pool::Lane;
use super::view::{Frozen, Sealed, View};
use crate::error::Result;
use crate::log::LogInfo;
use crate::segment::Segment;
use crate::sync::Ordering;

/// Sequence numbers that one manifest sets aside. Each one used takes room in the log, so the next
/// manifest comes long before they run out.
const SEQUENCE_STRIDE: u64 = 1 << 32;

pub(super) struct Catalog {
    pub reserve: Reserve,
    pub last_log_ordinal: u32,
    /// Segments that a merge is reading.
    pub merging: HashSet<u64>,
}

impl Catalog {
    pub fn next_log_ordinal(&mut self) -> u32 {
        self.last_log_ordinal += 1;
        self.last_log_ordinal
    }
}

/// What is no longer listed. Freeing it is slow, so a worker does it, once no lookup uses it.
pub(super) enum Garbage {
    Log(LogInfo),
    Segment(Arc<Segment>),
    Tables(Arc<Frozen>),
}

impl Engine {
    pub(super) fn manifest(&self) -> Manifest {
        self.view().sealed.manifest.clone()
    }

    pub(super) fn new_file_number(&self) -> u64 {
        self.next_file_number.fetch_add(1, Ordering::Relaxed)
    }

    /// Commits an edit of the manifest that adds no files.
    pub fn edit_manifest(&self, edit: impl FnOnce(&mut Manifest)) -> Result<()> {
        self.check_writable()?;
        let catalog = &mut self.catalog.lock();
        let mut manifest = self.manifest();
        edit(&mut manifest);
        self.commit_manifest(catalog, manifest, Vec::new(), |_| {})
    }

    /// Makes sure that later sequence numbers are above `used`, which comes from another store.
    pub fn raise_sequence(&self, used: u64) -> Result<()> {
        self.next_sequence.fetch_max(used + 1, Ordering::Relaxed);
        match used + SEQUENCE_STRIDE / 2 < self.view().sealed.manifest.sequence_ceiling {
            true => Ok(()),
            false => self.edit_manifest(|_| {}),
        }
    }

    /// Makes `next` the manifest, and publishes it together with `edit_view`.
    pub(super) fn commit_manifest(
        &self,
        catalog: &mut Catalog,
        mut next: Manifest,
        new_segments: Vec<Arc<Segment>>,
        edit_view: impl FnOnce(&mut View),
    ) -> Result<()> {
        let old = Arc::clone(&self.view().sealed);
        self.stamp(&mut next);
        let encoded = next.encode();
        let is_new_log = |log: &LogInfo| old.manifest.logs.iter().all(|old| old.number != log.number);
        let lists_new_files = !new_segments.is_empty() || next.logs.iter().any(is_new_log);
        let write = || layout::write_manifest(&self.folder, &encoded, lists_new_files);
        let total_bytes = |manifest: &Manifest| manifest.segment_bytes().saturating_add(manifest.log_bytes());
        self.latch.watch(match total_bytes(&next) <= total_bytes(&old.manifest) {
            true => catalog.reserve.lend(&self.folder, write),
            false => write(),
        })?;

        let listed: HashSet<_> =
            next.segments().map(|it| it.number).chain(next.logs.iter().map(|it| it.number)).collect();
        let logs = old.manifest.logs.iter().filter(|log| !listed.contains(&log.number));
        let segments = old.segments().filter(|segment| !listed.contains(&segment.info.number));
        let garbage = logs.copied().map(Garbage::Log).chain(segments.cloned().map(Garbage::Segment));
        let garbage: Vec<_> = garbage.collect();

        self.update_budget(&next, &catalog.merging);
        self.settings.metrics.set_sizes(
            next.buckets.iter().map(|it| it.keys).sum(),
            next.segment_bytes(),
            next.log_bytes(),
        );
        let sealed = Arc::new(Sealed::new(next, old.segments().cloned().chain(new_segments)));
        self.lock_all().publish(|view| {
            view.sealed = sealed;
            edit_view(view);
        });
        drop(old);
        self.garbage.lock().extend(garbage);
        self.settings.bell.ring(Lane::Tend);
        self.latch.watch(catalog.reserve.top_up(&self.folder, encoded.len()))
    }

    fn stamp(&self, manifest: &mut Manifest) {
        let stride = if self.closing.load(Ordering::Relaxed) { 0 } else { SEQUENCE_STRIDE };
        manifest.sequence_ceiling = self.next_sequence.load(Ordering::Relaxed).saturating_add(stride);
        manifest.next_file_number = self.next_file_number.load(Ordering::Relaxed);
        manifest.retention_ms = self.time.retention_ms;
        manifest.store_time_ms = self.time.now_ms();
        manifest.wall_time_ms = self.time.clock.wall_ms();
    }

    /// Frees the garbage that nothing uses any more, and says whether some is left.
    pub fn sweep(&self) -> Result<bool> {
        let mut in_use = Vec::new();
        let garbage = mem::take(&mut *self.garbage.lock());
        for item in garbage {
            // A file is unmapped before it is unlinked: until then its room does not return.
            let name = match item {
                Garbage::Log(info) => Some(info.name()),
                Garbage::Segment(segment) => {
                    let unused = Arc::try_unwrap(segment).map_err(|it| in_use.push(Garbage::Segment(it)));
                    unused.ok().map(|segment| segment.info.name())
                }
                Garbage::Tables(frozen) => {
                    match Arc::try_unwrap(frozen) {
                        Ok(frozen) => self.recycle_tables(frozen.tables),
                        Err(frozen) => in_use.push(Garbage::Tables(frozen)),
                    }
                    None
                }
            };
            name.map_or(Ok(()), |name| self.latch.watch(self.folder.remove_gently(&name)))?;
        }
        let mut garbage = self.garbage.lock();
        garbage.append(&mut in_use);
        Ok(!garbage.is_empty())
    }
}
