//! The messages that have been received and not yet settled with the broker.

use std::collections::HashSet;
use std::mem;
use std::time::Duration;

use super::{Broker, Reason, Settlement};
use crate::Request;

/// Messages in the order in which they arrived.
pub(super) struct Backlog<B: Broker>(Vec<Entry<B::Message>>);

struct Entry<M> {
    message: M,
    state: State,
}

enum State {
    Unclaimed(Request),
    Acknowledge,
    Retry(Duration),
    DeadLetter(Reason),
}

/// Messages whose outcome is known, by what the broker must be told.
pub(super) struct Decided<M> {
    pub acknowledge: Vec<M>,
    pub retry: Vec<(M, Duration)>,
    pub dead_letter: Vec<(M, Reason)>,
}

impl<B: Broker> Backlog<B> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a message with the request that will claim it, or with the reason to dead-letter it.
    pub fn push(&mut self, message: B::Message, request: Result<Request, Reason>) {
        self.0.push(Entry { message, state: request.map_or_else(State::DeadLetter, State::Unclaimed) });
    }

    pub fn message(&self, index: usize) -> &B::Message {
        &self.0[index].message
    }

    pub fn has_unclaimed(&self) -> bool {
        self.0.iter().any(|entry| matches!(entry.state, State::Unclaimed(_)))
    }

    /// The index and request of each message that may be claimed now. Of a group, that is only the first.
    pub fn claimable(&self) -> impl Iterator<Item = (usize, &Request)> {
        let mut groups = HashSet::new();
        self.0.iter().enumerate().filter_map(move |(index, Entry { message, state })| match state {
            State::Unclaimed(request) if B::group(message).is_none_or(|group| groups.insert(group)) => {
                Some((index, request))
            }
            _ => None,
        })
    }

    pub fn decide(&mut self, index: usize, settlement: Settlement, retry_delay: Duration) {
        self.0[index].state = match settlement {
            Settlement::Acknowledge => State::Acknowledge,
            Settlement::Retry => State::Retry(retry_delay),
            Settlement::DeadLetter(reason) => State::DeadLetter(reason),
        };
    }

    /// Where a message is to be retried, sends back the later ones of its group too, to keep their order.
    pub fn hold_back_groups(&mut self) {
        let mut blocked = HashSet::new();
        for Entry { message, state } in &mut self.0 {
            let Some(group) = B::group(message) else { continue };
            match state {
                State::Retry(_) => _ = blocked.insert(group),
                State::Unclaimed(_) if blocked.contains(group) => *state = State::Retry(Duration::ZERO),
                _ => {}
            }
        }
    }

    /// Removes all but the unclaimed messages.
    pub fn take_decided(&mut self) -> Decided<B::Message> {
        let acknowledge = Vec::with_capacity(self.0.len());
        let mut decided = Decided { acknowledge, retry: Vec::new(), dead_letter: Vec::new() };
        for Entry { message, state } in mem::take(&mut self.0) {
            match state {
                State::Unclaimed(_) => self.0.push(Entry { message, state }),
                State::Acknowledge => decided.acknowledge.push(message),
                State::Retry(delay) => decided.retry.push((message, delay)),
                State::DeadLetter(reason) => decided.dead_letter.push((message, reason)),
            }
        }
        decided
    }

    pub fn into_messages(self) -> impl Iterator<Item = B::Message> {
        self.0.into_iter().map(|entry| entry.message)
    }
}
