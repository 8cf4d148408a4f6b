//! Crashes, closing, and opening again.

use std::time::Duration;

use crate::maintenance::verify_folder;
use crate::simulation::coverage::Reached;
use crate::simulation::disk::Harm;
use crate::simulation::harness::{Open, RETENTION_MS, Simulation, Step, Stopped};
use crate::simulation::model::{Found, Options};
use crate::{Durability, ErrorKind, Key, Result, Store};

pub(super) fn crash(sim: &mut Simulation<'_>) -> Step {
    if !sim.inputs.one_in(sim.fault_odds.div_ceil(16)) {
        return Ok(());
    }
    sim.crash();
    Err(Stopped)
}

pub(super) fn close(sim: &mut Simulation<'_>) -> Step {
    // What is open would end with writes of its own, and keep the store from closing.
    if !sim.model.holds.is_empty() || sim.open.batch.is_some() {
        return Ok(());
    }
    sim.maybe_plan_fault(2, 64);
    sim.drop_store();
    let harm = sim.disk.harm();
    sim.coverage.note(Reached::CutInClose, harm.killed);
    if !harm.killed && !harm.failed_a_call {
        sim.model.history.mark_durable(|_| true);
    }
    if sim.inputs.rng.bool() {
        sim.crash();
    }
    sim.recover();
    Ok(())
}

pub(super) fn read_beside_writer(sim: &mut Simulation<'_>) -> Step {
    let second_writer = sim.builder.open_folder(sim.disk.folder()).map(drop);
    // A fault here strikes the other opener, and is none of the writer's business unless it is a crash.
    assert!(second_writer.is_err_and(|error| matches!(error.kind(), ErrorKind::InUse | ErrorKind::Io)));
    if !sim.disk.harm().killed {
        sim.read_only(sim.disk.harm().failed_a_sync);
    }
    sim.value(Ok(()))
}

impl Simulation<'_> {
    pub(super) fn crash(&mut self) {
        if self.inputs.one_in(3) { self.disk.kill() } else { self.disk.cut_power() }
    }

    fn drop_store(&mut self) {
        self.open = Open::default();
        self.store = None;
        self.model.holds.clear();
    }

    /// Ends a store that has crashed or failed, and recovers.
    pub fn restart(&mut self) {
        if !self.disk.harm().killed {
            let store = self.store();
            let refused = store.insert(Key::of_payload("after the failure")).map_err(|error| error.kind());
            assert_eq!(refused, Err(ErrorKind::Failed), "a store that has failed must refuse writes");
            if self.inputs.rng.bool() {
                // Expiry goes on all the same, to make room on a full disk.
                self.advance_clock();
                let _ =
                    store.0.engine.housekeeper.apply_expiry().and_then(|()| store.0.engine.catalog.collect_garbage());
            }
            if self.inputs.rng.bool() {
                self.crash();
            }
        }
        self.drop_store();
        self.recover();
    }

    /// Opens the store, as often as faults make it take, and checks all that it holds.
    pub fn recover(&mut self) {
        let (mut harms, old_durability) = (Vec::new(), self.model.options.durability);
        let lost_unsynced = |harms: &[Harm]| harms.iter().any(|harm| harm.lost_power || harm.failed_a_sync);
        let store = loop {
            if self.inputs.one_in(4) {
                self.advance_clock();
            }
            self.disk.cancel_plan();
            harms.push(self.disk.take_harm());
            // Once at most: the store must see the clock put right before it goes wrong again.
            let clock_is_right = self.model.disturbances.skew_ms == 0;
            if self.steps_clock && clock_is_right && self.opened_ms.take_if(|_| self.inputs.one_in(6)).is_some() {
                self.open_under_wrong_clock(&mut harms);
            }
            if self.changes_retention && self.inputs.one_in(6) {
                self.change_retention();
            }
            if self.inputs.one_in(16) {
                self.read_only(lost_unsynced(&harms));
            }
            self.maybe_plan_fault(3, 72);
            let opened = self.open_with_new_options();
            let harm = self.disk.harm();
            match opened {
                Ok(store) if !harm.killed => break store,
                Err(error) if error.kind() == ErrorKind::Damaged => panic!("nothing was damaged: {error:?}"),
                _ => assert!(harm.killed || harm.failed_a_call, "no fault explains this: {opened:?}"),
            }
            self.coverage.note(Reached::CutInRecovery, harm.killed);
            if self.inputs.one_in(3) {
                self.crash();
            }
        };
        self.disk.cancel_plan();
        harms.push(self.disk.take_harm());

        let found = Found::in_store(&store).expect("a store that has opened can be read");
        let expired = self.model.check_recovered(&found, lost_unsynced(&harms));
        self.model.check_key_count(store.stats().keys);
        self.coverage.add(Reached::ExpiredKey, expired);
        self.count_recovery(&harms, old_durability);
        (self.store, self.expiry_is_behind) = (Some(store), false);
        self.opened_ms = Some(self.model.now_ms);
        self.log_ordinals.clear();
        self.reused_logs.clear();
    }

    fn open_with_new_options(&mut self) -> Result<Store> {
        let inputs = &mut self.inputs;
        let options = Options {
            durability: if inputs.rng.bool() { Durability::PowerLoss } else { Durability::ProcessCrash },
            admit_expired: inputs.one_in(8),
            max_attempts: inputs.rng.u32(1..4),
            lease_timeout_ms: inputs.rng.bool().then(|| inputs.rng.u64(1..RETENTION_MS / 100)),
        };
        self.model.options = options;
        let mut builder =
            self.builder_with_retention().durability(options.durability).max_attempts(options.max_attempts);
        if let Some(timeout_ms) = options.lease_timeout_ms {
            builder = builder.lease_timeout(Duration::from_millis(timeout_ms));
        }
        builder.admit_expired(options.admit_expired).open_folder(self.disk.folder())
    }

    fn read_only(&mut self, lost_unsynced: bool) {
        let changes = self.disk.changes();
        let opened = self.builder_with_retention().read_only(true).open_folder(self.disk.folder());
        let (found, harm) = (opened.and_then(|store| Found::in_store(&store)), self.disk.harm());
        match found {
            Ok(found) => {
                self.model.check_snapshot(&found, lost_unsynced || harm.lost_power);
                self.coverage.add(Reached::ReadOnlyOpen, 1);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => self.model.check_snapshot(&Found::default(), true),
            Err(error) => assert!(error.kind() == ErrorKind::Io && (harm.killed || harm.failed_a_call), "{error:?}"),
        }
        let (verified, harm) = (verify_folder(&self.disk.folder()), self.disk.harm());
        if let Some(verified) = verified.ok().filter(|_| !harm.killed && !harm.failed_a_call) {
            assert!(verified.is_sound(), "a crash is no damage: {verified}");
        }
        assert_eq!(self.disk.changes(), changes, "a reader has written");
    }

    fn count_recovery(&mut self, harms: &[Harm], durability: Durability) {
        let any = |happened: fn(&Harm) -> bool| harms.iter().any(happened);
        let harmed = any(|it| it.killed || it.failed_a_call);
        let counts = [
            (Reached::Recovery, harmed),
            (Reached::CleanReopen, !harmed),
            (Reached::RecoveryAfterPowerCut, any(|it| it.lost_power)),
            (Reached::RecoveryAfterKill, any(|it| it.killed && !it.lost_power)),
            (Reached::RecoveryAfterFailedCall, any(|it| it.failed_a_call)),
            (Reached::RecoveryAfterFailedSync, any(|it| it.failed_a_sync)),
            (Reached::RecoveryInProcessCrashMode, harmed && durability == Durability::ProcessCrash),
        ];
        counts.into_iter().for_each(|(reached, happened)| self.coverage.note(reached, happened));
    }
}
