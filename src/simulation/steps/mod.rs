//! The operations. Each tells the model, calls the store, and compares their answers.

mod batches;
mod claims;
mod clocks;
mod handler;
mod inserts;
mod keys;
mod overlap;
mod persistent;
mod restarts;
mod upkeep;

use super::harness::{Simulation, Step};

type Operation = fn(&mut Simulation<'_>) -> Step;

/// Each operation, behind its share of 256 steps.
pub(super) const STEPS: &[(usize, Operation)] = &[
    (12, inserts::insert),
    (16, inserts::insert_batch),
    (8, overlap::overlap),
    (5, inserts::reserve),
    (6, inserts::end_reservation),
    (10, inserts::forget),
    (8, inserts::inspect),
    (4, inserts::sync),
    (16, claims::claim),
    (6, claims::use_lease),
    (16, claims::end_lease),
    (14, claims::process),
    (4, claims::retry),
    (36, batches::advance),
    (10, persistent::update_state),
    (4, persistent::read_state),
    (5, persistent::relay),
    (4, persistent::import),
    (17, upkeep::pass_time),
    (3, clocks::step_while_open),
    (4, upkeep::expire),
    (4, upkeep::prepare_spare),
    (12, upkeep::seal),
    (18, upkeep::merge),
    (5, upkeep::sweep),
    (4, restarts::crash),
    (2, restarts::close),
    (3, restarts::read_beside_writer),
];
