//! Answers for operators: why was this message skipped, and which ones are stuck?

use std::ops::RangeInclusive;
use std::time::SystemTime;

use super::status::is_handled;
use super::{Receiver, Status, Unfinished};
use crate::engine::Ticket;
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
        let (info, ticket) = self.glance_at(key)?;
        self.engine.redeem_blocking(ticket)?;
        let (recorded, expires) = self.engine.span_of(key.id())?.map(|span| (span.recorded, span.expires)).unzip();
        Ok(KeyInfo { recorded, expires: expires.flatten(), ..info })
    }

    /// All but the times, without waiting for a sync.
    pub(super) fn glance_at(&self, key: Key) -> Result<(KeyInfo, Ticket)> {
        let txn = self.engine.lock_key(key.id());
        let slot = txn.slot()?;
        let status = slot.record.map(Status::decode).transpose()?;
        let in_flight = slot.hold.is_some_and(|hold| self.is_live(hold));
        let expired = status.is_none() && key.time_ms().is_some_and(|time| slot.sealed.may_have_dropped(time));
        Ok((KeyInfo { status, in_flight, expired, recorded: None, expires: None }, txn.ticket))
    }

    pub fn unfinished(&self) -> Result<Vec<(Key, Unfinished)>> {
        let (view, ticket) = self.engine.snapshot();
        self.engine.redeem_blocking(ticket)?;
        let mut found = Vec::new();
        view.for_each_timed(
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
