//! The real engine on a simulated disk, checked against a model. `docs/testing.md` describes it.

mod coverage;
pub(crate) mod disk;
mod executor;
mod forge;
pub mod fuzz;
mod harness;
mod inputs;
mod model;
mod run;
mod steps;

#[cfg(test)]
mod regressions;
#[cfg(all(test, shuttle))]
mod schedules;
#[cfg(test)]
mod tests;
