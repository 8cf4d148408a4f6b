//! The in-memory tables that hold what the log holds, until it is sealed into segments.

mod index;
mod recent;
mod timed;

use std::collections::BTreeMap;
use std::ops::Bound;

pub(crate) use timed::TimedTable;

use crate::commit::{Change, Commit, PLAIN, Value};
use crate::placement::Placement;

/// The timed space is split this many ways, each under a lock of its own.
pub(crate) const STRIPES: usize = 64;

#[inline]
pub(crate) fn stripe_of(hash: u64) -> usize {
    (hash >> (u64::BITS - STRIPES.ilog2())) as usize
}

/// Where a commit is applied.
pub(crate) trait Target {
    /// Whether the keys of a [`Commit::Keys`] have just been looked up, and not read from a log.
    const LOOKED_UP: bool;

    fn timed(&mut self, hash: u64) -> &mut TimedTable;
    fn kept(&mut self) -> &mut KeptTable;
}

/// The one way in which records enter tables, live or in recovery. `None` for malformed changes.
#[inline]
pub(crate) fn apply<T: Target>(commit: Commit<'_>, placement: Placement, target: &mut T) -> Option<()> {
    match commit {
        Commit::Keys(ids) => {
            for id in ids {
                let hash = placement.hash(id.get());
                match T::LOOKED_UP {
                    true => target.timed(hash).put_new(id.get(), hash),
                    false => target.timed(hash).put(id.get(), hash, PLAIN, false),
                }
            }
            Some(())
        }
        Commit::Changes(changes) => Change::decode_each(changes, |change| match change {
            Change::Timed { id, value, replaces } => {
                let hash = placement.hash(id);
                target.timed(hash).put(id, hash, value, replaces);
            }
            Change::Kept { key, value } => target.kept().put(key, value),
        }),
    }
}

/// A whole set of tables outside any lock.
#[derive(Clone)]
pub(crate) struct Tables {
    pub timed: Vec<TimedTable>,
    pub kept: KeptTable,
}

impl Tables {
    pub fn new(placement: Placement) -> Self {
        Self { timed: vec![TimedTable::new(placement); STRIPES], kept: KeptTable::default() }
    }

    #[inline]
    pub fn stripe(&self, hash: u64) -> &TimedTable {
        &self.timed[stripe_of(hash)]
    }

    /// Empties the tables and keeps their memory.
    pub fn clear(&mut self) {
        self.timed.iter_mut().for_each(TimedTable::clear);
        self.kept = KeptTable::default();
    }
}

impl Target for Tables {
    const LOOKED_UP: bool = false;

    fn timed(&mut self, hash: u64) -> &mut TimedTable {
        &mut self.timed[stripe_of(hash)]
    }

    fn kept(&mut self) -> &mut KeptTable {
        &mut self.kept
    }
}

/// The unsealed part of the kept space, in key order.
#[derive(Clone, Default)]
pub(crate) struct KeptTable {
    records: BTreeMap<Box<[u8]>, Option<Box<[u8]>>>,
    memory_bytes: usize,
}

impl KeptTable {
    /// A share of a tree node and two allocations.
    const RECORD_OVERHEAD_BYTES: usize = 96;

    pub fn get(&self, key: &[u8]) -> Option<Value<'_>> {
        self.records.get(key).map(Option::as_deref)
    }

    pub fn put(&mut self, key: &[u8], value: Value<'_>) {
        self.memory_bytes += value.map_or(0, <[u8]>::len);
        match self.records.insert(key.into(), value.map(Box::from)) {
            Some(old) => self.memory_bytes -= old.map_or(0, |old| old.len()),
            None => self.memory_bytes += key.len() + Self::RECORD_OVERHEAD_BYTES,
        }
    }

    /// The records at and after `from`.
    pub fn scan(&self, from: &[u8]) -> impl Iterator<Item = (&[u8], Value<'_>)> + use<'_> {
        let records = self.records.range::<[u8], _>((Bound::Included(from), Bound::Unbounded));
        records.map(|(key, value)| (&**key, value.as_deref()))
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }
}
