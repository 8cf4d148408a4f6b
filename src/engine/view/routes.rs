//! From a key's time to the ordered segments that may hold it.

use std::ops::RangeInclusive;

/// The time line, cut wherever a segment's range starts or ends.
pub(crate) struct Routes {
    /// Where each piece starts. The last piece has no segments.
    starts_ms: Vec<u64>,
    ranks: Vec<Vec<usize>>,
}

impl Routes {
    pub fn new(ranges: impl Iterator<Item = (usize, RangeInclusive<u64>)> + Clone) -> Self {
        let ends = ranges.clone().flat_map(|(_, range)| [*range.start(), range.end().saturating_add(1)]);
        let mut starts_ms: Vec<_> = ends.collect();
        starts_ms.sort_unstable();
        starts_ms.dedup();
        let mut routes = Self { ranks: vec![Vec::new(); starts_ms.len()], starts_ms };
        for (rank, range) in ranges.filter(|(_, range)| !range.is_empty()) {
            let pieces = routes.pieces_up_to(*range.start()) - 1..routes.pieces_up_to(*range.end());
            routes.ranks[pieces].iter_mut().for_each(|ranks| ranks.push(rank));
        }
        routes
    }

    #[inline]
    pub fn at(&self, time_ms: u64) -> &[usize] {
        if self.starts_ms.last().is_none_or(|&last| time_ms >= last) {
            return &[];
        }
        self.pieces_up_to(time_ms).checked_sub(1).map_or(&[], |piece| &self.ranks[piece])
    }

    /// The most segments that any time in the range is routed to.
    pub fn depth(&self, range: &RangeInclusive<u64>) -> usize {
        let pieces = self.pieces_up_to(*range.start()).saturating_sub(1)..self.pieces_up_to(*range.end());
        self.ranks[pieces].iter().map(Vec::len).max().unwrap_or(0)
    }

    #[inline]
    fn pieces_up_to(&self, time_ms: u64) -> usize {
        self.starts_ms.partition_point(|&start| start <= time_ms)
    }
}
