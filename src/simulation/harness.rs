//! What every step works on: a store on a simulated disk, its model, and what earlier steps left open.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::coverage::Coverage;
use super::disk::{Fault, SimulatedDisk};
use super::inputs::Inputs;
use super::model::{Attempt, ExpectedBatch, Model};
use crate::clock::system_time;
use crate::{Batch, Builder, ErrorKind, FOREVER, Key, Lease, ManualClock, Pool, Reservation, Result, Store};

/// 2026-01-01.
pub(super) const START_MS: u64 = 1_767_225_600_000;
/// The retention of stores that have one, and the scale of key times and clock steps in all.
pub(super) const RETENTION_MS: u64 = 80_000;

/// The process has died or the store has failed, so the step cannot go on.
pub(super) struct Stopped;

pub(super) type Step<T = ()> = Result<T, Stopped>;

pub(super) struct Simulation<'c> {
    pub disk: SimulatedDisk,
    pub clock: ManualClock,
    pub model: Model,
    pub inputs: Inputs,
    pub coverage: &'c mut Coverage,
    /// The options that every opening shares.
    pub builder: Builder,
    pub store: Option<Store>,
    /// Leases, reservations and a batch that live from step to step.
    pub open: Open,
    /// Whether time has passed since expiry last ran.
    pub expiry_is_behind: bool,
    /// The ordinal that each log file last had, and the files that have had more than one.
    pub log_ordinals: BTreeMap<u64, u32>,
    pub reused_logs: BTreeSet<u64>,
    /// About one step in this many plans a fault. Zero for no faults at all.
    pub fault_odds: u32,
    /// Most seeds do neither, since each loosens what can be said of expiry.
    pub steps_clock: bool,
    pub changes_retention: bool,
    /// When the store was last opened and checked.
    pub opened_ms: Option<u64>,
}

/// What is still open from earlier steps.
#[derive(Default)]
pub(super) struct Open {
    pub reservations: Vec<(Reservation, Vec<Key>)>,
    pub leases: Vec<(Lease, Attempt)>,
    pub batch: Option<(Batch, ExpectedBatch)>,
}

/// A store whose log files and tables fill up within a few calls, with no threads of its own.
pub(super) fn tiny_store(seed: u64, min_log_bytes: u64, memory_budget: u64) -> Builder {
    let mut builder = Store::builder().pool(&Pool::without_threads(memory_budget));
    (builder.seed, builder.min_log_bytes) = (Some(seed), min_log_bytes);
    builder
}

impl<'c> Simulation<'c> {
    pub fn new(seed: u64, coverage: &'c mut Coverage) -> Self {
        let mut rng = Rng::with_seed(seed);
        let clock = ManualClock::starting_at(system_time(START_MS));
        let retention_ms = (rng.u8(..8) > 0).then_some(RETENTION_MS);
        let builder = tiny_store(rng.u64(..), 256 << rng.u8(..2), 2048 << rng.u8(..6))
            .clock(&clock)
            .initial_retention(retention_ms.map_or(FOREVER, Duration::from_millis));
        let mut inputs = Inputs::default();
        inputs.rng = rng.fork();
        Self {
            disk: SimulatedDisk::new(rng.u64(..)),
            clock,
            model: Model::new(START_MS, retention_ms),
            inputs,
            coverage,
            builder,
            store: None,
            open: Open::default(),
            expiry_is_behind: false,
            log_ordinals: BTreeMap::new(),
            reused_logs: BTreeSet::new(),
            fault_odds: [2, 4, 16, 64, 128][rng.usize(..5)],
            steps_clock: rng.u8(..3) == 0,
            changes_retention: rng.u8(..5) == 0,
            opened_ms: None,
        }
    }

    /// Plans, with these odds, a fault within so many calls to the disk.
    pub fn maybe_plan_fault(&mut self, odds: u32, calls: u32) {
        if self.fault_odds > 0 && self.inputs.one_in(odds) {
            self.disk.cancel_plan();
            // The second meets the handling of the first.
            for _ in 0..self.inputs.rng.u8(1..=2) {
                let faults = [Fault::PowerCut, Fault::PowerCut, Fault::PowerCut, Fault::Kill, Fault::Io, Fault::Full];
                self.disk.plan(self.inputs.rng.u32(..calls), faults[self.inputs.rng.usize(..faults.len())]);
            }
        }
    }

    pub fn store(&self) -> Store {
        self.store.clone().expect("the store is open between recoveries")
    }

    /// Passes on an answer, or an error that is one. A dead process gives none.
    #[track_caller]
    pub fn answer<T>(&mut self, result: Result<T>) -> Step<Result<T, ErrorKind>> {
        let harm = self.disk.harm();
        match result {
            Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Failed) => {
                assert!(harm.killed || harm.failed_a_call, "no fault explains this: {error:?}");
                Err(Stopped)
            }
            Err(error) if error.kind() == ErrorKind::Damaged => panic!("nothing was damaged: {error:?}"),
            _ if harm.killed => Err(Stopped),
            result => {
                self.model.acknowledge(|_| false);
                Ok(result.map_err(|error| error.kind()))
            }
        }
    }

    /// [`Self::answer`] for a call that only a fault may fail.
    #[track_caller]
    pub fn value<T>(&mut self, result: Result<T>) -> Step<T> {
        Ok(self.answer(result)?.expect("the call should succeed"))
    }

    /// [`Self::answer`] for a drop, which reports nothing.
    pub fn dropped<T>(&mut self, value: T) -> Step {
        drop(value);
        self.value(self.store().0.engine.context.check_writable())
    }
}
