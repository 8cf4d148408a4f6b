//! Judging a batch now and recording it after the work.

use std::fmt;
use std::sync::Arc;

use super::batch_keys::BatchKeys;
use super::insert::{NewKeys, record_keys};
use super::{Receiver, Verdict};
use crate::engine::{KeyLock, Many, Txn, Wait, block_on};
use crate::error::Result;
use crate::key::Key;

/// A reservation has no timeout, so it needs no token. Those of leases start at one.
const RESERVED: KeyLock = KeyLock { token: 0, until_ms: u64::MAX };

/// A judged batch whose new keys are held in memory. Others are told `InFlight` meanwhile.
///
/// [`commit`](Self::commit) records the keys, and dropping it frees them.
/// See [`Store::reserve_batch`](crate::Store::reserve_batch).
#[must_use = "dropping a reservation frees its keys"]
pub struct Reservation {
    receiver: Arc<Receiver>,
    verdicts: Vec<Verdict>,
    held: NewKeys,
}

impl Receiver {
    pub async fn reserve_batch(self: &Arc<Self>, keys: &[Key], wait: Wait) -> Result<Reservation> {
        let batch = BatchKeys::new(self, keys.iter().copied())?;
        let hold = |txn: &mut Txn<'_, Many<'_>>, new: &NewKeys| {
            new.fresh.iter().for_each(|id| txn.add_key_lock(id.get(), RESERVED));
            new.retried.iter().for_each(|&id| txn.set_key_lock(id, RESERVED));
            Ok(())
        };
        let (verdicts, held, lsn) = self.engine.waiter.run(wait, || self.judge_batch(keys, &batch, hold)).await?;
        let reservation = Reservation { receiver: Arc::clone(self), verdicts, held };
        self.engine.waiter.wait_durable(wait, lsn).await?;
        self.count_verdicts(&reservation.verdicts);
        Ok(reservation)
    }
}

impl Reservation {
    /// A verdict for each key, in order. The second copy of a new key is a `Duplicate`, which is
    /// true once the batch is committed.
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
        let engine = &self.receiver.engine;
        let commit = || {
            let mut txn = engine.writer.begin_many(self.held.ids())?;
            record_keys(&mut txn, &self.held.fresh, &self.held.retried)?;
            txn.release_keys(self.held.fresh.iter().map(|id| id.get()));
            self.held = NewKeys::default();
            Ok(txn.lsn())
        };
        let lsn = engine.waiter.run(wait, commit).await?;
        engine.waiter.wait_durable(wait, lsn).await
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Ok(mut txn) = self.receiver.engine.writer.begin_many(self.held.ids()) else { return };
        self.held.ids().for_each(|id| txn.release_key(id));
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("verdicts", &self.verdicts).finish_non_exhaustive()
    }
}
