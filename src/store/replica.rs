//! A store that is the local copy of a Kafka partition's changelog.

use std::path::{Path, PathBuf};

use super::Store;
use crate::clock::system_time;
use crate::disk::Folder;
use crate::engine::manifest::layout::LOCK;
use crate::error::{Error, ErrorKind, Result};

/// A store that a Kafka consumer keeps as its copy of one partition.
///
/// It is up to date only while a consumer has it open. After that the partition may have moved, and
/// changes that are made to the copy do not reach Kafka.
///
/// ```
/// use firstseen::{Replica, Store};
///
/// # let dir = tempfile::tempdir()?;
/// # drop(Store::open(&dir)?);
/// let snapshot = Store::builder().read_only(true).open(&dir)?;
/// if let Some(replica) = Replica::of(&snapshot)? {
///     replica.check_current()?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Replica {
    path: PathBuf,
    synced_ms: u64,
}

impl Replica {
    /// The position that holds the time when a replica was last up to date, in milliseconds. It is 0 during
    /// the first restore.
    pub(crate) const SYNCED_POSITION: &str = "changelog/level";

    /// `None` for any other store, including a backup or an export of a replica under another name.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Damaged`] if the store's positions cannot be read.
    pub fn of(store: &Store) -> Result<Option<Self>> {
        let synced_ms = match store.position(Self::SYNCED_POSITION) {
            // A consumer never uses a store whose repair lost state.
            Err(error) if error.kind() == ErrorKind::StaleState => None,
            position => position?,
        };
        let replica = synced_ms.map(|synced_ms| Self { path: store.path().to_owned(), synced_ms });
        Ok(replica.filter(Self::is_named_for_a_partition))
    }

    /// Checks that a consumer is using the replica, so that a read-only snapshot of it tells the truth.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::StaleReplica`], with the time when it was last up to date.
    pub fn check_current(&self) -> Result<()> {
        // A consumer holds the lock for as long as it owns the partition, and waits for it if it must.
        let has_owner = Folder::at(&self.path)?.lock(LOCK).is_err_and(|error| error.kind() == ErrorKind::InUse);
        if has_owner && self.synced_ms > 0 { Ok(()) } else { Err(self.stale()) }
    }

    pub(super) fn stale(&self) -> Error {
        let message = match self.synced_ms {
            0 => "this copy of a Kafka partition has not been restored in full".to_owned(),
            synced_ms => format!(
                "no consumer is using this copy of a Kafka partition, which was last up to date at {}; \
                 use the machine whose running consumer owns the partition",
                humantime::format_rfc3339_seconds(system_time(synced_ms))
            ),
        };
        Error::at(ErrorKind::StaleReplica, &self.path, message)
    }

    /// A consumer's folders are named `PREFIX-PARTITION`.
    fn is_named_for_a_partition(&self) -> bool {
        let partition = |path: &Path| path.file_name()?.to_str()?.rsplit_once('-')?.1.parse::<u16>().ok();
        let paths = [Some(self.path.clone()), self.path.canonicalize().ok()];
        paths.into_iter().flatten().any(|path| partition(&path).is_some())
    }
}
