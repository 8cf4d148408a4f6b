//! What a key's record and lock mean. Inserts and claims both classify a key here, so they cannot disagree.

#[cfg(feature = "kafka")]
mod amended;
mod batch;
mod class;
mod fingerprint;
mod response;
mod status;
mod unanswered;
mod verdict;

use std::sync::Arc;

pub(super) use batch::{BatchKeys, DistinctKeys};
pub(super) use class::KeyClass;
pub use fingerprint::Fingerprint;
#[cfg(feature = "http")]
pub(crate) use response::StoredResponse;
pub use status::{Completion, CompletionKind, Status, Unfinished};
pub(super) use status::{RecordRef, is_handled};
pub(super) use unanswered::{CallId, Replaced, UnansweredInserts};
pub use verdict::Verdict;

use crate::commit::Entry;
use crate::engine::{Engine, Halt, KeyLock, KeyState, Lookup, Many, One, Txn};
use crate::error::{Error, ErrorKind, Result};
use crate::key::{Id, Key};

/// The store's keys. This does not keep the store open.
pub(crate) struct Keys {
    pub(super) engine: Arc<Engine>,
    pub(super) unanswered: UnansweredInserts,
    admit_expired: bool,
    #[cfg(feature = "kafka")]
    pub amended: amended::AmendedKeys,
}

impl Keys {
    pub(super) fn new(engine: Arc<Engine>, admit_expired: bool) -> Self {
        Self {
            unanswered: UnansweredInserts::new(&engine),
            engine,
            admit_expired,
            #[cfg(feature = "kafka")]
            amended: Default::default(),
        }
    }

    /// Starts a transaction for a caller that may lock the key. It first takes back an unanswered insert's record.
    #[inline(always)]
    pub(super) fn begin_to_lock(&self, id: Id) -> Result<Txn<'_, One<'_>>, Halt> {
        let mut txn = self.engine.writer.begin(id)?;
        if self.unanswered.any() {
            self.unanswered.take_back(&mut txn, id, None)?;
        }
        Ok(txn)
    }

    /// [`Self::begin_to_lock`] for a batch, which is looked up for `decide`.
    #[inline]
    pub(super) fn look_up_to_lock<T>(
        &self,
        batch: &BatchKeys,
        decide: impl FnOnce(&mut Txn<'_, Many<'_>>, &Lookup<'_>) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let mut decide = Some(decide);
        loop {
            let mut unanswered = Vec::new();
            let decided = self.engine.writer.look_up(&batch.ids, &batch.hashes, |txn, lookup| {
                unanswered = self.unanswered.among(&batch.ids);
                decide.take_if(|_| unanswered.is_empty()).map(|decide| decide(txn, lookup)).transpose()
            })?;
            match decided {
                Some(decided) => return Ok(decided),
                None => unanswered.into_iter().try_for_each(|id| self.begin_to_lock(id).map(drop))?,
            }
        }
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
