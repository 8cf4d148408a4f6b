//! Retries that wait in the process, for brokers that cannot redeliver a message after a delay.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// Adding a longer delay to the current time could overflow.
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 86_400);

/// Unacknowledged messages, by the time at which each is due.
#[derive(Debug)]
pub(super) struct HeldRetries<M> {
    /// The number keeps messages that are due at the same time in the order in which they were held.
    messages: BTreeMap<(Instant, u64), M>,
    next_number: u64,
}

impl<M> HeldRetries<M> {
    pub fn new() -> Self {
        Self { messages: BTreeMap::new(), next_number: 0 }
    }

    pub fn hold(&mut self, message: M, delay: Duration) {
        self.messages.insert((Instant::now() + delay.min(LONGEST_DELAY), self.next_number), message);
        self.next_number += 1;
    }

    /// Takes the earliest message, if it is due at `now`.
    pub fn pop_due(&mut self, now: Instant) -> Option<M> {
        self.messages.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    }

    /// When a wait for new messages must end: after `longest`, or when a retry is due.
    pub fn wait_deadline(&self, longest: Duration) -> Instant {
        let latest = Instant::now() + longest;
        self.messages.first_key_value().map_or(latest, |((due, _), _)| latest.min(*due))
    }

    #[cfg(feature = "pulsar")]
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    #[cfg(feature = "amqp")]
    pub fn take_all(&mut self) -> impl Iterator<Item = M> {
        std::mem::take(&mut self.messages).into_values()
    }
}
