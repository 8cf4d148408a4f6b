//! Turning the oldest frozen tables into segments, which frees their log files.

use std::sync::Arc;

use super::Engine;
use super::catalog::Garbage;
use super::manifest::{Bucket, Manifest};
use super::merge_policy::Urgency;
use super::pool::Lane;
use super::split::{Split, split};
use super::view::{Frozen, Sealed, View};
use crate::disk::OpenFile;
use crate::error::Result;
use crate::segment::{KeptWriter, Layout, Segment, SegmentInfo, TimedWriter};
use crate::table::{Stored, TimedTable};

/// How many records ahead of its use a value is prefetched.
const PREFETCH_DISTANCE: usize = 12;

impl Engine {
    /// Seals frozen tables, oldest first, until no more than `left` wait.
    pub fn seal_down_to(&self, left: usize) -> Result<()> {
        let _sealing = self.sealing.lock();
        while self.view().frozen.len() > left {
            self.check_writable()?;
            self.latch.watch(self.seal_oldest())?;
            self.settings.bell.ring(Lane::Merge);
            // Sealing waits for merging, and callers for sealing, before lookups can grow slow.
            while self.merge_next(Urgency::Overdue)? {}
        }
        Ok(())
    }

    fn seal_oldest(&self) -> Result<()> {
        let view = self.view();
        let (frozen, sealed) = (Arc::clone(view.frozen.last().expect("one waits")), Arc::clone(&view.sealed));
        drop(view);
        let aging = self.aging_of(&frozen);
        let expired = self.expires_unsealed(&aging, &sealed.manifest);
        let timed = if expired { Vec::new() } else { self.write_timed(&frozen, &sealed)? };
        let kept = self.write_kept(&frozen, &sealed)?;
        drop(sealed);
        // A store that only recycles its logs would never notice that its share of memory or disk has shrunk.
        self.update_max_log_bytes()?;

        let catalog = &mut self.catalog.lock();
        let mut manifest = self.manifest();
        if expired {
            self.raise_horizon(&mut manifest, &aging);
        } else if !timed.is_empty() {
            self.uncount_replaced(&frozen, &mut manifest)?;
            add_to_bucket(&mut manifest, aging, &timed);
        }
        manifest.kept.extend(kept.iter().map(|segment| segment.info.clone()));
        let recycled = self.retire_logs(&frozen, catalog, &mut manifest);
        let mut released = Vec::new();
        self.commit_manifest(catalog, manifest, timed.into_iter().chain(kept).collect(), |view| {
            view.frozen.pop();
            // Before they are garbage: a mark or an end frame must not go to a file that is being shrunk.
            released = self.log.release(frozen.last_log);
        })?;
        self.requeue_logs(&frozen, released, &recycled)?;
        self.garbage.lock().push(Garbage::Tables(frozen));
        self.settings.bell.ring(Lane::Tend);
        Ok(())
    }

    fn write_timed(&self, frozen: &Frozen, sealed: &Sealed) -> Result<Vec<Arc<Segment>>> {
        let (tables, routes) = (frozen.tables.timed.iter(), &sealed.routes);
        let count = tables.clone().map(|table| table.ids().len()).sum();
        // Plain keys take half the memory to sort.
        if tables.clone().all(TimedTable::all_plain) {
            let records = tables.flat_map(TimedTable::ids).map(|&id| (id, ()));
            return self.write_split(frozen, split(records, count, routes, self.placement), |()| Stored::default());
        }
        let records = tables.flat_map(TimedTable::records);
        self.write_split(frozen, split(records, count, routes, self.placement), |it| it)
    }

    fn write_split<'a, T: Copy>(
        &self,
        frozen: &Frozen,
        split: Split<T>,
        stored: impl Fn(T) -> Stored<'a>,
    ) -> Result<Vec<Arc<Segment>>> {
        let write = |(layout, records): (Layout, Vec<(u128, T)>)| {
            self.write_segment(SegmentInfo::new(layout, frozen.recorded_ms.clone()), |file, info| {
                let mut writer = TimedWriter::new(file, info, self.placement, records.len());
                for (index, &(sort_key, value)) in records.iter().enumerate() {
                    records.get(index + PREFETCH_DISTANCE).inspect(|ahead| stored(ahead.1).prefetch());
                    writer.add(sort_key, stored(value).get())?;
                }
                writer.finish()
            })
        };
        let runs = [(Layout::Ordered, split.ordered), (Layout::Scattered, split.scattered)];
        runs.into_iter().filter(|(_, records)| !records.is_empty()).map(write).collect()
    }

    fn write_kept(&self, frozen: &Frozen, sealed: &Sealed) -> Result<Option<Arc<Segment>>> {
        let table = &frozen.tables.kept;
        // With nothing older, a tombstone has nothing to hide.
        let mut records = table.scan(&[]).filter(|(_, value)| value.is_some() || !sealed.kept.is_empty()).peekable();
        if records.peek().is_none() {
            return Ok(None);
        }
        let info = SegmentInfo::new(Layout::Kept, frozen.recorded_ms.clone());
        let segment = self.write_segment(info, |file, info| {
            let mut writer = KeptWriter::new(file, info, self.placement, table.len());
            records.try_for_each(|(key, value)| writer.add(key, value))?;
            writer.finish()
        });
        segment.map(Some)
    }

    /// Numbers a new segment, has `write` fill it, and maps it.
    pub(super) fn write_segment(
        &self,
        mut info: SegmentInfo,
        write: impl FnOnce(OpenFile, SegmentInfo) -> Result<SegmentInfo>,
    ) -> Result<Arc<Segment>> {
        self.reclaim_budget()?;
        info.number = self.new_file_number();
        let info = self.folder.create_with(&info.name(), |file| write(file, info))?;
        let segment = Segment::open(&self.folder, info, self.placement)?;
        segment.warm()?;
        Ok(Arc::new(segment))
    }

    /// A key counts in the bucket of its newest record only.
    fn uncount_replaced(&self, frozen: &Frozen, manifest: &mut Manifest) -> Result<()> {
        let view = View::of(Arc::clone(&self.view().sealed));
        for table in &frozen.tables.timed {
            for hit in view.find_all(table.replaced())?.iter().flatten().filter(|hit| hit.value.is_some()) {
                let keys = &mut manifest.buckets[view.sealed.bucket_of(hit.layer)].keys;
                *keys = keys.saturating_sub(1);
            }
        }
        Ok(())
    }
}

fn add_to_bucket(manifest: &mut Manifest, mut added: Bucket, segments: &[Arc<Segment>]) {
    let infos = segments.iter().map(|segment| segment.info.clone());
    added.keys = infos.clone().map(|info| info.records - info.tombstones).sum();
    added.segments = infos.collect();
    match manifest.buckets.last_mut().filter(|bucket| bucket.end_ms == added.end_ms) {
        Some(bucket) => {
            bucket.aging_from_ms = bucket.aging_from_ms.max(added.aging_from_ms);
            bucket.newest_key_ms = bucket.newest_key_ms.max(added.newest_key_ms);
            bucket.keys += added.keys;
            bucket.segments.append(&mut added.segments);
        }
        None => manifest.buckets.push(added),
    }
}
