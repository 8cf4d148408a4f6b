//! Every change that an open store makes to its manifest, as a value.

use std::ops::RangeInclusive;

use super::{Bucket, Manifest, expiry};
use crate::log::LogInfo;
use crate::retention::ClockReading;
use crate::segment::SegmentInfo;

pub(crate) enum ManifestEdit {
    /// Changes only the clocks and counters, which every manifest has anew.
    Refresh,
    AddLog(LogInfo),
    RemoveLogs(Vec<LogInfo>),
    /// Replaces the oldest frozen tables' log files by their segments.
    Seal(SealedTables, RetiredLogs),
    /// Puts `output` in the place of the first, and newest, of the `inputs`, and removes them all.
    Merge {
        inputs: Vec<u64>,
        output: Option<SegmentInfo>,
    },
    /// Hides up to so many of the oldest buckets, as far as they have expired, and deletes hidden ones whose
    /// grace is over. The oldest `delete_now` of those are deleted in any case.
    Expire {
        buckets: usize,
        delete_now: usize,
    },
    /// Notes that the wall clock has been stepped, and what the clocks read now.
    ClockStep(ClockReading),
    /// Takes on the key times that another store has dropped or lost.
    ImportDropped {
        horizon_ms: u64,
        lost_ms: Vec<RangeInclusive<u64>>,
    },
    RaiseSequenceCeiling(u64),
    AcceptStaleState,
}

/// What a seal has written.
pub(crate) struct SealedTables {
    /// The expiring records. They join the newest bucket if that has the same end.
    pub bucket: Bucket,
    /// Whether they had expired already, and so were not written.
    pub is_expired: bool,
    /// For each bucket, newest first, how many of its keys now have a newer record.
    pub replaced_keys: Vec<u64>,
    pub persistent: Option<SegmentInfo>,
}

/// The log files that a seal frees.
pub(crate) struct RetiredLogs {
    /// The files up to this ordinal leave the chain.
    pub through_ordinal: u32,
    /// Those of them that return at its end, with their new ordinals.
    pub recycled: Vec<LogInfo>,
}

impl ManifestEdit {
    /// Whether it may go ahead in a store that has failed. A full disk is the likely cause, and these edits free room.
    pub fn only_frees_room(&self) -> bool {
        matches!(self, Self::Expire { .. } | Self::RemoveLogs(_))
    }

    /// The manifest's clocks must be current: the edit is made as of then.
    pub fn apply_to(self, manifest: &mut Manifest) {
        match self {
            Self::Refresh => {}
            Self::AddLog(log) => manifest.logs.push(log),
            Self::RemoveLogs(removed) => manifest.logs.retain(|log| !removed.contains(log)),
            Self::Seal(tables, retired) => {
                add_sealed(manifest, tables);
                manifest.logs.retain(|log| log.ordinal > retired.through_ordinal);
                if manifest.logs.is_empty() {
                    manifest.recovered_logs = None;
                }
                manifest.logs.extend(retired.recycled);
            }
            Self::Merge { inputs, output } => replace_merged(manifest, &inputs, output.as_ref()),
            Self::Expire { buckets, delete_now } => expiry::expire(manifest, buckets, delete_now),
            Self::ClockStep(now) => expiry::step_clock(manifest, now),
            Self::ImportDropped { horizon_ms, mut lost_ms } => {
                manifest.horizon.import(horizon_ms, manifest.written_at, manifest.retention());
                manifest.lost_ms.append(&mut lost_ms);
            }
            Self::RaiseSequenceCeiling(ceiling) => manifest.sequence_ceiling = manifest.sequence_ceiling.max(ceiling),
            Self::AcceptStaleState => manifest.persistent_is_stale = false,
        }
    }
}

fn add_sealed(manifest: &mut Manifest, tables: SealedTables) {
    let SealedTables { bucket: mut added, is_expired, replaced_keys, persistent } = tables;
    manifest.persistent.extend(persistent);
    if is_expired {
        return expiry::note_deleted(manifest, &added);
    }
    if added.segments.is_empty() {
        return;
    }
    for (bucket, replaced) in manifest.hidden.iter_mut().chain(&mut manifest.buckets).rev().zip(replaced_keys) {
        bucket.keys = bucket.keys.saturating_sub(replaced);
    }
    let gap_ms = manifest.retention().bucket_ms();
    match manifest.buckets.last_mut().filter(|bucket| bucket.end_ms == added.end_ms) {
        Some(bucket) => {
            bucket.age = bucket.age.join(added.age);
            bucket.key_times.add_all(&added.key_times, gap_ms);
            bucket.newest_key_ms = bucket.newest_key_ms.max(added.newest_key_ms);
            bucket.keys += added.keys;
            bucket.segments.append(&mut added.segments);
        }
        None => manifest.buckets.push(added),
    }
}

/// Changes nothing if the inputs' bucket has been deleted meanwhile.
fn replace_merged(manifest: &mut Manifest, inputs: &[u64], output: Option<&SegmentInfo>) {
    let buckets = manifest.hidden.iter_mut().chain(&mut manifest.buckets);
    for list in buckets.map(|bucket| &mut bucket.segments).chain([&mut manifest.persistent]) {
        if let Some((newest, output)) = list.iter_mut().find(|info| info.number == inputs[0]).zip(output) {
            *newest = output.clone();
        }
        list.retain(|info| !inputs.contains(&info.number));
    }
}
