//! The messages that are fetched and not yet committed, and how many of them make a batch.
//!
//! Before a handler starts on a message, a checkpoint must say that it may. So each commit names the
//! end of the next batch. Batches are kept small when traffic is light or the handler is slow, which
//! keeps down what a crash leaves in doubt.

use std::time::Duration;

use crate::adapters::Room;
use crate::adapters::kafka::message::KafkaMessage;

/// How long the handler should spend on one batch.
const TARGET_TIME: Duration = Duration::from_millis(200);
const GROWTH: usize = 4;
/// The size of a batch under light traffic. Only a slow handler makes batches smaller.
const IDLE_SIZE: usize = 16;
const BATCH_BYTES: usize = 32 << 20;

pub(crate) struct Backlog {
    messages: Vec<KafkaMessage>,
    /// The offset after all that has been fetched, transaction markers included.
    end: i64,
    /// The most messages in the next batch, and in any.
    size: usize,
    max_size: usize,
}

impl Backlog {
    pub fn new(start: i64, max_size: usize) -> Self {
        Self { messages: Vec::new(), end: start, size: IDLE_SIZE.min(max_size), max_size }
    }

    /// How much more may be fetched before it holds this many batches.
    pub fn room(&self, batches: usize) -> Room {
        let mut room = Room { messages: batches * self.size, bytes: batches * BATCH_BYTES };
        self.messages.iter().take(room.messages).for_each(|message| room.take(message.size()));
        room
    }

    /// Adds messages. `position` is where the reader is now, if that is known.
    pub fn append(&mut self, messages: &mut Vec<KafkaMessage>, position: Option<i64>) {
        self.end =
            position.max(messages.last().map(|last| last.offset() + 1)).map_or(self.end, |end| end.max(self.end));
        self.messages.append(messages);
    }

    /// The offset to commit once the first `done` messages are handled.
    ///
    /// It is past any transaction markers that follow them. Otherwise a marker that Kafka deleted by age
    /// would look like a message that was never handled.
    pub fn offset_after(&self, done: usize) -> i64 {
        self.messages.get(done).map_or(self.end, KafkaMessage::offset)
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

    /// The offset at which a batch ends if it starts after `done` messages.
    /// Messages that have not been fetched are taken to have no gaps between them.
    pub fn batch_end(&self, done: usize) -> i64 {
        let known = &self.messages[done..self.messages.len().min(done + self.size)];
        known.last().map_or(self.end, |last| last.offset() + 1) + (self.size - known.len()) as i64
    }

    pub fn release(&mut self, done: usize) {
        self.messages.drain(..done);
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
    fn batches_grow_under_load_and_shrink_for_a_slow_handler() {
        let sizes = [(0, 0), (1, 1), (1000, 1), (1000, 400), (1, 5000)];
        assert_eq!(sizes.map(|(count, ms)| next_size(count, Duration::from_millis(ms))), [16, 16, 4000, 500, 1]);
    }
}
