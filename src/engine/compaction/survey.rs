//! Measuring how much of each persistent segment is still needed.

use std::sync::Arc;

use crate::engine::view::NewestWins;
use crate::error::Result;
use crate::segment::{PersistentWriter, Segment};

/// The records of one segment that no newer segment replaces.
#[derive(Clone, Copy, Default)]
pub(super) struct Needed {
    values: Count,
    tombstones: Count,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub records: u64,
    payload_bytes: u64,
}

impl Needed {
    /// What a rewrite of the segment keeps. In the oldest segment, tombstones have nothing to hide.
    pub fn kept_by_rewrite(self, has_older: bool) -> Count {
        let Count { records, payload_bytes } = if has_older { self.tombstones } else { Count::default() };
        Count { records: self.values.records + records, payload_bytes: self.values.payload_bytes + payload_bytes }
    }
}

impl Count {
    /// The most that a segment of these records takes.
    pub fn file_bytes(self) -> u64 {
        if self.records == 0 { 0 } else { PersistentWriter::max_file_bytes(self.records, self.payload_bytes) }
    }
}

/// Reads all `segments`, which are newest first, and gives a result for each. `check_cancelled` is asked before each record.
pub(super) fn survey(segments: &[Arc<Segment>], check_cancelled: impl Fn() -> Result<()>) -> Result<Vec<Needed>> {
    let mut needed = vec![Needed::default(); segments.len()];
    let mut records = NewestWins::new(segments.iter().map(|it| it.persistent_records(&[])).collect::<Result<_>>()?)?;
    while let Some((key, value, segment)) = records.next()? {
        check_cancelled()?;
        let count = if value.is_some() { &mut needed[segment].values } else { &mut needed[segment].tombstones };
        count.records += 1;
        count.payload_bytes += (key.len() + value.map_or(0, <[u8]>::len)) as u64;
    }
    Ok(needed)
}
