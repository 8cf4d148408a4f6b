//! The state, the outbox, positions and imports.

use crate::clock::system_time;
use crate::simulation::harness::{RETENTION_MS, Simulation, Step};
use crate::simulation::model::{Cell, Change, Message, Script};
use crate::{Completion, CompletionKind, Error, ErrorKind, OutboxMessage, Record, Status, Unfinished, Versioned};

pub(super) fn update_state(sim: &mut Simulation<'_>) -> Step {
    let (mut script, mut is_stale) = (Script::default(), false);
    let result = sim.store().state().update(|state| {
        sim.use_state(state, &mut script, None);
        is_stale = sim.model.is_stale(&script.expectations, None);
        if !is_stale {
            let commit = sim.model.changes_of(&script);
            sim.model.submit(commit);
        }
        Ok::<_, Error>(())
    });
    assert_eq!(sim.answer(result)?, if is_stale { Err(ErrorKind::Conflict) } else { Ok(()) });
    if !is_stale {
        sim.model.acknowledge_persistent();
    }
    Ok(())
}

pub(super) fn read_state(sim: &mut Simulation<'_>) -> Step {
    let (store, name) = (sim.store(), sim.inputs.name());
    let stored = sim.value(store.state().get(&name))?;
    sim.model.acknowledge_persistent();
    let listed: Vec<_> = sim.value(store.state().list(&name).collect())?;
    let position = sim.value(store.position(&name))?;

    let latest = &sim.model.history.latest;
    let expected = latest.state.iter().filter(|(it, _)| it.starts_with(&name)).map(|(it, cell)| (it, &cell.value));
    assert!(listed.iter().map(|(it, stored)| (it, &stored.value)).eq(expected), "{name:?} lists {listed:?}");
    assert_eq!(stored.as_ref(), listed.first().filter(|(it, _)| *it == name).map(|(_, stored)| stored));
    assert_eq!(position.as_ref(), latest.positions.get(&name));
    listed.iter().for_each(|(it, stored)| sim.model.numbers.observe(latest.state[it].serial, stored.version.into()));
    Ok(())
}

/// Reads the outbox, and acknowledges some of it.
pub(super) fn relay(sim: &mut Simulation<'_>) -> Step {
    let (outbox, limit) = (sim.store().outbox(), sim.inputs.rng.usize(1..16));
    let (messages, depth) = (sim.value(outbox.read(limit))?, sim.value(outbox.len())?);
    sim.model.acknowledge_persistent();
    let expected = sim.model.history.latest.outbox.iter().take(limit);
    assert_eq!(messages.len(), expected.len());
    assert_eq!(depth, sim.model.history.latest.outbox.len() as u64);
    let (mut sent, mut commit) = (Vec::new(), Vec::new());
    for (message, (&serial, expected)) in messages.iter().zip(expected) {
        assert_eq!((message.id, &message.payload), (expected.id, &expected.payload));
        sim.model.numbers.observe(serial, message.sequence);
        if !sim.inputs.one_in(4) {
            sent.push(message);
            commit.push(Change::Outbox(serial, None));
        }
    }
    sim.model.submit(commit);
    sim.value(outbox.acknowledge(sent))?;
    sim.model.acknowledge_persistent();
    Ok(())
}

/// Imports a few records, which make one commit. They come from a store whose numbers are higher.
pub(super) fn import(sim: &mut Simulation<'_>) -> Step {
    let count = sim.inputs.rng.usize(..4);
    let keys = sim.keys(count)?;
    let (mut records, mut commit) = (Vec::new(), Vec::new());
    let mut changed_ms = sim.model.now_ms;
    if sim.inputs.one_in(2) {
        changed_ms -= sim.inputs.rng.u64(..RETENTION_MS * 5 / 4);
        let from_ms = changed_ms - sim.inputs.rng.u64(..RETENTION_MS / 4);
        let on_wall = |time_ms: u64| system_time(time_ms.saturating_add_signed(sim.model.disturbances.skew_ms));
        records.push(Record::Recorded(on_wall(from_ms), on_wall(changed_ms)));
    }
    for &key in &keys {
        let status = status(sim);
        commit.push(sim.model.change(key, status.clone()));
        records.push(Record::Key(key, status));
    }
    if keys.iter().any(|&key| sim.model.is_in_flight(key)) {
        assert_eq!(sim.answer(sim.store().import(records))?, Err(ErrorKind::InFlight));
        return Ok(());
    }
    let number = sim.store().0.engine.catalog.next_sequence() + (1 << sim.inputs.rng.u8(..36));
    let (name, value, serial) = (sim.inputs.name(), sim.inputs.value(), sim.model.next_serial());
    let (record, change) = match sim.inputs.rng.u8(..4) {
        0 => (Record::State(name.clone(), None), Change::State(name, None)),
        1 => (Record::Position(name.clone(), number), Change::Position(name, number)),
        2 => (
            Record::State(name.clone(), Some(Versioned { value: value.clone(), version: number.into() })),
            Change::State(name, Some(Cell { value, serial })),
        ),
        _ => {
            let id = sim.inputs.fresh_key(sim.model.now_ms, RETENTION_MS);
            let message = OutboxMessage::new(number, id, name, value.clone());
            (Record::Outbox(message), Change::Outbox(serial, Some(Message { id, payload: value })))
        }
    };
    records.push(record);
    commit.push(change);
    let horizon_ms = sim
        .model
        .retention_ms
        .filter(|_| sim.inputs.one_in(4) && !sim.steps_clock)
        .map(|_| sim.model.expirable_ms() - 5000);
    records.extend(horizon_ms.map(|time| Record::Horizon(system_time(time))));
    sim.model.possible_horizons_ms.extend(horizon_ms);

    sim.expiry_is_behind |= changed_ms < sim.model.now_ms;
    sim.model.submit_as_of(changed_ms, commit);
    keys.iter().for_each(|key| _ = sim.model.holds.remove(&key.id()));
    sim.value(sim.store().import(records))?;
    sim.model.acknowledge_persistent();
    sim.model.horizon_ms = sim.model.horizon_ms.max(horizon_ms.unwrap_or_default());
    Ok(())
}

fn status(sim: &mut Simulation<'_>) -> Status {
    let (fingerprint, attempts) = (sim.inputs.fingerprint(), sim.inputs.rng.u32(..4));
    match sim.inputs.rng.u8(..4) {
        0 => Status::Seen,
        1 => Status::Forgotten,
        2 => {
            let (in_doubt, poisoned, label) = (sim.inputs.rng.bool(), sim.inputs.rng.bool(), sim.inputs.label().into());
            Status::Unfinished(Unfinished { fingerprint, attempts, in_doubt, poisoned, label })
        }
        _ => {
            let completion = Completion::new(CompletionKind::Success, sim.inputs.value());
            Status::Completed { fingerprint, attempts, completion }
        }
    }
}
