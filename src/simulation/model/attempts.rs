//! Claims, and the ways in which they end.

use std::collections::BTreeMap;

use super::{Cell, Change, Hold, Message, Model, Serial};
use crate::{Completion, CompletionKind, Fingerprint, Key, Status, Unfinished, Verdict};

/// What a claim is told, or what becomes of a message.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer {
    Processed(Completion),
    Duplicate(Completion),
    Failed,
    InFlight,
    Mismatch,
    Poisoned,
    Expired,
}

pub(crate) struct Attempt {
    pub key: Key,
    pub serial: Serial,
    /// The record without this attempt.
    pub before: Unfinished,
    /// Whether a commit of this attempt has met a conflict.
    pub is_rerun: bool,
    pub script: Script,
}

/// What a handler has read and written.
#[derive(Default)]
pub(crate) struct Script {
    pub reads: Vec<Seen>,
    pub expectations: Vec<Seen>,
    pub writes: BTreeMap<String, Option<Vec<u8>>>,
    pub messages: Vec<Message>,
    pub positions: BTreeMap<String, u64>,
}

/// A name, and the write that its value came from.
type Seen = (String, Option<Serial>);

#[derive(Clone, Debug)]
pub(crate) enum Ending {
    Completed(Completion),
    Unfinished { counted: bool, in_doubt: bool },
}

impl Ending {
    pub const FAILED: Self = Self::Unfinished { counted: true, in_doubt: true };
    pub const RELEASED: Self = Self::Unfinished { counted: false, in_doubt: true };
}

#[derive(Debug, PartialEq)]
pub(crate) enum Settled {
    Committed(Answer),
    LeaseLost,
    Conflict,
}

/// What a staged batch holds back.
#[derive(Default)]
pub(crate) struct Stage {
    pub changes: Vec<Change>,
    pub held: Vec<Key>,
    /// What its turns read from the store itself.
    pub reads: Vec<Seen>,
}

/// What a stage has done to a state value.
enum Staged<'a> {
    Untouched,
    Deleted,
    Written(&'a Cell),
}

impl Stage {
    fn cell(&self, name: &str) -> Staged<'_> {
        let last_change = self.changes.iter().rev().find_map(|change| match change {
            Change::State(changed, cell) if changed == name => {
                Some(cell.as_ref().map_or(Staged::Deleted, Staged::Written))
            }
            _ => None,
        });
        last_change.unwrap_or(Staged::Untouched)
    }
}

impl Model {
    /// The attempt that a claim should be granted, or the answer that it should get instead.
    pub fn judge(&mut self, key: Key, fingerprint: Option<Fingerprint>, label: &str) -> Result<Attempt, Answer> {
        let (stored, mut before) = match self.status(key) {
            Some(Status::Unfinished(it)) => (it.fingerprint, it.clone()),
            Some(Status::Completed { fingerprint, .. }) => (*fingerprint, Unfinished::default()),
            _ => (None, Unfinished::default()),
        };
        if stored.is_some() && fingerprint.is_some() && stored != fingerprint {
            return Err(Answer::Mismatch);
        }
        match (self.verdict(key), self.status(key)) {
            (Verdict::New, _) => {}
            (Verdict::Expired, _) => return Err(Answer::Expired),
            (Verdict::InFlight, _) if self.is_in_flight(key) => return Err(Answer::InFlight),
            (Verdict::InFlight, _) => return Err(Answer::Poisoned),
            (_, Some(Status::Completed { completion, .. })) => return Err(Answer::Duplicate(completion.clone())),
            _ => return Err(Answer::Duplicate(Completion::new(CompletionKind::NoResult, []))),
        }
        before.fingerprint = stored.or(fingerprint);
        if !label.is_empty() {
            before.label = label.to_owned();
        }
        Ok(Attempt { key, serial: self.next_serial(), before, is_rerun: false, script: Script::default() })
    }

    /// The record that the attempt leaves if it is not completed.
    pub fn unfinished(&self, attempt: &Attempt, counted: bool, in_doubt: bool) -> Change {
        self.change(attempt.key, self.status_after(attempt, &Ending::Unfinished { counted, in_doubt }))
    }

    fn status_after(&self, attempt: &Attempt, ending: &Ending) -> Status {
        let before = &attempt.before;
        match *ending {
            Ending::Completed(ref completion) => {
                let (fingerprint, attempts) = (before.fingerprint, before.attempts + 1);
                Status::Completed { fingerprint, attempts, completion: completion.clone() }
            }
            Ending::Unfinished { counted, in_doubt } => {
                let attempts = before.attempts + u32::from(counted);
                let poisoned = counted && attempts >= self.options.max_attempts;
                Status::Unfinished(Unfinished { attempts, in_doubt, poisoned, ..before.clone() })
            }
        }
    }

    /// Gives the attempt its key, with the timeout starting now.
    pub fn lock(&mut self, attempt: &Attempt) {
        let until_ms = self.options.lease_timeout_ms.map_or(u64::MAX, |timeout| self.now_ms + timeout);
        self.holds.insert(attempt.key.id(), Hold { holder: attempt.serial, until_ms });
    }

    pub fn lock_without_timeout(&mut self, key: Key, holder: Serial) {
        self.holds.insert(key.id(), Hold { holder, until_ms: u64::MAX });
    }

    pub fn is_holder(&self, attempt: &Attempt) -> bool {
        self.holds.get(&attempt.key.id()).is_some_and(|hold| hold.holder == attempt.serial)
    }

    pub fn unlock(&mut self, attempt: &Attempt) {
        if self.is_holder(attempt) {
            self.holds.remove(&attempt.key.id());
        }
    }

    /// Claims a key by itself, which counts the attempt in advance.
    pub fn start_alone(&mut self, attempt: &Attempt) {
        self.submit(vec![self.unfinished(attempt, true, true)]);
        self.lock(attempt);
    }

    /// A state value, as a turn of this stage or anyone else reads it.
    pub fn cell<'a>(&'a self, name: &str, stage: Option<&'a Stage>) -> Option<&'a Cell> {
        match stage.map_or(Staged::Untouched, |stage| stage.cell(name)) {
            Staged::Untouched => self.history.latest.state.get(name),
            Staged::Deleted => None,
            Staged::Written(cell) => Some(cell),
        }
    }

    pub fn is_stale(&self, seen: &[Seen], stage: Option<&Stage>) -> bool {
        seen.iter().any(|(name, serial)| self.cell(name, stage).map(|cell| cell.serial) != *serial)
    }

    /// Numbers what the script wrote.
    pub fn changes_of(&mut self, script: &Script) -> Vec<Change> {
        let serial = self.next_serial();
        let cell = |value: &Option<Vec<u8>>| value.clone().map(|value| Cell { value, serial });
        let state = script.writes.iter().map(|(name, value)| Change::State(name.clone(), cell(value)));
        let positions = script.positions.iter().map(|(source, &offset)| Change::Position(source.clone(), offset));
        let messages = script.messages.iter().map(|it| Change::Outbox(self.next_serial(), Some(it.clone())));
        state.chain(positions).chain(messages).collect()
    }

    /// Submits the end of an attempt, or adds it to the stage.
    pub fn settle(&mut self, attempt: &Attempt, ending: &Ending, stage: Option<&mut Stage>) -> Settled {
        if !self.is_holder(attempt) {
            return Settled::LeaseLost;
        }
        let (status, script) = (self.status_after(attempt, ending), &attempt.script);
        let (mut commit, mut seen) = (vec![self.change(attempt.key, status.clone())], Vec::new());
        if matches!(ending, Ending::Completed(_)) {
            seen = [&script.reads[..], &script.expectations].concat();
            if self.is_stale(&seen, stage.as_deref()) {
                return Settled::Conflict;
            }
            commit.append(&mut self.changes_of(script));
        }
        if let Some(stage) = stage {
            seen.retain(|(name, _)| matches!(stage.cell(name), Staged::Untouched));
            stage.reads.append(&mut seen);
            stage.changes.append(&mut commit);
            stage.held.push(attempt.key);
            self.lock_without_timeout(attempt.key, attempt.serial);
        } else {
            self.submit(commit);
            self.unlock(attempt);
        }
        Settled::Committed(match status {
            Status::Completed { completion, .. } => Answer::Processed(completion),
            Status::Unfinished(it) if it.poisoned => Answer::Poisoned,
            _ => Answer::Failed,
        })
    }
}

impl Attempt {
    /// Prepares to run the handler again after a conflict.
    pub fn restart(&mut self) {
        (self.script, self.is_rerun) = (Script::default(), true);
    }
}
