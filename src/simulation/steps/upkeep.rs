//! The passing of time, and the background work, a step at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::engine::manifest::{Manifest, ManifestEdit};
use crate::engine::{Engine, Urgency};
use crate::segment::Layout;
use crate::simulation::coverage::Reached;
use crate::simulation::harness::{RETENTION_MS, Simulation, Step};
use crate::simulation::model::Found;

/// Expiry sometimes falls behind, as it does when the background thread is busy.
pub(super) fn pass_time(sim: &mut Simulation<'_>) -> Step {
    sim.advance_clock();
    if sim.inputs.one_in(3) { sim.expire() } else { Ok(()) }
}

pub(super) fn expire(sim: &mut Simulation<'_>) -> Step {
    sim.expire()
}

pub(super) fn prepare_spare(sim: &mut Simulation<'_>) -> Step {
    sim.value(sim.store().0.engine.housekeeper.prepare_spare_log())
}

pub(super) fn sweep(sim: &mut Simulation<'_>) -> Step {
    sim.value(sim.store().0.engine.catalog.collect_garbage()).map(drop)
}

pub(super) fn seal(sim: &mut Simulation<'_>) -> Step {
    let engine = &sim.store().0.engine;
    let Some(left) = engine.writer.view().frozen.len().checked_sub(1) else { return Ok(()) };
    sim.maybe_plan_fault(4, 40);
    sim.cuttable(Reached::CutInSeal, engine.compactor.seal_down_to(left))?;
    sim.coverage.add(Reached::Seal, 1);
    Ok(())
}

pub(super) fn merge(sim: &mut Simulation<'_>) -> Step {
    let engine = &sim.store().0.engine;
    let before = engine.writer.view();
    if !sim.cuttable(Reached::CutInMerge, engine.compactor.merge_next(Urgency::Routine))? {
        return Ok(());
    }
    let after = manifest(engine);
    let mut segments = before.sealed.segments().map(|segment| &segment.info);
    let input = segments.find(|&info| after.segments().all(|it| it != info)).expect("a merge replaces its inputs");
    let kinds = [Reached::MergeOfOrdered, Reached::MergeOfScattered, Reached::MergeOfPersistent];
    sim.coverage.add(kinds[input.layout as usize], 1);

    let Some(bucket) = before.sealed.manifest.buckets.iter().find(|it| it.segments.contains(input)) else {
        return Ok(());
    };
    let ids_in = |layout: Layout| -> BTreeSet<_> {
        let segments =
            before.sealed.segments().filter(|it| it.info.layout == layout && bucket.segments.contains(&it.info));
        let sort_keys = segments.flat_map(|it| it.expiring_records()).map(|it| it.expect("nothing is damaged").0);
        sort_keys.map(|sort_key| layout.id_of(sort_key, engine.context.placement)).collect()
    };
    sim.coverage.note(Reached::MergeAcrossLayouts, !ids_in(Layout::Ordered).is_disjoint(&ids_in(Layout::Scattered)));
    Ok(())
}

fn manifest(engine: &Engine) -> Manifest {
    engine.catalog.sealed().manifest.clone()
}

impl Simulation<'_> {
    pub(super) fn advance_clock(&mut self) {
        let most_ms = match self.inputs.rng.u8(..32) {
            0 => 2 * RETENTION_MS,
            1..4 => RETENTION_MS / 2,
            4..8 => RETENTION_MS / 8,
            _ => 600,
        };
        let step_ms = self.inputs.rng.u64(..most_ms);
        self.advance_clock_by(step_ms);
    }

    pub(super) fn advance_clock_by(&mut self, step_ms: u64) {
        self.clock.advance(Duration::from_millis(step_ms));
        self.model.now_ms += step_ms;
        self.expiry_is_behind = true;
    }

    /// Inserts so many batches, and does the background work at the end of the bucket.
    #[cfg(test)]
    pub fn pass_bucket(&mut self, batches: usize) -> Step {
        (0..batches).try_for_each(|_| super::inserts::insert_batch(self))?;
        self.advance_clock_by(RETENTION_MS / 8);
        self.expire()?;
        self.value(self.store().0.engine.compactor.seal_down_to(0))?;
        self.count_reused_logs();
        Ok(())
    }

    /// Applies expiry, and checks all that the store then holds.
    pub fn expire(&mut self) -> Step {
        let store = self.store();
        let engine = &store.0.engine;
        self.model.note_held_keys_renewed();
        let oldest = engine.catalog.sealed().manifest.buckets.first().map(|bucket| bucket.age.from_ms);
        let drops_spare = engine.log_files.has_overdue_spare();
        self.coverage.note(Reached::DroppedSpare, drops_spare);
        if drops_spare || oldest.is_some_and(|aging_from_ms| engine.context.time.has_expired(aging_from_ms)) {
            self.maybe_plan_fault(3, 12);
            self.cuttable(Reached::CutInExpiry, engine.housekeeper.apply_expiry())?;
        } else {
            self.value(engine.housekeeper.apply_expiry())?;
        }
        if self.model.disturbances.any() {
            // The watermark may then move with any manifest, and the model must know where it is.
            self.value(engine.catalog.apply(ManifestEdit::Refresh))?;
        }
        let grace_ms = self.model.retention_ms.map_or(u64::MAX, |retention_ms| retention_ms / 8);
        if self.opened_ms.is_some_and(|opened_ms| self.model.now_ms - opened_ms >= grace_ms) && !self.changes_retention
        {
            assert_eq!(manifest(engine).hidden, [], "expired buckets have outstayed their grace");
        }
        let found = self.value(Found::in_store(&store))?;
        self.model.acknowledge(|_| true);
        let expired = self.model.check_running(&found);
        self.coverage.add(Reached::ExpiredKey, expired);
        let image = self.disk.image();
        manifest(engine).logs.iter().for_each(|log| self.model.check_log(&image[&log.name()]));
        self.expiry_is_behind = false;
        Ok(())
    }

    /// [`Self::value`], counting a crash that came during the call.
    fn cuttable<T>(&mut self, cut: Reached, result: crate::Result<T>) -> Step<T> {
        self.coverage.note(cut, self.disk.harm().killed);
        self.value(result)
    }

    /// A file with a new ordinal has been recycled. It is being written again once it is first in the chain.
    pub fn count_reused_logs(&mut self) {
        let view = self.store().0.engine.writer.view();
        let logs = &view.sealed.manifest.logs;
        for log in logs {
            let is_reused = self.log_ordinals.insert(log.number, log.ordinal).is_some_and(|it| it != log.ordinal);
            self.coverage.note(Reached::ReusedLog, is_reused);
            self.reused_logs.extend(is_reused.then_some(log.number));
        }
        let in_reused = logs.first().is_some_and(|log| self.reused_logs.contains(&log.number));
        self.coverage.note(Reached::CutInReusedLog, in_reused && self.disk.harm().killed);
    }
}
