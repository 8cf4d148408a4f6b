//! Checking every file of a store.

use std::fmt;
use std::path::Path;

use super::report::STALE_STATE;
use super::snapshot::{Snapshot, as_damage, check_manifest_copy, check_segment, require_readable_store};
use crate::disk::Folder;
use crate::display::count;
use crate::engine::manifest::layout;
use crate::error::{Error, Result};

/// What [`verify`] found. It displays as a report for people.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct Verification {
    /// An error for each damaged file, which [`Error::path`] names.
    pub damage: Vec<Error>,
    /// The segment and log files that were checked.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// Whether an earlier repair lost state, and no one has accepted that yet.
    pub state_is_stale: bool,
}

impl Verification {
    /// Whether no file is damaged.
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty()
    }
}

/// Reads the whole store in `dir`, and lists every damaged file.
///
/// It changes nothing and works beside a running writer. The torn tail that a crash
/// leaves in a log is not damage.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let store = firstseen::Store::open(&dir)?;
/// let found = firstseen::verify(&dir)?;
/// assert!(found.is_sound(), "{found}");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// Damage is a finding, not an error. It fails if it cannot judge: with
/// [`NotFound`](crate::ErrorKind::NotFound), [`NotAStore`](crate::ErrorKind::NotAStore),
/// [`NewerFormat`](crate::ErrorKind::NewerFormat) or [`Io`](crate::ErrorKind::Io).
pub fn verify(dir: impl AsRef<Path>) -> Result<Verification> {
    verify_folder(&Folder::at(dir.as_ref())?)
}

pub(crate) fn verify_folder(folder: &Folder) -> Result<Verification> {
    require_readable_store(folder)?;
    let mut damage = Vec::new();
    let snapshot = match Snapshot::beside_writer(folder) {
        Ok(snapshot) => {
            damage.extend(check_manifest_copy(folder, &snapshot.manifest).err());
            snapshot
        }
        Err(error) => {
            damage.push(as_damage(error)?);
            match layout::read_manifest_copy(folder) {
                Ok(copy) => Snapshot::of(folder, copy)?,
                Err(error) => {
                    damage.push(as_damage(error)?);
                    return Ok(Verification { damage, ..Verification::default() });
                }
            }
        }
    };
    damage.extend(snapshot.segments.iter().filter_map(|segment| check_segment(segment).err()));
    damage.extend(snapshot.logs(folder).into_iter().filter_map(|log| log.damage));
    let manifest = &snapshot.manifest;
    Ok(Verification {
        damage: damage.into_iter().map(as_damage).collect::<Result<_>>()?,
        files: manifest.file_names().count() as u64,
        bytes: manifest.segment_bytes().saturating_add(manifest.log_bytes()),
        state_is_stale: manifest.persistent_is_stale,
    })
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.damage.iter().try_for_each(|damage| writeln!(f, "{damage}"))?;
        if self.state_is_stale {
            writeln!(f, "{STALE_STATE}")?;
        }
        write!(f, "checked {} with {}: ", count(self.files, "data file"), count(self.bytes, "byte"))?;
        match self.damage.len() as u64 {
            0 => write!(f, "no damage"),
            damaged => write!(f, "{}", count(damaged, "damaged file")),
        }
    }
}
