//! The public handle.

mod amend;
mod builder;
mod claims;
mod contents;
mod stats;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use amend::amend;
pub use builder::{Builder, Durability, FOREVER};
pub use stats::{BucketStats, Stats};

use crate::engine::{Wait, block_on};
use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;
use crate::receiver::{Receiver, Reservation, Verdict};

/// A folder of remembered keys, open for use by any number of threads.
///
/// Clones share it. When the last one is dropped, and the last lease, batch and relay, its threads
/// are joined and the folder's lock is freed.
///
/// Any call that reads can fail with [`ErrorKind::Damaged`](crate::ErrorKind::Damaged). Any call that
/// writes can fail with [`ErrorKind::Io`](crate::ErrorKind::Io), and then may or may not have taken
/// effect; from then on writes fail with [`ErrorKind::Failed`](crate::ErrorKind::Failed) until the
/// store is reopened. On a read-only store they fail with [`ErrorKind::ReadOnly`](crate::ErrorKind::ReadOnly).
///
/// ```
/// use firstseen::{Key, Store, Verdict};
///
/// # let dir = tempfile::tempdir()?;
/// let store = Store::open(&dir)?;
/// let key = Key::new("order-42")?;
/// assert_eq!(store.insert(key)?, Verdict::New);
/// assert_eq!(store.insert(key)?, Verdict::Duplicate);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Receiver>);

impl Store {
    /// Opens the store in `dir` with the default options, and creates it if there is none.
    ///
    /// # Errors
    ///
    /// As for [`Builder::open`].
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(dir)
    }

    /// Options for opening a store.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Records the key if it is new, and says whether it was.
    ///
    /// A crash between this call and the work loses the message. If that matters, use
    /// [`Self::reserve_batch`] or [`Self::process`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OverBudget`](crate::ErrorKind::OverBudget) for a new key once the disk budget is
    /// used up.
    #[inline]
    pub fn insert(&self, key: Key) -> Result<Verdict> {
        self.0.insert(key)
    }

    /// [`Self::insert`] for each key in order, as one commit with one sync.
    ///
    /// ```
    /// # use firstseen::{Key, Store, Verdict::{Duplicate, New}};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let keys = [Key::new("a")?, Key::new("b")?, Key::new("a")?];
    /// assert_eq!(store.insert_batch(&keys)?, [New, New, Duplicate]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Self::insert`], and [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge) past
    /// [`MAX_BATCH_KEYS`](crate::limits::MAX_BATCH_KEYS). Nothing is recorded then.
    pub fn insert_batch(&self, keys: &[Key]) -> Result<Vec<Verdict>> {
        block_on(self.0.insert_batch(keys, Wait::Block))
    }

    /// Judges the keys now, and records the new ones when the reservation is committed.
    ///
    /// A crash before the commit may repeat the batch, and never loses it.
    ///
    /// ```
    /// # use firstseen::{Key, Store, Verdict};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// # let write_to_sink = |_: &[Verdict]| ();
    /// let batch = store.reserve_batch(&[Key::new("a")?, Key::new("b")?])?;
    /// write_to_sink(batch.verdicts());
    /// batch.commit()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Self::insert_batch`].
    pub fn reserve_batch(&self, keys: &[Key]) -> Result<Reservation> {
        block_on(self.0.reserve_batch(keys, Wait::Block))
    }

    /// Whether the key has been inserted or completed: whether [`Self::insert`] would say `Duplicate`.
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// assert!(!store.contains(Key::new("order-42")?)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn contains(&self, key: Key) -> Result<bool> {
        Ok(self.peek(key)? == Verdict::Duplicate)
    }

    /// The verdict that [`Self::insert`] would give. It records and counts nothing, and works on a read-only store.
    ///
    /// ```
    /// # use firstseen::{Key, Store, Verdict};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let key = Key::new("order-42")?;
    /// assert_eq!(store.peek(key)?, Verdict::New);
    /// assert_eq!(store.insert(key)?, Verdict::New);
    /// assert_eq!(store.peek(key)?, Verdict::Duplicate);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn peek(&self, key: Key) -> Result<Verdict> {
        self.0.peek(key)
    }

    /// Lets the key be new once more, even if it has expired. That lasts for one retention.
    ///
    /// ```
    /// # use firstseen::{Key, Store, Verdict};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let key = Key::new("order-42")?;
    /// assert_eq!(store.insert(key)?, Verdict::New);
    /// store.forget(key)?;
    /// assert_eq!(store.insert(key)?, Verdict::New);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InFlight`](crate::ErrorKind::InFlight) if it is leased or reserved.
    pub fn forget(&self, key: Key) -> Result<()> {
        self.0.forget(key)
    }

    /// Makes all earlier calls survive power loss. Only [`Durability::ProcessCrash`] needs it.
    pub fn sync(&self) -> Result<()> {
        self.0.engine.writer.sync()
    }

    /// [`Self::insert`], without blocking. Tasks share their syncs. If it is cancelled, a key that it
    /// recorded is freed again, since no one was told that it was new.
    pub async fn insert_async(&self, key: Key) -> Result<Verdict> {
        self.0.insert_async(key).await
    }

    /// [`Self::insert_batch`], without blocking, and as safe to cancel as [`Self::insert_async`].
    pub async fn insert_batch_async(&self, keys: &[Key]) -> Result<Vec<Verdict>> {
        self.0.insert_batch(keys, Wait::Yield).await
    }

    /// [`Self::reserve_batch`], without blocking.
    pub async fn reserve_batch_async(&self, keys: &[Key]) -> Result<Reservation> {
        self.0.reserve_batch(keys, Wait::Yield).await
    }

    /// Closes the store as dropping the last handle does, and reports what a drop cannot.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let store = firstseen::Store::open(&dir)?;
    /// store.close()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InUse`] if a clone, lease, batch or relay still has the store. It has been synced, and
    ///   closes when the last of those is dropped.
    /// - The error that made the store fail, now or earlier. The folder is unlocked all the same, and the next
    ///   opening recovers from the log.
    pub fn close(self) -> Result<()> {
        let engine = Arc::clone(&self.0.engine);
        if let Some(_last_handle) = Arc::into_inner(self.0) {
            return engine.close();
        }
        match engine.writer.sync() {
            Err(error) if error.kind() != ErrorKind::ReadOnly => Err(error),
            _ => Err(Error::at(
                ErrorKind::InUse,
                engine.context.folder.root(),
                "other handles still have the store open",
            )),
        }
    }

    /// The store's folder.
    pub fn path(&self) -> &Path {
        self.0.engine.context.folder.root()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.path()).finish()
    }
}
