//! The commits of a staged batch, held back until the caller has committed them elsewhere.

use std::mem;
use std::sync::Arc;

use crate::commit::{Change, Commit};
use crate::engine::{Halt, KeyLock, Lsn};
use crate::error::Result;
use crate::key::Id;
use crate::receiver::{Receiver, Record, Status, Transaction, Work, persistent_keys};
use crate::table::PersistentTable;

/// With one more message's largest commit, this still fits in a log frame.
const FULL_BYTES: usize = 64 << 20;

pub(super) struct Stage {
    changes: Vec<u8>,
    /// The state that `changes[..indexed]` writes, for later turns to read.
    writes: PersistentTable,
    indexed: usize,
    /// All that the turns read from the store itself.
    reads: Transaction,
    held: Vec<Id>,
    first_outbox_sequence: Option<u64>,
}

impl Stage {
    pub fn new(receiver: &Arc<Receiver>) -> Self {
        let reads = Transaction::new(Arc::clone(receiver));
        Self {
            changes: Vec::new(),
            writes: PersistentTable::default(),
            indexed: 0,
            reads,
            held: Vec::new(),
            first_outbox_sequence: None,
        }
    }

    pub fn is_full(&self) -> bool {
        self.changes.len() >= FULL_BYTES
    }

    pub fn lend_writes(&mut self) -> PersistentTable {
        mem::take(&mut self.writes)
    }

    pub fn take_back_writes(&mut self, writes: PersistentTable) {
        self.writes = writes;
        Change::decode_each(&self.changes[self.indexed..], |change| match change {
            Change::Persistent { key, value } if key[0] == persistent_keys::STATE => self.writes.put(key, value),
            Change::Persistent { key, .. } if key[0] == persistent_keys::OUTBOX => {
                self.first_outbox_sequence = self.first_outbox_sequence.or(persistent_keys::sequence_in(key).ok());
            }
            _ => {}
        });
        self.indexed = self.changes.len();
    }

    /// Stages the end of an attempt. The key stays held, with no timeout any more.
    pub fn try_add(&mut self, work: &Work, status: &Status, alone: bool) -> Result<Lsn, Halt> {
        let (receiver, grant, id) = (work.receiver(), &work.grant, work.key().id());
        let hold = KeyLock { token: grant.token, until_ms: u64::MAX };
        // It has survived its run, so a crash from here on is not its doing.
        let uncounted =
            alone.then(|| grant.try_record(receiver, &grant.after(receiver, false, true), hold)).transpose()?;
        let mut txn = receiver.engine.writer.begin(id)?;
        grant.check_held(&mut txn)?;
        if matches!(status, Status::Completed { .. }) {
            work.transaction.prepare(&mut txn, &mut self.changes)?;
            self.reads.adopt_reads(&work.transaction, &mut txn);
        }
        status.encode_change(id, true, &mut self.changes);
        txn.set_key_lock(id, hold);
        self.held.push(id);
        Ok(uncounted.unwrap_or_default())
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        let (mut records, mut numbered) = (Vec::new(), false);
        Change::decode_each(&self.changes, |change| {
            numbered |= matches!(change, Change::Persistent { .. });
            records.push(Record::of_change(change));
        });
        records.extend(numbered.then(|| Ok(Record::Sequence(self.reads.receiver.engine.catalog.next_sequence()))));
        records.into_iter().collect()
    }

    pub fn try_apply(&mut self) -> Result<Lsn, Halt> {
        if self.held.is_empty() {
            return Ok(Lsn::default());
        }
        let receiver = &self.reads.receiver;
        let mut txn = receiver.engine.writer.begin_many(self.held.iter().copied())?;
        txn.lock_persistent();
        self.reads.prepare(&mut txn, &mut Vec::new())?;
        txn.commit(Commit::Changes(&self.changes))?;
        self.held.drain(..).for_each(|id| txn.release_key(id));
        let lsn = txn.lsn();
        drop(txn);
        self.first_outbox_sequence.inspect(|&first| receiver.outbox_gained_old_messages(first));
        Ok(lsn)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let Ok(mut txn) = self.reads.receiver.engine.writer.begin_many(self.held.iter().copied()) else { return };
        self.held.iter().for_each(|&id| txn.release_key(id));
    }
}
