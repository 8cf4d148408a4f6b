//! How long a failed message waits.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Enough doublings to take one nanosecond past `Duration::MAX`.
const MAX_DOUBLINGS: u32 = 100;

/// The wait before a retry. It doubles with each failure, by default from 1 second to 1 minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// Waits `first` after the first failure, and never more than `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The wait after this many failures.
    pub(crate) fn delay(self, failures: u32) -> Duration {
        let delays = ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.longest);
        let doublings = failures.saturating_sub(1).min(MAX_DOUBLINGS);
        delays.without_max_times().build().nth(doublings as usize).unwrap_or(self.longest)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_secs(1), Duration::from_secs(60))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_the_longest() {
        assert_eq!([1, 2, 3, 7, u32::MAX].map(|n| Backoff::default().delay(n).as_secs()), [1, 2, 4, 60, 60]);
    }
}
