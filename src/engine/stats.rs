//! What the store holds and since when, for operators.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use super::manifest::Bucket;
use super::view::Sealed;
use super::write::Writer;
use crate::clock::system_time;
use crate::error::Result;
use crate::key::Id;
use crate::retention::{Retention, Timeline};
use crate::table::ExpiringTable;

/// When some records were written and when they will be dropped, by the wall clock.
pub(crate) struct Lifetime {
    pub recorded: RangeInclusive<SystemTime>,
    pub expires: Option<SystemTime>,
}

impl Lifetime {
    fn new(recorded_ms: RangeInclusive<u64>, aging_from_ms: u64, time: &Timeline) -> Self {
        let offset_ms = time.wall_offset_ms();
        let on_wall = |store_ms: u64| system_time(store_ms.saturating_add_signed(offset_ms));
        let expires = (time.retention != Retention::FOREVER).then(|| on_wall(time.retention.expiry_ms(aging_from_ms)));
        Self { recorded: on_wall(*recorded_ms.start())..=on_wall(*recorded_ms.end()), expires }
    }

    /// The lifetime of the key's newest record, if it has one.
    pub fn of_key(id: Id, writer: &Writer, time: &Timeline) -> Result<Option<Self>> {
        writer.periods.with_active_span(|active_span| {
            let (txn, view) = (writer.begin(id)?, writer.view());
            if txn.is_in_active_table() {
                let span = active_span();
                return Ok(Some(Self::new(span.recorded_ms, span.bucket_end_ms, time)));
            }
            let Some(hit) = view.find(id)? else { return Ok(None) };
            let buckets = &view.sealed.manifest.buckets;
            let (recorded_ms, frozen, buckets) = match hit.layer.checked_sub(view.frozen.len()) {
                None => (view.frozen[hit.layer].recorded_ms.clone(), &view.frozen[hit.layer..], &buckets[..]),
                Some(rank) => (view.sealed.recorded_ms(rank), &[][..], &buckets[..=view.sealed.bucket_of(rank)]),
            };
            // Buckets are dropped in order, so a record lasts as long as all that came before it.
            let unsealed_ms = frozen.iter().map(|it| it.bucket_end_ms.max(*it.recorded_ms.end()));
            let aging_from_ms = unsealed_ms.chain(buckets.iter().map(|it| it.age.from_ms)).fold(0, u64::max);
            Ok(Some(Self::new(recorded_ms, aging_from_ms, time)))
        })
    }
}

pub(crate) struct BucketSummary {
    pub lifetime: Lifetime,
    pub keys: u64,
    pub sealed_bytes: u64,
}

/// The whole store at one moment.
pub(crate) struct Summary {
    pub sealed: Arc<Sealed>,
    /// Oldest first, with the tables that are not sealed yet counted in their buckets.
    pub buckets: Vec<BucketSummary>,
    pub memory_bytes: u64,
}

impl Summary {
    pub fn of(writer: &Writer, time: &Timeline) -> Self {
        writer.while_paused(|paused, active| {
            let view = paused.view();
            let mut rows: Vec<_> = view.sealed.manifest.buckets.iter().map(Row::of_sealed).collect();
            let mut memory_bytes = paused.persistent_table().memory_bytes();
            for frozen in view.frozen.iter().rev() {
                memory_bytes += frozen.tables.persistent.memory_bytes();
                memory_bytes +=
                    add_tables(&mut rows, &frozen.tables.expiring, &frozen.recorded_ms, frozen.bucket_end_ms);
            }
            memory_bytes += add_tables(&mut rows, paused.expiring_tables(), &active.recorded_ms, active.bucket_end_ms);

            let mut aging_from_ms = 0;
            let buckets = rows.into_iter().map(|row| {
                aging_from_ms = row.aging_from_ms.max(aging_from_ms);
                let lifetime = Lifetime::new(row.recorded_ms, aging_from_ms, time);
                BucketSummary { lifetime, keys: row.keys, sealed_bytes: row.bytes }
            });
            Self { sealed: Arc::clone(&view.sealed), buckets: buckets.collect(), memory_bytes: memory_bytes as u64 }
        })
    }
}

/// A bucket, while it is being added up.
struct Row {
    end_ms: u64,
    recorded_ms: RangeInclusive<u64>,
    aging_from_ms: u64,
    keys: u64,
    bytes: u64,
}

impl Row {
    fn of_sealed(bucket: &Bucket) -> Self {
        let recorded = bucket.segments.iter().map(|segment| &segment.recorded_ms);
        let (from, to) = (recorded.clone().map(|it| *it.start()).min(), recorded.map(|it| *it.end()).max());
        let corrected = |time_ms: Option<u64>| time_ms.unwrap_or_default().saturating_add(bucket.age.revoked_ms);
        Self {
            end_ms: bucket.end_ms,
            recorded_ms: corrected(from)..=corrected(to),
            aging_from_ms: bucket.age.from_ms,
            keys: bucket.keys,
            bytes: bucket.segments.iter().map(|segment| segment.bytes).sum(),
        }
    }
}

/// Counts unsealed tables in their bucket, and returns their memory.
fn add_tables<'a>(
    rows: &mut Vec<Row>,
    tables: impl IntoIterator<Item = &'a ExpiringTable>,
    recorded_ms: &RangeInclusive<u64>,
    end_ms: u64,
) -> usize {
    let (mut live, mut replaced, mut memory_bytes) = (0, 0, 0);
    for table in tables {
        live += table.live_records() as u64;
        replaced += table.replaced().len() as u64;
        memory_bytes += table.memory_bytes();
    }
    // Only a seal looks up which bucket a replaced record is in. Until then, take them from the newest buckets.
    for row in rows.iter_mut().rev() {
        let taken = replaced.min(row.keys);
        (row.keys, replaced) = (row.keys - taken, replaced - taken);
    }
    let ((from_ms, to_ms), aging_from_ms) = (recorded_ms.clone().into_inner(), end_ms.max(*recorded_ms.end()));
    match rows.last_mut().filter(|row| row.end_ms == end_ms) {
        _ if live == 0 => {}
        Some(row) => {
            row.keys += live;
            row.recorded_ms = from_ms.min(*row.recorded_ms.start())..=to_ms.max(*row.recorded_ms.end());
            row.aging_from_ms = row.aging_from_ms.max(aging_from_ms);
        }
        None => rows.push(Row { end_ms, recorded_ms: from_ms..=to_ms, aging_from_ms, keys: live, bytes: 0 }),
    }
    memory_bytes
}
