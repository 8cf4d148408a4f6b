//! What a repair did and what it could not save.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::display::{Utc, count, number};
use crate::error::Error;
use crate::key::Key;

pub(super) const STALE_STATE: &str =
    "the state and the positions may be out of date, and cannot be read until that is accepted";

/// What [`repair`](crate::repair) did. It displays as a report for people.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Repair {
    /// Each file that was damaged. With none, nothing was changed.
    pub files: Vec<RepairedFile>,
    /// The subfolder with the damaged files as they were, and this report as `report.txt`.
    pub set_aside_in: Option<PathBuf>,
    /// Keys that are unfinished or forgotten by the records that are left, and may have been handled
    /// in one that is lost. They are now poisoned and in doubt, until [`Store::retry`](crate::Store::retry).
    pub poisoned: Vec<Key>,
    /// Whether reads of the state and the positions fail until
    /// [`Store::accept_stale_state`](crate::Store::accept_stale_state), after this repair or an earlier one.
    pub state_is_stale: bool,
}

/// A damaged file, and what was lost with it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RepairedFile {
    /// What was wrong. [`Error::path`] names the file.
    pub damage: Error,
    /// How many of its records were saved.
    pub saved_records: u64,
    /// How many were lost. `None` for a log, which does not tell.
    pub lost_records: Option<u64>,
    /// The times of the UUIDv7s that may be lost. Unknown ones in these ranges are now `Expired`.
    pub lost_key_times: Vec<RangeInclusive<SystemTime>>,
    /// Whether keys without a plausible time may be lost. Those are `New` again.
    pub lost_other_keys: bool,
    /// Whether changes to the state, the positions or the outbox may be lost.
    pub lost_state: bool,
}

impl Repair {
    /// Whether every record was saved.
    pub fn lost_nothing(&self) -> bool {
        self.files.iter().all(|file| file.lost_records == Some(0))
    }
}

impl RepairedFile {
    pub(super) fn without_loss(damage: Error, saved_records: u64) -> Self {
        Self {
            damage,
            saved_records,
            lost_records: Some(0),
            lost_key_times: Vec::new(),
            lost_other_keys: false,
            lost_state: false,
        }
    }
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.files.iter().try_for_each(|file| writeln!(f, "{file}"))?;
        self.poisoned.iter().try_for_each(|key| writeln!(f, "poisoned, as it may have been handled: {key}"))?;
        if self.state_is_stale {
            writeln!(f, "{STALE_STATE}")?;
        }
        let Some(folder) = &self.set_aside_in else { return write!(f, "nothing to repair") };
        let files = count(self.files.len() as u64, "file");
        write!(f, "repaired {files}; what was damaged is in {}", folder.display())
    }
}

impl fmt::Display for RepairedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.damage)?;
        let saved = count(self.saved_records, "record");
        match self.lost_records {
            Some(0) => return write!(f, "\n  nothing was lost"),
            Some(lost) => write!(f, "\n  saved {saved} and lost {}", number(lost))?,
            None => write!(f, "\n  saved {saved} and lost an unknown number")?,
        }
        for times in &self.lost_key_times {
            let (from, to) = (Utc(*times.start()), Utc(*times.end()));
            write!(f, "\n  unknown UUIDv7s from {from:#} to {to:#} are now expired")?;
        }
        if self.lost_other_keys {
            write!(f, "\n  lost keys without a plausible time are new again")?;
        }
        if self.lost_other_keys || !self.lost_key_times.is_empty() {
            write!(f, "\n  a completed key that a lost record forgot or replaced has its earlier outcome again")?;
        }
        if self.lost_state {
            write!(f, "\n  state values and positions may be missing or old, and outbox messages lost or sent again")?;
        }
        Ok(())
    }
}
