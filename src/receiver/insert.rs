//! Insert-if-absent, for keys that need no more than to be remembered.

use std::sync::Arc;

use zerocopy::little_endian::U128;

use super::batch_keys::{BatchKeys, Firsts};
use super::standing::Standing;
use super::{Receiver, Status, Unfinished};
use crate::commit::{Commit, PLAIN};
use crate::engine::{Halt, KeyState, Lsn, Many, Stripes, Txn, Wait};
use crate::error::{Error, ErrorKind, Result};
use crate::key::{Id, Key};
use crate::telemetry::{Tally, trace};

/// The answer to "have I handled this before?".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub enum Verdict {
    /// No: handle it. No one else is told so while the key is remembered.
    New,
    /// Yes: skip it.
    Duplicate,
    /// The store cannot tell: this UUIDv7 is as old as keys that it has dropped.
    Expired,
    /// Not yet, and you may not either: the key is reserved, leased or poisoned. Ask again later.
    InFlight,
}

/// The keys of a batch that were found to be new.
#[derive(Default)]
pub(super) struct NewKeys {
    /// Those with no live record.
    pub fresh: Vec<U128>,
    /// Those with an unfinished claim, which is rare.
    pub retried: Vec<Id>,
}

impl NewKeys {
    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.fresh.iter().map(|id| id.get()).chain(self.retried.iter().copied())
    }
}

impl Receiver {
    /// The verdict, and whether a new key has an unfinished claim.
    #[inline(always)]
    fn verdict(&self, key: Key, state: &KeyState<'_>) -> Result<(Verdict, bool)> {
        Ok(match self.standing(key, state)? {
            Standing::Unknown => (Verdict::New, false),
            Standing::Retryable(_) => (Verdict::New, true),
            Standing::Handled(_) => (Verdict::Duplicate, false),
            Standing::Held(_) | Standing::Poisoned(_) => (Verdict::InFlight, false),
            Standing::Expired => (Verdict::Expired, false),
        })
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

    pub async fn insert_async(self: &Arc<Self>, key: Key) -> Result<Verdict> {
        let (verdict, retried, lsn) = self.engine.waiter.run(Wait::Yield, || self.try_insert(key)).await?;
        let fresh = (verdict == Verdict::New && !retried).then(|| key.id().into());
        self.announce(Wait::Yield, lsn, fresh.as_slice(), retried.then(|| key.id()).as_slice()).await?;
        self.count_verdict(key, verdict);
        Ok(verdict)
    }

    pub async fn insert_batch(self: &Arc<Self>, keys: &[Key], wait: Wait) -> Result<Vec<Verdict>> {
        let batch = BatchKeys::new(self, keys.iter().copied())?;
        let insert = || self.judge_batch(keys, &batch, |txn, new| record_keys(txn, &new.fresh, &new.retried));
        let (verdicts, new, lsn) = self.engine.waiter.run(wait, insert).await?;
        self.announce(wait, lsn, &new.fresh, &new.retried).await?;
        self.count_verdicts(&verdicts);
        Ok(verdicts)
    }

    /// Judges the keys, and lets `act` deal with the new ones while they are still locked.
    pub(super) fn judge_batch(
        &self,
        keys: &[Key],
        batch: &BatchKeys,
        act: impl FnOnce(&mut Txn<'_, Many<'_>>, &NewKeys) -> Result<(), Halt>,
    ) -> Result<(Vec<Verdict>, NewKeys, Lsn), Halt> {
        let mut firsts = Firsts::new(batch);
        let mut verdicts = Vec::with_capacity(keys.len());
        let mut new = NewKeys { fresh: Vec::with_capacity(keys.len()), retried: Vec::new() };
        self.engine.writer.look_up(&batch.ids, &batch.hashes, |txn, lookup| {
            for (index, &key) in keys.iter().enumerate() {
                let (mut verdict, retried) = self.verdict(key, &txn.key_state(lookup, index))?;
                if verdict == Verdict::New {
                    match firsts.add(index) {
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
    async fn announce(self: &Arc<Self>, wait: Wait, lsn: Lsn, fresh: &[U128], retried: &[Id]) -> Result<()> {
        struct Unannounced<'a>(&'a Receiver, &'a [U128], &'a [Id]);
        impl Drop for Unannounced<'_> {
            fn drop(&mut self) {
                let Self(receiver, fresh, retried) = *self;
                let doubted = Status::Unfinished(Unfinished { in_doubt: true, ..Unfinished::default() });
                // This can fail only in a store that has failed, where the outcome is unknown anyway.
                let take_back = |id, status| drop(receiver.engine.writer.run(|| receiver.try_take_back(id, status)));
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

    pub fn forget(&self, key: Key) -> Result<()> {
        self.engine.writer.wait_durable(self.engine.writer.run(|| self.try_forget(key))?)
    }

    pub(super) fn try_forget(&self, key: Key) -> Result<Lsn, Halt> {
        let mut txn = self.engine.writer.begin(key.id())?;
        let state = txn.key_state()?;
        self.refuse_if_held(key, &state)?;
        let mut changes = Vec::new();
        Status::Forgotten.encode_change(key.id(), state.is_live(), &mut changes);
        txn.commit(Commit::Changes(&changes))?;
        txn.release_key(key.id());
        Ok(txn.lsn())
    }

    pub(super) fn refuse_if_held(&self, key: Key, state: &KeyState<'_>) -> Result<()> {
        match state.lock.is_some_and(|hold| self.is_live(hold)) {
            true => Err(Error::new(ErrorKind::InFlight, format!("the key {key} is leased or reserved"))),
            false => Ok(()),
        }
    }

    #[inline]
    fn count_verdict(&self, _key: Key, verdict: Verdict) {
        trace!(trace, key = %_key, ?verdict, "inserted");
        self.counters.add(verdict.tally(), 1);
    }

    pub(super) fn count_verdicts(&self, verdicts: &[Verdict]) {
        let counts = [Verdict::New, Verdict::Duplicate, Verdict::Expired, Verdict::InFlight].map(|counted| {
            let count = verdicts.iter().map(|&verdict| u32::from(verdict == counted)).sum::<u32>().into();
            self.counters.add(counted.tally(), count);
            count
        });
        let [_new, _duplicate, _expired, _in_flight] = counts;
        trace!(debug, new = _new, duplicate = _duplicate, expired = _expired, in_flight = _in_flight, "judged a batch");
    }
}

impl Verdict {
    #[inline]
    fn tally(self) -> Tally {
        match self {
            Self::New => Tally::New,
            Self::Duplicate => Tally::Duplicate,
            Self::Expired => Tally::Expired,
            Self::InFlight => Tally::InFlight,
        }
    }
}

/// Records the keys as seen, in one commit.
#[inline]
pub(super) fn record_keys(txn: &mut Txn<'_, impl Stripes>, fresh: &[U128], retried: &[Id]) -> Result<(), Halt> {
    if retried.is_empty() {
        return if fresh.is_empty() { Ok(()) } else { txn.commit(Commit::Keys(fresh)) };
    }
    let mut changes = Vec::new();
    fresh.iter().for_each(|id| Status::Seen.encode_change(id.get(), false, &mut changes));
    retried.iter().for_each(|&id| Status::Seen.encode_change(id, true, &mut changes));
    txn.commit(Commit::Changes(&changes))?;
    // A lease that timed out has now been taken over.
    retried.iter().for_each(|&id| txn.release_key(id));
    Ok(())
}
