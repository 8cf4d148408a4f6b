//! Versions, tokens and outbox sequence numbers.

use std::collections::BTreeMap;

use super::contents::Serial;

/// The store's number for each serial. It outlives crashes, so a number that was ever seen is never
/// seen on anything else.
#[derive(Default)]
pub(crate) struct Numbers(BTreeMap<Serial, u64>);

impl Numbers {
    #[track_caller]
    pub fn observe(&mut self, serial: Serial, number: u64) {
        assert_eq!(*self.0.entry(serial).or_insert(number), number, "a number has changed");
        let (earlier, later) = (self.0.range(..serial).next_back(), self.0.range(serial + 1..).next());
        assert!(earlier.is_none_or(|(_, &it)| it < number), "{number} repeats or falls: it follows {earlier:?}");
        assert!(later.is_none_or(|(_, &it)| number < it), "{number} repeats or falls: it precedes {later:?}");
    }

    pub fn of(&self, serial: Serial) -> Option<u64> {
        self.0.get(&serial).copied()
    }
}
