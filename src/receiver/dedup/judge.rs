//! Judging the keys of a batch whose stripes are locked.

use super::new_keys::NewKeys;
use crate::engine::{Lookup, Many, Txn};
use crate::error::Result;
use crate::key::{Id, Key};
use crate::receiver::keys::{BatchKeys, DistinctKeys, KeyClass, Keys, Replaced, Verdict};

pub(super) struct Judged {
    pub verdicts: Vec<Verdict>,
    pub new: NewKeys,
    /// The new keys again, as a set.
    pub distinct: DistinctKeys,
    /// The unfinished claims of `new.retried`.
    pub replaced: Vec<(Id, Replaced)>,
}

impl Judged {
    /// Allocates, which is best done before the stripes are locked.
    #[inline]
    pub fn with_room_for(batch: &BatchKeys) -> Self {
        Self {
            verdicts: Vec::with_capacity(batch.ids.len()),
            new: NewKeys { fresh: Vec::with_capacity(batch.ids.len()), retried: Vec::new() },
            distinct: DistinctKeys::with_room_for(batch),
            replaced: Vec::new(),
        }
    }

    /// Gives each key its verdict. Fails if the new ones would break the disk budget.
    #[inline(always)]
    pub fn judge(
        &mut self,
        store_keys: &Keys,
        keys: &[Key],
        batch: &BatchKeys,
        txn: &Txn<'_, Many<'_>>,
        lookup: &Lookup<'_>,
    ) -> Result<()> {
        for (index, &key) in keys.iter().enumerate() {
            let class = store_keys.classify(key, &txn.key_state(lookup, index))?;
            let mut verdict = Verdict::of(&class);
            if verdict == Verdict::New {
                match (self.distinct.add(batch, index), class) {
                    (Some(_), _) => verdict = Verdict::Duplicate,
                    (None, KeyClass::Retryable(claim)) => {
                        self.new.retried.push(key.id());
                        self.replaced.push((key.id(), Some(claim)));
                    }
                    (None, _) => self.new.fresh.push(key.id().into()),
                }
            }
            self.verdicts.push(verdict);
        }
        if self.new.fresh.is_empty() {
            Ok(())
        } else {
            store_keys.engine.writer.check_budget(size_of_val(&*self.new.fresh))
        }
    }
}
