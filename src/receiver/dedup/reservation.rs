//! Judging a batch now and recording it after the work.

use std::fmt;

use super::new_keys::{NewKeys, record_keys};
use crate::engine::{KeyLock, Many, Txn, Wait, block_on};
use crate::error::Result;
use crate::receiver::engine_handle::EngineHandle;
use crate::receiver::keys::Verdict;

/// A reservation has no timeout, so it needs no token. Leases' tokens start at one.
const RESERVED: KeyLock = KeyLock { token: 0, until_ms: u64::MAX };

/// A judged batch whose new keys are locked in memory. Others are told `InFlight` meanwhile.
///
/// [`commit`](Self::commit) records the keys, and dropping it frees them.
/// See [`Store::reserve_batch`](crate::Store::reserve_batch).
#[must_use = "dropping a reservation frees its keys"]
pub struct Reservation {
    engine: EngineHandle,
    verdicts: Vec<Verdict>,
    locked: NewKeys,
}

/// Locks the keys for a reservation.
pub(super) fn lock_keys(txn: &mut Txn<'_, Many<'_>>, new: &NewKeys) {
    new.fresh.iter().for_each(|id| txn.add_key_lock(id.get(), RESERVED));
    // These may still have the lock of a lease that timed out.
    new.retried.iter().for_each(|&id| txn.set_key_lock(id, RESERVED));
}

impl Reservation {
    /// Takes charge of keys that [`lock_keys`] has locked.
    pub(super) fn new(engine: &EngineHandle, verdicts: Vec<Verdict>, locked: NewKeys) -> Self {
        Self { engine: engine.clone(), verdicts, locked }
    }

    /// A verdict for each key, in order. A second copy of a new key is a `Duplicate`, though the key
    /// is only recorded at the commit.
    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    /// Records the new keys, all or none, with one sync.
    ///
    /// # Errors
    ///
    /// If the log cannot be written. The keys may or may not be recorded then.
    pub fn commit(self) -> Result<()> {
        block_on(self.commit_waiting(Wait::Block))
    }

    /// [`Self::commit`], without blocking. If it is cancelled the keys are recorded or freed.
    pub async fn commit_async(self) -> Result<()> {
        self.commit_waiting(Wait::Yield).await
    }

    async fn commit_waiting(mut self, wait: Wait) -> Result<()> {
        let engine = &self.engine;
        let commit = || {
            let mut txn = engine.writer.begin_many(self.locked.ids())?;
            record_keys(&mut txn, &self.locked.fresh, &self.locked.retried)?;
            txn.release_keys(self.locked.fresh.iter().map(|id| id.get()));
            self.locked = NewKeys::default();
            Ok(txn.lsn())
        };
        let lsn = engine.waiter.run(wait, commit).await?;
        engine.waiter.wait_durable(wait, lsn).await
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Ok(mut txn) = self.engine.writer.begin_many(self.locked.ids()) else { return };
        self.locked.ids().for_each(|id| txn.release_key(id));
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("verdicts", &self.verdicts).finish_non_exhaustive()
    }
}
