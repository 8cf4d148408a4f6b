//! The caller's state: named values that never expire.

mod space;
mod transaction;
mod version;

use std::sync::Arc;
use std::{fmt, iter};

pub(super) use space::refuse_if_stale;
pub use transaction::Transaction;
pub use version::{Version, Versioned};

use self::space::{StateSpace, stored_value};
use super::engine_handle::EngineHandle;
use super::persistent_keys::{self, POSITION, STATE};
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
    pub(super) fn new(engine: &EngineHandle) -> Self {
        Self(Arc::new(StateSpace { engine: engine.clone() }))
    }

    /// The value and its version.
    pub fn get(&self, name: &str) -> Result<Option<Versioned>> {
        self.read(&persistent_keys::named(STATE, name)?, Versioned::decode)
    }

    /// Sets the value.
    pub fn put(&self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        self.update(|state| state.put(name, &value))
    }

    /// Deletes the value.
    pub fn delete(&self, name: &str) -> Result<()> {
        self.update(|state| state.delete(name))
    }

    /// Runs `change` and commits what it wrote, unless it fails. It is run again if a value that it
    /// read has changed meanwhile.
    ///
    /// # Errors
    ///
    /// Those of `change`, and [`ErrorKind::Conflict`] if a version that it expected is stale.
    pub fn update<T, E: From<Error>>(&self, mut change: impl FnMut(&mut Transaction) -> Result<T, E>) -> Result<T, E> {
        let mut transaction = self.begin();
        loop {
            let output = change(&mut transaction)?;
            match transaction.commit() {
                Err(error) if error.kind() == ErrorKind::Conflict && !transaction.has_stale_expectation() => {
                    transaction.clear()
                }
                result => return Ok(result.map(|()| output)?),
            }
        }
    }

    /// The values whose names start with `prefix`, in the order of the names' bytes.
    ///
    /// They are read a page at a time, so the list may reflect commits made while it is being read.
    pub fn list(&self, prefix: &str) -> impl Iterator<Item = Result<(String, Versioned)>> + use<> {
        let (space, prefix) = (Arc::clone(&self.0), [&[STATE], prefix.as_bytes()].concat());
        let mut from = Some(prefix.clone());
        let pages = iter::from_fn(move || {
            let start = from.take()?;
            let mut read = || {
                let mut txn = space.engine.writer.begin_persistent()?;
                refuse_if_stale(&mut txn)?;
                let (page, lsn) = (txn.persistent_page(&prefix, &start, usize::MAX)?, txn.lsn());
                drop(txn);
                space.engine.writer.wait_durable(lsn)?;
                from = page.resume;
                Ok(page.records)
            };
            Some(read())
        });
        let decode =
            |(key, value): (Vec<u8>, Vec<u8>)| Ok((persistent_keys::name_in(&key)?, Versioned::decode(&value)?));
        pages
            .flat_map(move |page| page.map_or_else(|error| vec![Err(error)], |it| it.into_iter().map(decode).collect()))
    }

    pub(super) fn begin(&self) -> Transaction {
        Transaction::new(Arc::clone(&self.0))
    }

    pub(crate) fn position(&self, source: &str) -> Result<Option<u64>> {
        self.read(&persistent_keys::named(POSITION, source)?, |value| Ok(persistent_keys::split_number(value)?.0))
    }

    fn read<T>(&self, key: &[u8], decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let mut txn = self.0.engine.writer.begin_persistent()?;
        let (value, lsn) = (stored_value(&mut txn, None, key)?.map(decode).transpose()?, txn.lsn());
        drop(txn);
        self.0.engine.writer.wait_durable(lsn).map(|()| value)
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").finish_non_exhaustive()
    }
}
