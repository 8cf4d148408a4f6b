//! Keeping messages from being delivered again while the consumer still has them, on brokers that go by time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The messages that the consumer has, by the handles that extend their deadlines.
#[derive(Clone, Debug)]
pub(super) struct Deadlines {
    /// How long the broker waits for an acknowledgement.
    timeout: Duration,
    /// When each was received or last extended.
    since: HashMap<String, Instant>,
}

impl Deadlines {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, since: HashMap::new() }
    }

    #[cfg(feature = "sqs")]
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// How often to call [`Self::take_due`]. A message is then extended before half of its time has passed.
    pub fn interval(&self) -> Option<Duration> {
        Some(self.timeout / 4).filter(|interval| !interval.is_zero())
    }

    pub fn add<'h>(&mut self, handles: impl Iterator<Item = &'h str>) {
        let now = Instant::now();
        self.since.extend(handles.map(|handle| (handle.to_owned(), now)));
    }

    pub fn remove(&mut self, handle: Option<&str>) {
        handle.map(|handle| self.since.remove(handle));
    }

    /// The messages to extend now.
    pub fn take_due(&mut self) -> Vec<String> {
        let (now, age) = (Instant::now(), self.timeout / 4);
        let due = self.since.iter_mut().filter(|(_, since)| now - **since >= age);
        let restart = |(handle, since): (&String, &mut Instant)| {
            *since = now;
            handle.clone()
        };
        due.map(restart).collect()
    }
}
