//! What a handler works with, and the commit that ends its attempt.

use std::fmt;
use std::sync::Arc;

use super::attempt::{Abort, Attempt, Claims};
use crate::commit::Commit;
use crate::engine::{Halt, Lsn, Wait};
use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;
use crate::limits::MAX_VALUE_BYTES;
use crate::receiver::keys::{CompletionKind, RecordRef};
use crate::receiver::outbox::{Content, OutboxMessage, Outgoing};
use crate::receiver::state::{HasTransaction, Transaction, Tried};
use crate::telemetry::{Tally, trace};

/// More than a key's change takes besides its result or label.
const RECORD_OVERHEAD_BYTES: usize = 64;
const MAX_KEPT_BUFFER_BYTES: usize = 256 << 10;

/// One attempt at a message: what a handler is given, and what a [`Lease`](crate::Lease) and a
/// [`Turn`](crate::Turn) dereference to.
///
/// What it writes to the state, the outbox and the positions is committed with the completion, or
/// not at all.
pub struct Work {
    pub(super) claims: Arc<Claims>,
    pub(super) attempt: Attempt,
    pub(super) transaction: Transaction,
    /// The handler has run before in this attempt, and its commit met a conflict.
    is_rerun: bool,
}

/// How an attempt ends.
#[derive(Clone, Copy)]
pub(super) enum Ending<'a> {
    Completed(CompletionKind, &'a [u8]),
    Aborted(Abort),
}

/// Fails for a result that is too large to keep. The work is then completed without it, and not done again.
#[inline(always)]
pub(super) fn check_result_size(result: &[u8]) -> Result<()> {
    Error::check_limit("the work is completed, but without its result, which", result.len(), MAX_VALUE_BYTES, "bytes")
}

impl Work {
    #[inline]
    pub(super) fn new(claims: &Arc<Claims>, attempt: Attempt) -> Box<Self> {
        Box::new(Self { claims: Arc::clone(claims), attempt, transaction: claims.state.begin(), is_rerun: false })
    }

    /// Moves on to a batch's next message, keeping the allocations.
    #[inline]
    pub(super) fn reuse_for(&mut self, attempt: Attempt) {
        (self.attempt, self.is_rerun) = (attempt, false);
    }

    /// The message's key.
    pub fn key(&self) -> Key {
        self.attempt.key
    }

    /// The number of this attempt, from 1. Attempts that were not counted leave it the same.
    pub fn attempt(&self) -> u32 {
        self.attempt.number()
    }

    /// Whether an earlier attempt may have had an effect outside the store. If so, ask the outside
    /// system before you repeat it.
    pub fn in_doubt(&self) -> bool {
        self.attempt.before.in_doubt || self.is_rerun
    }

    /// A number that is higher for each later lease from this store. An outside system that keeps the
    /// highest it has seen can refuse a holder whose lease was taken over.
    pub fn token(&self) -> u64 {
        self.attempt.token
    }

    /// Restarts the lease's timeout.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::LeaseLost`](crate::ErrorKind::LeaseLost) if the key has been taken over.
    pub fn extend(&self) -> Result<()> {
        let id = self.key().id();
        let mut txn = self.claims.engine.writer.begin(id)?;
        self.attempt.check_lock(&mut txn)?;
        txn.set_key_lock(id, self.claims.key_lock(self.token()));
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
    /// [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge) past one of the [`limits`](crate::limits).
    pub fn send(&mut self, topic: &str, payload: impl AsRef<[u8]>) -> Result<Key> {
        self.transaction.send(self.attempt.key, Content { topic, key: None, headers: &[], payload: payload.as_ref() })
    }

    /// [`Self::send`], for a message with a record key or headers.
    ///
    /// # Errors
    ///
    /// Also [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) for a [header](Outgoing::header) that is not allowed.
    pub fn send_message(&mut self, message: Outgoing<impl AsRef<[u8]>>) -> Result<Key> {
        self.transaction.send(self.attempt.key, message.content())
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
    /// [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge) past one of the [`limits`](crate::limits).
    pub fn set_position(&mut self, source: &str, offset: u64) -> Result<()> {
        self.transaction.set_position(source, offset)
    }

    /// The conflict that a stale [`Transaction::expect`] would cause if the attempt were committed now.
    #[cfg(any(feature = "http", feature = "kafka"))]
    pub(crate) fn check_expectations(&self) -> Result<()> {
        self.transaction.check_expectations()
    }

    #[inline]
    pub(super) fn count_start(&self) {
        self.claims.counters.add(Tally::New, 1);
        if self.in_doubt() {
            self.claims.counters.add(Tally::InDoubt, 1);
        }
    }

    /// Gets a message that was claimed in bulk ready for its handler, and waits until the log is durable up to
    /// `barrier`. A message in doubt first gets `on_crash` as its record. False if it was taken over meanwhile.
    #[inline]
    pub(super) async fn start(&self, on_crash: RecordRef<'_>, barrier: &mut Lsn, wait: Wait) -> Result<bool> {
        let (claims, attempt) = (&self.claims, &self.attempt);
        let renewed = if attempt.before.in_doubt {
            let rewrite = || attempt.try_rewrite_claim(claims, on_crash, claims.key_lock(attempt.token));
            claims.engine.waiter.run(wait, rewrite).await.map(|lsn| *barrier = lsn)
        } else if claims.lease_timeout_ms.is_some() {
            self.extend()
        } else {
            Ok(())
        };
        if renewed.as_ref().is_err_and(|error| error.kind() == ErrorKind::LeaseLost) {
            return Ok(false);
        }
        renewed?;
        claims.engine.waiter.wait_durable(wait, *barrier).await?;
        self.count_start();
        Ok(true)
    }

    /// Ends the attempt for a caller that is being dropped. It needs no sync: whoever reads the record waits for that.
    pub(super) fn abandon(&self, abort: Abort) {
        if self.claims.engine.writer.run(|| self.try_commit(Ending::Aborted(abort), &mut Vec::new())).is_err() {
            self.attempt.unlock(&self.claims);
        }
    }

    /// Appends the change to the key's record.
    #[inline(always)]
    pub(super) fn encode_ending(&self, ending: Ending<'_>, changes: &mut Vec<u8>) {
        let record = match ending {
            Ending::Aborted(abort) => self.attempt.record_after(&self.claims, abort),
            Ending::Completed(kind, result) => {
                RecordRef::completed(self.attempt.before.fingerprint, self.attempt(), kind, result)
            }
        };
        record.encode_change(self.key().id(), true, changes);
    }

    /// Commits the ending, with all that the attempt wrote if it completed, and releases the key. `changes` is a buffer
    /// for the encoded commit.
    #[inline]
    pub(super) fn try_commit(&self, ending: Ending<'_>, changes: &mut Vec<u8>) -> Result<Tried, Halt> {
        let result_bytes = if let Ending::Completed(_, result) = ending { result.len() } else { 0 };
        changes.clear();
        changes.reserve(RECORD_OVERHEAD_BYTES + result_bytes + self.transaction.encoded_bytes());
        let tried = self.encode_and_commit(ending, changes);
        // Many callers may wait for room in the log at once, and must not each keep a large copy meanwhile.
        if changes.capacity() > MAX_KEPT_BUFFER_BYTES {
            *changes = Vec::new();
        }
        tried
    }

    fn encode_and_commit(&self, ending: Ending<'_>, changes: &mut Vec<u8>) -> Result<Tried, Halt> {
        let id = self.key().id();
        let mut txn = self.claims.engine.writer.begin(id)?;
        txn.prefetch_record();
        self.attempt.check_lock(&mut txn)?;
        self.encode_ending(ending, changes);
        let completed = matches!(ending, Ending::Completed(..));
        if completed {
            if self.transaction.must_wait(&mut txn) {
                return Ok(Tried::MustWait);
            }
            self.transaction.prepare(&mut txn, changes)?;
        }
        txn.commit(Commit::Changes(changes))?;
        if completed {
            txn.release_key(id)
        } else {
            txn.release_key_to_next(id)
        }
        let lsn = txn.lsn();
        drop(txn);
        trace!(debug, key = %self.key(), attempt = self.attempt(), "{}", if completed { "processed" } else { "left unfinished" });
        if completed && self.transaction.sends_messages() {
            self.claims.outbox.note_appended();
        }
        Ok(Tried::Committed(lsn))
    }

    /// Prepares to run the handler again after a conflict. Fails if another run cannot help.
    pub(super) async fn prepare_rerun(&mut self, conflict: Error, wait: Wait) -> Result<()> {
        // Boxed, since it is rare and would make every commit's future larger.
        Box::pin(self.transaction.prepare_rerun(conflict, wait)).await?;
        self.is_rerun = true;
        Ok(())
    }

    /// Prepares to run the handler again, with nothing locked.
    pub(super) fn restart(&mut self) {
        self.transaction.clear();
        self.is_rerun = true;
    }
}

impl HasTransaction for Work {
    fn transaction(&self) -> &Transaction {
        &self.transaction
    }

    fn transaction_mut(&mut self) -> &mut Transaction {
        &mut self.transaction
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Work");
        fields.field("key", &self.key()).field("attempt", &self.attempt()).field("in_doubt", &self.in_doubt());
        fields.finish_non_exhaustive()
    }
}
