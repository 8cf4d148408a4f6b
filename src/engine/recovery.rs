//! Reading in all that one manifest lists: mapping its segments and replaying its log.

use std::sync::Arc;

use super::context::Settings;
use super::manifest::{MAX_TIME_MS, Manifest, ManifestEdit, RetiredLogs, SealedTables, expiry, layout};
use super::view::{Frozen, Sealed, View};
use crate::disk::Folder;
use crate::error::{Error, ErrorKind, Result};
use crate::log::{self, Frame, LogInfo, Period};
use crate::retention::Timeline;
use crate::segment::Segment;
use crate::table::{self, Tables};

/// A reader that a running writer keeps overtaking gives up after this many tries.
const READ_ATTEMPTS: usize = 100;

pub(super) struct Recovered {
    sealed: Sealed,
    /// Oldest first.
    replayed: Vec<Replayed>,
}

/// One set of tables, as it was before the crash. Each belongs to its own bucket.
struct Replayed {
    tables: Tables,
    period: Option<Period>,
    first_log: u32,
}

impl Recovered {
    pub fn read(folder: &Folder, manifest: Manifest) -> Result<Self> {
        let placement = manifest.placement();
        let start = |log: &LogInfo, period| Replayed { tables: Tables::new(placement), period, first_log: log.ordinal };
        let mut replayed: Vec<_> = manifest.logs.first().map(|log| start(log, None)).into_iter().collect();
        log::replay(folder, &manifest.logs, placement, |log, frame| {
            let last = replayed.last_mut()?;
            match frame {
                Frame::Commit(commit) => table::apply(commit, placement, &mut last.tables)?,
                Frame::Period(period) if period.start_ms.get() > MAX_TIME_MS => return None,
                Frame::Period(period) if last.period.is_none() || last.first_log == log.ordinal => {
                    last.period = Some(*period)
                }
                Frame::Period(period) if last.period != Some(*period) => replayed.push(start(log, Some(*period))),
                _ => {}
            }
            Some(())
        })?;
        let open = |info| Segment::open(folder, Clone::clone(info), placement).map(Arc::new);
        let segments = manifest.segments().map(open).collect::<Result<Vec<_>>>()?;
        Ok(Self { sealed: Sealed::new(manifest, segments), replayed })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.sealed.manifest
    }

    /// Restarts store time, and makes the view in which the replayed tables are frozen. The next manifest that
    /// is written records what this concludes.
    pub fn resume(self, settings: &Settings) -> (Timeline, View) {
        let mut manifest = self.sealed.manifest.clone();
        let retention = settings.retention.unwrap_or(manifest.retention());
        manifest.retention_ms = retention.as_ms();
        let period_starts = self.replayed.iter().filter_map(|it| it.period).map(|period| period.start_ms.get());
        expiry::reopen(&mut manifest, settings.clock.wall_ms(), period_starts.max().unwrap_or(0));
        let time = Timeline::starting_at(manifest.written_at.store_ms, settings.clock.clone(), retention);
        let sealed = Arc::new(Sealed::new(manifest, self.sealed.segments().cloned()));

        let (now_ms, mut last_log) = (time.now_ms(), u32::MAX);
        let freeze = |Replayed { tables, period, first_log }| {
            let (start_ms, end_ms) = period.map_or((0, 0), |it: Period| (it.start_ms.get(), it.end_ms.get()));
            let last_log = std::mem::replace(&mut last_log, u32::saturating_sub(first_log, 1));
            Arc::new(Frozen::new(tables, start_ms..=end_ms.min(now_ms), end_ms, last_log))
        };
        let view = View { frozen: self.replayed.into_iter().rev().map(freeze).collect(), sealed };
        (time, view)
    }
}

/// The view as a writer's expiry would leave it, for a reader that may change nothing on disk.
pub(super) fn without_expired(View { mut frozen, sealed }: View, time: &Timeline) -> View {
    let mut manifest = sealed.manifest.clone();
    ManifestEdit::Expire { buckets: usize::MAX, delete_now: usize::MAX }.apply_to(&mut manifest);
    for replayed in frozen.iter_mut().rev() {
        let bucket = replayed.empty_bucket(manifest.recovered_logs, time);
        if !manifest.buckets.is_empty() || !time.has_expired(bucket.age.from_ms) {
            break;
        }
        let expired = SealedTables { bucket, is_expired: true, replaced_keys: Vec::new(), persistent: None };
        ManifestEdit::Seal(expired, RetiredLogs { through_ordinal: 0, recycled: Vec::new() }).apply_to(&mut manifest);
        let tables = Tables { persistent: replayed.tables.persistent.clone(), ..Tables::new(manifest.placement()) };
        *replayed = Arc::new(Frozen::new(tables, replayed.recorded_ms.clone(), replayed.bucket_end_ms, 0));
    }
    View { frozen, sealed: Arc::new(Sealed::new(manifest, sealed.segments().cloned())) }
}

/// Runs `read` on the files of one manifest while a writer may be changing them.
///
/// A writer removes and recycles files, and may be caught in the middle of a frame. So a result
/// stands only if its logs are still listed as they were, and an error only if it comes twice from
/// the same manifest.
pub(crate) fn read_beside_writer<T>(folder: &Folder, mut read: impl FnMut(Manifest) -> Result<T>) -> Result<T> {
    layout::require_store(folder)?;
    let (mut manifest, mut last_error) = (layout::read_manifest(folder)?, None);
    for _ in 0..READ_ATTEMPTS {
        let result = read(manifest.clone());
        let before = std::mem::replace(&mut manifest, layout::read_manifest(folder)?);
        let error = result.as_ref().err().map(Error::to_string).filter(|_| before == manifest);
        match result {
            Ok(value) if manifest.logs.starts_with(&before.logs) => return Ok(value),
            Err(damage) if error.is_some() && error == last_error => return Err(damage),
            _ => last_error = error,
        }
    }
    Err(Error::at(ErrorKind::InUse, folder.root(), "the store changes faster than it can be read; try again"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::{Key, ManualClock, Pool, Store};

    #[test]
    fn unsealed_tables_of_two_buckets_expire_apart() {
        let (dir, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
        let builder = Store::builder().clock(&clock).pool(&Pool::without_threads(1 << 20));
        let (writer, keys) = (builder.open(&dir).unwrap(), ["old", "young"].map(|name| Key::new(name).unwrap()));
        for key in keys {
            writer.insert_batch(&[key]).unwrap();
            clock.advance(Duration::from_secs(5 * 86_400));
        }
        let reader = builder.read_only(true).open(&dir).unwrap();
        assert_eq!(keys.map(|key| reader.contains(key).unwrap()), [false, true]);
    }
}
