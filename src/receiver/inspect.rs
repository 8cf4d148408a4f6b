//! Answers for operators: why was this message skipped, and which ones are stuck?

use std::ops::RangeInclusive;
use std::time::SystemTime;

use super::status::is_handled;
use super::{Receiver, Status, Unfinished};
use crate::engine::Lsn;
use crate::engine::stats::Lifetime;
use crate::error::{Error, Result};
use crate::key::Key;

/// What a store knows of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyInfo {
    /// What is recorded, if anything.
    pub status: Option<Status>,
    /// Whether it is leased or reserved. A read-only store cannot see the writer's leases.
    pub in_flight: bool,
    /// Whether it has no record and is as old as keys that have been dropped.
    pub expired: bool,
    /// It was last changed between these times.
    pub recorded: Option<RangeInclusive<SystemTime>>,
    /// About when its record will be dropped, if there is one and retention is not forever.
    pub expires: Option<SystemTime>,
}

impl Receiver {
    pub fn inspect(&self, key: Key) -> Result<KeyInfo> {
        let (info, lsn) = self.glance_at(key)?;
        self.engine.writer.wait_durable(lsn)?;
        let lifetime = Lifetime::of_key(key.id(), &self.engine.writer, &self.engine.context.time)?;
        let (recorded, expires) = lifetime.map(|it| (it.recorded, it.expires)).unzip();
        Ok(KeyInfo { recorded, expires: expires.flatten(), ..info })
    }

    /// All but the times, without waiting for a sync.
    pub(super) fn glance_at(&self, key: Key) -> Result<(KeyInfo, Lsn)> {
        let txn = self.engine.writer.begin(key.id())?;
        let state = txn.key_state()?;
        let status = state.entry.record().map(Status::decode).transpose()?;
        let in_flight = state.lock.is_some_and(|hold| self.is_live(hold));
        let expired = status.is_none() && key.time_ms().is_some_and(|time| state.may_have_dropped(time));
        Ok((KeyInfo { status, in_flight, expired, recorded: None, expires: None }, txn.lsn()))
    }

    pub fn unfinished(&self) -> Result<Vec<(Key, Unfinished)>> {
        let (view, lsn) = self.engine.writer.snapshot()?;
        self.engine.writer.wait_durable(lsn)?;
        let mut found = Vec::new();
        view.for_each_expiring(
            |value| value.is_some_and(|value| !is_handled(value)),
            |id, value| {
                if let Status::Unfinished(unfinished) = Status::decode(value)? {
                    found.push((Key::from_id(id), unfinished));
                }
                Ok::<_, Error>(())
            },
        )?;
        Ok(found)
    }
}
