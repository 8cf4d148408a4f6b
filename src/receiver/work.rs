//! One attempt at a message, and the commit that ends it.

use std::fmt;
use std::sync::Arc;

use super::claim::Grant;
use super::{Completion, CompletionKind, OutboxMessage, Receiver, Status, Transaction};
use crate::commit::Commit;
use crate::engine::{Engine, Halt, KeyLock, Lsn, Stripes, Txn};
use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;
use crate::limits::MAX_VALUE_BYTES;
use crate::telemetry::{Tally, trace};

/// One attempt at a message: what a handler is given, and what a [`Lease`](crate::Lease) and a
/// [`Turn`](crate::Turn) dereference to.
///
/// What it writes to the state, the outbox and the positions is committed with the completion, or
/// not at all.
pub struct Work {
    pub(super) grant: Grant,
    pub(super) transaction: Box<Transaction>,
    /// The handler ran before under this grant, and its commit met a conflict.
    pub(super) is_rerun: bool,
}

/// How an attempt ends.
pub(super) enum Ending {
    Completed(Completion),
    Unfinished { counted: bool, in_doubt: bool },
}

impl Ending {
    pub const FAILED: Self = Self::Unfinished { counted: true, in_doubt: true };
    pub const RELEASED: Self = Self::Unfinished { counted: false, in_doubt: true };

    /// A result that is too large is left out, so that the work is not done again. The error says so.
    #[inline(always)]
    pub fn completed(kind: CompletionKind, result: &[u8]) -> (Self, Result<()>) {
        let fits = Error::check_limit(
            "the work is completed, but without its result, which",
            result.len(),
            MAX_VALUE_BYTES,
            "bytes",
        );
        (Self::Completed(if fits.is_ok() { Completion::new(kind, result) } else { Completion::NO_RESULT }), fits)
    }
}

impl Work {
    #[inline]
    pub(super) fn new(grant: Grant, transaction: Box<Transaction>) -> Self {
        Self { grant, transaction, is_rerun: false }
    }

    /// The message's key.
    pub fn key(&self) -> Key {
        self.grant.key
    }

    /// The number of this attempt, from 1. Attempts that were not counted leave it the same.
    pub fn attempt(&self) -> u32 {
        self.grant.before.attempts.saturating_add(1)
    }

    /// Whether an earlier attempt may have had an effect outside the store. If so, ask the outside
    /// system before you repeat it.
    pub fn in_doubt(&self) -> bool {
        self.grant.before.in_doubt || self.is_rerun
    }

    /// A number that is higher for each later lease from this store. An outside system that keeps the
    /// highest it has seen can refuse a holder whose lease was taken over.
    pub fn token(&self) -> u64 {
        self.grant.token
    }

    /// Starts the lease's timeout anew.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::LeaseLost`] if the key has been taken over.
    pub fn extend(&self) -> Result<()> {
        let (receiver, id) = (self.receiver(), self.key().id());
        let mut txn = receiver.engine.writer.begin(id)?;
        self.grant.check_held(&mut txn)?;
        txn.set_key_lock(id, receiver.hold_for(self.token()));
        Ok(())
    }

    /// The state, as this attempt reads and changes it.
    pub fn state(&mut self) -> &mut Transaction {
        &mut self.transaction
    }

    /// Queues an outbox message, and returns its id. The id depends only on this message's key and
    /// on how many it has queued, so every attempt gives the same ones.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TooLarge`] past one of the [`limits`](crate::limits).
    pub fn send(&mut self, topic: &str, payload: impl AsRef<[u8]>) -> Result<Key> {
        self.transaction.send(self.grant.key, topic, payload.as_ref())
    }

    /// Takes back the messages queued so far, for a caller that publishes them in a transaction of
    /// its own. The outbox never has them, so their sequence numbers are 0. Call it once the handler
    /// has returned: messages queued later would be given the same ids.
    pub fn take_sent(&mut self) -> Vec<OutboxMessage> {
        self.transaction.take_sent()
    }

    /// Records how far a source, such as a partition, has been handled.
    /// See [`Store::position`](crate::Store::position).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TooLarge`] past one of the [`limits`](crate::limits).
    pub fn set_position(&mut self, source: &str, offset: u64) -> Result<()> {
        self.transaction.set_position(source, offset)
    }

    /// The conflict that a stale [`Transaction::expect`] would cause if the attempt were committed now.
    #[cfg(feature = "kafka")]
    #[allow(dead_code)]
    pub(crate) fn check_expectations(&self) -> Result<()> {
        self.transaction.check_expectations()
    }

    pub(super) fn receiver(&self) -> &Arc<Receiver> {
        &self.transaction.receiver
    }

    #[inline]
    pub(super) fn count_start(&self) {
        let counters = &self.receiver().counters;
        counters.add(Tally::New, 1);
        if self.in_doubt() {
            counters.add(Tally::InDoubt, 1);
        }
    }

    #[inline(always)]
    pub(super) fn status_for(&self, ending: Ending) -> Status {
        match ending {
            Ending::Unfinished { counted, in_doubt } => self.grant.after(self.receiver(), counted, in_doubt),
            Ending::Completed(completion) => {
                Status::Completed { fingerprint: self.grant.before.fingerprint, attempts: self.attempt(), completion }
            }
        }
    }

    /// Commits the status, and with a completion all that the attempt wrote. Ends the hold.
    pub(super) fn try_settle(&self, status: &Status, changes: &mut Vec<u8>) -> Result<Lsn, Halt> {
        let (receiver, id) = (self.receiver(), self.key().id());
        let mut txn = receiver.engine.writer.begin(id)?;
        txn.prefetch_record();
        self.grant.check_held(&mut txn)?;
        changes.clear();
        status.encode_change(id, true, changes);
        let completed = matches!(status, Status::Completed { .. });
        if completed {
            self.transaction.prepare(&mut txn, changes)?;
        }
        txn.commit(Commit::Changes(changes))?;
        txn.release_key(id);
        let lsn = txn.lsn();
        drop(txn);
        trace!(debug, key = %self.key(), attempt = self.attempt(), "{}", if completed { "processed" } else { "left unfinished" });
        if completed && self.transaction.sends_messages() {
            receiver.outbox_event.notify(usize::MAX);
        }
        Ok(lsn)
    }

    /// Prepares to run the handler again after a conflict.
    pub(super) fn restart(&mut self) {
        self.transaction.clear();
        self.is_rerun = true;
    }
}

impl Grant {
    #[inline]
    pub fn is_held(&self, txn: &mut Txn<'_, impl Stripes>) -> bool {
        txn.key_lock(self.key.id()).is_some_and(|hold| hold.token == self.token)
    }

    #[inline(always)]
    pub fn check_held(&self, txn: &mut Txn<'_, impl Stripes>) -> Result<()> {
        if self.is_held(txn) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::LeaseLost, format!("the lease on {} timed out and was taken over", self.key)))
    }

    /// Writes the key's record and renews its hold, if that is still this grant's.
    pub fn try_record(&self, receiver: &Receiver, status: &Status, hold: KeyLock) -> Result<Lsn, Halt> {
        let (id, mut changes) = (self.key.id(), Vec::new());
        status.encode_change(id, true, &mut changes);
        let mut txn = receiver.engine.writer.begin(id)?;
        self.check_held(&mut txn)?;
        txn.commit(Commit::Changes(&changes))?;
        txn.set_key_lock(id, hold);
        Ok(txn.lsn())
    }

    /// [`Self::let_go`], in a transaction of its own.
    pub fn release_key(&self, engine: &Engine) {
        if let Ok(mut txn) = engine.writer.begin(self.key.id()) {
            self.let_go(&mut txn);
        }
    }

    /// Ends the hold, if it is still this grant's, and leaves the record as it is.
    pub fn let_go(&self, txn: &mut Txn<'_, impl Stripes>) {
        if self.is_held(txn) {
            txn.release_key(self.key.id());
        }
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Work");
        fields.field("key", &self.key()).field("attempt", &self.attempt()).field("in_doubt", &self.in_doubt());
        fields.finish_non_exhaustive()
    }
}
