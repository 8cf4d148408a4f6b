//! The messages that are fetched and not yet given to the handlers.

use std::collections::VecDeque;

use super::offsets::Offsets;
use crate::adapters::Room;
use crate::adapters::kafka::message::KafkaMessage;

pub(crate) const BATCH_BYTES: usize = 32 << 20;

pub(crate) struct Backlog {
    messages: VecDeque<KafkaMessage>,
    /// Covers these messages, and those that the handlers have.
    pub offsets: Offsets,
}

impl Backlog {
    pub fn new(offsets: Offsets) -> Self {
        Self { messages: VecDeque::new(), offsets }
    }

    /// How much more may be fetched before it holds a batch of this size.
    pub fn room(&self, messages: usize) -> Room {
        let mut room = Room { messages, bytes: BATCH_BYTES };
        self.messages.iter().take(messages).for_each(|message| room.take(message.size()));
        room
    }

    /// Adds messages. `position` is where the reader is now, if that is known.
    pub(super) fn append(&mut self, messages: &mut Vec<KafkaMessage>, position: Option<i64>) {
        self.messages.extend(messages.drain(..).filter(|message| self.offsets.add(message.offset())));
        position.inspect(|&position| self.offsets.pass(position));
    }

    pub fn first(&self) -> Option<&KafkaMessage> {
        self.messages.front()
    }

    pub fn pop(&mut self) -> Option<KafkaMessage> {
        self.messages.pop_front()
    }

    /// The offset after the next `count` messages. Those that have not been fetched are taken to have no gaps between them.
    pub fn offset_after(&self, count: usize) -> i64 {
        match count.checked_sub(self.messages.len()) {
            Some(unfetched) => self.offsets.next_to_fetch() + unfetched as i64,
            None => self.messages[count].offset(),
        }
    }
}
