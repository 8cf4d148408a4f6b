//! Gets verdicts from the store, and records the keys once their records are out.

use std::collections::HashSet;

use firstseen::{ErrorKind, Key, Status, Store, Verdict};

use super::Dedup;
use crate::failure::Result;
use crate::recipe;

pub enum Judge {
    Recording {
        store: Store,
        /// Noted with the first key, so that a run that finds none binds the store to nothing.
        unnoted_recipe: Option<String>,
    },
    DryRun {
        snapshot: Option<Store>,
        admit_expired: bool,
        would_record: HashSet<Key>,
    },
}

impl Judge {
    pub fn open(options: &Dedup, recipe: Option<String>) -> Result<Self> {
        let builder = options.creation.builder().admit_expired(options.admit_expired);
        let checked = |store: Store| match recipe.as_ref().filter(|_| !options.replace_recipe) {
            Some(recipe) => recipe::check(&store, recipe.as_bytes(), ADVICE).map(|()| store),
            None => Ok(store),
        };
        let snapshot = || match builder.clone().read_only(true).open(options.location.path()?) {
            Err(error) if error.kind() == ErrorKind::NotFound && !options.creation.must_exist => Ok(None),
            opened => checked(opened?).map(Some),
        };
        if options.dry_run {
            let admit_expired = options.admit_expired;
            return Ok(Self::DryRun { snapshot: snapshot()?, admit_expired, would_record: HashSet::new() });
        }
        // A shorter retention drops keys as the store opens, so a run that will be refused must not get that far.
        if options.creation.retention.is_some() {
            snapshot()?;
        }
        let store = checked(builder.open(options.location.writable_path()?)?)?;
        Ok(Self::Recording { store, unnoted_recipe: recipe })
    }

    /// Passes the verdicts to `deliver`, and records the new keys if it succeeds.
    pub fn judge(&mut self, keys: &[Key], deliver: impl FnOnce(&[Verdict]) -> Result<()>) -> Result<()> {
        match self {
            Self::Recording { store, unnoted_recipe } => {
                let reservation = store.reserve_batch(keys)?;
                deliver(reservation.verdicts())?;
                if let Some(recipe) = unnoted_recipe.take_if(|_| !keys.is_empty()) {
                    recipe::record(store, recipe.as_bytes())?;
                }
                Ok(reservation.commit()?)
            }
            Self::DryRun { snapshot, admit_expired, would_record } => {
                let foresee = |&key: &Key| {
                    let verdict = snapshot.as_ref().map_or(Ok(Verdict::New), |it| peek(it, key, *admit_expired))?;
                    Ok(if verdict == Verdict::New && !would_record.insert(key) { Verdict::Duplicate } else { verdict })
                };
                deliver(&keys.iter().map(foresee).collect::<Result<Vec<_>>>()?)
            }
        }
    }
}

const ADVICE: &str = "use the same fields or another store, or pass --replace-recipe if the ids are the same";

/// The verdict that a store open for writing would give.
fn peek(snapshot: &Store, key: Key, admit_expired: bool) -> Result<Verdict> {
    if snapshot.contains(key)? {
        return Ok(Verdict::Duplicate);
    }
    let info = snapshot.inspect(key)?;
    Ok(match info.status {
        Some(Status::Unfinished(claim)) if claim.poisoned => Verdict::InFlight,
        _ if info.expired && !admit_expired => Verdict::Expired,
        _ => Verdict::New,
    })
}
