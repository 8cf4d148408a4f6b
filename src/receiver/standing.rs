//! Where a key stands. `insert` and `claim` both start here, so they cannot disagree.

use super::status::is_handled;
use super::{Receiver, Status, Unfinished};
use crate::commit::Entry;
use crate::engine::{KeyLock, KeyState};
use crate::error::Result;
use crate::key::Key;

pub(super) enum Standing<'a> {
    /// No live record, and nothing speaks against handling it.
    Unknown,
    /// The value of a key that was inserted or completed.
    Handled(&'a [u8]),
    /// Earlier attempts did not finish, and none is live.
    Retryable(Box<Unfinished>),
    Poisoned(Box<Unfinished>),
    Held(KeyLock),
    Expired,
}

impl Receiver {
    #[inline(always)]
    pub(super) fn standing<'a>(&self, key: Key, state: &KeyState<'a>) -> Result<Standing<'a>> {
        if let Some(hold) = state.lock.filter(|hold| self.is_live(*hold)) {
            return Ok(Standing::Held(hold));
        }
        Ok(match state.entry {
            Entry::Absent if self.is_expired(key, state) => Standing::Expired,
            Entry::Absent | Entry::Tombstone => Standing::Unknown,
            Entry::Live(value) if is_handled(value) => Standing::Handled(value),
            Entry::Live(value) => unfinished_standing(Status::decode(Some(value))?),
        })
    }

    #[inline]
    fn is_expired(&self, key: Key, state: &KeyState<'_>) -> bool {
        key.time_ms().is_some_and(|time| state.may_have_dropped(time)) && !self.policy.admit_expired
    }

    pub(super) fn is_live(&self, hold: KeyLock) -> bool {
        hold.until_ms == u64::MAX || self.engine.context.time.now_ms() < hold.until_ms
    }
}

fn unfinished_standing<'a>(status: Status) -> Standing<'a> {
    match status {
        Status::Unfinished(unfinished) if unfinished.poisoned => Standing::Poisoned(Box::new(unfinished)),
        Status::Unfinished(unfinished) => Standing::Retryable(Box::new(unfinished)),
        _ => unreachable!("the value is neither handled nor a tombstone"),
    }
}
