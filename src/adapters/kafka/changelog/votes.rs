//! How all the partitions of a topic come to expect the same partitioner.
//!
//! One record seldom identifies its partitioner, and two partitions that each judged from their own
//! records could accept two different ones. So a partition that must rule one out first posts a vote:
//! the set that it can accept. Each vote in turn narrows the agreed set, unless it would leave nothing.
//! That set only shrinks, so a record that fits all of it now fits the partitioner that is left in the end.

use std::ops::ControlFlow;

use parking_lot::Mutex;

use super::notices::Notices;
use crate::adapters::ConsumerError;
use crate::adapters::kafka::partitioner::Candidates;
use crate::adapters::kafka::setup::Setup;

/// The votes that this process has read.
pub(crate) struct Votes(Mutex<Tally>);

struct Tally {
    agreed: Candidates,
    votes: Notices,
}

impl Votes {
    pub fn new() -> Self {
        Self(Mutex::new(Tally { agreed: Candidates::ALL, votes: Notices::new("changelog/vote/") }))
    }

    /// The set that all the votes so far have left.
    pub fn agreed(setup: &Setup) -> Result<Candidates, ConsumerError> {
        let Tally { mut agreed, mut votes } = Self::new().0.into_inner();
        votes.read(setup, |vote| {
            agreed = agreed.narrowed_to(Candidates::from_bits(vote as u8));
            if agreed.bits().is_power_of_two() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(agreed)
    }

    /// Votes for `wanted` if that is still open. Returns the agreed set, which is then either within
    /// `wanted` or has nothing in common with it.
    pub fn settle(&self, setup: &Setup, voter: i32, wanted: Candidates) -> Result<Candidates, ConsumerError> {
        let is_open = |agreed: Candidates| agreed.narrowed_to(wanted) != agreed;
        let Tally { agreed, votes } = &mut *self.0.lock();
        while is_open(*agreed) {
            votes.read(setup, |vote| {
                *agreed = agreed.narrowed_to(Candidates::from_bits(vote as u8));
                if is_open(*agreed) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            if is_open(*agreed) {
                votes.post(setup, voter, wanted.bits().into())?;
            }
        }
        Ok(*agreed)
    }
}
