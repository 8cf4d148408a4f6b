//! Running merges: choosing one that fits on the disk, keeping others off its inputs, and committing it.

use std::collections::HashSet;
use std::sync::Arc;

use super::merge::{merge_expiring, merge_persistent};
use super::output::Output;
use super::policy::{self, Urgency};
use crate::engine::catalog::Catalog;
use crate::engine::context::Context;
use crate::engine::manifest::ManifestEdit;
use crate::engine::view::Sealed;
use crate::error::{Error, ErrorKind, Result};
use crate::segment::{Layout, Segment};
use crate::sync::Mutex;

pub(super) struct Merger {
    context: Arc<Context>,
    catalog: Arc<Catalog>,
    /// The numbers of the segments that merges are reading.
    busy: Mutex<HashSet<u64>>,
}

/// A merge that is under way. Its inputs are busy, and its output counts against the budget, until it is dropped.
struct Merge<'m> {
    merger: &'m Merger,
    /// Newest first.
    inputs: Vec<Arc<Segment>>,
    /// The expiring segments from the newest input to the oldest, of either layout.
    span: Vec<Arc<Segment>>,
    /// Whether the persistent space has a segment older than the inputs.
    has_older: bool,
    input_bytes: u64,
}

impl Merger {
    pub fn new(context: &Arc<Context>, catalog: &Arc<Catalog>) -> Self {
        Self { context: Arc::clone(context), catalog: Arc::clone(catalog), busy: Mutex::default() }
    }

    /// Does one merge, and says whether there was one to do.
    pub fn merge_next(&self, urgency: Urgency) -> Result<bool> {
        let Context { folder, placement, latch, .. } = &*self.context;
        latch.check()?;
        let Some(merge) = latch.watch(self.choose(urgency))? else { return Ok(false) };

        let output = Output { folder, placement: *placement, new_file_number: &|| self.catalog.new_file_number() };
        let is_cancelled = || urgency == Urgency::Routine && self.context.is_closing();
        let go_on = || if is_cancelled() { Err(Error::new(ErrorKind::Failed, "the store is closing")) } else { Ok(()) };
        let merged = match merge.inputs[0].info.layout {
            Layout::Persistent => merge_persistent(&merge.inputs, merge.has_older, &output, go_on),
            Layout::Ordered | Layout::Scattered => merge_expiring(&merge.inputs, &merge.span, &output, go_on),
        };
        if merged.is_err() && is_cancelled() {
            return Ok(false);
        }
        let merged = latch.watch(merged)?;
        let inputs = merge.inputs.iter().map(|input| input.info.number).collect();
        self.catalog.apply_with(ManifestEdit::Merge { inputs, output: merged.info.clone() }, vec![merged])?;
        Ok(true)
    }

    fn choose(&self, urgency: Urgency) -> Result<Option<Merge<'_>>> {
        let mut busy = self.busy.lock();
        let sealed = self.catalog.sealed();
        let candidates = policy::candidates(&sealed.manifest, &busy, urgency);
        if candidates.is_empty() {
            return Ok(None);
        }
        // A merge is never worth filling the disk for.
        let (on_disk, in_budget) = (self.context.folder.available_bytes()?, self.catalog.budget.left_bytes());
        // Only a merge frees overwritten state, so a budget that state has used up must not stop it.
        let room = |layout| if layout == Layout::Persistent { on_disk / 2 } else { on_disk.min(in_budget) / 2 };
        let Some(chosen) = candidates.iter().find(|inputs| policy::bytes(inputs) <= room(inputs[0].layout)) else {
            return Ok(None);
        };
        let input_bytes = policy::bytes(chosen);
        busy.extend(chosen.iter().map(|info| info.number));
        self.catalog.begin_merge(input_bytes);
        let inputs: Vec<_> = sealed.segments().filter(|it| chosen.contains(&&it.info)).cloned().collect();
        let has_older = sealed.manifest.persistent.first() != Some(chosen[0]);
        Ok(Some(Merge { merger: self, span: span_of(&inputs, &sealed), inputs, has_older, input_bytes }))
    }
}

/// A merge keeps no other segments mapped, so that those which expire meanwhile can leave the disk.
fn span_of(inputs: &[Arc<Segment>], sealed: &Sealed) -> Vec<Arc<Segment>> {
    let all = &sealed.expiring.segments;
    let is_input = |segment: &Arc<Segment>| inputs.iter().any(|input| Arc::ptr_eq(input, segment));
    let ends = all.iter().position(is_input).zip(all.iter().rposition(is_input));
    ends.map_or_else(Vec::new, |(newest, oldest)| all[newest..=oldest].to_vec())
}

impl Drop for Merge<'_> {
    fn drop(&mut self) {
        let mut busy = self.merger.busy.lock();
        self.inputs.iter().for_each(|input| _ = busy.remove(&input.info.number));
        self.merger.catalog.end_merge(self.input_bytes);
    }
}
