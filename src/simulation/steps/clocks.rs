//! A wall clock that goes wrong, either way, and a retention that changes.

use std::time::Duration;

use crate::clock::system_time;
use crate::simulation::coverage::Reached;
use crate::simulation::disk::Harm;
use crate::simulation::harness::{RETENTION_MS, Simulation, Step};
use crate::{Builder, ErrorKind, FOREVER};

/// Steps the wall clock under the open store, or puts it right. Calls and crashes go on while it is wrong.
pub(super) fn step_while_open(sim: &mut Simulation<'_>) -> Step {
    if !sim.steps_clock {
        return Ok(());
    }
    let before_ms = sim.model.disturbances.skew_ms;
    let skew_ms = if before_ms == 0 { sim.draw_skew_ms() } else { 0 };
    sim.set_skew(skew_ms);
    sim.coverage.add(if skew_ms < before_ms { Reached::SetbackWhileOpen } else { Reached::JumpWhileOpen }, 1);
    // A step forward that the store dies before noting looks like downtime, which `open_under_wrong_clock` covers.
    sim.expire().inspect_err(|_| {
        sim.set_skew(skew_ms.min(before_ms));
        // The store may have missed a step back, too, and must see it before the clock goes wrong again.
        sim.opened_ms = None;
    })
}

impl Simulation<'_> {
    /// Opens the closed store once or twice with a wrong clock, and puts that right within a bucket's span. No key
    /// may be the worse for it, which the next recovery checks.
    pub(super) fn open_under_wrong_clock(&mut self, harms: &mut Vec<Harm>) {
        let error_ms = self.draw_skew_ms();
        self.set_skew(error_ms);
        for is_last in [self.inputs.rng.bool(), true] {
            self.maybe_plan_fault(3, 72);
            match self.builder_with_retention().open_folder(self.disk.folder()) {
                Err(error) => assert_ne!(error.kind(), ErrorKind::Damaged, "{error}"),
                Ok(store) => {
                    let engine = &store.0.engine;
                    let run_background = || engine.housekeeper.apply_expiry().and(engine.catalog.collect_garbage());
                    self.coverage.note(
                        Reached::HiddenByFastClock,
                        error_ms > 0 && !engine.catalog.sealed().manifest.hidden.is_empty(),
                    );
                    let open_ms = self.inputs.rng.u64(..self.model.retention_ms.unwrap_or(RETENTION_MS) / 16);
                    self.advance_clock_by(open_ms);
                    let _ = run_background();
                    // Not if that is a step forward, for the reason above.
                    if is_last && error_ms > 0 && self.inputs.rng.bool() {
                        self.set_skew(0);
                        let _ = run_background();
                    }
                    if self.inputs.rng.bool() {
                        self.crash();
                    }
                }
            }
            self.disk.cancel_plan();
            harms.push(self.disk.take_harm());
            if is_last {
                break;
            }
        }
        self.set_skew(0);
        self.coverage.note(Reached::OpenedUnderSlowClock, error_ms < 0);
    }

    /// Chooses another retention for the next opening.
    pub(super) fn change_retention(&mut self) {
        let choices = [None, Some(RETENTION_MS / 2), Some(RETENTION_MS), Some(RETENTION_MS * 3 / 2)];
        let retention_ms = choices[self.inputs.rng.usize(..choices.len())];
        self.coverage.note(Reached::ChangedRetention, retention_ms != self.model.retention_ms);
        self.model.change_retention(retention_ms);
    }

    pub(super) fn builder_with_retention(&self) -> Builder {
        match self.model.disturbances.has_changed_retention {
            true => self.builder.clone().retention(self.model.retention_ms.map_or(FOREVER, Duration::from_millis)),
            false => self.builder.clone(),
        }
    }

    fn draw_skew_ms(&mut self) -> i64 {
        let most_ms = [RETENTION_MS / 8, RETENTION_MS, 4 * RETENTION_MS][self.inputs.rng.usize(..3)];
        let skew_ms = self.inputs.rng.u64(2000..most_ms) as i64;
        if self.inputs.rng.bool() { skew_ms } else { -skew_ms }
    }

    fn set_skew(&mut self, skew_ms: i64) {
        self.model.disturbances.step_wall_clock(skew_ms);
        self.clock.set(system_time(self.model.wall_ms()));
    }
}
