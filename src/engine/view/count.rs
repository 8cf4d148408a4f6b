//! Counting live persistent records without reading them all.
//!
//! The layers are merged as for a scan. But where one has a stretch of keys that no other interrupts, a search finds the
//! stretch's end, and the segment's directory tells its values from its tombstones. So the cost follows the number of
//! records that replace others, and a queue that has only grown is counted at once.

use std::ops::Range;
use std::sync::Arc;

use super::View;
use crate::error::Result;
use crate::segment::Segment;
use crate::table::PersistentTable;

/// The keys of `N` bytes that start with one byte, as they were at some moment. It holds no lock.
pub(crate) struct KeySnapshot<const N: usize> {
    first_byte: u8,
    active: Vec<([u8; N], bool)>,
    view: Arc<View>,
}

/// One layer's records in key order.
enum Layer<'a, const N: usize> {
    /// Each key, and whether it has a value.
    Table(Vec<([u8; N], bool)>),
    Segment(&'a Segment),
}

impl<const N: usize> KeySnapshot<N> {
    pub(in crate::engine) fn new(first_byte: u8, active: &PersistentTable, view: &Arc<View>) -> Self {
        Self { first_byte, active: keys_in(active, first_byte), view: Arc::clone(view) }
    }

    /// How many of the keys have a value.
    pub fn count_live(self) -> Result<u64> {
        let frozen = self.view.frozen.iter().map(|it| keys_in::<N>(&it.tables.persistent, self.first_byte));
        let tables = [self.active].into_iter().chain(frozen).map(|keys| (0..keys.len(), Layer::Table(keys)));
        let mut layers: Vec<_> = tables.collect();
        for segment in &self.view.sealed.persistent {
            layers.push((segment.persistent_indexes(self.first_byte)?, Layer::Segment(segment)));
        }
        count_live(&layers)
    }
}

fn keys_in<const N: usize>(table: &PersistentTable, first_byte: u8) -> Vec<([u8; N], bool)> {
    let records = table.scan(&[first_byte]).take_while(|(key, _)| key[0] == first_byte);
    records.filter_map(|(key, value)| Some((key.try_into().ok()?, value.is_some()))).collect()
}

/// `layers` are newest first, each with the indexes of its records to count.
fn count_live<const N: usize>(layers: &[(Range<usize>, Layer<'_, N>)]) -> Result<u64> {
    let mut heads = Vec::new();
    for (age, (unread, layer)) in layers.iter().enumerate().filter(|(_, (unread, _))| !unread.is_empty()) {
        heads.push((layer.key(unread.start)?, age, unread.clone()));
    }
    let (mut live, mut last_key) = (0, None);
    while !heads.is_empty() {
        heads.sort_unstable_by_key(|&(key, age, _)| (key, age));
        let ((key, age, unread), next_key) = (heads[0].clone(), heads.get(1).map(|head| head.0));
        let (layer, mut end) = (&layers[age].1, unread.start + 1);
        if last_key.replace(key) != Some(key) {
            end = next_key.map_or(Ok(unread.end), |next_key| layer.first_not_below(next_key, end..unread.end))?;
            live += layer.count_values(unread.start..end)?;
        }
        match end < unread.end {
            true => heads[0] = (layer.key(end)?, age, end..unread.end),
            false => drop(heads.remove(0)),
        }
    }
    Ok(live as u64)
}

impl<const N: usize> Layer<'_, N> {
    fn key(&self, index: usize) -> Result<&[u8]> {
        match self {
            Self::Table(keys) => Ok(&keys[index].0),
            Self::Segment(segment) => Ok(segment.persistent_key(index)?.0),
        }
    }

    fn count_values(&self, indexes: Range<usize>) -> Result<usize> {
        match self {
            Self::Table(keys) => Ok(keys[indexes].iter().filter(|(_, has_value)| *has_value).count()),
            Self::Segment(segment) => segment.count_persistent_values(indexes, N),
        }
    }

    /// An exponential search, so that a short stretch costs few probes.
    fn first_not_below(&self, key: &[u8], Range { start: mut low, end: mut high }: Range<usize>) -> Result<usize> {
        let mut step = 0;
        while low < high {
            let probe = (low + step).min(low.midpoint(high));
            match self.key(probe)? < key {
                true => (low, step) = (probe + 1, (2 * step + 1).min(high)),
                false => high = probe,
            }
        }
        Ok(low)
    }
}
