//! The outbox's metrics. The maintenance thread reports them, so they go on when the reader is stuck or absent.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use metrics::{Gauge, gauge};

use super::queue::Queue;
use crate::error::Result;

const INTERVAL: Duration = Duration::from_secs(1);
const MAX_MARKS: usize = 4096;

pub(crate) struct Gauges {
    queue: Arc<Queue>,
    messages: Gauge,
    oldest: Gauge,
    arrivals: Arrivals,
    due: Instant,
}

impl Gauges {
    pub(super) fn new(queue: &Arc<Queue>) -> Self {
        let store = queue.engine.context.folder.root().display().to_string();
        Self {
            queue: Arc::clone(queue),
            messages: gauge!("firstseen_outbox_messages", "store" => store.clone()),
            oldest: gauge!("firstseen_oldest_outbox_message_timestamp_seconds", "store" => store),
            arrivals: Arrivals::default(),
            due: Instant::now(),
        }
    }

    /// Reports if that is due, and returns how soon it is due again.
    pub fn refresh(&mut self) -> Duration {
        if Instant::now() >= self.due {
            // The outbox's reader meets the same damage, and has a caller to tell.
            let _ = self.report();
            self.due = Instant::now() + INTERVAL;
        }
        self.due.saturating_duration_since(Instant::now())
    }

    fn report(&mut self) -> Result<()> {
        let (messages, mut head) = (self.queue.len()?, None);
        if messages > 0 {
            self.queue.visit(0, |sequence, _| {
                head = Some(sequence);
                Ok(ControlFlow::Break(()))
            })?;
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.arrivals.mark(self.queue.engine.catalog.next_sequence(), now);
        }
        self.oldest.set(self.arrivals.time_of_oldest(head).as_secs_f64());
        self.messages.set(messages as f64);
        Ok(())
    }
}

/// Messages do not record when they were queued. But their numbers rise with time, so a note of the store's counter now
/// and then dates them. Each mark is a number, and the Unix time by which the messages below it were there.
#[derive(Default)]
struct Arrivals(VecDeque<(u64, Duration)>);

impl Arrivals {
    fn mark(&mut self, below: u64, time: Duration) {
        if self.0.len() == MAX_MARKS {
            // A pair keeps its earlier time, so that a message never seems younger than it did.
            self.0 = self.0.make_contiguous().chunks(2).map(|pair| (pair[1].0, pair[0].1)).collect();
        }
        self.0.push_back((below, time));
    }

    /// Zero for an empty outbox. It forgets the marks that no later message needs.
    fn time_of_oldest(&mut self, sequence: Option<u64>) -> Duration {
        while self.0.pop_front_if(|(below, _)| sequence.is_none_or(|it| *below <= it)).is_some() {}
        self.0.front().map_or(Duration::ZERO, |&(_, time)| time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_keeps_its_time_while_those_before_it_are_sent() {
        let mut arrivals = Arrivals::default();
        (1..=5000).for_each(|second| arrivals.mark(10 * second, Duration::from_secs(second)));
        assert!(arrivals.0.len() <= MAX_MARKS);
        let times = [Some(5), Some(995), Some(49_995), None].map(|it| arrivals.time_of_oldest(it).as_secs());
        assert_eq!(times, [1, 99, 5000, 0]);
    }
}
