//! Putting a damaged store back in service.
//!
//! New files are written beside the old ones, the damaged files and the report are copied to a
//! subfolder, and one manifest then commits it all. A crash before that leaves the store as it was.

use std::path::Path;

use super::draft::Draft;
use super::report::{Repair, RepairedFile};
use super::snapshot::{Snapshot, as_damage, check_manifest_copy, require_readable_store};
use super::suspects;
use crate::clock::Clock;
use crate::disk::Folder;
use crate::engine::manifest::{Manifest, layout};
use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;

const REPORT: &str = "report.txt";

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
    let (folder, _lock) = &folder.lock_folder(layout::LOCK)?;
    let (mut manifest, manifest_damage) = either_manifest(folder)?;
    // Hidden buckets may yet come back, so they are repaired like the others. The next opening hides them again.
    manifest.buckets.splice(..0, std::mem::take(&mut manifest.hidden));
    let snapshot = Snapshot::of(folder, manifest.clone())?;
    let logs = snapshot.logs(folder);
    let files = manifest_damage.into_iter().map(|damage| RepairedFile::without_loss(damage, 0)).collect();

    let mut draft = Draft { folder, next: manifest, files };
    let aside_name = format!("damaged-{:010}", draft.new_file_number());
    let segments = draft.mend_segments(&snapshot)?;
    draft.note_log_damage(&logs, now_ms)?;
    if draft.files.is_empty() {
        // An earlier repair may have been killed after it renamed its manifest, and before it synced the folder.
        folder.sync()?;
        return Ok(Repair { state_is_stale: draft.next.persistent_is_stale, ..Repair::default() });
    }
    let suspects = suspects::find(&draft.next, &segments, &logs)?;
    draft.rewrite_logs(&logs, suspects.iter().map(|suspect| &*suspect.change))?;

    let aside = subfolder(&aside_name)?;
    let repair = Repair {
        files: draft.files,
        set_aside_in: Some(aside.root().to_owned()),
        poisoned: suspects.iter().map(|suspect| Key::from_id(suspect.id)).collect(),
        state_is_stale: draft.next.persistent_is_stale,
    };
    set_aside(folder, &aside, &repair)?;
    layout::write_manifest(folder, &draft.next.encode(), true)?;
    layout::remove_orphans(folder, &draft.next)?;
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
