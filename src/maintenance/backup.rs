//! Copying a store that is in use.

use std::fmt;
use std::path::Path;

use super::snapshot::{Snapshot, check_segment, require_readable_store};
use super::verify::verify_folder;
use crate::disk::Folder;
use crate::display::count;
use crate::engine::manifest::{Manifest, layout};
use crate::error::{Error, ErrorKind, Result};
use crate::log;

/// What [`backup`] wrote. It displays as a report for people.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backup {
    /// The segment and log files of the copy.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
}

/// Copies the store in `dir`, as it is at one moment, to the new or empty folder `to`.
///
/// The copy holds all that was acknowledged before the call, and is a store like any other. It has
/// been synced and verified when this returns. A writer, in this process or another, is not held up.
///
/// ```
/// use firstseen::{Key, Store};
///
/// # let (dir, to) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// let store = Store::open(&dir)?;
/// let _ = store.insert(Key::new("order-42")?)?;
/// firstseen::backup(&dir, &to)?;
/// assert!(Store::open(&to)?.contains(Key::new("order-42")?)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// - [`ErrorKind::InvalidInput`] or [`ErrorKind::NotAStore`] if `to` is not empty.
/// - [`ErrorKind::NotFound`], [`ErrorKind::Damaged`] or [`ErrorKind::NewerFormat`] for `dir`.
/// - [`ErrorKind::Io`], as when `to` runs out of room. What was written is removed.
pub fn backup(dir: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<Backup> {
    backup_folder(&Folder::at(dir.as_ref())?, &Folder::at(to.as_ref())?)
}

pub(super) fn backup_folder(folder: &Folder, to: &Folder) -> Result<Backup> {
    require_empty(to)?;
    require_readable_store(folder)?;
    let snapshot = Snapshot::beside_writer(folder)?;
    to.create_root()?;
    let (to, _lock) = &to.lock_folder(layout::LOCK)?;
    require_empty(to)?;
    copy(folder, &snapshot, to).inspect_err(|_| drop(layout::remove_store(to)))
}

fn require_empty(to: &Folder) -> Result<()> {
    match layout::holds_store(to)? {
        true => Err(Error::at(ErrorKind::InvalidInput, to.root(), "the folder holds a store already")),
        false => Ok(()),
    }
}

fn copy(folder: &Folder, snapshot: &Snapshot, to: &Folder) -> Result<Backup> {
    let logs = snapshot.logs(folder).into_iter().map(|log| log.damage.map_or(Ok(log.frames), Err));
    let logs = logs.collect::<Result<Vec<_>>>()?;
    // The manifest comes last. Until then the folder reads as damaged, never as a store that is empty.
    layout::mark_as_store(to)?;
    for (info, segment) in snapshot.manifest.segments().zip(&snapshot.segments) {
        to.write(&info.name(), check_segment(segment)?)?;
    }
    let mut manifest = Manifest::clone(&snapshot.manifest);
    manifest.logs = log::write_chain(to, &logs, manifest.next_file_number, manifest.placement())?;
    manifest.next_file_number += manifest.logs.len() as u64;
    let encoded = manifest.encode();
    // Without it, the copy could not free any room if it were first opened on a full disk.
    layout::Reserve::default().top_up(to, encoded.len())?;
    layout::write_manifest(to, &encoded, true)?;

    let found = verify_folder(to)?;
    found.damage.into_iter().next().map_or(Ok(Backup { files: found.files, bytes: found.bytes }), Err)
}

impl fmt::Display for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "copied and verified {} with {}", count(self.files, "data file"), count(self.bytes, "byte"))
    }
}
