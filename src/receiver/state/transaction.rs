//! Reads and writes of the state that commit together, if what was read has not changed.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::space::{StateSpace, stored_value};
use super::version::{Version, Versioned};
use crate::commit::{Change, Commit, Entry};
use crate::engine::{Lsn, Stripes, Txn};
use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;
use crate::limits::{MAX_COMMIT_BYTES, MAX_NAME_BYTES, MAX_VALUE_BYTES};
use crate::receiver::outbox::{EncodedMessage, OutboxMessage};
use crate::receiver::persistent_keys::{self, POSITION, STATE};
use crate::table::PersistentTable;

/// More than the framing of any one change.
const CHANGE_OVERHEAD_BYTES: usize = 48;

/// Changes to the state that are committed all together or not at all.
///
/// Every value that it reads is checked at the commit, which fails with [`ErrorKind::Conflict`] if one
/// has changed. So no update is ever lost. Reads do not wait for a sync: they may see a commit that is
/// not durable yet, and this one is then durable only after that one.
///
/// [`Work::state`](crate::Work::state) gives the one that commits with a message, and
/// [`State::update`](crate::State::update) one that stands alone.
pub struct Transaction {
    space: Arc<StateSpace>,
    /// What earlier messages of a staged batch wrote, which the store does not have yet.
    staged: Option<PersistentTable>,
    reads: Vec<Expectation>,
    expectations: Vec<Expectation>,
    /// The persistent space's last write at the first read. If none has followed, no read needs a check.
    read_at: Option<Lsn>,
    writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    messages: Vec<EncodedMessage>,
    bytes: usize,
}

/// A key, and the version that it must have at the commit.
type Expectation = (Vec<u8>, Option<Version>);

impl Transaction {
    pub(super) fn new(space: Arc<StateSpace>) -> Self {
        Self {
            space,
            staged: None,
            reads: Vec::new(),
            expectations: Vec::new(),
            read_at: None,
            writes: BTreeMap::new(),
            messages: Vec::new(),
            bytes: 0,
        }
    }

    /// The value, with this transaction's own writes applied.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Damaged`] or [`ErrorKind::StaleState`] if the value cannot be trusted.
    pub fn get(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        let key = persistent_keys::named(STATE, name)?;
        match self.writes.get(&key) {
            Some(written) => Ok(written.clone()),
            None => Ok(self.read(key)?.map(|stored| stored.value)),
        }
    }

    /// The version of the value as it was before this transaction, or `None` if there was none.
    ///
    /// # Errors
    ///
    /// As for [`Self::get`].
    pub fn version(&mut self, name: &str) -> Result<Option<Version>> {
        Ok(self.read(persistent_keys::named(STATE, name)?)?.map(|stored| stored.version))
    }

    /// Sets the value.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TooLarge`] past one of the [`limits`](crate::limits).
    pub fn put(&mut self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(persistent_keys::named(STATE, name)?, Some(value.as_ref()))
    }

    /// Deletes the value.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TooLarge`] past one of the [`limits`](crate::limits).
    pub fn delete(&mut self, name: &str) -> Result<()> {
        self.write(persistent_keys::named(STATE, name)?, None)
    }

    /// Makes the commit fail with [`ErrorKind::Conflict`] unless the value then has this version, or,
    /// for `None`, does not exist.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TooLarge`] for a name that is too long.
    pub fn expect(&mut self, name: &str, version: impl Into<Option<Version>>) -> Result<()> {
        self.expectations.push((persistent_keys::named(STATE, name)?, version.into()));
        Ok(())
    }

    /// Has reads see the writes of a staged batch's earlier messages, until [`Self::take_staged`].
    pub(crate) fn set_staged(&mut self, writes: PersistentTable) {
        self.staged = Some(writes);
    }

    pub(crate) fn take_staged(&mut self) -> PersistentTable {
        self.staged.take().unwrap_or_default()
    }

    fn read(&mut self, key: Vec<u8>) -> Result<Option<Versioned>> {
        let mut txn = self.space.engine.writer.begin_persistent()?;
        self.read_at.get_or_insert(txn.lock_persistent());
        let stored = stored_value(&mut txn, self.staged.as_ref(), &key)?.map(Versioned::decode).transpose()?;
        drop(txn);
        self.reads.push((key, stored.as_ref().map(|stored| stored.version)));
        Ok(stored)
    }

    fn write(&mut self, key: Vec<u8>, value: Option<&[u8]>) -> Result<()> {
        let size = |value: Option<&[u8]>| key.len() + value.map_or(0, <[u8]>::len) + CHANGE_OVERHEAD_BYTES;
        let replaced = self.writes.get(&key).map_or(0, |old| size(old.as_deref()));
        self.grow(value.unwrap_or_default(), size(value), replaced)?;
        self.writes.insert(key, value.map(<[u8]>::to_vec));
        Ok(())
    }

    pub(crate) fn set_position(&mut self, source: &str, offset: u64) -> Result<()> {
        self.write(persistent_keys::named(POSITION, source)?, Some(&offset.to_le_bytes()))
    }

    pub(crate) fn send(&mut self, cause: Key, topic: &str, payload: &[u8]) -> Result<Key> {
        Error::check_limit("the topic", topic.len(), MAX_NAME_BYTES, "bytes")?;
        self.grow(payload, topic.len() + payload.len() + CHANGE_OVERHEAD_BYTES, 0)?;
        let id = EncodedMessage::id_for(cause, self.messages.len() as u32);
        self.messages.push(EncodedMessage::new(id, topic, payload));
        Ok(id)
    }

    pub(crate) fn take_sent(&mut self) -> Vec<OutboxMessage> {
        self.messages.drain(..).map(|it| OutboxMessage::decode(0, &it.0).expect("it was encoded here")).collect()
    }

    fn grow(&mut self, value: &[u8], added: usize, removed: usize) -> Result<()> {
        Error::check_limit("the value", value.len(), MAX_VALUE_BYTES, "bytes")?;
        let bytes = self.bytes + added - removed;
        Error::check_limit("the commit", bytes, MAX_COMMIT_BYTES, "bytes")?;
        self.bytes = bytes;
        Ok(())
    }

    /// Adds what `other` read from the store, leaving out staged writes, to what this transaction checks at its
    /// commit. `other` must just have been checked in `txn`.
    pub(crate) fn adopt_reads(&mut self, other: &Self, txn: &mut Txn<'_, impl Stripes>) {
        let is_staged = |key: &[u8]| other.staged.as_ref().is_some_and(|staged| staged.get(key) != Entry::Absent);
        let reads = other.reads.iter().chain(&other.expectations).filter(|(key, _)| !is_staged(key));
        self.reads.extend(reads.cloned());
        if !self.reads.is_empty() {
            self.read_at.get_or_insert_with(|| txn.lock_persistent());
        }
    }

    pub(crate) fn sends_messages(&self) -> bool {
        !self.messages.is_empty()
    }

    /// Whether a conflict would come again however often the handler ran.
    pub(crate) fn has_stale_expectation(&self) -> bool {
        self.check_expectations().is_err()
    }

    pub(crate) fn check_expectations(&self) -> Result<()> {
        if self.expectations.is_empty() {
            return Ok(());
        }
        self.check(&mut self.space.engine.writer.begin_persistent()?, &self.expectations)
    }

    pub(crate) fn discard_writes(&mut self) {
        if !self.writes.is_empty() {
            self.writes.clear();
        }
        self.messages.clear();
        self.expectations.clear();
        self.bytes = 0;
    }

    pub(crate) fn clear(&mut self) {
        self.discard_writes();
        self.reads.clear();
        self.read_at = None;
    }

    /// Checks what was read, and appends the writes to `changes`. The persistent space stays locked, so
    /// versions and outbox messages are numbered in the order of their commits.
    pub(crate) fn prepare(&self, txn: &mut Txn<'_, impl Stripes>, changes: &mut Vec<u8>) -> Result<()> {
        if self.bytes == 0 && self.reads.is_empty() && self.expectations.is_empty() {
            return Ok(());
        }
        if Some(txn.lock_persistent()) != self.read_at {
            self.check(txn, &self.reads)?;
        }
        self.check(txn, &self.expectations)?;
        let version = self.space.engine.catalog.next_sequence().to_le_bytes();
        for (key, value) in &self.writes {
            let version = if key[0] == STATE { &version[..] } else { &[] };
            Change::put_persistent(
                changes,
                key,
                value.as_ref().map(|value| [version, value]).as_ref().map(|parts| &parts[..]),
            );
        }
        for message in &self.messages {
            Change::put_persistent(
                changes,
                &persistent_keys::outbox(self.space.engine.catalog.next_sequence()),
                Some(&[&message.0]),
            );
        }
        Ok(())
    }

    fn check(&self, txn: &mut Txn<'_, impl Stripes>, expectations: &[Expectation]) -> Result<()> {
        for (key, expected) in expectations {
            let stored =
                stored_value(txn, self.staged.as_ref(), key)?.map(persistent_keys::split_number).transpose()?;
            let found = stored.map(|(version, _)| Version::from(version));
            if found != *expected {
                let describe =
                    |version: Option<Version>| version.map_or("absent".to_owned(), |it| format!("at version {it}"));
                let (name, found, expected) = (persistent_keys::name_in(key)?, describe(found), describe(*expected));
                return Err(Error::new(ErrorKind::Conflict, format!("the value {name:?} is {found}, not {expected}")));
            }
        }
        Ok(())
    }

    /// Commits a transaction that belongs to no message.
    pub(crate) fn commit(&self) -> Result<()> {
        let engine = &self.space.engine;
        let lsn = engine.writer.run(|| {
            let (mut txn, mut changes) = (engine.writer.begin_persistent()?, Vec::new());
            self.prepare(&mut txn, &mut changes)?;
            if !changes.is_empty() {
                txn.commit(Commit::Changes(&changes))?;
            }
            Ok(txn.lsn())
        })?;
        engine.writer.wait_durable(lsn)
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("writes", &self.writes.len()).finish_non_exhaustive()
    }
}
