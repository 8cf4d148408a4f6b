//! Answers for operators: why was this message skipped, and which ones are stuck?

use std::ops::RangeInclusive;
use std::time::SystemTime;

use crate::clock::system_time;
use crate::engine::stats::Lifetime;
use crate::engine::{Engine, Lsn};
use crate::error::{Error, Result};
use crate::key::Key;
use crate::receiver::keys::{Keys, Status, Unfinished, is_below_horizon, is_handled};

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
    /// About when its record will be dropped, if it has one and the retention is not forever.
    pub expires: Option<SystemTime>,
}

pub(crate) fn inspect(keys: &Keys, key: Key) -> Result<KeyInfo> {
    let (info, lsn) = read_key(keys, key)?;
    keys.engine.writer.wait_durable(lsn)?;
    let lifetime = Lifetime::of_key(key.id(), &keys.engine.writer, &keys.engine.context.time)?;
    let (recorded, expires) = lifetime.map(|it| (it.recorded, it.expires)).unzip();
    Ok(KeyInfo { recorded, expires: expires.flatten(), ..info })
}

/// The key's info without its times, and how far the log must be durable before it may be shown.
pub(super) fn read_key(keys: &Keys, key: Key) -> Result<(KeyInfo, Lsn)> {
    let txn = keys.engine.writer.begin(key.id())?;
    let state = txn.key_state()?;
    let status = state.entry.record().map(Status::decode).transpose()?;
    let in_flight = keys.live_lock(&state).is_some();
    let expired = status.is_none() && is_below_horizon(key, &state);
    Ok((KeyInfo { status, in_flight, expired, recorded: None, expires: None }, txn.lsn()))
}

pub(crate) fn unfinished(engine: &Engine) -> Result<Vec<(Key, Unfinished)>> {
    let (view, lsn) = engine.writer.snapshot()?;
    engine.writer.wait_durable(lsn)?;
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

pub(crate) fn horizon(engine: &Engine) -> Option<SystemTime> {
    // A forked child may have inherited the catalog's lock while it was held.
    engine.context.check_process().ok()?;
    Some(engine.catalog.sealed().horizon.watermark_ms).filter(|&ms| ms > 0).map(system_time)
}
