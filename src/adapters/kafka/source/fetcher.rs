//! Moving the records that are to be handled from the clients to the backlog.

use std::panic::resume_unwind;
use std::thread;
use std::time::Duration;

use super::backlog::Backlog;
use super::input::Input;
use super::merge::Merge;
use super::split::SplitWatch;
use crate::adapters::kafka::changelog::{Cursor, Writer};
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::threads::TICK;
use crate::adapters::{BrokerError, ConsumerError, Room};

pub(crate) struct Fetcher<'a> {
    inputs: Vec<Input<'a>>,
    merge: Merge,
}

impl<'a> Fetcher<'a> {
    pub fn open(setup: &'a Setup, partition: i32, cursors: &[Cursor]) -> Result<Self, BrokerError> {
        let inputs = Input::open(setup, partition, setup.topics.handled(), cursors)?;
        Ok(Self { merge: Merge::new(inputs.len()), inputs })
    }

    /// Adds what has arrived, up to `size` messages in all, and waits only if there is nothing at all.
    pub fn fill(
        &mut self,
        backlog: &mut Backlog,
        size: usize,
        writer: &Writer<'_>,
        split: &SplitWatch<'_>,
    ) -> Result<(), BrokerError> {
        let [input] = &mut self.inputs[..] else {
            return self.merge.fill(&mut self.inputs, (backlog, size), writer, split);
        };
        backlog.append(input, usize::MAX);
        input.refill(backlog.room(size), if backlog.first().is_none() { TICK } else { Duration::ZERO });
        backlog.append(input, usize::MAX);
        Ok(())
    }

    /// Runs `work`, and meanwhile takes what fits in `room` on another thread, for the next [`Self::fill`].
    pub fn fetch_during(
        &mut self,
        room: Room,
        work: impl FnOnce() -> Result<(), ConsumerError>,
    ) -> Result<(), ConsumerError> {
        thread::scope(|scope| {
            let take = || self.inputs.iter_mut().for_each(|input| input.refill(room, Duration::ZERO));
            let taking = thread::Builder::new().spawn_scoped(scope, take);
            let taking = taking.map_err(|cause| BrokerError::new("start a thread", cause))?;
            let worked = work();
            taking.join().unwrap_or_else(|panic| resume_unwind(panic));
            worked
        })
    }

    pub fn has_failed(&self) -> bool {
        self.inputs.iter().any(Input::has_failed)
    }

    /// Reports the error that has stopped it.
    pub fn check(&mut self) -> Result<(), BrokerError> {
        self.inputs.iter_mut().try_for_each(Input::check)
    }
}
