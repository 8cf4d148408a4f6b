//! The commits of a staged batch, held back until the caller has committed them elsewhere.

use std::mem;
use std::sync::Arc;

use crate::commit::{Change, Commit};
use crate::engine::{Halt, KeyLock, Lsn};
use crate::error::Result;
use crate::key::Id;
use crate::receiver::claims::attempt::{Abort, Claims};
use crate::receiver::claims::work::{Ending, Work};
use crate::receiver::persistent_keys;
use crate::receiver::record::Record;
use crate::receiver::state::Transaction;
use crate::table::PersistentTable;

/// With one more message's largest commit, this still fits in a log frame.
const FULL_BYTES: usize = 64 << 20;

pub(super) struct Stage {
    claims: Arc<Claims>,
    /// The encoded commit.
    changes: Vec<u8>,
    /// The state that `changes[..indexed]` writes, for later turns to read.
    writes: PersistentTable,
    indexed: usize,
    /// All that the turns read from the store itself, to be checked again when the stage is applied.
    reads: Transaction,
    /// The keys whose turns are staged. They stay locked.
    locked: Vec<Id>,
    first_outbox_sequence: Option<u64>,
}

impl Stage {
    pub fn new(claims: &Arc<Claims>) -> Self {
        Self {
            claims: Arc::clone(claims),
            changes: Vec::new(),
            writes: PersistentTable::default(),
            indexed: 0,
            reads: claims.state.begin(),
            locked: Vec::new(),
            first_outbox_sequence: None,
        }
    }

    pub fn is_full(&self) -> bool {
        self.changes.len() >= FULL_BYTES
    }

    /// Lets a turn read the staged writes, until [`Self::end_turn`].
    pub fn begin_turn(&mut self, work: &mut Work) {
        work.transaction.set_staged(mem::take(&mut self.writes));
    }

    /// Takes the staged writes back, and adds the turn's own.
    pub fn end_turn(&mut self, work: &mut Work) {
        self.writes = work.transaction.take_staged();
        Change::decode_each(&self.changes[self.indexed..], |change| match change {
            Change::Persistent { key, value } if key[0] == persistent_keys::STATE => self.writes.put(key, value),
            Change::Persistent { key, .. } if key[0] == persistent_keys::OUTBOX => {
                self.first_outbox_sequence = self.first_outbox_sequence.or(persistent_keys::sequence_in(key).ok());
            }
            _ => {}
        });
        self.indexed = self.changes.len();
    }

    /// Stages the end of an attempt. The key stays locked, from now on with no timeout.
    pub fn try_add(&mut self, work: &Work, ending: Ending<'_>, ran_alone: bool) -> Result<Lsn, Halt> {
        let (attempt, id) = (&work.attempt, work.key().id());
        let lock = KeyLock { token: attempt.token, until_ms: u64::MAX };
        // The handler returned, so undo the attempt that was counted in advance.
        let lsn =
            if ran_alone { attempt.try_rewrite_claim(&self.claims, Abort::RELEASED, lock)? } else { Lsn::default() };
        let mut txn = self.claims.engine.writer.begin(id)?;
        attempt.check_lock(&mut txn)?;
        if matches!(ending, Ending::Completed(..)) {
            work.transaction.prepare(&mut txn, &mut self.changes)?;
            self.reads.adopt_reads(&work.transaction, &mut txn);
        }
        work.encode_ending(ending, &mut self.changes);
        txn.set_key_lock(id, lock);
        self.locked.push(id);
        Ok(lsn)
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        let (mut records, mut numbered) = (Vec::new(), false);
        Change::decode_each(&self.changes, |change| {
            numbered |= matches!(change, Change::Persistent { .. });
            records.push(Record::of_change(change));
        });
        records.extend(numbered.then(|| Ok(Record::Sequence(self.claims.engine.catalog.next_sequence()))));
        records.into_iter().collect()
    }

    /// Commits all that is staged, if nothing that the turns read has changed, and releases the keys.
    pub fn try_apply(&mut self) -> Result<Lsn, Halt> {
        if self.locked.is_empty() {
            return Ok(Lsn::default());
        }
        let mut txn = self.claims.engine.writer.begin_many(self.locked.iter().copied())?;
        txn.lock_persistent();
        self.reads.prepare(&mut txn, &mut Vec::new())?;
        txn.commit(Commit::Changes(&self.changes))?;
        self.locked.drain(..).for_each(|id| txn.release_key(id));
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
