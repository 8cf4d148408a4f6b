//! Batches, a turn at a time, so that other steps come between the turns.

use std::collections::VecDeque;

use crate::simulation::coverage::Reached;
use crate::simulation::model::{Answer, Attempt, Change, Ending, Model, Settled, Stage};
use crate::simulation::run::{Simulation, Step};
use crate::{Batch, ErrorKind, Key, Record};

pub(super) struct OpenBatch(Batch, Expected);

/// The model of a batch.
#[derive(Default)]
struct Expected {
    answers: Vec<Answer>,
    /// The index of each second copy, and of its first.
    twins: Vec<(usize, usize)>,
    waiting: VecDeque<(usize, Attempt)>,
    /// The last turn, which the batch commits when it moves on.
    ended: Option<(usize, Attempt, Ending)>,
    stage: Option<Stage>,
    /// The keys whose last change must be durable before the next turn.
    barrier: Vec<Key>,
    /// How many commits there had been, by anyone, after the batch's last one.
    commits: usize,
}

pub(super) fn advance(sim: &mut Simulation<'_>) -> Step {
    let Some(OpenBatch(batch, expected)) = sim.open.batch.take() else { return claim(sim) };
    match sim.inputs.rng.u8(..16) {
        0 => abandon(sim, batch, expected),
        1 => finish(sim, batch, expected),
        _ => take_turn(sim, batch, expected),
    }
}

fn claim(sim: &mut Simulation<'_>) -> Step {
    let count = sim.inputs.rng.usize(..7);
    let (keys, mut expected, mut requests) = (sim.keys(count)?, Expected::default(), Vec::new());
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
                _ => expected.twins.push((index, first)),
            },
        }
    }
    let attempts = expected.waiting.iter().map(|(_, attempt)| attempt);
    sim.model.submit(attempts.clone().map(|attempt| sim.model.unfinished(attempt, false, true)).collect());
    attempts.for_each(|attempt| sim.model.hold(attempt));

    let batch = sim.value(sim.store().claim_batch(requests))?;
    sim.model.acknowledge_keys(&keys);
    expected.stage = sim.inputs.one_in(3).then(Stage::default);
    sim.open.batch = Some(OpenBatch(if expected.stage.is_some() { batch.staged() } else { batch }, expected));
    Ok(())
}

fn take_turn(sim: &mut Simulation<'_>, mut batch: Batch, mut expected: Expected) -> Step {
    let next = expected.track(&mut sim.model, |it, model| it.settle(model).or_else(|| it.start_next(model)));
    let turn = sim.value(batch.next_turn())?;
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
    sim.open.batch = Some(OpenBatch(batch, expected));
    Ok(())
}

fn finish(sim: &mut Simulation<'_>, mut batch: Batch, mut expected: Expected) -> Step {
    expected.track(&mut sim.model, Expected::end_turns);
    if let Some(stage) = expected.stage.take() {
        let records = sim.value(batch.records())?;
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
    let outcomes = sim.value(batch.finish())?;
    sim.model.acknowledge_first(expected.commits);
    for (twin, first) in expected.twins {
        expected.answers[twin] = match &expected.answers[first] {
            Answer::Processed(completion) => Answer::Duplicate(completion.clone()),
            Answer::Poisoned => Answer::Poisoned,
            _ => Answer::InFlight,
        };
    }
    assert_eq!(outcomes.len(), expected.answers.len());
    outcomes.into_iter().zip(&expected.answers).for_each(|(outcome, answer)| sim.check_outcome(outcome, answer));
    Ok(())
}

fn abandon(sim: &mut Simulation<'_>, batch: Batch, mut expected: Expected) -> Step {
    if let Some(stage) = expected.stage.take() {
        stage.held.iter().for_each(|key| _ = sim.model.holds.remove(&key.id()));
        if let Some((_, _, ending @ Ending::Completed(_))) = &mut expected.ended {
            *ending = Ending::RELEASED;
        }
    }
    expected.end_turns(&mut sim.model);
    sim.dropped(batch)
}

impl Expected {
    /// Runs `act`, and takes the commits that it submits to be this batch's.
    fn track<T>(&mut self, model: &mut Model, act: impl FnOnce(&mut Self, &mut Model) -> T) -> T {
        let before = model.history.submitted;
        let output = act(self, model);
        if model.history.submitted > before {
            self.commits = model.history.submitted;
        }
        output
    }

    /// Commits the last turn, or gives it back if it must run again.
    fn settle(&mut self, model: &mut Model) -> Option<(usize, Attempt)> {
        let (index, mut attempt, ending) = self.ended.take()?;
        if attempt.before.in_doubt && model.is_holder(&attempt) {
            self.barrier.push(attempt.key);
            if self.stage.is_some() {
                // It has survived its run, so its attempt is no longer counted.
                model.submit(vec![model.unfinished(&attempt, false, true)]);
                model.hold_for_good(attempt.key, attempt.serial);
            }
        }
        match model.settle(&attempt, &ending, self.stage.as_mut()) {
            Settled::Committed(answer) => self.answers[index] = answer,
            Settled::LeaseLost => {}
            Settled::Conflict if model.is_stale(&attempt.script.expectations, self.stage.as_ref()) => {
                self.ended = Some((index, attempt, Ending::RELEASED));
                return self.settle(model);
            }
            Settled::Conflict => {
                attempt.restart();
                return Some((index, attempt));
            }
        }
        None
    }

    /// Skips the messages that have been taken over.
    fn start_next(&mut self, model: &mut Model) -> Option<(usize, Attempt)> {
        let (index, attempt) = std::iter::from_fn(|| self.waiting.pop_front()).find(|(_, it)| model.is_holder(it))?;
        if attempt.before.in_doubt {
            model.start_alone(&attempt);
            self.barrier.push(attempt.key);
        } else {
            model.hold(&attempt);
        }
        Some((index, attempt))
    }

    fn end_turns(&mut self, model: &mut Model) {
        if let Some((index, attempt)) = self.settle(model) {
            self.ended = Some((index, attempt, Ending::RELEASED));
            self.settle(model);
        }
        let waiting = self.waiting.iter().map(|(_, attempt)| attempt);
        let claimed = waiting.clone().filter(|attempt| !attempt.before.in_doubt && model.is_holder(attempt));
        model.submit(claimed.map(|attempt| model.unfinished(attempt, false, false)).collect());
        waiting.for_each(|attempt| model.let_go(attempt));
    }
}
