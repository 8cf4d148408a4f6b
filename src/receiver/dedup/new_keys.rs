//! The keys that an insert or a reservation found new, and the commit that records them.

use zerocopy::little_endian::U128;

use crate::commit::Commit;
use crate::engine::{Halt, Stripes, Txn};
use crate::key::Id;
use crate::receiver::keys::Status;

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
