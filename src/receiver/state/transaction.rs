//! Reads and writes of the state that commit together, if what was read has not changed.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::contention::Contention;
use super::locks::Names;
use super::space::{StateSpace, stored_value};
use super::staged::StagedWrites;
use super::version::Version;
use crate::commit::{Change, Commit};
use crate::engine::{Engine, Halt, Lsn, Stripes, Txn, Wait};
use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;
use crate::limits::{MAX_COMMIT_BYTES, MAX_VALUE_BYTES};
use crate::receiver::outbox::{Content, EncodedMessage, OutboxMessage};
use crate::receiver::persistent_keys::{self, POSITION, STATE};
use crate::sync::Mutex;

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
    /// Locked after the persistent space.
    staged: Option<Arc<Mutex<StagedWrites>>>,
    reads: Vec<Expectation>,
    expectations: Vec<Expectation>,
    /// [`Self::last_write`] at the first read. If none has followed, no read needs a check.
    read_at: Option<(Lsn, u64)>,
    first_read: Option<Instant>,
    writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    messages: Vec<EncodedMessage>,
    /// At least the encoded size of the writes and messages.
    bytes: usize,
    /// `None` until it has had to wait or run again.
    contention: Option<Box<Contention>>,
}

/// What came of trying to commit.
pub(crate) enum Tried {
    Committed(Lsn),
    /// Another transaction has locked a name that this one writes.
    MustWait,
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
            first_read: None,
            contention: None,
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
            None => self.read(key, |_, value| value.to_vec()),
        }
    }

    /// The version of the value as it was before this transaction, or `None` if there was none.
    ///
    /// # Errors
    ///
    /// As for [`Self::get`].
    pub fn version(&mut self, name: &str) -> Result<Option<Version>> {
        self.read(persistent_keys::named(STATE, name)?, |version, _| version)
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

    /// Has reads see these writes, which the store does not have yet.
    #[inline]
    pub(crate) fn set_staged(&mut self, writes: &Arc<Mutex<StagedWrites>>) {
        self.staged.get_or_insert_with(|| Arc::clone(writes));
    }

    /// Locks the persistent space, and returns what tells whether a write has been made since an earlier call.
    fn last_write(&self, txn: &mut Txn<'_, impl Stripes>) -> (Lsn, u64) {
        (txn.lock_persistent(), self.staged.as_ref().map_or(0, |staged| staged.lock().count()))
    }

    fn read<T>(&mut self, key: Vec<u8>, pick: impl FnOnce(Version, &[u8]) -> T) -> Result<Option<T>> {
        self.first_read.get_or_insert_with(Instant::now);
        let mut txn = self.space.engine.writer.begin_persistent()?;
        if self.read_at.is_none() {
            self.read_at = Some(self.last_write(&mut txn));
        }
        let staged = self.staged.as_deref().map(Mutex::lock);
        let stored = stored_value(&mut txn, staged.as_deref(), &key)?.map(persistent_keys::split_number).transpose()?;
        let (version, picked) = stored.map(|(version, value)| (version.into(), pick(version.into(), value))).unzip();
        drop((staged, txn));
        self.reads.push((key, version));
        Ok(picked)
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

    pub(crate) fn send(&mut self, cause: Key, content: Content<'_>) -> Result<Key> {
        self.grow(content.payload, content.check_metadata()? + content.payload.len() + CHANGE_OVERHEAD_BYTES, 0)?;
        let id = EncodedMessage::id_for(cause, self.messages.len() as u32);
        self.messages.push(EncodedMessage::new(id, content));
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
        let is_staged = |key: &[u8]| other.staged.as_ref().is_some_and(|staged| staged.lock().get(key).is_some());
        let reads = other.reads.iter().chain(&other.expectations).filter(|(key, _)| !is_staged(key));
        self.reads.extend(reads.cloned());
        if !self.reads.is_empty() && self.read_at.is_none() {
            self.read_at = Some(self.last_write(txn));
        }
    }

    pub(crate) fn sends_messages(&self) -> bool {
        !self.messages.is_empty()
    }

    #[inline]
    pub(crate) fn encoded_bytes(&self) -> usize {
        self.bytes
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

    /// Makes it as good as new, and releases its lock.
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.forget_run();
        self.unlock();
    }

    fn forget_run(&mut self) {
        self.discard_writes();
        self.reads.clear();
        (self.read_at, self.first_read) = (None, None);
    }

    #[inline]
    pub(super) fn unlock(&mut self) {
        self.contention = None;
    }

    pub(super) fn engine(&self) -> &Engine {
        &self.space.engine
    }

    /// Whether another transaction has locked a name that this one writes. Asked with the persistent space locked, so
    /// that the commit cannot fall between that transaction's reads and its own commit.
    #[inline]
    pub(crate) fn must_wait(&self, txn: &mut Txn<'_, impl Stripes>) -> bool {
        let Some(locks) = self.space.locks.as_ref().filter(|_| !self.writes.is_empty()) else { return false };
        txn.lock_persistent();
        match &self.contention {
            Some(contention) => contention.must_wait(locks, self.written_names()),
            None => locks.is_any_taken(self.written_names(), None),
        }
    }

    /// From now on it neither waits for other transactions' locks nor takes any.
    pub(crate) fn stop_locking(&mut self) {
        self.contention.get_or_insert_default().stop_locking();
    }

    /// Waits for the turn that [`Self::must_wait`] asked for.
    pub(super) async fn wait_for_turn(&mut self, wait: Wait) -> Result<()> {
        let (written, run_time) = (self.written_names().cloned().collect(), self.run_time());
        let Some(locks) = &self.space.locks else { return Ok(()) };
        self.contention.get_or_insert_default().lock_to_commit(locks, written, run_time, wait).await
    }

    /// After a conflict: locks the contended names, and clears the transaction for another run. Fails, and clears
    /// nothing, if another run cannot help.
    pub(crate) async fn prepare_rerun(&mut self, conflict: Error, wait: Wait) -> Result<()> {
        self.check_expectations()?;
        let (mut names, run_time) = (self.changed_reads()?, self.run_time());
        self.contention.get_or_insert_default().count(conflict, &names)?;
        // A value that was only read, and has not changed, stays unlocked: it may be a setting that every handler reads.
        names.extend(self.written_names().cloned());
        if let Some(locks) = &self.space.locks {
            self.contention.get_or_insert_default().lock_for_rerun(locks, names, run_time, wait).await?;
        }
        self.forget_run();
        Ok(())
    }

    /// Positions are left out, since a transaction cannot read them.
    fn written_names(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.writes.keys().filter(|key| key[0] == STATE)
    }

    fn run_time(&self) -> Duration {
        self.first_read.map_or(Duration::ZERO, |first_read| first_read.elapsed())
    }

    fn changed_reads(&self) -> Result<Names> {
        let (mut txn, mut changed) = (self.space.engine.writer.begin_persistent()?, Names::new());
        for (key, read) in &self.reads {
            if self.stored_version(&mut txn, key)? != *read {
                changed.insert(key.clone());
            }
        }
        Ok(changed)
    }

    fn stored_version(&self, txn: &mut Txn<'_, impl Stripes>, key: &[u8]) -> Result<Option<Version>> {
        txn.lock_persistent();
        let staged = self.staged.as_deref().map(Mutex::lock);
        stored_value(txn, staged.as_deref(), key)?.map(Version::decode).transpose()
    }

    /// Checks what was read, and appends the writes to `changes`. The persistent space stays locked, so
    /// versions and outbox messages are numbered in the order of their commits.
    pub(crate) fn prepare(&self, txn: &mut Txn<'_, impl Stripes>, changes: &mut Vec<u8>) -> Result<()> {
        if self.bytes == 0 && self.reads.is_empty() && self.expectations.is_empty() {
            return Ok(());
        }
        if Some(self.last_write(txn)) != self.read_at {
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
            let found = self.stored_version(txn, key)?;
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
    pub(super) fn try_commit(&self) -> Result<Tried, Halt> {
        let mut changes = Vec::with_capacity(self.bytes);
        let mut txn = self.space.engine.writer.begin_persistent()?;
        if self.must_wait(&mut txn) {
            return Ok(Tried::MustWait);
        }
        self.prepare(&mut txn, &mut changes)?;
        if !changes.is_empty() {
            txn.commit(Commit::Changes(&changes))?;
        }
        Ok(Tried::Committed(txn.lsn()))
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("writes", &self.writes.len()).finish_non_exhaustive()
    }
}
