//! Sorting records by their 128-bit keys, in less time than comparing them takes.
//!
//! The span from the least key to the greatest is cut into equal piles, and each large pile is cut
//! again. Keys that are spread evenly take two rounds, and no keys take more than a round per four bits.

/// The ends of this many piles stay in the CPU's first cache.
const MAX_PILES: usize = 2048;
/// A pile this small is left to insertion.
const SMALL_PILE: usize = 24;

type Record<T> = (u128, T);

/// Reads `records` three times, so that fresh memory is needed only for the result.
pub(super) fn sorted<T: Copy + Default>(records: impl Iterator<Item = Record<T>> + Clone) -> Vec<Record<T>> {
    sorted_within(Span::of(records.clone()), records)
}

/// For exactly `count` keys that are spread over all values. Reads them twice, or not at all if there are none.
pub(super) fn sorted_scattered<T: Copy + Default>(
    records: impl Iterator<Item = Record<T>> + Clone,
    count: usize,
) -> Vec<Record<T>> {
    sorted_within(Span { least: 0, greatest: u128::MAX, count }, records)
}

fn sorted_within<T: Copy + Default>(span: Span, records: impl Iterator<Item = Record<T>> + Clone) -> Vec<Record<T>> {
    let mut sorted = vec![(0, T::default()); span.count];
    let mut copy = Vec::new();
    deal(records, &span, &mut sorted).for_each(|pile| sort_pile(pile, &mut copy));
    sorted
}

fn sort_pile<T: Copy>(pile: &mut [Record<T>], copy: &mut Vec<Record<T>>) {
    if pile.len() > SMALL_PILE {
        let span = Span::of(pile.iter().copied());
        if span.least < span.greatest {
            copy.clear();
            copy.extend_from_slice(pile);
            let large = deal(copy.iter().copied(), &span, pile).filter(|pile| pile.len() > SMALL_PILE);
            large.collect::<Vec<_>>().into_iter().for_each(|pile| sort_pile(pile, copy));
        }
    }
    // Each record is now among a few neighbours of its place.
    for next in 1..pile.len() {
        let (record, mut at) = (pile[next], next);
        while at > 0 && pile[at - 1].0 > record.0 {
            pile[at] = pile[at - 1];
            at -= 1;
        }
        pile[at] = record;
    }
}

struct Span {
    least: u128,
    greatest: u128,
    count: usize,
}

impl Span {
    fn of<T>(records: impl Iterator<Item = Record<T>>) -> Self {
        records.fold(Self { least: u128::MAX, greatest: 0, count: 0 }, |span, (key, _)| Self {
            least: span.least.min(key),
            greatest: span.greatest.max(key),
            count: span.count + 1,
        })
    }
}

/// Fills `out` with the records pile by pile, and returns the piles.
fn deal<'a, T>(
    records: impl Iterator<Item = Record<T>> + Clone,
    span: &Span,
    mut out: &'a mut [Record<T>],
) -> impl Iterator<Item = &'a mut [Record<T>]> {
    let piles = span.count.next_power_of_two().clamp(2, MAX_PILES);
    let span_bits = u128::BITS - span.greatest.saturating_sub(span.least).leading_zeros();
    let shift = span_bits.saturating_sub(piles.ilog2());
    // Piles start at multiples of their width, so that the UUIDv7s of one millisecond stay together.
    let pile_of = |key: u128| ((key >> shift) - (span.least >> shift)) as usize;

    let mut sizes = vec![0; piles + 1];
    let mut next = sizes.clone();
    if span.count > 0 {
        records.clone().for_each(|record| sizes[pile_of(record.0)] += 1);
        (1..=piles).for_each(|pile| next[pile] = next[pile - 1] + sizes[pile - 1]);
        records.for_each(|record| {
            let at = &mut next[pile_of(record.0)];
            out[*at] = record;
            *at += 1;
        });
    }
    sizes.into_iter().filter_map(move |size| out.split_off_mut(..size))
}

#[cfg(test)]
mod tests {
    use super::{sorted, sorted_scattered};

    #[test]
    fn any_spread_of_keys_sorts_as_by_comparison() {
        let mut rng = fastrand::Rng::with_seed(1);
        let spreads: [fn(&mut fastrand::Rng) -> u128; 5] = [
            |rng| rng.u128(..),
            |rng| rng.u128(..) >> rng.u32(..128),
            |rng| u128::MAX - rng.u128(..40),
            |rng| if rng.u8(..100) == 0 { rng.u128(..) } else { 7 << 100 | rng.u128(..1 << 20) },
            |_| 5,
        ];
        for (spread, count) in spreads.iter().flat_map(|spread| [0, 1, 24, 25, 700, 30_000].map(|it| (spread, it))) {
            let records: Vec<_> = (0..count).map(|serial| (spread(&mut rng), serial)).collect();
            let mut expected = records.clone();
            expected.sort_by_key(|record| record.0);
            assert_eq!(sorted(records.iter().copied()), expected);
            assert_eq!(sorted_scattered(records.into_iter(), count), expected);
        }
    }
}
