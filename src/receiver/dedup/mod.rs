//! Insert-if-absent, for keys that only need to be remembered.

mod new_keys;
mod reservation;
mod verdict;

use std::sync::Arc;

pub use reservation::Reservation;
pub use verdict::Verdict;
use zerocopy::little_endian::U128;

use self::new_keys::{NewKeys, record_keys};
use super::engine_handle::EngineHandle;
use super::keys::{BatchKeys, DistinctKeys, KeyClass, Keys, Status, Unfinished};
use crate::commit::{Commit, PLAIN};
use crate::engine::{Halt, KeyState, Lsn, Many, Txn, Wait};
use crate::error::Result;
use crate::key::{Id, Key};
use crate::telemetry::{Counters, trace};

pub(crate) struct Dedup {
    engine: EngineHandle,
    keys: Arc<Keys>,
    counters: Arc<Counters>,
}

impl Dedup {
    pub(super) fn new(engine: &EngineHandle, keys: &Arc<Keys>, counters: &Arc<Counters>) -> Self {
        Self { engine: engine.clone(), keys: Arc::clone(keys), counters: Arc::clone(counters) }
    }

    /// The verdict, and whether a new key has an unfinished claim.
    #[inline(always)]
    fn verdict(&self, key: Key, state: &KeyState<'_>) -> Result<(Verdict, bool)> {
        let class = self.keys.classify(key, state)?;
        Ok((Verdict::of(&class), matches!(class, KeyClass::Retryable(_))))
    }

    #[inline]
    fn try_insert(&self, key: Key) -> Result<(Verdict, bool, Lsn), Halt> {
        self.engine.context.check_writable()?;
        let mut txn = self.engine.writer.begin(key.id())?;
        let (verdict, retried) = self.verdict(key, &txn.key_state()?)?;
        match (verdict, retried) {
            (Verdict::New, false) => {
                self.engine.writer.check_budget(0)?;
                record_keys(&mut txn, &[key.id().into()], &[])?;
            }
            (Verdict::New, true) => record_keys(&mut txn, &[], &[key.id()])?,
            _ => {}
        }
        Ok((verdict, retried, txn.lsn()))
    }

    #[inline]
    pub fn insert(&self, key: Key) -> Result<Verdict> {
        let (verdict, _, lsn) = self.engine.writer.run(|| self.try_insert(key))?;
        self.engine.writer.wait_durable(lsn)?;
        self.count_verdict(key, verdict);
        Ok(verdict)
    }

    pub async fn insert_async(&self, key: Key) -> Result<Verdict> {
        let (verdict, retried, lsn) = self.engine.waiter.run(Wait::Yield, || self.try_insert(key)).await?;
        let fresh = (verdict == Verdict::New && !retried).then(|| key.id().into());
        self.announce(Wait::Yield, lsn, fresh.as_slice(), retried.then(|| key.id()).as_slice()).await?;
        self.count_verdict(key, verdict);
        Ok(verdict)
    }

    pub async fn insert_batch(&self, keys: &[Key], wait: Wait) -> Result<Vec<Verdict>> {
        let batch = BatchKeys::new(&self.engine, keys.iter().copied())?;
        let insert = || self.judge_batch(keys, &batch, |txn, new| record_keys(txn, &new.fresh, &new.retried));
        let (verdicts, new, lsn) = self.engine.waiter.run(wait, insert).await?;
        self.announce(wait, lsn, &new.fresh, &new.retried).await?;
        self.count_verdicts(&verdicts);
        Ok(verdicts)
    }

    pub async fn reserve_batch(&self, keys: &[Key], wait: Wait) -> Result<Reservation> {
        let batch = BatchKeys::new(&self.engine, keys.iter().copied())?;
        let reserve = || {
            self.judge_batch(keys, &batch, |txn, new| {
                reservation::lock_keys(txn, new);
                Ok(())
            })
        };
        let (verdicts, locked, lsn) = self.engine.waiter.run(wait, reserve).await?;
        let reservation = Reservation::new(&self.engine, verdicts, locked);
        self.engine.waiter.wait_durable(wait, lsn).await?;
        self.count_verdicts(reservation.verdicts());
        Ok(reservation)
    }

    /// Judges the keys, and lets `act` deal with the new ones while they are still locked.
    fn judge_batch(
        &self,
        keys: &[Key],
        batch: &BatchKeys,
        act: impl FnOnce(&mut Txn<'_, Many<'_>>, &NewKeys) -> Result<(), Halt>,
    ) -> Result<(Vec<Verdict>, NewKeys, Lsn), Halt> {
        let mut distinct = DistinctKeys::with_room_for(batch);
        let mut verdicts = Vec::with_capacity(keys.len());
        let mut new = NewKeys { fresh: Vec::with_capacity(keys.len()), retried: Vec::new() };
        self.engine.writer.look_up(&batch.ids, &batch.hashes, |txn, lookup| {
            for (index, &key) in keys.iter().enumerate() {
                let (mut verdict, retried) = self.verdict(key, &txn.key_state(lookup, index))?;
                if verdict == Verdict::New {
                    match distinct.add(batch, index) {
                        Some(_) => verdict = Verdict::Duplicate,
                        None if retried => new.retried.push(key.id()),
                        None => new.fresh.push(key.id().into()),
                    }
                }
                verdicts.push(verdict);
            }
            if !new.fresh.is_empty() {
                self.engine.writer.check_budget(size_of_val(&*new.fresh))?;
            }
            act(txn, &new)?;
            Ok((verdicts, new, txn.lsn()))
        })
    }

    /// Waits until the verdicts may be given. If the caller gives up first, no one will have been
    /// told `New`, so those keys are freed again. One that had been claimed is left in doubt.
    async fn announce(&self, wait: Wait, lsn: Lsn, fresh: &[U128], retried: &[Id]) -> Result<()> {
        struct Unannounced<'a>(&'a Dedup, &'a [U128], &'a [Id]);
        impl Drop for Unannounced<'_> {
            fn drop(&mut self) {
                let Self(dedup, fresh, retried) = *self;
                let doubted = Status::Unfinished(Unfinished { in_doubt: true, ..Unfinished::default() });
                // This can fail only in a store that has failed, where the outcome is unknown anyway.
                let take_back = |id, status| drop(dedup.engine.writer.run(|| dedup.try_take_back(id, status)));
                fresh.iter().for_each(|id| take_back(id.get(), &Status::Forgotten));
                retried.iter().for_each(|&id| take_back(id, &doubted));
            }
        }
        let unannounced = Unannounced(self, fresh, retried);
        let result = self.engine.waiter.wait_durable(wait, lsn).await;
        std::mem::forget(unannounced);
        result
    }

    /// Replaces an insert's record, unless the key has been forgotten or claimed since.
    fn try_take_back(&self, id: Id, status: &Status) -> Result<(), Halt> {
        let mut txn = self.engine.writer.begin(id)?;
        if txn.key_state()?.entry.record() != Some(PLAIN) {
            return Ok(());
        }
        let mut changes = Vec::new();
        status.encode_change(id, true, &mut changes);
        txn.commit(Commit::Changes(&changes))
    }

    pub fn peek(&self, key: Key) -> Result<Verdict> {
        let txn = self.engine.writer.begin(key.id())?;
        let (verdict, lsn) = (self.verdict(key, &txn.key_state()?)?.0, txn.lsn());
        drop(txn);
        self.engine.writer.wait_durable(lsn)?;
        Ok(verdict)
    }

    #[inline]
    fn count_verdict(&self, _key: Key, verdict: Verdict) {
        trace!(trace, key = %_key, ?verdict, "inserted");
        self.counters.add(verdict.tally(), 1);
    }

    fn count_verdicts(&self, verdicts: &[Verdict]) {
        let counts = [Verdict::New, Verdict::Duplicate, Verdict::Expired, Verdict::InFlight].map(|counted| {
            let count = verdicts.iter().map(|&verdict| u32::from(verdict == counted)).sum::<u32>().into();
            self.counters.add(counted.tally(), count);
            count
        });
        let [_new, _duplicate, _expired, _in_flight] = counts;
        trace!(debug, new = _new, duplicate = _duplicate, expired = _expired, in_flight = _in_flight, "judged a batch");
    }
}
