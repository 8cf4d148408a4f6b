//! Which messages are finished beyond the first that is not. Only concurrent handlers leave any.

use zerocopy::little_endian::I64;
use zerocopy::{FromBytes, IntoBytes};

/// From a checkpoint's next offset up to `finished_below`, every message is finished but those in `unfinished`.
///
/// The store would know most of them as repeats. But it has no record of a dead letter, and may forget a key while an
/// earlier message is still failing.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Gaps {
    pub finished_below: i64,
    /// In rising order. If it is empty, the next offset says all.
    pub unfinished: Vec<i64>,
}

impl Gaps {
    pub(super) fn encode(&self, bytes: &mut Vec<u8>) {
        let numbers =
            [self.unfinished.len() as i64, self.finished_below].into_iter().chain(self.unfinished.iter().copied());
        numbers.for_each(|number| bytes.extend_from_slice(I64::new(number).as_bytes()));
    }

    /// Also returns the bytes that follow.
    pub(super) fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let ([count, finished_below], rest) = <[I64; 2]>::read_from_prefix(bytes).ok()?;
        let (unfinished, rest) = <[I64]>::ref_from_prefix_with_elems(rest, count.get().try_into().ok()?).ok()?;
        let is_valid = unfinished.iter().chain([&finished_below]).is_sorted_by(|a, b| a < b);
        let unfinished: Vec<_> = unfinished.iter().map(|offset| offset.get()).collect();
        let finished_below = if unfinished.is_empty() { 0 } else { finished_below.get() };
        is_valid.then_some((Self { finished_below, unfinished }, rest))
    }
}
