//! A partition's store on this machine: a copy of the changelog that can always be rebuilt.

use std::fs;
use std::path::Path;

use crate::adapters::{BrokerError, ConsumerError};
use crate::{Builder, ErrorKind, Record, Result, Store};

/// How much of the changelog a store has. It is written after what it covers, so a crash can only
/// leave it behind, and applying records twice does no harm.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bookmark {
    pub history: u64,
    /// The offset of the last checkpoint.
    pub checkpoint_offset: u64,
    /// The offset after the last chunk, and the number of chunks.
    pub keys_offset: u64,
    pub chunks: u64,
    /// When the store was last level with the changelog.
    pub level_ms: u64,
}

const NAMES: [&str; 5] =
    ["changelog/history", "changelog/checkpoint", "changelog/keys", "changelog/chunks", "changelog/level"];

impl Bookmark {
    fn load(store: &Store) -> Result<Option<Self>> {
        let [history, checkpoint_offset, keys_offset, chunks, level_ms] = NAMES.map(|name| store.position(name));
        Ok(match (history?, checkpoint_offset?, keys_offset?, chunks?, level_ms?) {
            (Some(history), Some(checkpoint_offset), Some(keys_offset), Some(chunks), Some(level_ms)) => {
                Some(Self { history, checkpoint_offset, keys_offset, chunks, level_ms })
            }
            _ => None,
        })
    }

    pub fn save(&self, store: &Store) -> Result<()> {
        let numbers = [self.history, self.checkpoint_offset, self.keys_offset, self.chunks, self.level_ms];
        store.import(NAMES.iter().zip(numbers).map(|(&name, number)| Record::Position(name.into(), number)))
    }
}

/// Opens the store in `folder`, if it has a bookmark and is not damaged.
pub(super) fn reopen(options: &Builder, folder: &Path) -> Result<Option<(Store, Bookmark)>> {
    match options.open(folder).and_then(|store| Ok(Bookmark::load(&store)?.map(|bookmark| (store, bookmark)))) {
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::StaleState) => Ok(None),
        opened => opened,
    }
}

/// Replaces the store that [`reopen`] found in `folder` with an empty one.
pub(super) fn start_afresh(options: &Builder, folder: &Path) -> Result<Store, ConsumerError> {
    discard(folder)?;
    Ok(options.open(folder)?)
}

pub(super) fn discard(folder: &Path) -> Result<(), BrokerError> {
    // Renaming first means that a crash never leaves part of a store in its place.
    let aside = folder.with_added_extension("discarded");
    let removed = (|| {
        if fs::exists(&aside)? {
            fs::remove_dir_all(&aside)?;
        }
        fs::rename(folder, &aside)?;
        fs::remove_dir_all(&aside)
    })();
    removed.map_err(|cause| BrokerError::new(format!("discard the store in {}", folder.display()), cause))
}
