//! A partition's store on this machine: a copy of the changelog that can always be rebuilt.

use std::fs;
use std::path::Path;
use std::time::Instant;

use super::checkpoint::now_ms;
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::threads::{self, TICK};
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Error, ErrorKind, Record, Replica, Result, Store};

/// How much of the changelog a store has. It is written after the records that it covers, so a crash can
/// only leave it behind them, and applying records twice does no harm.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bookmark {
    /// When the changelog began.
    pub created_ms: u64,
    /// The offset of the last checkpoint.
    pub checkpoint_offset: u64,
    /// The offset after the last chunk, and the number of chunks.
    pub keys_offset: u64,
    pub chunks: u64,
    /// When the store was last up to date, or 0 until its first restore has finished.
    pub synced_ms: u64,
}

const NAMES: [&str; 5] =
    ["changelog/history", "changelog/checkpoint", "changelog/keys", "changelog/chunks", Replica::SYNCED_POSITION];

impl Bookmark {
    fn load(store: &Store) -> Result<Option<Self>> {
        let [created_ms, checkpoint_offset, keys_offset, chunks, synced_ms] = NAMES.map(|name| store.position(name));
        Ok(match (created_ms?, checkpoint_offset?, keys_offset?, chunks?, synced_ms?) {
            (Some(created_ms), Some(checkpoint_offset), Some(keys_offset), Some(chunks), Some(synced_ms)) => {
                Some(Self { created_ms, checkpoint_offset, keys_offset, chunks, synced_ms })
            }
            _ => None,
        })
    }

    /// Whether the copy can catch up. An older one could miss a deletion whose tombstone has been compacted away.
    pub fn is_recent(&self, setup: &Setup) -> bool {
        now_ms().abs_diff(self.synced_ms) < setup.facts.tombstone_ms / 2
    }

    pub fn save(&self, store: &Store) -> Result<()> {
        let numbers = [self.created_ms, self.checkpoint_offset, self.keys_offset, self.chunks, self.synced_ms];
        store.import(NAMES.iter().zip(numbers).map(|(&name, number)| Record::Position(name.into(), number)))
    }
}

/// What a partition's folder holds.
pub(super) enum Found {
    Empty(Store),
    /// A copy of the changelog, up to the bookmark.
    Copy(Store, Bookmark),
    /// Part of a copy, from a restore that was interrupted.
    Partial,
    /// Records that a user has put there, and that the changelog may lack.
    Imported(Store),
    Damaged(Error),
}

impl Found {
    fn in_store(store: Store) -> Result<Self> {
        Ok(match Bookmark::load(&store)? {
            Some(Bookmark { synced_ms: 0, .. }) => Self::Partial,
            Some(bookmark) => Self::Copy(store, bookmark),
            None if has_records(&store)? => Self::Imported(store),
            None => Self::Empty(store),
        })
    }
}

/// Opens a partition's store, and waits if a predecessor still has it. `None` if a shutdown comes first.
pub(super) fn open(setup: &Setup, partition: i32, shutdown: &Shutdown) -> Result<Option<Found>> {
    let (folder, start) = (setup.folder(partition), Instant::now());
    let is_awaited = |error: &Error| error.kind() == ErrorKind::InUse && start.elapsed() < setup.handover_time();
    match threads::retry(shutdown, TICK, || setup.store.open(&folder).and_then(Found::in_store), is_awaited) {
        Err(error) if is_damage(&error) => Ok(Some(Found::Damaged(error))),
        opened => opened,
    }
}

/// Whether [`open`] would find an import. This takes no lock, and leaves any error for `open` to meet.
pub(super) fn holds_import(folder: &Path) -> bool {
    matches!(peek(folder), Ok(Found::Imported(_)))
}

/// Whether the folder has a copy of the changelog that a takeover would discard.
pub(super) fn holds_useless_copy(setup: &Setup, folder: &Path) -> bool {
    match peek(folder) {
        Ok(Found::Copy(_, bookmark)) => !bookmark.is_recent(setup),
        found => matches!(found, Ok(Found::Partial)),
    }
}

fn peek(folder: &Path) -> Result<Found> {
    Store::builder().read_only(true).open(folder).and_then(Found::in_store)
}

/// An empty store in place of what was found. Its bookmark says that it is not an import.
pub(super) fn start_afresh(setup: &Setup, partition: i32, found: Found) -> Result<Store, ConsumerError> {
    let store = match found {
        Found::Empty(store) => store,
        other => {
            drop(other);
            discard(&setup.folder(partition))?;
            setup.store.open(setup.folder(partition))?
        }
    };
    Bookmark::default().save(&store)?;
    store.sync()?;
    Ok(store)
}

pub(crate) fn discard(folder: &Path) -> Result<(), BrokerError> {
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

/// Whether only a restore can make the store usable again.
pub(crate) fn is_damage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Damaged | ErrorKind::StaleState)
}

fn has_records(store: &Store) -> Result<bool> {
    let mut has_any = false;
    let exported = store.export(|record| {
        has_any = !matches!(record, Record::Sequence(_) | Record::Recorded(..));
        // An error is the only way to end an export early.
        if has_any { Err(Error::new(ErrorKind::Conflict, "the store has records")) } else { Ok(()) }
    });
    if has_any { Ok(true) } else { exported.map(|()| false) }
}
