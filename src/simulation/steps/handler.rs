//! What simulated handlers do, and how they end.

use crate::simulation::coverage::Reached;
use crate::simulation::harness::Simulation;
use crate::simulation::model::{Answer, Attempt, Ending, Message, Script, Serial, Stage};
use crate::{Completion, CompletionKind, Failure, Key, Outcome, Request, Transaction, Version, Work};

impl Simulation<'_> {
    /// A request for the key, and what it should be told.
    pub(super) fn request(&mut self, key: Key) -> (Request, Result<Attempt, Answer>) {
        let (fingerprint, label, in_doubt) = (self.inputs.fingerprint(), self.inputs.label(), self.inputs.one_in(12));
        let mut expected = self.model.judge(key, fingerprint, label);
        expected.iter_mut().for_each(|attempt| attempt.before.in_doubt |= in_doubt);
        (Request::new(key).fingerprint(fingerprint).label(label).in_doubt(in_doubt), expected)
    }

    pub(super) fn check_work(&mut self, work: &Work, attempt: &Attempt) {
        let in_doubt = attempt.before.in_doubt || attempt.is_rerun;
        assert_eq!((work.key(), work.attempt(), work.in_doubt()), (attempt.key, attempt.before.attempts + 1, in_doubt));
        self.model.numbers.observe(attempt.serial, work.token());
        self.coverage.note(Reached::LeaseInDoubt, in_doubt);
    }

    pub(super) fn check_outcome(&mut self, outcome: Outcome, expected: &Answer) {
        let answer = match outcome {
            Outcome::Processed(completion) => Answer::Processed(completion),
            Outcome::Duplicate(completion) => Answer::Duplicate(completion),
            Outcome::Failed(_) => Answer::Failed,
            Outcome::InFlight => Answer::InFlight,
            Outcome::Mismatch => Answer::Mismatch,
            Outcome::Poisoned(_) => Answer::Poisoned,
            Outcome::Expired => Answer::Expired,
        };
        assert_eq!(answer, *expected);
        self.coverage.note(Reached::MismatchAnswer, answer == Answer::Mismatch);
        self.coverage.note(Reached::PoisonedAnswer, answer == Answer::Poisoned);
    }

    pub(super) fn handle(&mut self, work: &mut Work, script: &mut Script, stage: Option<&Stage>) {
        self.use_state(work.state(), script, stage);
        while self.inputs.one_in(4) {
            let payload = self.inputs.value();
            script.messages.push(Message { id: work.send("topic", &payload).expect("it is small"), payload });
        }
        if self.inputs.one_in(4) {
            let (source, offset) = (self.inputs.name(), self.inputs.rng.u64(..));
            work.set_position(&source, offset).expect("it is small");
            script.positions.insert(source, offset);
        }
    }

    pub(super) fn use_state(&mut self, state: &mut Transaction, script: &mut Script, stage: Option<&Stage>) {
        for _ in 0..self.inputs.rng.u8(..4) {
            let name = self.inputs.name();
            let cell = self.model.cell(&name, stage).cloned();
            let serial = cell.as_ref().map(|cell| cell.serial);
            let done = match self.inputs.rng.u8(..16) {
                0..5 => {
                    let expected = script.writes.get(&name).cloned().unwrap_or_else(|| cell.map(|cell| cell.value));
                    assert_eq!(state.get(&name).expect("nothing is damaged"), expected, "{name:?}");
                    let version = state.version(&name).expect("nothing is damaged");
                    serial.zip(version).inspect(|&(serial, it)| self.model.numbers.observe(serial, it.into()));
                    script.reads.push((name, serial));
                    Ok(())
                }
                5..8 => {
                    // A version that has not been seen yet is guessed, and no value has version zero.
                    let known = serial.map(|serial| self.model.numbers.of(serial).map(|number| (serial, number)));
                    let (serial, number) = known.map(|known| known.unwrap_or((Serial::MAX, 0))).unzip();
                    script.expectations.push((name.clone(), serial));
                    state.expect(&name, number.map(Version::from))
                }
                8..10 => {
                    script.writes.insert(name.clone(), None);
                    state.delete(&name)
                }
                _ => {
                    let value = self.inputs.value();
                    script.writes.insert(name.clone(), Some(value.clone()));
                    state.put(&name, value)
                }
            };
            done.expect("it is small");
        }
    }

    /// A handler's result, and the ending that it stands for.
    pub(super) fn result(&mut self, script: &mut Script) -> (Result<Vec<u8>, Failure>, Ending) {
        let ending = self.ending();
        let result = match ending {
            Ending::Completed(ref it) if it.kind() == CompletionKind::Success => Ok(it.result().to_vec()),
            Ending::Completed(ref it) => Err(Failure::reject(it.result())),
            Ending::Unfinished { counted, in_doubt } => {
                let failure = if counted { Failure::from("it failed") } else { Failure::passing("it is down") };
                Err(if in_doubt { failure } else { failure.nothing_applied() })
            }
        };
        if result.is_err() {
            *script = Script { reads: std::mem::take(&mut script.reads), ..Script::default() };
        }
        (result, ending)
    }

    pub(super) fn ending(&mut self) -> Ending {
        match self.inputs.rng.u8(..8) {
            0..4 => Ending::Completed(Completion::new(CompletionKind::Success, self.inputs.value())),
            4 => Ending::Completed(Completion::new(CompletionKind::Rejection, self.inputs.value())),
            _ => Ending::Unfinished { counted: !self.inputs.one_in(3), in_doubt: !self.inputs.one_in(3) },
        }
    }
}
