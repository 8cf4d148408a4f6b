//! Insert-if-absent, for keys that only need to be remembered.

mod judge;
mod new_keys;
mod reservation;

use std::collections::HashSet;
use std::sync::Arc;
use std::{mem, slice};

pub use reservation::Reservation;

use self::judge::Judged;
use self::new_keys::record_keys;
use super::engine_handle::EngineHandle;
use super::keys::{BatchKeys, CallId, KeyClass, Keys, UnansweredInserts, Verdict};
use crate::engine::{Halt, Lsn, Wait};
use crate::error::Result;
use crate::key::Key;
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

    #[inline]
    pub fn insert(&self, key: Key) -> Result<Verdict> {
        let (verdict, _, lsn) = self.engine.writer.run(|| self.try_insert(key, Wait::Block))?;
        self.engine.writer.wait_durable(lsn)?;
        self.count_verdict(key, verdict);
        Ok(verdict)
    }

    pub async fn insert_async(&self, key: Key) -> Result<Verdict> {
        let (mut verdict, call, lsn) =
            self.engine.waiter.run(Wait::Yield, || self.try_insert(key, Wait::Yield)).await?;
        self.wait_to_answer(Wait::Yield, lsn, call, &[key], slice::from_mut(&mut verdict)).await?;
        self.count_verdict(key, verdict);
        Ok(verdict)
    }

    #[inline(always)]
    fn try_insert(&self, key: Key, wait: Wait) -> Result<(Verdict, Option<CallId>, Lsn), Halt> {
        self.engine.context.check_writable()?;
        let (id, unanswered) = (key.id(), &self.keys.unanswered);
        let mut txn = self.engine.writer.begin(id)?;
        let (mut verdict, replaced) = match self.keys.classify(key, &txn.key_state()?)? {
            KeyClass::Retryable(claim) => (Verdict::New, Some(claim)),
            class => (Verdict::of(&class), None),
        };
        if replaced.is_some() {
            record_keys(&mut txn, &[], &[id])?;
        } else if verdict == Verdict::New {
            self.engine.writer.check_budget(0)?;
            record_keys(&mut txn, &[id.into()], &[])?;
        }
        let mut call = None;
        match self.may_be_cancelled(wait, txn.lsn()) {
            true => call = unanswered.register_one(id, &mut verdict, replaced),
            false => unanswered.take(&[id], slice::from_mut(&mut verdict)),
        }
        Ok((verdict, call, txn.lsn()))
    }

    pub async fn insert_batch(&self, keys: &[Key], wait: Wait) -> Result<Vec<Verdict>> {
        let batch = BatchKeys::new(&self.engine, keys.iter().copied())?;
        let (mut verdicts, call, lsn) =
            self.engine.waiter.run(wait, || self.try_insert_batch(keys, &batch, wait)).await?;
        self.wait_to_answer(wait, lsn, call, keys, &mut verdicts).await?;
        self.count_verdicts(&verdicts);
        Ok(verdicts)
    }

    fn try_insert_batch(
        &self,
        keys: &[Key],
        batch: &BatchKeys,
        wait: Wait,
    ) -> Result<(Vec<Verdict>, Option<CallId>, Lsn), Halt> {
        let (mut judged, unanswered) = (Judged::with_room_for(batch), &self.keys.unanswered);
        // Registering takes a copy, which is made before the stripes are locked.
        let copy = (wait == Wait::Yield).then(|| batch.clone());
        self.engine.writer.look_up(&batch.ids, &batch.hashes, |txn, lookup| {
            judged.judge(&self.keys, keys, batch, txn, lookup)?;
            let Judged { mut verdicts, new, distinct, replaced } = judged;
            record_keys(txn, &new.fresh, &new.retried)?;
            let mut call = None;
            match copy.filter(|_| self.may_be_cancelled(wait, txn.lsn())) {
                Some(batch) => call = unanswered.register_batch(batch, distinct, replaced, &mut verdicts),
                None => unanswered.take(&batch.ids, &mut verdicts),
            }
            Ok((verdicts, call, txn.lsn()))
        })
    }

    /// Whether a call that has committed will yield before it answers.
    #[inline(always)]
    fn may_be_cancelled(&self, wait: Wait, lsn: Lsn) -> bool {
        wait == Wait::Yield && !self.engine.writer.is_durable(lsn)
    }

    /// Waits for the sync, and then corrects the verdicts of keys that have gone to other calls meanwhile.
    async fn wait_to_answer(
        &self,
        wait: Wait,
        lsn: Lsn,
        call: Option<CallId>,
        keys: &[Key],
        verdicts: &mut [Verdict],
    ) -> Result<()> {
        let Some(call) = call else { return self.engine.waiter.wait_durable(wait, lsn).await };
        let cancel = CancelOnDrop(&self.keys.unanswered, call);
        self.engine.waiter.wait_durable(wait, lsn).await?;
        mem::forget(cancel);

        let mut taken_back = HashSet::new();
        for (index, verdict) in self.keys.unanswered.answer(call)? {
            verdicts[index] = verdict;
            taken_back.extend((verdict == Verdict::InFlight).then_some(keys[index]));
        }
        if !taken_back.is_empty() {
            // A second copy in the batch is no duplicate of a record that is gone.
            let copies = keys.iter().zip(verdicts).filter(|(key, _)| taken_back.contains(key));
            copies.for_each(|(_, verdict)| *verdict = Verdict::InFlight);
        }
        Ok(())
    }

    pub async fn reserve_batch(&self, keys: &[Key], wait: Wait) -> Result<Reservation> {
        let batch = BatchKeys::new(&self.engine, keys.iter().copied())?;
        let reserve = || {
            let mut judged = Judged::with_room_for(&batch);
            self.keys.look_up_to_lock(&batch, |txn, lookup| {
                judged.judge(&self.keys, keys, &batch, txn, lookup)?;
                reservation::lock_keys(txn, &judged.new);
                Ok((judged.verdicts, judged.new, txn.lsn()))
            })
        };
        let (verdicts, locked, lsn) = self.engine.waiter.run(wait, reserve).await?;
        let reservation = Reservation::new(&self.engine, verdicts, locked);
        self.engine.waiter.wait_durable(wait, lsn).await?;
        self.count_verdicts(reservation.verdicts());
        Ok(reservation)
    }

    #[inline]
    pub async fn peek(&self, key: Key, wait: Wait) -> Result<Verdict> {
        let (verdict, lsn) = {
            let txn = self.engine.writer.begin(key.id())?;
            let verdict = Verdict::of(&self.keys.classify(key, &txn.key_state()?)?);
            let is_offered = verdict == Verdict::Duplicate && !self.keys.unanswered.among(&[key.id()]).is_empty();
            (if is_offered { Verdict::New } else { verdict }, txn.lsn())
        };
        self.engine.waiter.wait_durable(wait, lsn).await.map(|()| verdict)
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

struct CancelOnDrop<'a>(&'a UnansweredInserts, CallId);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        // An error leaves the keys on offer, so it loses nothing while the store is open.
        let _ = self.0.cancel(self.1);
    }
}
