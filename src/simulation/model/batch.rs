//! What a batch should commit as it moves from turn to turn.

use std::collections::VecDeque;

use super::{Answer, Attempt, Ending, Model, Settled, Stage};
use crate::Key;

/// The model of a batch.
#[derive(Default)]
pub(crate) struct ExpectedBatch {
    pub answers: Vec<Answer>,
    /// The index of each second copy, and of its first.
    pub copies: Vec<(usize, usize)>,
    pub waiting: VecDeque<(usize, Attempt)>,
    /// The last turn, which the batch commits when it moves on.
    pub ended: Option<(usize, Attempt, Ending)>,
    pub stage: Option<Stage>,
    /// The keys whose last change must be durable before the next turn.
    pub barrier: Vec<Key>,
    /// How many commits there had been, by anyone, after the batch's last one.
    pub commits: usize,
}

impl ExpectedBatch {
    /// Runs `act`, and takes the commits that it submits to be this batch's.
    pub fn track<T>(&mut self, model: &mut Model, act: impl FnOnce(&mut Self, &mut Model) -> T) -> T {
        let before = model.history.submitted;
        let output = act(self, model);
        if model.history.submitted > before {
            self.commits = model.history.submitted;
        }
        output
    }

    /// Commits the last turn, or gives it back if it must run again.
    pub fn settle(&mut self, model: &mut Model) -> Option<(usize, Attempt)> {
        let (index, mut attempt, ending) = self.ended.take()?;
        if attempt.before.in_doubt && model.is_holder(&attempt) {
            self.barrier.push(attempt.key);
            if self.stage.is_some() {
                // The handler returned, so undo the attempt that was counted in advance.
                model.submit(vec![model.unfinished(&attempt, false, true)]);
                model.lock_without_timeout(attempt.key, attempt.serial);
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
    pub fn start_next(&mut self, model: &mut Model) -> Option<(usize, Attempt)> {
        let (index, attempt) = std::iter::from_fn(|| self.waiting.pop_front()).find(|(_, it)| model.is_holder(it))?;
        if attempt.before.in_doubt {
            model.start_alone(&attempt);
            self.barrier.push(attempt.key);
        } else {
            model.lock(&attempt);
        }
        Some((index, attempt))
    }

    pub fn end_turns(&mut self, model: &mut Model) {
        if let Some((index, attempt)) = self.settle(model) {
            self.ended = Some((index, attempt, Ending::RELEASED));
            self.settle(model);
        }
        let waiting = self.waiting.iter().map(|(_, attempt)| attempt);
        let claimed = waiting.clone().filter(|attempt| !attempt.before.in_doubt && model.is_holder(attempt));
        model.submit(claimed.map(|attempt| model.unfinished(attempt, false, false)).collect());
        waiting.for_each(|attempt| model.unlock(attempt));
    }
}
