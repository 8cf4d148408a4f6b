//! Gets verdicts from the store, and records the keys once their records have been written.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use firstseen::{Builder, Completion, CompletionKind, ErrorKind, Fingerprint, Key, Record, Status, Store, Verdict};

use crate::failure::Result;
use crate::location::Location;
use crate::recipe::Recipe;
use crate::records::Batch;

/// What the store says of a batch's keys.
pub struct Judgement<'a> {
    pub verdicts: Cow<'a, [Verdict]>,
    /// The indexes, in order, of the duplicates whose content differs from that of the first record with their key.
    pub conflicts: Vec<usize>,
    /// The duplicates whose content could not be compared, because their key was recorded without a fingerprint.
    pub uncompared: u64,
}

/// The fingerprint of the first record with each key.
type FirstContents = HashMap<Key, Fingerprint>;

pub enum Judge {
    Recording {
        store: Store,
        /// It is saved with the first key, so that a run that finds none binds the store to nothing.
        unsaved_recipe: Option<Recipe>,
    },
    DryRun {
        /// `None` if there is no store yet.
        snapshot: Option<Store>,
        new_keys: HashSet<Key>,
        new_contents: FirstContents,
    },
}

impl Judge {
    pub fn recording(builder: &Builder, location: &Location) -> Result<Self> {
        Ok(Self::Recording { store: builder.open(location.writable_path()?)?, unsaved_recipe: None })
    }

    pub fn dry_run(builder: &Builder, location: &Location, must_exist: bool) -> Result<Self> {
        let snapshot = match builder.clone().read_only(true).open(location.path()?) {
            Err(error) if error.kind() == ErrorKind::NotFound && !must_exist => None,
            opened => Some(opened?),
        };
        Ok(Self::DryRun { snapshot, new_keys: HashSet::new(), new_contents: HashMap::new() })
    }

    pub fn store(&self) -> Option<&Store> {
        match self {
            Self::Recording { store, .. } => Some(store),
            Self::DryRun { snapshot, .. } => snapshot.as_ref(),
        }
    }

    pub fn set_recipe(&mut self, recipe: Option<Recipe>) {
        if let Self::Recording { unsaved_recipe, .. } = self {
            *unsaved_recipe = recipe;
        }
    }

    /// Passes the judgement to `write`, and records the new keys if it succeeds.
    pub fn judge(&mut self, batch: &Batch, write: impl FnOnce(&Judgement<'_>) -> Result<()>) -> Result<()> {
        match self {
            Self::Recording { store, unsaved_recipe } => {
                let (reservation, mut new_contents) = (store.reserve_batch(&batch.keys)?, HashMap::new());
                write(&Judgement::new(reservation.verdicts().into(), batch, Some(store), &mut new_contents)?)?;
                if let Some(recipe) = unsaved_recipe.take_if(|_| !batch.keys.is_empty()) {
                    recipe.save(store)?;
                }
                if batch.contents.is_empty() {
                    return Ok(reservation.commit()?);
                }
                // A reservation records bare keys. This process is the only writer, so they stay new without it.
                drop(reservation);
                Ok(store.import(new_contents.into_iter().map(|(key, content)| completed(key, content)))?)
            }
            Self::DryRun { snapshot, new_keys, new_contents } => {
                let verdict = |&key: &Key| {
                    let verdict = snapshot.as_ref().map_or(Ok(Verdict::New), |store| store.peek(key))?;
                    Ok(if verdict == Verdict::New && !new_keys.insert(key) { Verdict::Duplicate } else { verdict })
                };
                let verdicts = batch.keys.iter().map(verdict).collect::<Result<_>>()?;
                write(&Judgement::new(verdicts, batch, snapshot.as_ref(), new_contents)?)
            }
        }
    }

    pub fn close(self) -> Result<()> {
        if let Self::Recording { store, .. } = self { Ok(store.close()?) } else { Ok(()) }
    }
}

impl<'a> Judgement<'a> {
    /// Adds the contents of new keys to `new_contents`, which has those that are not in the store yet.
    fn new(
        verdicts: Cow<'a, [Verdict]>,
        batch: &Batch,
        store: Option<&Store>,
        new_contents: &mut FirstContents,
    ) -> Result<Self> {
        let mut judgement = Self { verdicts, conflicts: Vec::new(), uncompared: 0 };
        judgement.compare_contents(batch, store, new_contents)?;
        store.map_or(Ok(()), |store| judgement.check_former_keys(batch, store))?;
        Ok(judgement)
    }

    fn compare_contents(
        &mut self,
        batch: &Batch,
        store: Option<&Store>,
        new_contents: &mut FirstContents,
    ) -> Result<()> {
        for (index, (&key, &content)) in batch.keys.iter().zip(&batch.contents).enumerate() {
            match self.verdicts[index] {
                Verdict::New => _ = new_contents.insert(key, content),
                Verdict::Duplicate => match first_content(key, new_contents, store)? {
                    Some(first) => self.conflicts.extend((first != content).then_some(index)),
                    None => self.uncompared += 1,
                },
                Verdict::Expired | Verdict::InFlight => {}
            }
        }
        Ok(())
    }

    /// A record that the store has under its former key is a repeat, unless its present key has been forgotten.
    /// The present key is recorded all the same.
    fn check_former_keys(&mut self, batch: &Batch, store: &Store) -> Result<()> {
        for &(index, former) in &batch.former_keys {
            if self.verdicts[index] == Verdict::New
                && store.contains(former)?
                && store.inspect(batch.keys[index])?.status.is_none()
            {
                self.verdicts.to_mut()[index] = Verdict::Duplicate;
            }
        }
        Ok(())
    }
}

fn first_content(key: Key, new_contents: &FirstContents, store: Option<&Store>) -> Result<Option<Fingerprint>> {
    if let Some(&content) = new_contents.get(&key) {
        return Ok(Some(content));
    }
    Ok(match store.map(|store| store.inspect(key)).transpose()?.and_then(|info| info.status) {
        Some(Status::Completed { fingerprint, .. }) => fingerprint,
        _ => None,
    })
}

fn completed(key: Key, content: Fingerprint) -> Record {
    let completion = Completion::new(CompletionKind::NoResult, []);
    Record::Key(key, Status::Completed { fingerprint: Some(content), attempts: 1, completion })
}
