//! The messages that a batch's handlers have sent, which wait for its transaction.

use std::ops::Range;

use crate::{Key, OutboxMessage};

/// Their topics and payloads lie end to end, which spares two allocations for each.
#[derive(Default)]
pub(super) struct Sent {
    entries: Vec<Entry>,
    topics: String,
    payloads: Vec<u8>,
}

struct Entry {
    turn: usize,
    id: Key,
    topic: Range<usize>,
    payload: Range<usize>,
}

impl Sent {
    /// Adds what a turn sent. A turn whose commit met a conflict is given again, and replaces its first run.
    pub fn add(&mut self, turn: usize, messages: Vec<OutboxMessage>) {
        while self.entries.pop_if(|earlier| earlier.turn == turn).is_some() {}
        for OutboxMessage { id, topic, payload, .. } in messages {
            let starts = (self.topics.len(), self.payloads.len());
            self.topics.push_str(&topic);
            self.payloads.extend_from_slice(&payload);
            let (topic, payload) = (starts.0..self.topics.len(), starts.1..self.payloads.len());
            self.entries.push(Entry { turn, id, topic, payload });
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.entries[..]) + self.topics.len() + self.payloads.len()
    }

    pub fn retain_turns(&mut self, keep: impl Fn(usize) -> bool) {
        self.entries.retain(|entry| keep(entry.turn));
    }

    /// Each message's turn, id, topic and payload.
    pub fn iter(&self) -> impl Iterator<Item = (usize, Key, &str, &[u8])> {
        self.entries
            .iter()
            .map(|it| (it.turn, it.id, &self.topics[it.topic.clone()], &self.payloads[it.payload.clone()]))
    }
}
