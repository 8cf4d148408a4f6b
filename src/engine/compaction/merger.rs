//! Running merges: choosing one that fits on the disk, keeping others off its inputs, and committing it.

use std::collections::HashSet;
use std::sync::Arc;

use super::merge::{merge_expiring, merge_persistent, rewrite_persistent};
use super::output::Output;
use super::policy::{self, Urgency};
use super::survey::Needed;
use crate::engine::catalog::Catalog;
use crate::engine::context::Context;
use crate::engine::manifest::ManifestEdit;
use crate::engine::sizes::MAX_FROZEN;
use crate::engine::view::Sealed;
use crate::error::{Error, ErrorKind, Result};
use crate::segment::{Layout, Segment};
use crate::sync::{Condvar, Mutex};

pub(super) struct Merger {
    context: Arc<Context>,
    catalog: Arc<Catalog>,
    running: Mutex<Running>,
    merge_ended: Condvar,
}

/// The merges that are under way.
#[derive(Default)]
struct Running {
    /// The numbers of their inputs.
    inputs: HashSet<u64>,
    /// The most that they will write.
    output_bytes: u64,
}

/// A merge that is under way. Its inputs are taken, and room is set aside for its output, until it is dropped.
struct Merge<'m> {
    merger: &'m Merger,
    /// Newest first.
    inputs: Vec<Arc<Segment>>,
    /// Other segments that may replace some of the inputs' records, newest first.
    newer: Vec<Arc<Segment>>,
    /// Whether the persistent space has a segment older than the inputs.
    has_older: bool,
    output_bytes: u64,
}

impl Merger {
    pub fn new(context: &Arc<Context>, catalog: &Arc<Catalog>) -> Self {
        let (context, catalog) = (Arc::clone(context), Arc::clone(catalog));
        Self { context, catalog, running: Mutex::default(), merge_ended: Condvar::default() }
    }

    /// Does one merge, and says whether there was one to do.
    pub fn merge_next(&self, urgency: Urgency) -> Result<bool> {
        self.context.check_writable()?;
        let Some(merge) = self.context.latch.watch(self.choose(urgency))? else { return Ok(false) };
        let check_cancelled = || self.check_cancelled(urgency);
        self.run(&merge, urgency, |inputs, output| {
            Ok(Some(match inputs[0].info.layout {
                Layout::Persistent => merge_persistent(inputs, merge.has_older, output, check_cancelled)?,
                Layout::Ordered | Layout::Scattered => merge_expiring(inputs, &merge.newer, output, check_cancelled)?,
            }))
        })
    }

    fn choose(&self, urgency: Urgency) -> Result<Option<Merge<'_>>> {
        let mut running = self.running.lock();
        let sealed = self.catalog.sealed();
        let candidates = policy::candidates(&sealed.manifest, &running.inputs, urgency);
        if candidates.is_empty() {
            return Ok(None);
        }
        // A merge is never worth filling the disk for.
        let on_disk = self.context.folder.available_bytes()?.saturating_sub(running.output_bytes);
        let in_budget = self.catalog.budget.left_bytes();
        // Only a merge frees overwritten state, so a budget that state has used up must not stop it.
        let room = |layout| if layout == Layout::Persistent { on_disk / 2 } else { on_disk.min(in_budget) / 2 };
        let Some(chosen) = candidates.iter().find(|inputs| policy::bytes(inputs) <= room(inputs[0].layout)) else {
            return Ok(None);
        };
        let inputs: Vec<_> = sealed.segments().filter(|it| chosen.contains(&&it.info)).cloned().collect();
        let (newer, has_older) = (span_of(&inputs, &sealed), sealed.manifest.persistent.first() != Some(chosen[0]));
        Ok(Some(self.begin(&mut running, inputs, newer, has_older, policy::bytes(chosen))))
    }

    /// Rewrites one persistent segment with only the records that it still needs, unless a merge has taken it.
    pub fn rewrite(&self, number: u64, needed: Needed, urgency: Urgency) -> Result<()> {
        let mut running = self.running.lock();
        let mut newer = self.catalog.sealed().persistent.clone();
        let is_free = !running.inputs.contains(&number);
        let Some(place) = newer.iter().position(|it| it.info.number == number).filter(|_| is_free) else {
            return Ok(());
        };
        let (input, has_older) = (Arc::clone(&newer[place]), place + 1 < newer.len());
        newer.truncate(place);
        let kept = needed.kept_by_rewrite(has_older);
        let merge = self.begin(&mut running, vec![input], newer, has_older, kept.file_bytes());
        drop(running);

        let check_cancelled = || self.check_cancelled(urgency);
        let rewrite = |inputs: &[Arc<Segment>], output: &Output<'_>| match kept.records {
            0 => Ok(None),
            most => rewrite_persistent(&inputs[0], &merge.newer, has_older, most as usize, output, check_cancelled)
                .map(Some),
        };
        self.run(&merge, urgency, rewrite).map(drop)
    }

    fn begin(
        &self,
        running: &mut Running,
        inputs: Vec<Arc<Segment>>,
        newer: Vec<Arc<Segment>>,
        has_older: bool,
        output_bytes: u64,
    ) -> Merge<'_> {
        running.inputs.extend(inputs.iter().map(|input| input.info.number));
        running.output_bytes += output_bytes;
        self.catalog.set_merge_bytes(running.output_bytes);
        Merge { merger: self, inputs, newer, has_older, output_bytes }
    }

    /// Has `write` make the segment that replaces the inputs, and commits it. Returns false if it was cancelled.
    fn run(
        &self,
        merge: &Merge<'_>,
        urgency: Urgency,
        write: impl FnOnce(&[Arc<Segment>], &Output<'_>) -> Result<Option<Arc<Segment>>>,
    ) -> Result<bool> {
        let Context { folder, placement, latch, .. } = &*self.context;
        let new_file_number = || self.catalog.new_file_number();
        // The inputs are opened anew, so that every page is checked as it is copied. Otherwise a page that
        // has rotted since a lookup checked it would get a fresh checksum.
        let reopen = |input: &Arc<Segment>| Segment::open(folder, input.info.clone(), *placement).map(Arc::new);
        let written = Output::with(folder, *placement, &new_file_number, |output| {
            write(&merge.inputs.iter().map(reopen).collect::<Result<Vec<_>>>()?, output)
        });
        if written.is_err() && self.check_cancelled(urgency).is_err() {
            return Ok(false);
        }
        let merged = latch.watch(written)?;
        let inputs = merge.inputs.iter().map(|input| input.info.number).collect();
        let edit = ManifestEdit::Merge { inputs, output: merged.as_ref().map(|segment| segment.info.clone()) };
        self.catalog.apply_with(edit, merged.into_iter().collect()).map(|()| true)
    }

    #[inline]
    pub fn check_cancelled(&self, urgency: Urgency) -> Result<()> {
        match urgency == Urgency::Routine && self.context.is_closing() {
            true => Err(Error::new(ErrorKind::Failed, "the store is closing")),
            false => Ok(()),
        }
    }

    /// The free room on the disk, less what running merges may write and what the log may grow by meanwhile.
    pub fn room_bytes(&self) -> Result<u64> {
        let output_bytes = self.running.lock().output_bytes;
        Ok(self.free_bytes_after_log_growth()?.saturating_sub(output_bytes))
    }

    pub fn free_bytes_after_log_growth(&self) -> Result<u64> {
        let most_log_bytes = (MAX_FROZEN as u64 + 1) * self.context.sizes.max_table_log_bytes();
        let log_growth_bytes = most_log_bytes.saturating_sub(self.catalog.sealed().manifest.log_bytes());
        Ok(self.context.folder.available_bytes()?.saturating_sub(log_growth_bytes))
    }

    /// Waits for as long as merges are running and `must_wait` says so, given the most that they will write.
    /// Says whether it waited.
    pub fn wait_while(&self, must_wait: impl Fn(u64) -> Result<bool>) -> Result<bool> {
        let (mut running, mut has_waited) = (self.running.lock(), false);
        while !running.inputs.is_empty() && must_wait(running.output_bytes)? {
            self.merge_ended.wait(&mut running);
            has_waited = true;
        }
        Ok(has_waited)
    }
}

/// The expiring segments from the newest input to the oldest, of either layout. A merge keeps no others mapped,
/// so that those which expire meanwhile can leave the disk.
fn span_of(inputs: &[Arc<Segment>], sealed: &Sealed) -> Vec<Arc<Segment>> {
    let all = &sealed.expiring.segments;
    let is_input = |segment: &Arc<Segment>| inputs.iter().any(|input| Arc::ptr_eq(input, segment));
    let ends = all.iter().position(is_input).zip(all.iter().rposition(is_input));
    ends.map_or_else(Vec::new, |(newest, oldest)| all[newest..=oldest].to_vec())
}

impl Drop for Merge<'_> {
    fn drop(&mut self) {
        let mut running = self.merger.running.lock();
        // The segments are let go of here, so that whoever waits for their room can unlink them.
        self.inputs.drain(..).for_each(|input| _ = running.inputs.remove(&input.info.number));
        self.newer.clear();
        running.output_bytes -= self.output_bytes;
        self.merger.catalog.set_merge_bytes(running.output_bytes);
        self.merger.merge_ended.notify_all();
    }
}
