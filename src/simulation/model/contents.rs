//! What a store should hold.

use std::collections::BTreeMap;

use crate::key::Id;
use crate::{Key, Status};

/// The model's own count of the things that the store numbers, in the order in which it should.
pub(crate) type Serial = u64;

#[derive(Clone, Debug)]
pub(crate) struct Recorded {
    pub status: Status,
    pub changed_ms: u64,
}

/// A state value.
#[derive(Clone, Debug)]
pub(crate) struct Cell {
    pub value: Vec<u8>,
    pub serial: Serial,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Message {
    pub id: Key,
    pub payload: Vec<u8>,
}

#[derive(Clone, Debug)]
pub(crate) enum Change {
    Key(Id, Recorded),
    State(String, Option<Cell>),
    Outbox(Serial, Option<Message>),
    Position(String, u64),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    pub keys: BTreeMap<Id, Recorded>,
    pub state: BTreeMap<String, Cell>,
    pub outbox: BTreeMap<Serial, Message>,
    pub positions: BTreeMap<String, u64>,
}

impl Contents {
    pub fn apply(&mut self, commit: &[Change]) {
        for change in commit.iter().cloned() {
            match change {
                Change::Key(id, recorded) => set(&mut self.keys, id, Some(recorded)),
                Change::State(name, cell) => set(&mut self.state, name, cell),
                Change::Outbox(serial, message) => set(&mut self.outbox, serial, message),
                Change::Position(source, offset) => set(&mut self.positions, source, Some(offset)),
            }
        }
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
