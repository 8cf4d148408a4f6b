//! Commits that are held back until the caller has committed them elsewhere.

use std::sync::Arc;

use super::attempt::{Abort, Claims};
use super::work::{Ending, Work};
use crate::commit::{Change, Commit};
use crate::engine::{Halt, KeyLock, Lsn};
use crate::error::Result;
use crate::key::Id;
use crate::receiver::persistent_keys;
use crate::receiver::record::Record;
use crate::receiver::state::{StagedWrites, Transaction, Tried};
use crate::sync::Mutex;

/// With one more message's largest commit, this still fits in a log frame.
const FULL_BYTES: usize = 64 << 20;

pub(super) struct Stage {
    claims: Arc<Claims>,
    /// The encoded commits to apply, in order. There are several only if handlers were running when it filled up.
    frames: Vec<Vec<u8>>,
    /// The state that they write, for later handlers to read.
    writes: Arc<Mutex<StagedWrites>>,
    /// All that the handlers read from the store itself, to be checked again when the stage is applied.
    reads: Transaction,
    /// The keys whose attempts are staged. They stay locked.
    locked: Vec<Id>,
    first_outbox_sequence: Option<u64>,
}

impl Stage {
    pub fn new(claims: &Arc<Claims>) -> Self {
        Self {
            claims: Arc::clone(claims),
            frames: Vec::new(),
            writes: Arc::default(),
            reads: claims.state.begin(),
            locked: Vec::new(),
            first_outbox_sequence: None,
        }
    }

    pub fn is_full(&self) -> bool {
        self.frames.first().is_some_and(|frame| frame.len() >= FULL_BYTES)
    }

    /// Has the work's reads see what is staged.
    #[inline]
    pub fn share_writes_with(&self, work: &mut Work) {
        work.transaction.set_staged(&self.writes);
    }

    /// Takes out all that is staged so far, which must be applied before the next call. Handlers still see its writes.
    #[cfg(feature = "kafka")]
    pub fn take(&mut self) -> Self {
        self.writes.lock().close();
        let mut next = Self::new(&self.claims);
        next.writes = Arc::clone(&self.writes);
        std::mem::replace(self, next)
    }

    /// Stages the end of an attempt. The key stays locked, from now on with no timeout.
    pub fn try_add(&mut self, work: &Work, ending: Ending<'_>) -> Result<Tried, Halt> {
        let (attempt, id) = (&work.attempt, work.key().id());
        let lock = KeyLock { token: attempt.token, until_ms: u64::MAX };
        let mut lsn = Lsn::default();
        if attempt.before.in_doubt {
            // The handler returned, so undo the attempt that was counted in advance.
            lsn = attempt.try_rewrite_claim(&self.claims, attempt.record_after(&self.claims, Abort::RELEASED), lock)?;
        }
        if self.frames.last().is_none_or(|frame| frame.len() >= FULL_BYTES) {
            self.frames.push(Vec::new());
        }
        let changes = self.frames.last_mut().expect("there is a frame");
        let mut txn = self.claims.engine.writer.begin(id)?;
        // A lock with no timeout cannot have been taken over. In a large batch, looking it up is the greatest cost here.
        let can_time_out = self.claims.lease_timeout_ms.is_some();
        if can_time_out {
            attempt.check_lock(&mut txn)?;
        }
        if matches!(ending, Ending::Completed(..)) {
            if work.transaction.must_wait(&mut txn) {
                return Ok(Tried::MustWait);
            }
            let start = changes.len();
            work.transaction.prepare(&mut txn, changes)?;
            self.reads.adopt_reads(&work.transaction, &mut txn);
            Change::decode_each(&changes[start..], |change| match change {
                Change::Persistent { key, value } if key[0] == persistent_keys::STATE => {
                    self.writes.lock().put(key, value);
                }
                Change::Persistent { key, .. } if key[0] == persistent_keys::OUTBOX => {
                    self.first_outbox_sequence = self.first_outbox_sequence.or(persistent_keys::sequence_in(key).ok());
                }
                _ => {}
            });
        }
        work.encode_ending(ending, changes);
        if can_time_out {
            txn.set_key_lock(id, lock);
        }
        self.locked.push(id);
        Ok(Tried::Committed(lsn))
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        let (mut records, mut numbered) = (Vec::new(), false);
        for frame in &self.frames {
            Change::decode_each(frame, |change| {
                numbered |= matches!(change, Change::Persistent { .. });
                records.push(Record::of_change(change));
            });
        }
        records.extend(numbered.then(|| Ok(Record::Sequence(self.claims.engine.catalog.next_sequence()))));
        records.into_iter().collect()
    }

    /// Commits all that is staged, if nothing that the handlers read has changed, and releases the keys.
    pub fn try_apply(&mut self) -> Result<Lsn, Halt> {
        if self.locked.is_empty() {
            return Ok(Lsn::default());
        }
        let mut txn = self.claims.engine.writer.begin_many(self.locked.iter().copied())?;
        txn.lock_persistent();
        self.reads.prepare(&mut txn, &mut Vec::new())?;
        while let Some(frame) = self.frames.first() {
            if !frame.is_empty() {
                txn.commit(Commit::Changes(frame))?;
            }
            // If the next frame must wait for room, this one's writes are no conflict.
            self.reads.clear();
            self.frames.remove(0);
        }
        self.writes.lock().forget_closed();
        txn.release_keys(self.locked.drain(..));
        let lsn = txn.lsn();
        drop(txn);
        self.first_outbox_sequence.inspect(|&first| self.claims.outbox.note_inserted(first));
        Ok(lsn)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let Ok(mut txn) = self.claims.engine.writer.begin_many(self.locked.iter().copied()) else { return };
        self.locked.iter().for_each(|&id| txn.release_key(id));
    }
}
