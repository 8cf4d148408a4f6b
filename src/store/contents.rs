//! The store's methods for reading and moving what it holds.

use std::sync::Arc;
use std::time::SystemTime;

use super::Store;
use crate::clock::system_time;
use crate::engine::manifest::ManifestEdit;
use crate::error::{Error, Result};
use crate::key::Key;
use crate::receiver::{KeyInfo, Outbox, Record, State, Unfinished};

impl Store {
    /// The named values that handlers keep in the store.
    pub fn state(&self) -> State {
        State(Arc::clone(&self.0))
    }

    /// The messages that handlers have queued.
    pub fn outbox(&self) -> Outbox {
        Outbox(Arc::clone(&self.0))
    }

    /// The offset last committed for a source with [`Work::set_position`](crate::Work::set_position).
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let _ = store.process(Key::new("order-42")?, None, |work| {
    ///     work.set_position("orders/3", 1207)?;
    ///     Ok("")
    /// })?;
    /// assert_eq!(store.position("orders/3")?, Some(1207));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::StaleState`](crate::ErrorKind::StaleState) after a repair that lost state.
    pub fn position(&self, source: &str) -> Result<Option<u64>> {
        self.0.position(source)
    }

    /// Lets the state and the positions be read again after a [`repair`](crate::repair) that may have
    /// left old values in them. Values can be put right before this call, since writes go on working.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # drop(firstseen::Store::open(&dir)?);
    /// if firstseen::repair(&dir)?.state_is_stale {
    ///     firstseen::Store::open(&dir)?.accept_stale_state()?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the store is read-only or cannot be written.
    pub fn accept_stale_state(&self) -> Result<()> {
        self.0.engine.catalog.apply(ManifestEdit::AcceptStaleState)
    }

    /// All that the store knows of a key.
    ///
    /// ```
    /// # use firstseen::{Key, Status, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let key = Key::new("order-42")?;
    /// let _ = store.insert(key)?;
    /// assert_eq!(store.inspect(key)?.status, Some(Status::Seen));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn inspect(&self, key: Key) -> Result<KeyInfo> {
        self.0.inspect(key)
    }

    /// Every claim that has not been completed: in flight, failed, in doubt or poisoned. This reads
    /// the whole store.
    pub fn unfinished(&self) -> Result<Vec<(Key, Unfinished)>> {
        self.0.unfinished()
    }

    /// The time of the newest UUIDv7 that has been dropped. Unknown ones up to it are `Expired`.
    pub fn horizon(&self) -> Option<SystemTime> {
        Some(self.0.engine.catalog.sealed().horizon.watermark_ms).filter(|&ms| ms > 0).map(system_time)
    }

    /// Passes everything in the store to `visit`, as it was at one moment.
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # let (old_dir, new_dir) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let (old, new) = (Store::open(&old_dir)?, Store::open(&new_dir)?);
    /// let _ = old.insert(Key::new("order-42")?)?;
    /// let mut records = Vec::new();
    /// old.export(|record| Ok::<_, firstseen::Error>(records.push(record)))?;
    /// new.import(records)?;
    /// assert!(new.contains(Key::new("order-42")?)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `visit`, and [`ErrorKind::StaleState`](crate::ErrorKind::StaleState) after a repair
    /// that lost state.
    pub fn export<E: From<Error>>(&self, visit: impl FnMut(Record) -> Result<(), E>) -> Result<(), E> {
        self.0.export(visit)
    }

    /// Writes the records over what the store has, in order.
    ///
    /// Keys that follow a [`Record::Recorded`] keep its times, so those that have outlived the retention
    /// are dropped. They are kept for longer if the store has newer keys or takes other calls meanwhile.
    /// The retention of any other key starts now. Pass all records in one call: each that has old keys
    /// writes a segment.
    ///
    /// It is not one commit: after an error or a crash, run it again.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InFlight`](crate::ErrorKind::InFlight) for a key that is leased or reserved,
    /// [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) for an outbox message that would replace
    /// another, [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) for times in the wrong order,
    /// and [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge) past one of the
    /// [`limits`](crate::limits).
    pub fn import(&self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        self.0.import(records.into_iter())
    }
}
