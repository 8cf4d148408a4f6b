//! How many messages a consumer takes on.
//!
//! Too few leave slots empty. Too many widen what a crash leaves in doubt, and wait for so long that the broker sends
//! them again. So it aims for about as many as the handlers finish in [`TARGET_TIME`].

use std::time::Duration;

use super::{Handling, Room};
use crate::receiver::claims::dispatch::Load;

const TARGET_TIME: Duration = Duration::from_millis(200);
const GROWTH: usize = 4;
/// The size under light traffic. Only a slow handler makes it smaller.
const IDLE_SIZE: usize = 16;

/// The most that is held at once, when messages pile up behind a group that is slow or failing.
const MAX_HELD: Room = Room { messages: 1 << 16, bytes: 64 << 20 };

pub(crate) struct Intake {
    /// How many messages should be ready to start.
    size: usize,
    min_size: usize,
    max_size: usize,
    batch: Room,
    /// Whether it takes more while it has some. Otherwise it works through one batch at a time.
    overlaps: bool,
}

impl Intake {
    /// `batch_bytes` limits what it takes in one go.
    pub fn new(handling: &Handling, batch_bytes: usize) -> Self {
        let (min_size, overlaps) = (handling.concurrency(), handling.overlaps_batches());
        let max_size = handling.batch_size().max(if min_size > 1 { GROWTH * min_size } else { 1 });
        let batch = Room { messages: handling.batch_size(), bytes: batch_bytes };
        Self { size: IDLE_SIZE.clamp(min_size, max_size), min_size, max_size, batch, overlaps }
    }

    /// Has it take whole batches from the start, whatever the pace, if it takes one at a time.
    pub fn with_full_batches(self) -> Self {
        if self.overlaps { self } else { Self { size: self.max_size, min_size: self.max_size, ..self } }
    }

    /// Adjusts to how long this many messages took.
    pub fn pace(&mut self, messages: usize, took: Duration) {
        self.size = next_size(messages, took).clamp(self.min_size, self.max_size);
    }

    /// What to take now, which is nothing until the messages that are ready run low.
    pub fn room(&self, load: Load) -> Room {
        if !self.overlaps {
            return Room { messages: if load.jobs == 0 { self.size } else { 0 }, ..self.batch };
        }
        let wanted = if load.ready > self.size / 2 { 0 } else { self.size - load.ready };
        Room {
            messages: wanted.min(self.batch.messages).min(MAX_HELD.messages.saturating_sub(load.jobs)),
            bytes: self.batch.bytes.min(MAX_HELD.bytes.saturating_sub(load.bytes)),
        }
    }

    /// How many messages it aims to have ready.
    #[cfg(feature = "kafka")]
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many more it expects to take before the next commit, while it has so many `unfinished`.
    #[cfg(feature = "kafka")]
    pub fn expected(&self, unfinished: usize) -> usize {
        if self.overlaps { self.size } else { self.size.saturating_sub(unfinished) }
    }
}

fn next_size(messages: usize, took: Duration) -> usize {
    let in_time = messages.max(1) as f64 * TARGET_TIME.div_duration_f64(took);
    (messages * GROWTH).max(IDLE_SIZE).min(in_time as usize).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_grows_under_load_and_shrinks_for_a_slow_handler() {
        let sizes = [(0, 0), (1, 1), (1000, 1), (1000, 400), (1, 5000)];
        assert_eq!(sizes.map(|(count, ms)| next_size(count, Duration::from_millis(ms))), [16, 16, 4000, 500, 1]);
    }
}
