//! Async inserts that have recorded their keys and have not answered yet.
//!
//! An async insert can be cancelled while it waits for its sync. No one is then told `New`, so its records must be
//! taken back, and no one may have been told `Duplicate` because of them. So until the insert returns, the `New` of
//! each key is on *offer*:
//!
//! | Another call | Does this with the offer | The async insert then answers |
//! |---|---|---|
//! | a blocking insert | takes it | `Duplicate` |
//! | an async insert | waits for it too, and the first to return takes it | `New` or `Duplicate` |
//! | `peek`, `contains` | leaves it, and reports the key as new | `New` |
//! | a claim, a reservation | takes the record back | `InFlight` |
//! | `forget`, an import | overwrites the record, which ends the offer | `New` |
//!
//! An offer is made, and a record is taken back, only while the key's stripe is locked. So a caller that has the
//! stripe and finds no offer can trust the record. With no async insert pending, that costs it one atomic load.

mod offers;

use std::sync::Arc;

pub(crate) use offers::{CallId, Replaced};

use self::offers::Offers;
use super::batch::{BatchKeys, DistinctKeys};
use super::status::Status;
use super::verdict::Verdict;
use crate::commit::{Commit, PLAIN};
use crate::engine::{Engine, Halt, One, Txn};
use crate::error::Result;
use crate::key::Id;
use crate::sync::{AtomicBool, Mutex, Ordering};

pub(crate) struct UnansweredInserts {
    engine: Arc<Engine>,
    /// Whether `offers` has a call. The stripe's mutex orders it with the record.
    any: AtomicBool,
    /// Locked after the stripes, and before the log.
    offers: Mutex<Offers>,
}

impl UnansweredInserts {
    pub(super) fn new(engine: &Arc<Engine>) -> Self {
        let offers = Mutex::new(Offers::new(engine.context.placement));
        Self { engine: Arc::clone(engine), any: AtomicBool::new(false), offers }
    }

    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any.load(Ordering::Relaxed)
    }

    /// Those of the keys that are on offer.
    pub fn among(&self, ids: &[Id]) -> Vec<Id> {
        if !self.any() {
            return Vec::new();
        }
        self.change(|offers| ids.iter().copied().filter(|&id| offers.oldest_ms(id).is_some()).collect())
    }

    /// For an insert that can no longer be cancelled: takes each offer among its duplicates, and makes that `New`.
    #[inline(always)]
    pub fn take(&self, ids: &[Id], verdicts: &mut [Verdict]) {
        if self.any() {
            self.take_offers(ids, verdicts);
        }
    }

    fn take_offers(&self, ids: &[Id], verdicts: &mut [Verdict]) {
        self.change(|offers| {
            self.end_expired(offers, ids, verdicts);
            for (&id, verdict) in ids.iter().zip(verdicts) {
                if *verdict == Verdict::Duplicate && offers.take(id, None) {
                    *verdict = Verdict::New;
                }
            }
        });
    }

    /// Registers an async insert of one key, if its verdict can still change.
    pub fn register_one(&self, id: Id, verdict: &mut Verdict, replaced: Replaced) -> Option<CallId> {
        let is_new = *verdict == Verdict::New;
        if !is_new && !self.any() {
            return None;
        }
        self.change(|offers| {
            let call = self.add_call(offers, &[id], std::slice::from_mut(verdict))?;
            if is_new {
                offers.offer_one(call, id, replaced);
            }
            Some(call)
        })
    }

    /// Registers an async insert of a batch, if its verdicts can still change. `new` has the keys that it recorded.
    pub fn register_batch(
        &self,
        batch: BatchKeys,
        new: DistinctKeys,
        replaced: Vec<(Id, Replaced)>,
        verdicts: &mut [Verdict],
    ) -> Option<CallId> {
        let any_new = verdicts.contains(&Verdict::New);
        self.change(|offers| {
            let call = self.add_call(offers, &batch.ids, verdicts)?;
            if any_new {
                offers.offer_batch(call, batch, new, replaced);
            }
            Some(call)
        })
    }

    /// Has a new call wait for the offers among its duplicates. Their verdicts become `New` until it loses them.
    fn add_call(&self, offers: &mut Offers, ids: &[Id], verdicts: &mut [Verdict]) -> Option<CallId> {
        self.end_expired(offers, ids, verdicts);
        let duplicates = (0..ids.len()).filter(|&index| verdicts[index] == Verdict::Duplicate);
        let offered: Vec<_> = duplicates.filter_map(|index| Some((index, offers.oldest_ms(ids[index])?))).collect();
        if offered.is_empty() && !verdicts.contains(&Verdict::New) {
            return None;
        }
        let call = offers.add_call(offered.iter().map(|it| it.1).fold(self.engine.context.time.now_ms(), u64::min));
        for (index, _) in offered {
            if offers.join(call, ids[index], index) {
                verdicts[index] = Verdict::New;
            }
        }
        Some(call)
    }

    /// A call may go unpolled until its records have expired. Its offers must not outlive them: they would be taken
    /// for offers of the records that are being written now.
    fn end_expired(&self, offers: &mut Offers, ids: &[Id], verdicts: &[Verdict]) {
        if offers.oldest_call_ms().is_some_and(|since_ms| self.engine.context.time.has_expired(since_ms)) {
            let recorded = ids.iter().zip(verdicts).filter(|(_, verdict)| **verdict == Verdict::New);
            recorded.for_each(|(&id, _)| offers.end_overwritten(id));
        }
    }

    /// Takes the offers that are left for a call whose sync is done. Returns the index and the verdict of each key
    /// that it has lost.
    pub fn answer(&self, call: CallId) -> Result<Vec<(usize, Verdict)>> {
        self.engine.context.check_process()?;
        Ok(self.change(|offers| offers.answer(call)))
    }

    /// Takes back the records of a cancelled call, except those that another call waits for.
    pub fn cancel(&self, call: CallId) -> Result<()> {
        self.engine.context.check_process()?;
        let writer = &self.engine.writer;
        // After an error the call stays registered, so the next insert of each key still gets its `New`.
        for id in self.change(|offers| offers.keys_of(call)) {
            writer.run(|| self.take_back(&mut writer.begin(id)?, id, Some(call)))?;
        }
        self.change(|offers| offers.remove_call(call));
        Ok(())
    }

    /// If the key is on offer, restores the record that the insert replaced. A `cancelled` call only leaves an offer
    /// that others wait for.
    pub(super) fn take_back(&self, txn: &mut Txn<'_, One<'_>>, id: Id, cancelled: Option<CallId>) -> Result<(), Halt> {
        self.change(|offers| {
            if cancelled.is_some_and(|call| !offers.leave_unless_last(call, id)) {
                return Ok(());
            }
            let Some(replaced) = offers.replaced_by(id) else { return Ok(()) };
            // The record may have expired.
            if txn.key_state()?.entry.record() == Some(PLAIN) {
                let (status, mut changes) = (replaced.clone().map(|it| Status::Unfinished(*it)), Vec::new());
                status.unwrap_or(Status::Forgotten).encode_change(id, true, &mut changes);
                txn.commit(Commit::Changes(&changes))?;
            }
            offers.withdraw(id);
            Ok(())
        })
    }

    /// To be called after a commit that replaced these keys' records, while their stripes are still locked.
    pub fn note_overwritten(&self, ids: &[Id]) {
        if self.any() {
            self.change(|offers| ids.iter().for_each(|&id| offers.end_overwritten(id)));
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Offers) -> T) -> T {
        let mut offers = self.offers.lock();
        let output = change(&mut offers);
        // Blocking inserts on other cores read this line, so it is written only when it changes.
        let any = offers.oldest_call_ms().is_some();
        if any != self.any() {
            self.any.store(any, Ordering::Relaxed);
        }
        output
    }
}
