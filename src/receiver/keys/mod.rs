//! What a key's record and lock mean. Inserts and claims both classify a key here, so they cannot disagree.

mod batch;
mod fingerprint;
mod status;

use std::sync::Arc;

pub(super) use batch::{BatchKeys, DistinctKeys};
pub use fingerprint::Fingerprint;
pub use status::{Completion, CompletionKind, Status, Unfinished};
pub(super) use status::{RecordRef, is_handled};

use crate::commit::Entry;
use crate::engine::{Engine, KeyLock, KeyState};
use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;

/// The cases that an insert or a claim tells apart.
pub(super) enum KeyClass<'a> {
    /// It has no record, or was forgotten, and is not too old to tell.
    Unknown,
    /// It was inserted or completed. This is its record's value.
    Handled(&'a [u8]),
    /// Earlier attempts did not finish, and none is running.
    Retryable(Box<Unfinished>),
    Poisoned(Box<Unfinished>),
    /// It is leased or reserved.
    Locked(KeyLock),
    Expired,
}

/// The store's keys. This does not keep the store open.
pub(crate) struct Keys {
    pub(super) engine: Arc<Engine>,
    admit_expired: bool,
}

impl Keys {
    pub(super) fn new(engine: Arc<Engine>, admit_expired: bool) -> Self {
        Self { engine, admit_expired }
    }

    #[inline(always)]
    pub(super) fn classify<'a>(&self, key: Key, state: &KeyState<'a>) -> Result<KeyClass<'a>> {
        if let Some(lock) = self.live_lock(state) {
            return Ok(KeyClass::Locked(lock));
        }
        Ok(match state.entry {
            Entry::Absent if is_below_horizon(key, state) && !self.admit_expired => KeyClass::Expired,
            Entry::Absent | Entry::Tombstone => KeyClass::Unknown,
            Entry::Live(value) if is_handled(value) => KeyClass::Handled(value),
            Entry::Live(value) => classify_unfinished(value)?,
        })
    }

    /// The key's lock, unless it has timed out.
    #[inline(always)]
    pub(super) fn live_lock(&self, state: &KeyState<'_>) -> Option<KeyLock> {
        state.lock.filter(|lock| lock.until_ms == u64::MAX || self.engine.context.time.now_ms() < lock.until_ms)
    }

    pub(super) fn refuse_if_locked(&self, key: Key, state: &KeyState<'_>) -> Result<()> {
        match self.live_lock(state) {
            Some(_) => Err(Error::new(ErrorKind::InFlight, format!("the key {key} is leased or reserved"))),
            None => Ok(()),
        }
    }
}

/// Whether the key is a UUIDv7 as old as keys that the store has dropped.
#[inline]
pub(super) fn is_below_horizon(key: Key, state: &KeyState<'_>) -> bool {
    key.time_ms().is_some_and(|time| state.may_have_dropped(time))
}

fn classify_unfinished<'a>(value: &[u8]) -> Result<KeyClass<'a>> {
    let unfinished = Box::new(Unfinished::decode(value)?);
    Ok(if unfinished.poisoned { KeyClass::Poisoned(unfinished) } else { KeyClass::Retryable(unfinished) })
}
