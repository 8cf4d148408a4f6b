//! The files that one manifest lists, held so that a running writer cannot take them away.

use std::sync::Arc;

use crate::disk::Folder;
use crate::engine::manifest::Manifest;
use crate::engine::manifest::layout;
use crate::engine::read_beside_writer;
use crate::error::{Error, ErrorKind, Result};
use crate::log::{self, LogInfo, Lsn, MarkFile, Salvage};
use crate::segment::{Layout, Segment, SegmentInfo};

pub(super) struct Snapshot {
    pub manifest: Manifest,
    /// In the order of [`Manifest::segments`]. Their pages have not been checked.
    pub segments: Vec<Result<Arc<Segment>>>,
    logs: Vec<(LogInfo, Result<Vec<u8>>)>,
    /// What the mark file says.
    marked: Lsn,
}

impl Snapshot {
    /// For a store that no one is writing to.
    pub fn of(folder: &Folder, manifest: Manifest) -> Result<Self> {
        let marked = MarkFile::read(folder, &manifest.logs, manifest.placement())?;
        let open = |info| Segment::open(folder, Clone::clone(info), manifest.placement()).map(Arc::new);
        let logs = manifest.logs.iter().map(|info| (*info, folder.read(&info.name()))).collect();
        Ok(Self { segments: manifest.segments().map(open).collect(), logs, marked, manifest })
    }

    /// Any damage in the result is real, and not the trace of a writer. Fails if the manifest does.
    pub fn beside_writer(folder: &Folder) -> Result<Self> {
        let mut damaged = None;
        let sound = read_beside_writer(folder, |manifest| {
            let snapshot = Self::of(folder, manifest)?;
            let Some(error) = snapshot.first_error(folder) else { return Ok(snapshot) };
            damaged = Some((error.to_string(), snapshot));
            Err(error)
        });
        sound.or_else(|error| damaged.filter(|(first, _)| *first == error.to_string()).map(|it| it.1).ok_or(error))
    }

    pub fn logs(&self, folder: &Folder) -> Vec<Salvage<'_>> {
        log::salvage(folder, &self.logs, self.marked, self.manifest.placement())
    }

    fn first_error(&self, folder: &Folder) -> Option<Error> {
        let of_segment = self.segments.iter().find_map(|segment| segment.as_ref().err().cloned());
        of_segment.or_else(|| self.logs(folder).into_iter().find_map(|log| log.damage))
    }
}

/// Fails unless there is a store whose segments can be read, so that no bad sector is met in a mapping.
pub(super) fn require_readable_store(folder: &Folder) -> Result<()> {
    layout::require_store(folder)?;
    let entries = folder.list()?;
    let mut segments =
        entries.iter().filter(|(name, _)| name.ends_with(SegmentInfo::SUFFIX) && layout::is_data_file(name));
    segments.try_for_each(|(name, _)| folder.read_through(name))
}

/// Checks every page and reads every record. Returns the file's bytes.
pub(super) fn check_segment(segment: &Result<Arc<Segment>>) -> Result<&[u8]> {
    let segment = segment.as_ref().map_err(Error::clone)?;
    let file = segment.checked_file()?;
    match segment.info.layout {
        Layout::Persistent => segment.persistent_records(&[])?.try_for_each(|record| record.map(drop))?,
        Layout::Ordered | Layout::Scattered => segment.expiring_records().try_for_each(|record| record.map(drop))?,
    }
    Ok(file)
}

/// What is wrong with the copy of a sound manifest.
pub(super) fn check_manifest_copy(folder: &Folder, manifest: &Manifest) -> Result<()> {
    // A store that died while it was being created has no copy yet, and nothing to lose.
    let is_newborn = manifest.next_file_number == 1;
    if is_newborn { Ok(()) } else { layout::read_manifest_copy(folder).map(drop) }
}

/// Passes on an error that is no proof of damage, such as a newer format or a denied read.
pub(super) fn as_damage(error: Error) -> Result<Error> {
    if error.kind() == ErrorKind::Damaged { Ok(error) } else { Err(error) }
}
