//! The caller's state: named values that never expire.

mod commit;
mod contention;
mod locks;
mod space;
mod staged;
mod transaction;
mod version;

use std::sync::Arc;
use std::{fmt, iter};

pub(super) use commit::{HasTransaction, commit_in_turn};
pub(super) use space::refuse_if_stale;
pub use transaction::Transaction;
pub(super) use transaction::Tried;
pub use version::{Version, Versioned};

use self::locks::NameLocks;
use self::space::{StateSpace, stored_value};
pub(crate) use self::staged::StagedWrites;
use super::engine_handle::EngineHandle;
use super::persistent_keys::{self, POSITION, STATE};
use crate::engine::{Wait, block_on};
use crate::error::{Error, ErrorKind, Result};

/// A store's named values, outside any message. Handlers use [`Work::state`](crate::Work::state).
///
/// Every call fails with [`ErrorKind::TooLarge`] past one of the [`limits`](crate::limits), and reads
/// fail with [`ErrorKind::Damaged`] or [`ErrorKind::StaleState`] if a value cannot be trusted.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let store = firstseen::Store::open(&dir)?;
/// let state = store.state();
/// state.put("plan/alice", "free")?;
/// let seen = state.get("plan/alice")?.unwrap();
///
/// state.update(|state| {
///     state.expect("plan/alice", seen.version)?;
///     state.put("plan/alice", "pro")
/// })?;
/// assert_eq!(state.list("plan/").count(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct State(Arc<StateSpace>);

impl State {
    pub(super) fn new(engine: &EngineHandle, has_threads: bool) -> Self {
        let locks = has_threads.then(|| Arc::new(NameLocks::new(engine.shared())));
        Self(Arc::new(StateSpace { engine: engine.clone(), locks }))
    }

    /// The value and its version.
    pub fn get(&self, name: &str) -> Result<Option<Versioned>> {
        block_on(self.read(STATE, name, Wait::Block, Versioned::decode))
    }

    /// Sets the value.
    pub fn put(&self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        self.update(|state| state.put(name, &value))
    }

    /// Deletes the value.
    pub fn delete(&self, name: &str) -> Result<()> {
        self.update(|state| state.delete(name))
    }

    /// Runs `change` and commits what it wrote, unless it fails. If a value that it read has changed meanwhile, it runs
    /// again with that value locked, so twice is usually enough.
    ///
    /// # Errors
    ///
    /// Those of `change`, and [`ErrorKind::Conflict`] if a version that it expected is stale or if its runs keep
    /// meeting conflicts, as they do when it reads a value and then writes it with [`Self::put`].
    pub fn update<T, E: From<Error>>(&self, change: impl FnMut(&mut Transaction) -> Result<T, E>) -> Result<T, E> {
        block_on(self.run_and_commit(Wait::Block, change))
    }

    /// [`Self::get`], without blocking.
    pub async fn get_async(&self, name: &str) -> Result<Option<Versioned>> {
        self.read(STATE, name, Wait::Yield, Versioned::decode).await
    }

    /// [`Self::put`], without blocking.
    pub async fn put_async(&self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        let value = value.as_ref();
        self.update_async(|state| state.put(name, value)).await
    }

    /// [`Self::delete`], without blocking.
    pub async fn delete_async(&self, name: &str) -> Result<()> {
        self.update_async(|state| state.delete(name)).await
    }

    /// [`Self::update`], without blocking. If it is cancelled, the commit is made whole or not at all.
    pub async fn update_async<T, E: From<Error>>(
        &self,
        change: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        self.run_and_commit(Wait::Yield, change).await
    }

    async fn run_and_commit<T, E: From<Error>>(
        &self,
        wait: Wait,
        mut change: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut transaction = self.begin();
        loop {
            let output = change(&mut transaction)?;
            match commit_in_turn(&mut transaction, wait, Transaction::try_commit).await {
                Ok(lsn) => {
                    drop(transaction);
                    self.0.engine.waiter.wait_durable(wait, lsn).await?;
                    return Ok(output);
                }
                Err(error) if error.kind() == ErrorKind::Conflict => transaction.prepare_rerun(error, wait).await?,
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The values whose names start with `prefix`, in the order of the names' bytes.
    ///
    /// They are read a page at a time, so the list may reflect commits made while it is being read.
    pub fn list(&self, prefix: &str) -> impl Iterator<Item = Result<(String, Versioned)>> + use<> {
        let (state, prefix, mut from) = (self.clone(), prefix.to_owned(), Some(Vec::new()));
        let pages = iter::from_fn(move || {
            let page = block_on(state.page(&prefix, from.take()?, usize::MAX, Wait::Block));
            Some(page.map(|(values, resume)| {
                from = resume;
                values
            }))
        });
        pages.flat_map(|page| page.map_or_else(|error| vec![Err(error)], |values| values.into_iter().map(Ok).collect()))
    }

    /// Up to `limit` values of [`Self::list`], without blocking. To go on, pass the last name as `after`. Fewer than
    /// `limit` means that there are no more.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?;
    /// # let state = firstseen::Store::open(&dir)?.state();
    /// state.put_async("plan/alice", "free").await?;
    /// state.put_async("plan/bob", "pro").await?;
    /// let plans = state.list_async("plan/", Some("plan/alice"), 100).await?;
    /// assert!(matches!(&plans[..], [(name, _)] if name == "plan/bob"));
    /// # Ok(()) }
    /// ```
    pub async fn list_async(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, Versioned)>> {
        let (mut values, mut from) =
            (Vec::new(), Some(after.map_or_else(Vec::new, |name| [&[STATE], name.as_bytes(), &[0]].concat())));
        while let Some(start) = from.filter(|_| values.len() < limit) {
            let (page, resume) = self.page(prefix, start, limit - values.len(), Wait::Yield).await?;
            values.extend(page);
            from = resume;
        }
        Ok(values)
    }

    /// Some values with this prefix from the key `from` on, and the key at which the next page starts.
    async fn page(
        &self,
        prefix: &str,
        from: Vec<u8>,
        limit: usize,
        wait: Wait,
    ) -> Result<(Vec<(String, Versioned)>, Option<Vec<u8>>)> {
        let prefix = [&[STATE], prefix.as_bytes()].concat();
        let (page, lsn) = {
            let mut txn = self.0.engine.writer.begin_persistent()?;
            refuse_if_stale(&mut txn)?;
            (txn.persistent_page(&prefix, (&from).max(&prefix), limit)?, txn.lsn())
        };
        self.0.engine.waiter.wait_durable(wait, lsn).await?;
        let decode =
            |(key, value): (Vec<u8>, Vec<u8>)| Ok((persistent_keys::name_in(&key)?, Versioned::decode_owned(value)?));
        Ok((page.records.into_iter().map(decode).collect::<Result<_>>()?, page.resume))
    }

    pub(super) fn begin(&self) -> Transaction {
        Transaction::new(Arc::clone(&self.0))
    }

    pub(crate) async fn position(&self, source: &str, wait: Wait) -> Result<Option<u64>> {
        self.read(POSITION, source, wait, |value| Ok(persistent_keys::split_number(value)?.0)).await
    }

    async fn read<T>(&self, space: u8, name: &str, wait: Wait, decode: fn(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let key = persistent_keys::named(space, name)?;
        let (value, lsn) = {
            let mut txn = self.0.engine.writer.begin_persistent()?;
            (stored_value(&mut txn, None, &key)?.map(decode).transpose()?, txn.lsn())
        };
        self.0.engine.waiter.wait_durable(wait, lsn).await.map(|()| value)
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").finish_non_exhaustive()
    }
}
