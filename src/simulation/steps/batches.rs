//! Batches, a turn at a time, so that other steps come between the turns.

use crate::simulation::coverage::Reached;
use crate::simulation::executor;
use crate::simulation::harness::{Simulation, Step};
use crate::simulation::model::{Answer, Change, Ending, ExpectedBatch, Stage};
use crate::{Batch, ErrorKind, Record};

pub(super) fn advance(sim: &mut Simulation<'_>) -> Step {
    let Some((batch, expected)) = sim.open.batch.take() else { return claim(sim) };
    match sim.inputs.rng.u8(..16) {
        0 => abandon(sim, batch, expected),
        1 => finish(sim, batch, expected),
        _ => take_turn(sim, batch, expected),
    }
}

fn claim(sim: &mut Simulation<'_>) -> Step {
    let count = sim.inputs.rng.usize(..7);
    let (keys, mut expected, mut requests) = (sim.keys(count)?, ExpectedBatch::default(), Vec::new());
    let mut fingerprints = Vec::new();
    for (index, &key) in keys.iter().enumerate() {
        let (request, judged) = sim.request(key);
        requests.push(request);
        fingerprints.push(judged.as_ref().ok().and_then(|attempt| attempt.before.fingerprint));
        let first = expected.waiting.iter().find(|(_, attempt)| attempt.key == key).map(|(first, _)| *first);
        expected.answers.push(Answer::InFlight);
        match (judged, first) {
            (Err(answer), _) => expected.answers[index] = answer,
            (Ok(attempt), None) => expected.waiting.push_back((index, attempt)),
            (Ok(_), Some(first)) => match fingerprints[first].zip(fingerprints[index]) {
                Some((first, second)) if first != second => expected.answers[index] = Answer::Mismatch,
                _ => expected.copies.push((index, first)),
            },
        }
    }
    let attempts = expected.waiting.iter().map(|(_, attempt)| attempt);
    sim.model.submit(attempts.clone().map(|attempt| sim.model.unfinished(attempt, false, true)).collect());
    attempts.for_each(|attempt| sim.model.lock(attempt));

    let batch = sim.value(sim.store().claim_batch(requests))?;
    sim.model.acknowledge_keys(&keys);
    expected.stage = sim.inputs.one_in(3).then(Stage::default);
    sim.open.batch = Some((if expected.stage.is_some() { batch.staged().into() } else { batch }, expected));
    Ok(())
}

fn take_turn(sim: &mut Simulation<'_>, mut batch: Batch, mut expected: ExpectedBatch) -> Step {
    let next = expected.track(&mut sim.model, |it, model| it.settle(model).or_else(|| it.start_next(model)));
    let turn =
        if sim.inputs.one_in(3) { executor::finish(&sim.store(), batch.next_turn_async()) } else { batch.next_turn() };
    let turn = sim.value(turn)?;
    assert_eq!(turn.as_ref().map(|turn| turn.index()), next.as_ref().map(|(index, _)| *index));
    let Some((mut turn, (index, mut attempt))) = turn.zip(next) else { return finish(sim, batch, expected) };
    if !attempt.is_rerun {
        sim.model.acknowledge_keys(&expected.barrier);
    }
    expected.barrier.clear();
    sim.coverage.note(Reached::Conflict, attempt.is_rerun);
    sim.check_work(&turn, &attempt);
    sim.handle(&mut turn, &mut attempt.script, expected.stage.as_ref());
    let mut ending = Ending::FAILED;
    if !sim.inputs.one_in(12) {
        let result;
        (result, ending) = sim.result(&mut attempt.script);
        turn.end(result);
    }
    expected.ended = Some((index, attempt, ending));
    sim.open.batch = Some((batch, expected));
    Ok(())
}

fn finish(sim: &mut Simulation<'_>, mut batch: Batch, mut expected: ExpectedBatch) -> Step {
    expected.track(&mut sim.model, ExpectedBatch::end_turns);
    if let Some(stage) = expected.stage.take() {
        let mut staged = batch.staged();
        let records = sim.value(staged.records())?;
        batch = staged.into();
        let listed = records.iter().filter(|record| !matches!(record, Record::Sequence(_)));
        assert_eq!(listed.count(), stage.changes.len(), "{records:?}");
        stage.held.iter().for_each(|key| _ = sim.model.holds.remove(&key.id()));
        if sim.model.is_stale(&stage.reads, None) {
            assert_eq!(sim.answer(batch.finish())?.err(), Some(ErrorKind::Conflict));
            return Ok(());
        }
        sim.coverage.note(Reached::StagedCommit, stage.changes.iter().any(|it| !matches!(it, Change::Key(..))));
        expected.track(&mut sim.model, |_, model| model.submit(stage.changes));
    }
    let outcomes =
        if sim.inputs.one_in(3) { executor::finish(&sim.store(), batch.finish_async()) } else { batch.finish() };
    let outcomes = sim.value(outcomes)?;
    sim.model.acknowledge_first(expected.commits);
    for (copy, first) in expected.copies {
        expected.answers[copy] = match &expected.answers[first] {
            Answer::Processed(completion) => Answer::Duplicate(completion.clone()),
            Answer::Poisoned => Answer::Poisoned,
            _ => Answer::InFlight,
        };
    }
    assert_eq!(outcomes.len(), expected.answers.len());
    outcomes.into_iter().zip(&expected.answers).for_each(|(outcome, answer)| sim.check_outcome(outcome, answer));
    Ok(())
}

fn abandon(sim: &mut Simulation<'_>, batch: Batch, mut expected: ExpectedBatch) -> Step {
    if let Some(stage) = expected.stage.take() {
        stage.held.iter().for_each(|key| _ = sim.model.holds.remove(&key.id()));
        if let Some((_, _, ending @ Ending::Completed(_))) = &mut expected.ended {
            *ending = Ending::RELEASED;
        }
    }
    expected.end_turns(&mut sim.model);
    sim.dropped(batch)
}
