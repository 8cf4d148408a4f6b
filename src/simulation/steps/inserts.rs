//! Plain keys.

use crate::simulation::coverage::Reached;
use crate::simulation::harness::{Simulation, Step};
use crate::{ErrorKind, Key, Status, Verdict};

pub(super) fn insert(sim: &mut Simulation<'_>) -> Step {
    let key = sim.key()?;
    let (expected, new) = sim.model.verdicts(&[key]);
    sim.model.record(&new, &Status::Seen);
    let verdict = sim.value(sim.store().insert(key))?;
    check_verdicts(sim, &[key], &[verdict], &expected);
    Ok(())
}

pub(super) fn insert_batch(sim: &mut Simulation<'_>) -> Step {
    let keys = batch_of_keys(sim)?;
    let (expected, new) = sim.model.verdicts(&keys);
    sim.model.record(&new, &Status::Seen);
    let verdicts = sim.value(sim.store().insert_batch(&keys))?;
    check_verdicts(sim, &keys, &verdicts, &expected);
    Ok(())
}

pub(super) fn reserve(sim: &mut Simulation<'_>) -> Step {
    let keys = batch_of_keys(sim)?;
    let (expected, new) = sim.model.verdicts(&keys);
    let reservation = sim.value(sim.store().reserve_batch(&keys))?;
    check_verdicts(sim, &keys, reservation.verdicts(), &expected);
    let holder = sim.model.next_serial();
    new.iter().for_each(|&key| sim.model.lock_without_timeout(key, holder));
    sim.open.reservations.push((reservation, new));
    Ok(())
}

pub(super) fn end_reservation(sim: &mut Simulation<'_>) -> Step {
    let Some((reservation, new)) = sim.open.reservations.pop() else { return reserve(sim) };
    if sim.inputs.one_in(3) {
        new.iter().for_each(|key| _ = sim.model.holds.remove(&key.id()));
        return sim.dropped(reservation);
    }
    sim.model.record(&new, &Status::Seen);
    sim.value(reservation.commit())?;
    sim.model.acknowledge_keys(&new);
    Ok(())
}

pub(super) fn forget(sim: &mut Simulation<'_>) -> Step {
    let key = sim.key()?;
    if sim.model.is_in_flight(key) {
        assert_eq!(sim.answer(sim.store().forget(key))?, Err(ErrorKind::InFlight));
        return Ok(());
    }
    sim.model.record(&[key], &Status::Forgotten);
    sim.value(sim.store().forget(key))?;
    sim.model.acknowledge_keys(&[key]);
    Ok(())
}

pub(super) fn inspect(sim: &mut Simulation<'_>) -> Step {
    let key = sim.key()?;
    let contained = sim.value(sim.store().contains(key))?;
    assert_eq!(contained, sim.model.verdict(key) == Verdict::Duplicate, "{key}");
    sim.model.acknowledge_keys(&[key]);
    let (info, model) = (sim.value(sim.store().inspect(key))?, &sim.model);
    assert_eq!(
        (info.status.as_ref(), info.in_flight, info.expired),
        (model.status(key), model.is_in_flight(key), model.is_expired(key)),
        "{key}"
    );
    Ok(())
}

pub(super) fn sync(sim: &mut Simulation<'_>) -> Step {
    sim.value(sim.store().sync())?;
    sim.model.history.mark_durable(|_| true);
    Ok(())
}

/// A few batches are large enough for several blocks of a segment.
fn batch_of_keys(sim: &mut Simulation<'_>) -> Step<Vec<Key>> {
    let most = if sim.inputs.one_in(40) { 300 } else { 12 };
    let count = sim.inputs.rng.usize(..most);
    sim.keys(count)
}

fn check_verdicts(sim: &mut Simulation<'_>, keys: &[Key], verdicts: &[Verdict], expected: &[Verdict]) {
    assert_eq!(verdicts, expected, "{keys:?}");
    sim.coverage.note(Reached::ExpiredAnswer, verdicts.contains(&Verdict::Expired));
    sim.model.acknowledge_keys(keys);
}
