//! What a store does hold.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::contents::{Contents, Message, Recorded};
use crate::clock::unix_ms;
use crate::key::Id;
use crate::{Error, Key, Record, Result, Status, Store, Versioned};

#[derive(Default)]
pub(crate) struct Found {
    pub keys: BTreeMap<Id, Status>,
    pub state: BTreeMap<String, Versioned>,
    pub outbox: Vec<(u64, Message)>,
    pub positions: BTreeMap<String, u64>,
    pub horizon_ms: u64,
    /// Key times past the horizon that have been dropped.
    pub dropped_ms: Vec<RangeInclusive<u64>>,
}

pub(super) enum Difference {
    Key(Id, Option<Recorded>),
    State,
    Outbox,
    Positions,
}

impl Found {
    pub fn in_store(store: &Store) -> Result<Self> {
        let mut found = Self::default();
        store.export(|record| {
            match record {
                Record::Key(key, status) => assert_eq!(found.keys.insert(key.id(), status), None, "{key} comes twice"),
                Record::State(name, Some(value)) => _ = found.state.insert(name, value),
                Record::Outbox(it) => found.outbox.push((it.sequence, Message { id: it.id, payload: it.payload })),
                Record::Position(source, offset) => _ = found.positions.insert(source, offset),
                Record::Horizon(time) => found.horizon_ms = unix_ms(time),
                Record::Lost(from, to) => found.dropped_ms.push(unix_ms(from)..=unix_ms(to)),
                Record::Sequence(_) | Record::Recorded(..) => {}
                record => panic!("{record:?} was never submitted"),
            }
            Ok::<_, Error>(())
        })?;
        Ok(found)
    }

    pub(super) fn assert_is(&self, expected: &Contents, expirable_ms: u64) {
        if let Some(difference) = self.difference(expected, expirable_ms) {
            panic!("the store does not hold what its commits leave: {}", difference.describe(self));
        }
    }

    pub(super) fn difference(&self, expected: &Contents, expirable_ms: u64) -> Option<Difference> {
        let state = self.state.iter().map(|(name, it)| (name, &it.value));
        if !state.eq(expected.state.iter().map(|(name, it)| (name, &it.value))) {
            return Some(Difference::State);
        }
        if !self.outbox.iter().map(|(_, message)| message).eq(expected.outbox.values()) {
            return Some(Difference::Outbox);
        }
        if self.positions != expected.positions {
            return Some(Difference::Positions);
        }
        let mut found = self.keys.iter().peekable();
        for (&id, recorded) in &expected.keys {
            match found.next_if(|&(&next, _)| next <= id) {
                Some((&unexpected, _)) if unexpected < id => return Some(Difference::Key(unexpected, None)),
                Some((_, status)) if *status == recorded.status => {}
                None if recorded.changed_ms <= expirable_ms => {}
                _ => return Some(Difference::Key(id, Some(recorded.clone()))),
            }
        }
        found.next().map(|(&unexpected, _)| Difference::Key(unexpected, None))
    }
}

impl Difference {
    pub fn describe(&self, found: &Found) -> String {
        match self {
            Self::Key(id, expected) => format!("{} is {:?}, not {expected:?}", Key::from_id(*id), found.keys.get(id)),
            Self::State => "the state differs".to_owned(),
            Self::Outbox => "the outbox differs".to_owned(),
            Self::Positions => "the positions differ".to_owned(),
        }
    }
}
