//! The messages that are fetched and not yet committed, and how many of them make a batch.
//!
//! Before a handler starts on a message, a checkpoint must say that it may. So each commit names the
//! end of the next batch. Batches are kept small when traffic is light or the handler is slow, which
//! keeps down what a crash leaves in doubt.

use std::time::Duration;

use super::message::KafkaMessage;
use crate::adapters::Room;

/// The handler's time for one batch.
const AIM: Duration = Duration::from_millis(200);
const GROWTH: usize = 4;
const USUAL_LEAST: usize = 16;
const BATCH_BYTES: usize = 32 << 20;

pub(super) struct Backlog {
    messages: Vec<KafkaMessage>,
    /// The most messages in the next batch, and in any.
    size: usize,
    max_size: usize,
}

impl Backlog {
    pub fn new(max_size: usize) -> Self {
        Self { messages: Vec::new(), size: USUAL_LEAST.min(max_size), max_size }
    }

    /// What it may take before it holds this many batches.
    pub fn room(&self, batches: usize) -> Room {
        let mut room = Room { messages: batches * self.size, bytes: batches * BATCH_BYTES };
        self.messages.iter().take(room.messages).for_each(|message| room.take(message.size()));
        room
    }

    pub fn append(&mut self, messages: &mut Vec<KafkaMessage>) {
        self.messages.append(messages);
    }

    pub fn all(&self) -> &[KafkaMessage] {
        &self.messages
    }

    /// The next batch, of messages below `offset`.
    pub fn batch(&self, offset: i64) -> &[KafkaMessage] {
        let below = self.messages.iter().take(self.size).take_while(|message| message.offset() < offset).count();
        &self.messages[..below]
    }

    /// Sizes the next batch by how long this many messages took.
    pub fn pace(&mut self, messages: usize, took: Duration) {
        self.size = next_size(messages, took).min(self.max_size);
    }

    /// The offset at which a batch ends if it starts after `done` messages, at `next_offset`.
    /// Messages that have not been fetched are taken to have no gaps between them.
    pub fn batch_end(&self, done: usize, next_offset: i64) -> i64 {
        let known = &self.messages[done..self.messages.len().min(done + self.size)];
        known.last().map_or(next_offset, |last| last.offset() + 1) + (self.size - known.len()) as i64
    }

    pub fn release(&mut self, done: usize) {
        self.messages.drain(..done);
    }
}

fn next_size(messages: usize, took: Duration) -> usize {
    let in_time = messages.max(1) as f64 * AIM.div_duration_f64(took);
    (messages * GROWTH).max(USUAL_LEAST).min(in_time as usize).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_grow_under_load_and_shrink_for_a_slow_handler() {
        let sizes = [(0, 0), (1, 1), (1000, 1), (1000, 400), (1, 5000)];
        assert_eq!(sizes.map(|(count, ms)| next_size(count, Duration::from_millis(ms))), [16, 16, 4000, 500, 1]);
    }
}
