//! The files and the manifest that a repair will commit, and what is lost with each damaged file.

use std::ops::RangeInclusive;

use super::mend::Mended;
use super::report::RepairedFile;
use super::snapshot::{Snapshot, as_damage, check_segment};
use crate::clock::system_time;
use crate::commit::{Change, Commit};
use crate::disk::Folder;
use crate::engine::manifest::Manifest;
use crate::error::{Error, Result};
use crate::key::{EARLIEST_PLAUSIBLE_MS, Id, time_of};
use crate::log::{self, Frame, Period, Salvage};
use crate::retention::NEVER_MS;
use crate::segment::{Layout, SegmentInfo};

/// A key that was saved from the log vouches for a producer's clock that runs this far ahead.
const MAX_CLOCK_LEAD_MS: u64 = 3_600_000;

/// The manifest that a repair will commit, and its findings so far.
pub(super) struct Draft<'a> {
    pub folder: &'a Folder,
    pub next: Manifest,
    pub files: Vec<RepairedFile>,
}

impl Draft<'_> {
    pub fn new_file_number(&mut self) -> u64 {
        self.next.next_file_number += 1;
        self.next.next_file_number - 1
    }

    /// Returns every segment, in the order of the manifest.
    pub fn mend_segments(&mut self, snapshot: &Snapshot) -> Result<Vec<Mended>> {
        let mut all = Vec::new();
        for (info, segment) in snapshot.manifest.segments().zip(&snapshot.segments) {
            all.push(match check_segment(segment).and(segment.clone()) {
                Ok(segment) => Mended::sound(&segment),
                Err(error) => self.mend_segment(info, as_damage(error)?)?,
            });
        }
        self.next.buckets.retain(|bucket| !bucket.segments.is_empty());
        Ok(all)
    }

    fn mend_segment(&mut self, info: &SegmentInfo, damage: Error) -> Result<Mended> {
        let mended = Mended::write(self.folder, info, self.new_file_number(), self.next.placement())?;
        let lost_records = info.records - mended.saved_records();
        let mut file = RepairedFile::without_loss(damage, mended.saved_records());
        file.lost_records = Some(lost_records);

        let (list, plausible_ms) = match self.next.buckets.iter_mut().find(|it| it.segments.contains(info)) {
            Some(bucket) => {
                bucket.keys = bucket.keys.saturating_sub(mended.lost_keys());
                (&mut bucket.segments, EARLIEST_PLAUSIBLE_MS..=bucket.newest_key_ms)
            }
            None => (&mut self.next.persistent, 0..=0),
        };
        let place = list.iter().position(|listed| listed == info).expect("the manifest lists it");
        list.splice(place..=place, mended.after.iter().map(|after| after.info.clone()));

        file.lost_state = info.layout == Layout::Persistent && lost_records > 0;
        file.lost_other_keys = info.has_keys_without_time && lost_records > 0;
        let mut lost_ms = mended.lost_times_ms();
        for times in &mut lost_ms {
            // A few wild clocks must not make every later key expired.
            let plausible = *times.start().max(plausible_ms.start())..=*times.end().min(plausible_ms.end());
            file.lost_other_keys |= plausible != *times;
            *times = plausible;
        }
        self.note(file, lost_ms);
        Ok(mended)
    }

    /// A lost commit may have held anything: state, and keys of any age up to the present.
    pub fn note_log_damage(&mut self, logs: &[Salvage<'_>], now_ms: u64) -> Result<()> {
        let now_ms = now_ms.max(self.next.written_at.wall_ms);
        let mut newest_ms = now_ms;
        let mut count_records = |log: &Salvage<'_>| {
            let mut count = 0;
            for_each_record(&log.frames, |id| {
                let key_ms = id.and_then(time_of).filter(|&key_ms| key_ms <= now_ms + MAX_CLOCK_LEAD_MS);
                newest_ms = newest_ms.max(key_ms.unwrap_or(0));
                count += 1;
            });
            count
        };
        let counts: Vec<_> = logs.iter().map(&mut count_records).collect();
        for (log, saved_records) in logs.iter().zip(counts) {
            let Some(damage) = log.damage.clone() else { continue };
            let file = RepairedFile::without_loss(as_damage(damage)?, saved_records);
            match log.last_gap {
                None => self.note(file, Vec::new()),
                Some(_) => {
                    let file = RepairedFile { lost_records: None, lost_other_keys: true, lost_state: true, ..file };
                    self.note(file, vec![EARLIEST_PLAUSIBLE_MS..=newest_ms]);
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, mut file: RepairedFile, mut lost_ms: Vec<RangeInclusive<u64>>) {
        lost_ms.retain(|times| !times.is_empty());
        lost_ms.dedup();
        file.lost_key_times = lost_ms.iter().map(|it| system_time(*it.start())..=system_time(*it.end())).collect();
        self.next.lost_ms.append(&mut lost_ms);
        self.next.persistent_is_stale |= file.lost_state;
        self.files.push(file);
    }

    /// Writes the frames that are left, and then the changes, as a chain for the next opener to seal.
    pub fn rewrite_logs<'a>(&mut self, logs: &[Salvage<'a>], changes: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let commits =
            |log: &Salvage<'a>| log.frames.iter().copied().filter(|it| matches!(it, Frame::Commit(_))).collect();
        let mut files: Vec<Vec<_>> = logs.iter().map(commits).collect();
        files.push(changes.map(|change| Frame::Commit(Commit::Changes(change))).collect());
        files.retain(|frames| !frames.is_empty());

        // Periods may be lost too. One with no end makes the records age from the next opening.
        let frames = logs.iter().flat_map(|log| &log.frames);
        let starts = frames.filter_map(|it| if let Frame::Period(it) = it { Some(it.start_ms.get()) } else { None });
        let start_ms = starts.max().unwrap_or(self.next.written_at.store_ms);
        let period = Period { start_ms: start_ms.into(), end_ms: NEVER_MS.into() };
        files.iter_mut().for_each(|frames| frames.insert(0, Frame::Period(&period)));

        self.next.logs = log::write_chain(self.folder, &files, self.next.next_file_number, self.next.placement())?;
        self.next.next_file_number += self.next.logs.len() as u64;
        Ok(())
    }
}

/// Passes on each record's key, or `None` for one of the persistent space.
fn for_each_record(frames: &[Frame<'_>], mut visit: impl FnMut(Option<Id>)) {
    for frame in frames {
        match *frame {
            Frame::Commit(Commit::Keys(ids)) => ids.iter().for_each(|id| visit(Some(id.get()))),
            Frame::Commit(Commit::Changes(changes)) => {
                Change::decode_each(changes, |it| {
                    visit(if let Change::Expiring { id, .. } = it { Some(id) } else { None })
                });
            }
            _ => {}
        }
    }
}
