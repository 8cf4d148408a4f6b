//! The messages that are fetched and not yet given to the handlers.

use std::collections::VecDeque;

use super::input::Input;
use super::offsets::Offsets;
use crate::adapters::Room;
use crate::adapters::kafka::changelog::Cursor;
use crate::adapters::kafka::message::KafkaMessage;

pub(crate) const BATCH_BYTES: usize = 32 << 20;

pub(crate) struct Backlog {
    messages: VecDeque<KafkaMessage>,
    /// For each input. They cover these messages, and those that the handlers have.
    pub offsets: Vec<Offsets>,
}

impl Backlog {
    pub fn new(cursors: &[Cursor]) -> Self {
        let offsets = cursors.iter().map(|cursor| Offsets::new(cursor.next_offset, cursor.gaps.clone()));
        Self { messages: VecDeque::new(), offsets: offsets.collect() }
    }

    /// How much more may be fetched before it holds a batch of this size.
    pub fn room(&self, messages: usize) -> Room {
        let mut room = Room { messages, bytes: BATCH_BYTES };
        self.messages.iter().take(messages).for_each(|message| room.take(message.size()));
        room
    }

    /// Adds the first `count` messages that `input` has ready.
    pub(super) fn append(&mut self, input: &mut Input<'_>, count: usize) {
        input.hand_over(count, &mut self.offsets, &mut self.messages);
    }

    pub fn first(&self) -> Option<&KafkaMessage> {
        self.messages.front()
    }

    pub fn pop(&mut self) -> Option<KafkaMessage> {
        self.messages.pop_front()
    }

    /// Whether every message that has left the backlog is finished.
    pub fn is_all_that_is_left(&self) -> bool {
        self.offsets.iter().enumerate().all(|(input, it)| it.first_unfinished() >= self.offset_after(input, 0))
    }

    /// An input's offset after the next `count` messages. Those that have not been fetched are taken to be of this input,
    /// with no gaps between them.
    pub fn offset_after(&self, input: usize, count: usize) -> i64 {
        match self.messages.iter().skip(count).find(|message| message.input() == input) {
            Some(message) => message.position(),
            None => self.offsets[input].next_to_fetch() + count.saturating_sub(self.messages.len()) as i64,
        }
    }
}
