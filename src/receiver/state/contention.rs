//! What a transaction keeps from run to run once it has met another: its lock, and when to give up.

use std::sync::Arc;
use std::time::Duration;

use super::locks::{NameLock, NameLocks, Names};
use crate::engine::Wait;
use crate::error::{Error, ErrorKind, Result};

/// How often a closure or a handler runs at most, whatever its conflicts.
const MAX_RUNS: u32 = 100;
/// How often a value may change under a run that has it locked. The usual cause is the run itself.
const MAX_CONFLICTS_UNDER_LOCK: u32 = 3;

#[derive(Default)]
pub(super) struct Contention {
    lock: Lock,
    /// All that it has asked to lock so far.
    names: Names,
    /// Whether the present run began with `names` locked.
    run_began_locked: bool,
    /// How long the present run took, up to its first wait.
    run_time: Option<Duration>,
    conflicts: u32,
    conflicts_under_lock: u32,
}

#[derive(Default)]
enum Lock {
    #[default]
    None,
    Held(NameLock),
    /// It may commit without waiting its turn.
    Waived,
    /// As `Waived`, for all later runs too.
    Never,
}

impl Contention {
    /// Whether a commit that writes these names must wait for another transaction.
    pub fn must_wait<'a>(&self, locks: &NameLocks, written: impl Iterator<Item = &'a Vec<u8>>) -> bool {
        match &self.lock {
            Lock::None => locks.is_any_taken(written, None),
            Lock::Held(own) => locks.is_any_taken(written, Some(own)),
            Lock::Waived | Lock::Never => false,
        }
    }

    pub fn stop_locking(&mut self) {
        self.lock = Lock::Never;
    }

    /// Waits for its turn to write these names.
    pub async fn lock_to_commit(
        &mut self,
        locks: &Arc<NameLocks>,
        written: Names,
        run_time: Duration,
        wait: Wait,
    ) -> Result<()> {
        // Under a new lock, the old one cannot be blamed for a conflict. One that merely timed out can.
        self.run_began_locked &= written.is_subset(&self.names);
        self.lock(locks, written, run_time, wait).await
    }

    /// Counts a conflict over the `changed` names, and fails if another run is unlikely to do better.
    pub fn count(&mut self, conflict: Error, changed: &Names) -> Result<()> {
        self.conflicts += 1;
        self.conflicts_under_lock += u32::from(self.run_began_locked && changed.is_subset(&self.names));
        if self.conflicts < MAX_RUNS && self.conflicts_under_lock < MAX_CONFLICTS_UNDER_LOCK {
            return Ok(());
        }
        let message = format!(
            "{conflict}, and each of {} runs met a conflict; a handler or closure must write what it reads through its \
             own transaction, not through the store",
            self.conflicts
        );
        Err(Error::new(ErrorKind::Conflict, message))
    }

    /// Waits until the next run can have these names to itself.
    pub async fn lock_for_rerun(
        &mut self,
        locks: &Arc<NameLocks>,
        names: Names,
        run_time: Duration,
        wait: Wait,
    ) -> Result<()> {
        self.lock(locks, names, run_time, wait).await?;
        (self.run_began_locked, self.run_time) = (matches!(self.lock, Lock::Held(_)), None);
        Ok(())
    }

    async fn lock(&mut self, locks: &Arc<NameLocks>, mut names: Names, run_time: Duration, wait: Wait) -> Result<()> {
        let run_time = *self.run_time.get_or_insert(run_time);
        self.names.append(&mut names);
        let is_settled = match &self.lock {
            Lock::Held(own) => own.renew(&self.names, run_time),
            Lock::None | Lock::Waived => false,
            Lock::Never => true,
        };
        if !is_settled {
            // Nothing may be held during the wait.
            self.lock = Lock::None;
            self.lock = locks.lock(self.names.clone(), run_time, wait).await?.map_or(Lock::Waived, Lock::Held);
        }
        Ok(())
    }
}
