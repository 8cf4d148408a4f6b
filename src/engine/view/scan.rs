//! Reading many records: in key order from the persistent space, and in any order from the expiring one.

use std::iter;
use std::sync::Arc;

use super::lookup::Layers;
use super::newest_wins::NewestWins;
use crate::commit::Value;
use crate::error::{Error, Result};
use crate::key::Id;
use crate::segment::Segment;
use crate::table::PersistentTable;

/// A page ends after this many records, tombstones included, or once it holds this many bytes.
const PAGE_RECORDS: usize = 1024;
const PAGE_BYTES: usize = 4 << 20;

type PersistentSource<'a> = Box<dyn Iterator<Item = Result<(&'a [u8], Value<'a>)>> + 'a>;
pub(super) type PersistentRecords<'a> = NewestWins<'a, &'a [u8], PersistentSource<'a>>;

/// Both `tables` and `segments` are newest first.
pub(super) fn persistent_records<'a>(
    tables: impl Iterator<Item = &'a PersistentTable>,
    segments: &'a [Arc<Segment>],
    from: &[u8],
) -> Result<PersistentRecords<'a>> {
    let mut sources: Vec<_> = tables.map(|table| Box::new(table.scan(from).map(Ok)) as PersistentSource<'a>).collect();
    for segment in segments {
        sources.push(Box::new(segment.persistent_records(from)?));
    }
    NewestWins::new(sources)
}

/// A copy of some live records of the persistent space, in key order.
pub(crate) struct Page {
    pub records: Vec<(Vec<u8>, Vec<u8>)>,
    /// Where the next page starts. A page may be empty and still not be the last.
    pub resume: Option<Vec<u8>>,
}

impl Page {
    /// Copies up to `limit` records, for as long as their keys start with `prefix`.
    pub fn read(mut records: PersistentRecords<'_>, prefix: &[u8], limit: usize) -> Result<Self> {
        let (mut page, mut seen, mut bytes) = (Self { records: Vec::new(), resume: None }, 0, 0);
        while let Some((key, value, _)) = records.next()?.filter(|(key, ..)| key.starts_with(prefix)) {
            if seen == PAGE_RECORDS || bytes >= PAGE_BYTES || page.records.len() == limit {
                page.resume = Some(key.to_vec());
                break;
            }
            page.records.extend(value.map(|value| (key.to_vec(), value.to_vec())));
            seen += 1;
            bytes += value.map_or(0, <[u8]>::len);
        }
        Ok(page)
    }
}

/// Passes to `visit` each record of the layer that `wanted` picks and that no newer layer replaces.
pub(super) fn newest_in_layer<E: From<Error>>(
    layers: Layers<'_>,
    layer: usize,
    wanted: impl Fn(Value<'_>) -> bool,
    mut visit: impl FnMut(Id, Value<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let mut records = layer_records(layers, layer).filter(|record| record.as_ref().map_or(true, |it| wanted(it.1)));
    let pages = iter::from_fn(|| Some(records.by_ref().take(PAGE_RECORDS).collect::<Result<Vec<_>>>()));
    for page in pages.take_while(|page| !page.as_ref().is_ok_and(Vec::is_empty)) {
        let (ids, values): (Vec<_>, Vec<_>) = page?.into_iter().unzip();
        for (at, newest) in layers.find_all(&ids)?.iter().enumerate() {
            if newest.is_some_and(|hit| hit.layer == layer) {
                visit(ids[at], values[at])?;
            }
        }
    }
    Ok(())
}

pub(super) fn layer_records<'a>(
    layers: Layers<'a>,
    layer: usize,
) -> Box<dyn Iterator<Item = Result<(Id, Value<'a>)>> + 'a> {
    if let Some(frozen) = layers.frozen.get(layer) {
        let records = frozen.tables.expiring.iter().flat_map(|table| table.records());
        return Box::new(records.map(|(id, stored)| Ok((id, stored.get()))));
    }
    let segment = &layers.index.segments[layer - layers.frozen.len()];
    let with_id = move |(sort_key, value)| (segment.info.layout.id_of(sort_key, layers.index.placement), value);
    Box::new(segment.expiring_records().map(move |record| record.map(with_id)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_copies_no_more_live_records_than_its_limit() -> Result<()> {
        let mut table = PersistentTable::default();
        [b"a", b"b", b"c"].into_iter().for_each(|key| table.put(key, Some(key)));
        table.put(b"a", None);
        let page = Page::read(persistent_records([&table].into_iter(), &[], &[])?, &[], 1)?;
        assert!(matches!(&page.records[..], [(key, _)] if key == b"b"));
        assert!(page.resume.is_some_and(|key| key == b"c"));
        Ok(())
    }
}
