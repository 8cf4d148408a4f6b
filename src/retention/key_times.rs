//! A coarse set of UUIDv7 times.

use std::ops::RangeInclusive;

/// Past this many, the two closest ranges are joined.
const MAX_RANGES: usize = 32;

/// Has every time that was added, and those in the small gaps between them. With right clocks and steady
/// traffic it is one range. Keys made by a wrong clock form a range of their own.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct KeyTimes {
    /// In order, and apart.
    ranges: Vec<RangeInclusive<u64>>,
}

impl KeyTimes {
    /// Ranges that are no more than `gap_ms` apart are joined.
    pub fn of(ranges: impl IntoIterator<Item = RangeInclusive<u64>>, gap_ms: u64) -> Self {
        let mut times = Self::default();
        ranges.into_iter().for_each(|range| times.add(range, gap_ms));
        times
    }

    pub fn ranges(&self) -> &[RangeInclusive<u64>] {
        &self.ranges
    }

    pub fn contains(&self, time_ms: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&time_ms))
    }

    pub fn add_all(&mut self, other: &Self, gap_ms: u64) {
        other.ranges.iter().for_each(|range| self.add(range.clone(), gap_ms));
    }

    pub fn add(&mut self, range: RangeInclusive<u64>, gap_ms: u64) {
        if range.is_empty() {
            return;
        }
        let first = self.ranges.partition_point(|it| it.end().saturating_add(gap_ms) < *range.start());
        let after = self.ranges.partition_point(|it| *it.start() <= range.end().saturating_add(gap_ms));
        let joined = self.ranges.drain(first..after).fold(range, |a, b| span(&a, &b));
        self.ranges.insert(first, joined);

        if self.ranges.len() > MAX_RANGES {
            let gap_before = |&at: &usize| self.ranges[at].start() - self.ranges[at - 1].end();
            let at = (1..self.ranges.len()).min_by_key(gap_before).expect("there are many");
            let later = self.ranges.remove(at);
            self.ranges[at - 1] = span(&self.ranges[at - 1], &later);
        }
    }

    pub fn remove_after(&mut self, last_ms: u64) {
        cut_after(&mut self.ranges, last_ms);
    }
}

/// Takes the times after `last_ms` out of the ranges.
pub(crate) fn cut_after(ranges: &mut Vec<RangeInclusive<u64>>, last_ms: u64) {
    ranges.iter_mut().for_each(|range| *range = *range.start()..=last_ms.min(*range.end()));
    ranges.retain(|range| !range.is_empty());
}

fn span(a: &RangeInclusive<u64>, b: &RangeInclusive<u64>) -> RangeInclusive<u64> {
    *a.start().min(b.start())..=*a.end().max(b.end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_every_time_and_the_widest_gap() {
        let (mut rng, mut times, mut added) = (fastrand::Rng::with_seed(1), KeyTimes::default(), Vec::new());
        for _ in 0..500 {
            let time = rng.u64(..10_000) + if rng.bool() { 0 } else { 1_000_000 };
            times.add(time..=time + rng.u64(..3), 5);
            added.push(time);
            assert!(added.iter().all(|&time| times.contains(time)) && !times.contains(500_000));
            assert!(times.ranges.len() <= MAX_RANGES && times.ranges.is_sorted_by(|a, b| a.end() < b.start()));
        }
        assert_eq!(times.ranges.len(), MAX_RANGES);
    }
}
