//! What the store holds and since when, for people.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use super::Engine;
use super::manifest::{Bucket, FOREVER};
use super::view::Sealed;
use crate::clock::system_time;
use crate::error::Result;
use crate::key::Id;
use crate::table::{TimedTable, stripe_of};

/// When some records were written and when they will be dropped, by the wall clock.
pub(crate) struct Span {
    pub recorded: RangeInclusive<SystemTime>,
    pub expires: Option<SystemTime>,
}

pub(crate) struct Census {
    pub sealed: Arc<Sealed>,
    /// The span, keys and sealed bytes of each bucket, oldest first.
    pub buckets: Vec<(Span, u64, u64)>,
    pub memory_bytes: u64,
}

impl Engine {
    /// The span of the key's newest record.
    pub fn span_of(&self, id: Id) -> Result<Option<Span>> {
        let (intake, hash) = (self.intake.lock(), self.placement.hash(id));
        let stripe = self.stripe(stripe_of(hash)).lock();
        let view = &stripe.view;
        if stripe.table.get(id, hash).is_some() {
            let (recorded_ms, end_ms) = self.active_period(&intake);
            return Ok(Some(self.span(recorded_ms, end_ms)));
        }
        let Some(hit) = view.find(id)? else { return Ok(None) };
        let buckets = &view.sealed.manifest.buckets;
        let (recorded_ms, frozen, buckets) = match hit.layer.checked_sub(view.frozen.len()) {
            None => (&view.frozen[hit.layer].recorded_ms, &view.frozen[hit.layer..], &buckets[..]),
            Some(rank) => {
                (&view.sealed.timed[rank].info.recorded_ms, &[][..], &buckets[..=view.sealed.bucket_of(rank)])
            }
        };
        // Buckets drop in order, so a record lasts as long as all that came before it.
        let unsealed_ms = frozen.iter().map(|it| it.bucket_end_ms.max(*it.recorded_ms.end()));
        let aging_from_ms = unsealed_ms.chain(buckets.iter().map(|it| it.aging_from_ms)).fold(0, u64::max);
        Ok(Some(self.span(recorded_ms.clone(), aging_from_ms)))
    }

    pub fn census(&self) -> Census {
        let intake = self.intake.lock();
        let mut txn = self.lock_all();
        let view = Arc::clone(&txn.kept().view);
        let (recorded_ms, end_ms) = self.active_period(&intake);
        let mut rows: Vec<_> = view.sealed.manifest.buckets.iter().map(Row::of_sealed).collect();
        let mut memory_bytes = txn.kept().table.memory_bytes();
        for frozen in view.frozen.iter().rev() {
            memory_bytes += frozen.tables.kept.memory_bytes();
            memory_bytes += add_tables(&mut rows, &frozen.tables.timed, &frozen.recorded_ms, frozen.bucket_end_ms);
        }
        let active = txn.stripes.iter_mut().map(|stripe| &stripe.table);
        memory_bytes += add_tables(&mut rows, active, &recorded_ms, end_ms);

        let mut aging_from_ms = 0;
        let buckets = rows.into_iter().map(|row| {
            aging_from_ms = row.aging_from_ms.max(aging_from_ms);
            (self.span(row.recorded_ms, aging_from_ms), row.keys, row.bytes)
        });
        Census { sealed: Arc::clone(&view.sealed), buckets: buckets.collect(), memory_bytes: memory_bytes as u64 }
    }

    fn span(&self, recorded_ms: RangeInclusive<u64>, aging_from_ms: u64) -> Span {
        let offset_ms = self.time.wall_offset_ms();
        let on_wall = |store_ms: u64| system_time(store_ms.saturating_add_signed(offset_ms));
        let expires = (self.time.retention_ms != FOREVER).then(|| on_wall(self.time.expiry_ms(aging_from_ms)));
        Span { recorded: on_wall(*recorded_ms.start())..=on_wall(*recorded_ms.end()), expires }
    }
}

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
        Self {
            end_ms: bucket.end_ms,
            recorded_ms: from.unwrap_or_default()..=to.unwrap_or_default(),
            aging_from_ms: bucket.aging_from_ms,
            keys: bucket.keys,
            bytes: bucket.segments.iter().map(|segment| segment.bytes).sum(),
        }
    }
}

/// Counts unsealed tables in their bucket, and returns their memory.
fn add_tables<'a>(
    rows: &mut Vec<Row>,
    tables: impl IntoIterator<Item = &'a TimedTable>,
    recorded_ms: &RangeInclusive<u64>,
    end_ms: u64,
) -> usize {
    let (mut live, mut replaced, mut memory_bytes) = (0, 0, 0);
    for table in tables {
        live += table.live_records() as u64;
        replaced += table.replaced().len() as u64;
        memory_bytes += table.memory_bytes();
    }
    // Only a seal looks up which bucket a replaced record is in; until then the newest stand in.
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
