//! Every change that an open store makes to its manifest, as a value.

use std::ops::RangeInclusive;

use super::{Bucket, Manifest};
use crate::key::EARLIEST_PLAUSIBLE_MS;
use crate::log::LogInfo;
use crate::retention::Timeline;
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
        output: SegmentInfo,
    },
    /// Drops up to so many of the oldest buckets, as far as they have expired.
    Expire {
        buckets: usize,
    },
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

    pub fn apply_to(self, manifest: &mut Manifest, time: &Timeline) {
        match self {
            Self::Refresh => {}
            Self::AddLog(log) => manifest.logs.push(log),
            Self::RemoveLogs(removed) => manifest.logs.retain(|log| !removed.contains(log)),
            Self::Seal(tables, retired) => {
                add_sealed(manifest, tables, time);
                manifest.logs.retain(|log| log.ordinal > retired.through_ordinal);
                manifest.logs.extend(retired.recycled);
            }
            Self::Merge { inputs, output } => replace_merged(manifest, &inputs, &output),
            Self::Expire { buckets } => {
                // A seal may have added young records to the last of them since they were counted.
                let count = buckets.min(manifest.expired_buckets(time));
                let dropped: Vec<_> = manifest.buckets.drain(..count).collect();
                dropped.iter().for_each(|bucket| raise_horizon(manifest, bucket, time));
            }
            Self::ImportDropped { horizon_ms, mut lost_ms } => {
                manifest.horizon_ms = manifest.horizon_ms.max(horizon_ms);
                manifest.lost_ms.append(&mut lost_ms);
            }
            Self::RaiseSequenceCeiling(ceiling) => manifest.sequence_ceiling = manifest.sequence_ceiling.max(ceiling),
            Self::AcceptStaleState => manifest.persistent_is_stale = false,
        }
    }
}

fn add_sealed(manifest: &mut Manifest, tables: SealedTables, time: &Timeline) {
    let SealedTables { bucket: mut added, is_expired, replaced_keys, persistent } = tables;
    manifest.persistent.extend(persistent);
    if is_expired {
        return raise_horizon(manifest, &added, time);
    }
    if added.segments.is_empty() {
        return;
    }
    for (bucket, replaced) in manifest.buckets.iter_mut().rev().zip(replaced_keys) {
        bucket.keys = bucket.keys.saturating_sub(replaced);
    }
    match manifest.buckets.last_mut().filter(|bucket| bucket.end_ms == added.end_ms) {
        Some(bucket) => {
            bucket.aging_from_ms = bucket.aging_from_ms.max(added.aging_from_ms);
            bucket.newest_key_ms = bucket.newest_key_ms.max(added.newest_key_ms);
            bucket.keys += added.keys;
            bucket.segments.append(&mut added.segments);
        }
        None => manifest.buckets.push(added),
    }
}

/// Changes nothing if the inputs' bucket has expired meanwhile.
fn replace_merged(manifest: &mut Manifest, inputs: &[u64], output: &SegmentInfo) {
    for list in manifest.buckets.iter_mut().map(|bucket| &mut bucket.segments).chain([&mut manifest.persistent]) {
        list.iter_mut().filter(|info| info.number == inputs[0]).for_each(|newest| *newest = output.clone());
        list.retain(|info| !inputs.contains(&info.number));
    }
}

fn raise_horizon(manifest: &mut Manifest, dropped: &Bucket, time: &Timeline) {
    let now = time.read();
    let aged_out_ms = now.store_ms.max(now.wall_ms).saturating_sub(time.retention.as_ms());
    // A key that is still young was believed by a wall clock that has since been set back.
    let is_young = dropped.newest_key_ms > aged_out_ms + time.retention.bucket_ms();
    manifest.horizon_ms = manifest.horizon_ms.max(if is_young { aged_out_ms } else { dropped.newest_key_ms });

    let behind_horizon = EARLIEST_PLAUSIBLE_MS..=manifest.horizon_ms;
    manifest.lost_ms.retain(|lost| !(behind_horizon.contains(lost.start()) && behind_horizon.contains(lost.end())));
}
