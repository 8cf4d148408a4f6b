//! Merging segments. The output takes the place of the newest input.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Engine;
use super::catalog::Garbage;
use super::manifest::{Bucket, Manifest};
use super::merge_policy::{self, Urgency};
use super::newest_wins::NewestWins;
use super::pool::Lane;
use super::view::{Sealed, View};
use crate::error::{Error, ErrorKind, Result};
use crate::key::time_of;
use crate::segment::{KeptWriter, Layout, Segment, SegmentInfo, TimedWriter};
use crate::sync::Ordering;

struct Merge {
    /// Newest first.
    inputs: Vec<Arc<Segment>>,
    /// For each input, the newer segments of the other layout that its records move past. A record
    /// whose key is in one of those is out of date, and must not come to outrank it.
    passed: Vec<Option<View>>,
    drops_tombstones: bool,
    urgency: Urgency,
}

impl Engine {
    /// Does one merge, and says whether there was one to do.
    pub fn merge_next(&self, urgency: Urgency) -> Result<bool> {
        self.check_writable()?;
        let Some(merge) = self.latch.watch(self.plan_merge(urgency))? else { return Ok(false) };
        let result = self.write_merged(&merge).and_then(|output| self.commit_merge(&merge, output));
        let merging = &mut self.catalog.lock().merging;
        merge.inputs.iter().for_each(|input| _ = merging.remove(&input.info.number));
        self.update_budget(&self.view().sealed.manifest, merging);
        match result {
            Err(_) if self.is_cancelled(&merge) => Ok(false),
            result => self.latch.watch(result).map(|()| true),
        }
    }

    fn plan_merge(&self, urgency: Urgency) -> Result<Option<Merge>> {
        let merging = &mut self.catalog.lock().merging;
        let sealed = Arc::clone(&self.view().sealed);
        let candidates = merge_policy::candidates(&sealed.manifest, merging, urgency);
        if candidates.is_empty() {
            return Ok(None);
        }
        // A merge is never worth filling the disk for.
        let (on_disk, in_budget) = (self.folder.available_bytes()?, self.budget_left_bytes(&sealed.manifest, merging));
        // Only a merge frees overwritten state, so a budget that state has used up must not stop it.
        let room = |layout| if layout == Layout::Kept { on_disk / 2 } else { on_disk.min(in_budget) / 2 };
        let Some(chosen) = candidates.iter().find(|inputs| merge_policy::bytes(inputs) <= room(inputs[0].layout))
        else {
            return Ok(None);
        };
        merging.extend(chosen.iter().map(|info| info.number));
        self.update_budget(&sealed.manifest, merging);
        let inputs: Vec<_> = sealed.segments().filter(|it| chosen.contains(&&it.info)).cloned().collect();
        let drops_tombstones = sealed.manifest.kept.first() == Some(chosen[0]);
        Ok(Some(Merge { passed: passed_segments(&sealed, &inputs), inputs, drops_tombstones, urgency }))
    }

    fn write_merged(&self, merge: &Merge) -> Result<Arc<Segment>> {
        let infos = merge.inputs.iter().map(|input| &input.info);
        let recorded = infos.clone().map(|info| (*info.recorded_ms.start(), *info.recorded_ms.end()));
        let (from, to) = recorded.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).expect("there are inputs");
        let max_records = infos.map(|info| info.records as usize).sum();
        let layout = merge.inputs[0].info.layout;
        self.write_segment(SegmentInfo::new(layout, from..=to), |file, info| {
            if layout == Layout::Kept {
                let mut writer = KeptWriter::new(file, info, self.placement, max_records);
                let inputs = merge.inputs.iter().map(|input| input.kept_records(&[])).collect::<Result<_>>()?;
                let mut records = NewestWins::new(inputs)?;
                while let Some((key, value, _)) = records.next()? {
                    self.check_cancelled(merge)?;
                    if value.is_some() || !merge.drops_tombstones {
                        writer.add(key, value)?;
                    }
                }
                return writer.finish();
            }
            let mut writer = TimedWriter::new(file, info, self.placement, max_records);
            let mut records = NewestWins::new(merge.inputs.iter().map(|input| input.timed_records()).collect())?;
            while let Some((sort_key, value, input)) = records.next()? {
                self.check_cancelled(merge)?;
                if !merge.is_outranked(sort_key, input)? {
                    writer.add(sort_key, value)?;
                }
            }
            writer.finish()
        })
    }

    fn commit_merge(&self, merge: &Merge, output: Arc<Segment>) -> Result<()> {
        let catalog = &mut self.catalog.lock();
        self.check_writable()?;
        let mut manifest = self.manifest();
        let newest = &merge.inputs[0].info;
        let lists = manifest.buckets.iter_mut().map(|bucket| &mut bucket.segments).chain([&mut manifest.kept]);
        let Some(list) = { lists }.find(|list| list.contains(newest)) else {
            // The bucket expired meanwhile.
            self.garbage.lock().push(Garbage::Segment(output));
            self.settings.bell.ring(Lane::Tend);
            return Ok(());
        };
        list.iter_mut().filter(|info| *info == newest).for_each(|info| *info = output.info.clone());
        list.retain(|info| merge.inputs.iter().all(|input| input.info.number != info.number));
        self.commit_manifest(catalog, manifest, vec![output], |_| {})
    }

    #[inline]
    fn is_cancelled(&self, merge: &Merge) -> bool {
        merge.urgency == Urgency::Routine && self.closing.load(Ordering::Relaxed)
    }

    #[inline]
    fn check_cancelled(&self, merge: &Merge) -> Result<()> {
        if self.is_cancelled(merge) { Err(Error::new(ErrorKind::Failed, "the store is closing")) } else { Ok(()) }
    }
}

impl Merge {
    #[inline]
    fn is_outranked(&self, sort_key: u128, input: usize) -> Result<bool> {
        let Some(passed) = self.passed.get(input).and_then(Option::as_ref) else { return Ok(false) };
        let id = self.inputs[input].info.layout.id_of(sort_key, passed.placement());
        Ok(time_of(id).is_some() && passed.find(id)?.is_some())
    }
}

/// For each input, a view of the segments that its records pass on their way to the newest's place.
fn passed_segments(sealed: &Sealed, inputs: &[Arc<Segment>]) -> Vec<Option<View>> {
    let view_for = |input: &Arc<Segment>| {
        let from_newest = sealed.timed.iter().skip_while(|it| !Arc::ptr_eq(it, &inputs[0]));
        let between = from_newest.take_while(|it| !Arc::ptr_eq(it, input));
        // Only UUIDv7s occur in both layouts.
        let (layout, times) = (input.info.layout, &input.info.key_times_ms);
        let overlaps = |other: &RangeInclusive<u64>| times.start().max(other.start()) <= times.end().min(other.end());
        let passed: Vec<_> =
            between.filter(|it| it.info.layout != layout && overlaps(&it.info.key_times_ms)).cloned().collect();
        (!passed.is_empty()).then(|| {
            let bucket = Bucket { segments: passed.iter().map(|it| it.info.clone()).collect(), ..Bucket::default() };
            let manifest = Manifest { seed: sealed.manifest.seed, buckets: vec![bucket], ..Manifest::default() };
            View::of(Arc::new(Sealed::new(manifest, passed)))
        })
    };
    inputs.iter().map(view_for).collect()
}
