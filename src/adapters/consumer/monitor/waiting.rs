//! When each unfinished message was first received.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant, SystemTime};

use crate::Key;

/// A retry that is this far overdue is forgotten. It was purged, or finished by another process.
const OVERDUE: Duration = Duration::from_secs(3600);

/// No broker delays a retry for longer.
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 86_400);

/// An entry's place in [`Waiting`]: the time it was received, and a number that makes it unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(SystemTime, u64);

/// The batches that are being handled, and the messages that were handed back for a retry.
#[derive(Default)]
pub(super) struct Waiting {
    entries: BTreeMap<Ticket, Entry>,
    retries: HashMap<Key, Ticket>,
    tickets_issued: u64,
}

enum Entry {
    Batch,
    Retry { key: Key, forget_at: Instant },
}

impl Waiting {
    pub fn new_ticket(&mut self, received: SystemTime) -> Ticket {
        self.tickets_issued += 1;
        Ticket(received, self.tickets_issued)
    }

    pub fn add_batch(&mut self, batch: Ticket) {
        self.entries.insert(batch, Entry::Batch);
    }

    pub fn remove_batch(&mut self, batch: Ticket) {
        self.entries.remove(&batch);
    }

    /// A message of `batch` will come again after `delay`. If it has been retried before, it keeps its time.
    pub fn add_retry(&mut self, key: Key, batch: Ticket, now: Instant, delay: Duration) {
        let own = self.new_ticket(batch.0);
        let ticket = *self.retries.entry(key).or_insert(own);
        self.entries.insert(ticket, Entry::Retry { key, forget_at: now + delay.min(LONGEST_DELAY) + OVERDUE });
    }

    pub fn remove_retry(&mut self, key: Key) {
        // Saves hashing the key while all is well.
        if !self.retries.is_empty()
            && let Some(ticket) = self.retries.remove(&key)
        {
            self.entries.remove(&ticket);
        }
    }

    pub fn oldest(&mut self, now: Instant) -> Option<SystemTime> {
        loop {
            match self.entries.first_key_value()? {
                (_, &Entry::Retry { key, forget_at }) if forget_at < now => self.remove_retry(key),
                (&Ticket(received, _), _) => return Some(received),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_keeps_its_first_time_until_it_finishes_or_is_long_overdue() {
        let (mut waiting, now, minute) = (Waiting::default(), Instant::now(), Duration::from_secs(60));
        let (a, b) = (Key::new("a").unwrap(), Key::new("b").unwrap());
        let [first, second, third] = [1, 2, 3].map(|minutes| SystemTime::UNIX_EPOCH + minutes * minute);
        for (key, received) in [(a, first), (b, second), (a, third)] {
            let batch = waiting.new_ticket(received);
            waiting.add_batch(batch);
            waiting.add_retry(key, batch, now, minute);
            waiting.remove_batch(batch);
        }
        assert_eq!(waiting.oldest(now), Some(first));
        waiting.remove_retry(a);
        assert_eq!(waiting.oldest(now + OVERDUE), Some(second));
        assert_eq!(waiting.oldest(now + OVERDUE + 2 * minute), None);
    }
}
