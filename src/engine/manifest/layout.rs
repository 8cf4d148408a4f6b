//! The files in a store's folder, and how the manifest among them is replaced.

use std::collections::HashSet;
use std::io;

use super::Manifest;
use crate::codec;
use crate::disk::Folder;
use crate::error::{Error, ErrorKind, Result};
use crate::log::{LogInfo, MarkFile};
use crate::segment::SegmentInfo;

pub(crate) const MANIFEST: &str = "firstseen.manifest";
/// The same bytes again, which only a repair reads. Without a manifest no other file can be used.
pub(crate) const MANIFEST_COPY: &str = "firstseen.manifest.copy";
pub(crate) const LOCK: &str = "firstseen.lock";
const NEXT_MANIFEST: &str = "firstseen.manifest.next";
const NEXT_MANIFEST_COPY: &str = "firstseen.manifest.copy.next";
/// Holds room for one more manifest. It is made after the first manifest and never removed, so it
/// also shows that a folder without a manifest has lost it.
const RESERVE: &str = "firstseen.reserve";
const MIN_RESERVE_BYTES: u64 = 64 << 10;

/// Whether the folder holds a store. If not, it is missing or as good as empty.
pub(crate) fn holds_store(folder: &Folder) -> Result<bool> {
    let entries = match folder.list() {
        Err(error) if error.is_io(io::ErrorKind::NotFound) => return Ok(false),
        entries => entries?,
    };
    let mut names = entries.iter().map(|(name, _)| name.as_str());
    // Without a manifest these are the remains of a store, and reading it reports the damage.
    if names.clone().any(|name| [MANIFEST, MANIFEST_COPY, RESERVE].contains(&name) || is_data_file(name)) {
        return Ok(true);
    }
    match names.find(|&name| ![LOCK, NEXT_MANIFEST, MarkFile::NAME].contains(&name) && !is_stray(name)) {
        Some(name) => Err(Error::at(
            ErrorKind::NotAStore,
            folder.root(),
            format!("the folder is not a store and is not empty: it holds {name:?}"),
        )),
        None => Ok(false),
    }
}

pub(crate) fn require_store(folder: &Folder) -> Result<()> {
    match holds_store(folder)? {
        true => Ok(()),
        false => Err(Error::at(ErrorKind::NotFound, folder.root(), "there is no store here")),
    }
}

/// What file systems, desktops and version control leave in a folder.
fn is_stray(name: &str) -> bool {
    const NAMES: [&str; 9] =
        ["lost+found", ".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", ".keep", ".gitignore", ".snapshot", ".zfs"];
    NAMES.contains(&name) || name.starts_with("._")
}

pub(crate) fn is_data_file(name: &str) -> bool {
    let number = name.strip_suffix(SegmentInfo::SUFFIX).or_else(|| name.strip_suffix(LogInfo::SUFFIX));
    number.is_some_and(|number| number.len() >= 10 && number.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Removes what a crash left unlisted: half-written files and files that were on their way out.
pub(crate) fn remove_orphans(folder: &Folder, manifest: &Manifest) -> Result<()> {
    // The manifest may have been renamed and not yet synced. The one before it needs these files.
    folder.sync()?;
    let listed: HashSet<String> = manifest.file_names().collect();
    let entries = folder.list()?;
    let mut orphans = entries.iter().filter(|(name, _)| is_data_file(name) && !listed.contains(name));
    orphans.try_for_each(|(name, _)| folder.remove(name))
}

/// Makes a folder that has no manifest yet read as a store that has lost it.
pub(crate) fn mark_as_store(folder: &Folder) -> Result<()> {
    folder.write(RESERVE, &[])?;
    folder.sync()
}

/// Removes a store that could not be finished. Until the last file goes, it reads as damaged.
pub(crate) fn remove_store(folder: &Folder) -> Result<()> {
    [MANIFEST, MANIFEST_COPY, NEXT_MANIFEST, NEXT_MANIFEST_COPY].iter().try_for_each(|name| folder.remove(name))?;
    remove_orphans(folder, &Manifest::default())?;
    folder.remove(RESERVE)
}

pub(crate) fn read_manifest(folder: &Folder) -> Result<Manifest> {
    Manifest::decode(&folder.read(MANIFEST)?, &folder.path(MANIFEST))
}

pub(crate) fn read_manifest_copy(folder: &Folder) -> Result<Manifest> {
    Manifest::decode(&folder.read(MANIFEST_COPY)?, &folder.path(MANIFEST_COPY))
}

/// Makes the folder a store. The copy comes with the next manifest: alone, it would mean damage.
pub(crate) fn write_first_manifest(folder: &Folder, encoded: &[u8]) -> Result<()> {
    replace(folder, &[(NEXT_MANIFEST, MANIFEST)], encoded, false)
}

/// Replaces the manifest and its copy, each atomically. The files it lists must have been synced.
///
/// A crash may leave either one behind the other. Nothing rests on the new manifest until this
/// returns, so both are then true.
pub(crate) fn write_manifest(folder: &Folder, encoded: &[u8], lists_new_files: bool) -> Result<()> {
    replace(folder, &[(NEXT_MANIFEST, MANIFEST), (NEXT_MANIFEST_COPY, MANIFEST_COPY)], encoded, lists_new_files)
}

fn replace(folder: &Folder, renames: &[(&str, &str)], encoded: &[u8], lists_new_files: bool) -> Result<()> {
    renames.iter().try_for_each(|(next, _)| folder.write(next, encoded))?;
    if lists_new_files {
        folder.sync()?;
    }
    renames.iter().try_for_each(|(next, name)| folder.rename(next, name))?;
    folder.sync()
}

/// The room that lets expiry commit on a full disk.
#[derive(Default)]
pub(crate) struct Reserve {
    bytes: u64,
}

impl Reserve {
    pub fn find(folder: &Folder) -> Result<Self> {
        let entry = folder.list()?.into_iter().find(|(name, _)| name == RESERVE);
        Ok(Self { bytes: entry.map_or(0, |(_, bytes)| bytes) })
    }

    /// Grows the reserve to fit a manifest of this size and its copy twice, if the disk has the room.
    pub fn top_up(&mut self, folder: &Folder, manifest_bytes: usize) -> Result<()> {
        let wanted = (4 * manifest_bytes as u64).next_power_of_two().max(MIN_RESERVE_BYTES);
        if self.bytes >= wanted || (self.bytes > 0 && folder.available_bytes()? < wanted) {
            return Ok(());
        }
        self.bytes = 0;
        let filled = folder.create(RESERVE).and_then(|file| {
            file.fill(&codec::header(b"FSEENRSV"), wanted)?;
            file.sync()
        });
        match filled {
            Err(error) if error.is_disk_full() => return Ok(()),
            filled => filled?,
        }
        self.bytes = wanted;
        folder.sync()
    }

    /// Runs `write`, and once more with the reserve's room if the disk was full.
    pub fn lend(&mut self, folder: &Folder, write: impl Fn() -> Result<()>) -> Result<()> {
        match write() {
            Err(error) if error.is_disk_full() => {
                self.bytes = 0;
                // The sync makes a journaling file system hand the freed blocks out again.
                folder.create(RESERVE)?.sync()?;
                write()
            }
            result => result,
        }
    }
}
