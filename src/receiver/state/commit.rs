//! Committing a transaction in its turn.

use super::transaction::{Transaction, Tried};
use crate::engine::{Halt, Lsn, Wait};
use crate::error::Result;

/// A transaction, or something that commits together with one.
pub(crate) trait HasTransaction {
    fn transaction(&self) -> &Transaction;
    fn transaction_mut(&mut self) -> &mut Transaction;
}

impl HasTransaction for Transaction {
    fn transaction(&self) -> &Transaction {
        self
    }

    fn transaction_mut(&mut self) -> &mut Transaction {
        self
    }
}

/// Calls `try_commit` until it commits or fails, waiting in between for room in the log and for locked names. The
/// transaction's own lock is released before the sync, so that the next in line can share that.
#[inline]
pub(crate) async fn commit_in_turn<T: HasTransaction>(
    owner: &mut T,
    wait: Wait,
    mut try_commit: impl FnMut(&T) -> Result<Tried, Halt>,
) -> Result<Lsn> {
    loop {
        match owner.transaction().engine().waiter.run(wait, || try_commit(owner)).await? {
            Tried::Committed(lsn) => {
                owner.transaction_mut().unlock();
                return Ok(lsn);
            }
            // Boxed, since it is rare and would make every commit's future larger.
            Tried::MustWait => Box::pin(owner.transaction_mut().wait_for_turn(wait)).await?,
        }
    }
}
