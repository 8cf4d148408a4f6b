//! Putting a damaged store back in service.
//!
//! New files are written beside the old ones, the damaged files and the report are copied to a
//! subfolder, and one manifest then commits it all. A crash before that leaves the store as it was.

use std::ops::RangeInclusive;
use std::path::Path;

use super::mend::Mended;
use super::report::{Repair, RepairedFile};
use super::snapshot::{Snapshot, as_damage, check_manifest_copy, check_segment, require_readable_store};
use super::suspects;
use crate::clock::{Clock, system_time};
use crate::commit::{Change, Commit};
use crate::disk::Folder;
use crate::engine::layout;
use crate::engine::manifest::{FOREVER, Manifest};
use crate::error::{Error, ErrorKind, Result};
use crate::key::{EARLIEST_PLAUSIBLE_MS, Id, Key, time_of};
use crate::log::{self, Frame, Period, Salvage};
use crate::segment::{Layout, SegmentInfo};

const REPORT: &str = "report.txt";
/// A key that was saved from the log vouches for a producer's clock that runs this far ahead.
const MAX_CLOCK_LEAD_MS: u64 = 3_600_000;

/// Makes the damaged store in `dir` usable again, and says what was lost.
///
/// Every readable block and commit is kept, and the damaged files go to a subfolder. UUIDv7s from a
/// lost range answer `Expired`, keys that may have been handled in a lost record are poisoned, and
/// state that may be out of date cannot be read until
/// [`Store::accept_stale_state`](crate::Store::accept_stale_state). Lost keys that carry no time are
/// `New` again. A sound store is left untouched, and after a crash the repair can be run again.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # drop(firstseen::Store::open(&dir)?);
/// std::fs::remove_file(dir.path().join("firstseen.manifest"))?;
/// let repair = firstseen::repair(&dir)?;
/// assert!(repair.lost_nothing(), "{repair}");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// - [`ErrorKind::InUse`] if the store is open for writing.
/// - [`ErrorKind::Damaged`] if the manifest and its copy are both lost.
/// - [`ErrorKind::NotFound`], [`ErrorKind::NotAStore`], [`ErrorKind::NewerFormat`] or
///   [`ErrorKind::Io`]. It needs room for about twice the damaged files.
pub fn repair(dir: impl AsRef<Path>) -> Result<Repair> {
    let folder = Folder::at(dir.as_ref())?;
    repair_folder(&folder, |name| Folder::at(&folder.path(name)), Clock::System.wall_ms())
}

pub(crate) fn repair_folder(
    folder: &Folder,
    subfolder: impl FnOnce(&str) -> Result<Folder>,
    now_ms: u64,
) -> Result<Repair> {
    require_readable_store(folder)?;
    let _lock = folder.lock(layout::LOCK)?;
    let (manifest, manifest_damage) = either_manifest(folder)?;
    let snapshot = Snapshot::of(folder, manifest.clone());
    let logs = snapshot.logs(folder);
    let files = manifest_damage.into_iter().map(|damage| RepairedFile::without_loss(damage, 0)).collect();

    let mut work = Work { folder, next: manifest, files };
    let aside_name = format!("damaged-{:010}", work.new_file_number());
    let segments = work.mend_segments(&snapshot)?;
    work.note_log_damage(&logs, now_ms)?;
    if work.files.is_empty() {
        return Ok(Repair { state_is_stale: work.next.kept_is_stale, ..Repair::default() });
    }
    let suspects = suspects::find(&work.next, &segments, &logs)?;
    work.rewrite_logs(&logs, suspects.iter().map(|suspect| &*suspect.change))?;

    let aside = subfolder(&aside_name)?;
    let repair = Repair {
        files: work.files,
        set_aside_in: Some(aside.root().to_owned()),
        poisoned: suspects.iter().map(|suspect| Key::from_id(suspect.id)).collect(),
        state_is_stale: work.next.kept_is_stale,
    };
    set_aside(folder, &aside, &repair)?;
    layout::write_manifest(folder, &work.next.encode(), true)?;
    layout::remove_orphans(folder, &work.next)?;
    Ok(repair)
}

/// The manifest or else its copy, and what is wrong with the other.
fn either_manifest(folder: &Folder) -> Result<(Manifest, Option<Error>)> {
    let damage = match layout::read_manifest(folder) {
        Ok(manifest) => {
            let damage = check_manifest_copy(folder, &manifest).err().map(as_damage).transpose()?;
            return Ok((manifest, damage));
        }
        Err(error) => as_damage(error)?,
    };
    let copy = layout::read_manifest_copy(folder).or_else(|error| {
        as_damage(error)?;
        Err(Error::damaged(&folder.path(layout::MANIFEST), "so is its copy, and only a backup can restore the store"))
    });
    Ok((copy?, Some(damage)))
}

fn set_aside(folder: &Folder, aside: &Folder, repair: &Repair) -> Result<()> {
    aside.create_root()?;
    for name in repair.files.iter().filter_map(|file| file.damage.path()?.file_name()?.to_str()) {
        match folder.map(name) {
            Err(missing) if missing.kind() == ErrorKind::Damaged => {}
            file => aside.write(name, &file?)?,
        }
    }
    aside.write(REPORT, format!("{repair}\n").as_bytes())?;
    aside.sync()
}

/// The manifest that a repair will commit, and its findings so far.
struct Work<'a> {
    folder: &'a Folder,
    next: Manifest,
    files: Vec<RepairedFile>,
}

impl Work<'_> {
    fn new_file_number(&mut self) -> u64 {
        self.next.next_file_number += 1;
        self.next.next_file_number - 1
    }

    /// Returns every segment, in the order of the manifest.
    fn mend_segments(&mut self, snapshot: &Snapshot) -> Result<Vec<Mended>> {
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
            None => (&mut self.next.kept, 0..=0),
        };
        let place = list.iter().position(|listed| listed == info).expect("the manifest lists it");
        list.splice(place..=place, mended.after.iter().map(|after| after.info.clone()));

        file.lost_state = info.layout == Layout::Kept && lost_records > 0;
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
    fn note_log_damage(&mut self, logs: &[Salvage<'_>], now_ms: u64) -> Result<()> {
        let now_ms = now_ms.max(self.next.wall_time_ms);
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
        self.next.kept_is_stale |= file.lost_state;
        self.files.push(file);
    }

    /// Writes the frames that are left, and then the changes, as a chain for the next opener to seal.
    fn rewrite_logs<'a>(&mut self, logs: &[Salvage<'a>], changes: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let commits =
            |log: &Salvage<'a>| log.frames.iter().copied().filter(|it| matches!(it, Frame::Commit(_))).collect();
        let mut files: Vec<Vec<_>> = logs.iter().map(commits).collect();
        files.push(changes.map(|change| Frame::Commit(Commit::Changes(change))).collect());
        files.retain(|frames| !frames.is_empty());

        // Periods may be lost too. One with no end makes the records age from the next opening.
        let frames = logs.iter().flat_map(|log| &log.frames);
        let starts = frames.filter_map(|it| if let Frame::Period(it) = it { Some(it.start_ms.get()) } else { None });
        let start_ms = starts.max().unwrap_or(self.next.store_time_ms);
        let period = Period { start_ms: start_ms.into(), end_ms: FOREVER.into() };
        files.iter_mut().for_each(|frames| frames.insert(0, Frame::Period(&period)));

        self.next.logs = log::write_chain(self.folder, &files, self.next.next_file_number, self.next.placement())?;
        self.next.next_file_number += self.next.logs.len() as u64;
        Ok(())
    }
}

/// Passes on each record's key, or `None` for one of the kept space.
fn for_each_record(frames: &[Frame<'_>], mut visit: impl FnMut(Option<Id>)) {
    for frame in frames {
        match *frame {
            Frame::Commit(Commit::Keys(ids)) => ids.iter().for_each(|id| visit(Some(id.get()))),
            Frame::Commit(Commit::Changes(changes)) => {
                Change::decode_each(changes, |it| {
                    visit(if let Change::Timed { id, .. } = it { Some(id) } else { None })
                });
            }
            _ => {}
        }
    }
}
