//! The stretches of the outbox that are known to hold no message.
//!
//! A sent message leaves a tombstone until a merge drops it. Behind one message that is never acknowledged they pile
//! up, and a read that stepped over them all would get slower with every message sent.

use std::collections::BTreeMap;
use std::ops::Range;

/// Fewer tombstones than this are quicker to step over than to seek past.
const MIN_TOMBSTONES: usize = 32;

/// Ranges of sequence numbers that neither overlap nor touch, as their ends by their starts.
#[derive(Default)]
pub(super) struct Gaps(BTreeMap<u64, u64>);

impl Gaps {
    /// The first number from `sequence` on that is in no gap.
    pub fn skip(&self, sequence: u64) -> u64 {
        self.0.range(..=sequence).next_back().map_or(sequence, |(_, &end)| end.max(sequence))
    }

    /// Where the first gap from `sequence` on starts.
    pub fn next_start(&self, sequence: u64) -> Option<u64> {
        self.0.range(sequence..).next().map(|(&start, _)| start)
    }

    /// Notes that a scan found no message in `empty`, and stepped over so many tombstones there.
    pub fn add(&mut self, mut empty: Range<u64>, tombstones: usize) {
        let mut is_worth_keeping = tombstones >= MIN_TOMBSTONES;
        while let Some((&start, &end)) = self.0.range(..=empty.end).next_back().filter(|(_, end)| **end >= empty.start)
        {
            self.0.remove(&start);
            (empty, is_worth_keeping) = (empty.start.min(start)..empty.end.max(end), true);
        }
        if is_worth_keeping && !empty.is_empty() {
            self.0.insert(empty.start, empty.end);
        }
    }

    /// Forgets all that is known from `sequence` on.
    pub fn truncate(&mut self, sequence: u64) {
        self.0.split_off(&sequence);
        if let Some(mut last) = self.0.last_entry() {
            last.insert(sequence.min(*last.get()));
        }
    }
}
