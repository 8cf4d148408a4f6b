//! The real engine on a simulated disk, checked against a model. `docs/testing.md` describes it.

mod coverage;
pub(crate) mod disk;
mod inputs;
mod model;
mod run;
mod steps;

#[cfg(all(test, not(shuttle)))]
mod regressions;
#[cfg(all(test, not(shuttle)))]
mod tests;
