//! The loops that step a simulation.

use super::coverage::{Coverage, Reached};
use super::harness::Simulation;
use super::steps::STEPS;

/// Runs a step for each number: its low byte picks the operation, and all of it seeds the details.
pub(super) fn simulate(seed: u64, steps: impl IntoIterator<Item = u32>, coverage: &mut Coverage) {
    let mut simulation = Simulation::new(seed, coverage);
    simulation.recover();
    for step in steps {
        run_step(&mut simulation, step);
    }
    simulation.disk.cut_power();
    simulation.restart();
}

/// Runs a store without faults for many buckets, with a steady load that now and then changes.
#[cfg(test)]
pub(super) fn simulate_calm(seed: u64, coverage: &mut Coverage) {
    let mut simulation = Simulation::new(seed, coverage);
    (simulation.fault_odds, simulation.steps_clock, simulation.changes_retention) = (0, false, false);
    simulation.recover();
    for _ in 0..6 {
        let batches = [0, 1, 2, 8][simulation.inputs.rng.usize(..4)];
        for _ in 0..simulation.inputs.rng.u8(1..14) {
            assert!(simulation.pass_bucket(batches).is_ok());
        }
    }
}

fn run_step(sim: &mut Simulation<'_>, number: u32) {
    sim.inputs.rng.seed(number.into());
    sim.coverage.add(Reached::Step, 1);
    let calls = 2 << sim.inputs.rng.u8(..6);
    sim.maybe_plan_fault(sim.fault_odds, calls);
    let mut choices = STEPS.iter().cycle().flat_map(|&(weight, step)| std::iter::repeat_n(step, weight));
    let step = choices.nth(usize::from(number as u8)).expect("the cycle is endless");
    let stopped = step(sim).is_err();
    sim.count_reused_logs();
    if stopped {
        sim.restart();
    }
}
