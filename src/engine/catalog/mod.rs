//! The set of files that make up the store. This is the only code that writes an open store's manifest.
//!
//! A change is made durable first, then shown to readers, and only then are the files that it drops unlinked.

mod budget;
mod garbage;

use std::collections::HashSet;
use std::sync::Arc;

pub(super) use garbage::Garbage;

use self::budget::Budget;
use self::garbage::GarbageList;
use super::context::Context;
use super::manifest::layout::{self, Reserve};
use super::manifest::{Manifest, ManifestEdit};
use super::memtable::Memtable;
use super::view::Sealed;
use super::wakeup::Worker;
use crate::error::Result;
use crate::segment::Segment;
use crate::sync::{AtomicU64, Mutex, Ordering, Padded};

/// How many sequence numbers a manifest sets aside. Each one that is used takes room in the log, so the
/// next manifest comes long before they run out.
const SEQUENCE_STRIDE: u64 = 1 << 32;

/// With this much room to spare, hidden buckets are never deleted early.
const AMPLE_ROOM_BYTES: u64 = 256 << 20;

pub(crate) struct Catalog {
    context: Arc<Context>,
    memtable: Arc<Memtable>,
    /// Locked for the whole of each change.
    files: Mutex<Files>,
    garbage: GarbageList,
    next_sequence: Padded<AtomicU64>,
    next_file_number: AtomicU64,
    pub(super) budget: Budget,
}

struct Files {
    listed: Arc<Sealed>,
    reserve: Reserve,
    /// The most that the merges under way will write.
    merge_bytes: u64,
}

impl Catalog {
    pub(super) fn new(context: &Arc<Context>, memtable: &Arc<Memtable>, reserve: Reserve) -> Self {
        let (listed, budget) = (Arc::clone(&memtable.view().sealed), Budget::new(context));
        budget.update(&listed.manifest, 0);
        Self {
            context: Arc::clone(context),
            memtable: Arc::clone(memtable),
            garbage: GarbageList::default(),
            next_sequence: Padded(AtomicU64::new(listed.manifest.sequence_ceiling)),
            next_file_number: AtomicU64::new(listed.manifest.next_file_number),
            budget,
            files: Mutex::new(Files { listed, reserve, merge_bytes: 0 }),
        }
    }

    /// The current manifest and its segments. This does not wait for a change that is under way.
    pub fn sealed(&self) -> Arc<Sealed> {
        Arc::clone(&self.memtable.view().sealed)
    }

    /// A number above all that this store has ever handed out, crashes included.
    pub fn next_sequence(&self) -> u64 {
        self.next_sequences(1)
    }

    /// The first of `count` such numbers in a row.
    pub fn next_sequences(&self, count: usize) -> u64 {
        self.next_sequence.fetch_add(count as u64, Ordering::Relaxed)
    }

    /// Makes sure that later sequence numbers are above `used`, which comes from another store.
    pub fn raise_sequence(&self, used: u64) -> Result<()> {
        self.context.check_writable()?;
        let files = &mut *self.files.lock();
        // The ceiling must be durable first, or a number could be handed out again after a crash.
        if used + SEQUENCE_STRIDE / 2 >= files.listed.manifest.sequence_ceiling {
            self.write(files, ManifestEdit::RaiseSequenceCeiling(used + 1 + SEQUENCE_STRIDE), Vec::new())?;
        }
        self.next_sequence.fetch_max(used + 1, Ordering::Relaxed);
        Ok(())
    }

    /// The number for a file that is about to be created.
    pub(super) fn new_file_number(&self) -> Result<u64> {
        // The budget counts an unlisted file's room as free, so it must be, however busy the background is.
        if self.budget.is_limited() {
            self.collect_garbage()?;
        }
        Ok(self.next_file_number.fetch_add(1, Ordering::Relaxed))
    }

    /// How far the wall clock has stepped, either way, since the manifest last took note.
    pub(super) fn clock_step_ms(&self) -> Option<u64> {
        self.context.time.read().step_since(self.sealed().manifest.written_at)
    }

    /// Writes down a step of the wall clock, so that the next opening does not take it for downtime.
    pub(super) fn note_clock_step(&self) -> Result<()> {
        let files = &mut *self.files.lock();
        let now = self.context.time.read();
        match now.step_since(files.listed.manifest.written_at) {
            Some(_) => self.write(files, ManifestEdit::ClockStep(now), Vec::new()),
            None => Ok(()),
        }
    }

    /// Makes an edit that adds no segment.
    pub fn apply(&self, edit: ManifestEdit) -> Result<()> {
        self.apply_with(edit, Vec::new())
    }

    /// Writes the manifest with the edit, and publishes it. `new_segments` are those that the edit names.
    /// Segments that it drops become garbage; log files are left to the caller, who may still have them open.
    pub(super) fn apply_with(&self, edit: ManifestEdit, new_segments: Vec<Arc<Segment>>) -> Result<()> {
        self.context.check_process()?;
        self.write(&mut self.files.lock(), edit, new_segments)
    }

    fn write(&self, files: &mut Files, edit: ManifestEdit, new_segments: Vec<Arc<Segment>>) -> Result<()> {
        let Context { folder, latch, settings, .. } = &*self.context;
        if !edit.only_frees_room() {
            latch.check()?;
        }
        self.context.check_in_place()?;
        let (is_seal, mut next) = (matches!(edit, ManifestEdit::Seal(..)), files.listed.manifest.clone());
        let lists_new_files = !new_segments.is_empty() || matches!(edit, ManifestEdit::AddLog(_));
        self.stamp(&mut next);
        edit.apply_to(&mut next);

        let encoded = next.encode();
        let write = || layout::write_manifest(folder, &encoded, lists_new_files);
        let frees_room = next.total_bytes() <= files.listed.manifest.total_bytes();
        if let Err(error) = latch.watch(if frees_room { files.reserve.lend(folder, write) } else { write() }) {
            // After any other error, the manifest on the disk may be the new one.
            if error.is_out_of_descriptors() {
                self.discard_later(new_segments.into_iter().map(Garbage::Segment));
            }
            return Err(error);
        }

        self.publish(files, next, new_segments, is_seal);
        settings.wakeup.wake(Worker::Maintenance);
        // The edit stands whatever happens here. Later calls find the latch.
        let _ = latch.watch(files.reserve.top_up(folder, encoded.len()));
        Ok(())
    }

    /// Fills in the clocks and counters.
    fn stamp(&self, manifest: &mut Manifest) {
        let stride = if self.context.is_closing() { 0 } else { SEQUENCE_STRIDE };
        manifest.sequence_ceiling = self.next_sequence.load(Ordering::Relaxed).saturating_add(stride);
        manifest.next_file_number = self.next_file_number.load(Ordering::Relaxed);
        let (now, last) = (self.context.time.read(), manifest.written_at);
        // A step of the wall clock has an edit of its own, and must not slip in unnoticed.
        manifest.written_at = if now.step_since(last).is_some() { last.moved_on_to(now.store_ms) } else { now };
    }

    /// Shows readers a manifest that is durable. A seal's segments replace the oldest frozen tables in the same step.
    fn publish(&self, files: &mut Files, manifest: Manifest, new_segments: Vec<Arc<Segment>>, is_seal: bool) {
        let listed_numbers: HashSet<_> = manifest.segments().map(|info| info.number).collect();
        let segments = files.listed.segments().cloned().chain(new_segments);
        let (listed, unlisted): (Vec<_>, Vec<_>) = segments.partition(|it| listed_numbers.contains(&it.info.number));

        self.budget.update(&manifest, files.merge_bytes);
        let keys = manifest.buckets.iter().map(|bucket| bucket.keys).sum();
        self.context.settings.metrics.set_sizes(keys, manifest.segment_bytes(), manifest.log_bytes());

        files.listed = Arc::new(Sealed::new(manifest, listed));
        let mut sealed_tables = None;
        self.memtable.pause().publish(|view| {
            view.sealed = Arc::clone(&files.listed);
            sealed_tables = view.frozen.pop_if(|_| is_seal);
        });
        self.garbage.add(unlisted.into_iter().map(Garbage::Segment).chain(sealed_tables.map(Garbage::Tables)));
    }

    /// Counts what the merges under way may write against the disk budget.
    pub(super) fn set_merge_bytes(&self, merge_bytes: u64) {
        let files = &mut *self.files.lock();
        files.merge_bytes = merge_bytes;
        self.budget.update(&files.listed.manifest, merge_bytes);
    }

    /// Whether the disk or the budget is so full that `hidden_bytes` of expired records are in the way.
    pub(super) fn is_short_of_room(&self, hidden_bytes: u64) -> Result<bool> {
        let Context { folder, latch, sizes, .. } = &*self.context;
        let to_seal_bytes = 2 * self.sealed().manifest.log_bytes();
        Ok(latch.check().is_err_and(|error| error.is_disk_full())
            || self.budget.left_bytes() < hidden_bytes.min(sizes.max_log_bytes())
            || latch.watch(folder.available_bytes())? < hidden_bytes.min(AMPLE_ROOM_BYTES) + to_seal_bytes)
    }

    /// Leaves what the manifest no longer lists to the background.
    pub(super) fn discard(&self, garbage: impl IntoIterator<Item = Garbage>) {
        self.garbage.add(garbage);
        self.context.settings.wakeup.wake(Worker::Maintenance);
    }

    /// The same for the files of a step that failed. Waking the background would have it retry with no pause.
    pub(super) fn discard_later(&self, garbage: impl IntoIterator<Item = Garbage>) {
        self.garbage.add(garbage);
    }

    /// Has the next edit fill the reserve again.
    #[cfg(test)]
    pub(super) fn forget_reserve(&self) {
        self.files.lock().reserve = Reserve::default();
    }

    /// Frees the garbage that no reader uses any more, and says whether some is left.
    pub fn collect_garbage(&self) -> Result<bool> {
        let recycle = |tables| {
            if !self.context.is_closing() {
                self.memtable.recycle_tables(tables, self.context.sizes.max_table_bytes());
            }
        };
        self.context.latch.watch(self.garbage.collect(&self.context.folder, recycle))
    }
}
