//! Reading many records: in key order from the kept space, and in any order from the timed one.

use std::iter;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Engine;
use super::newest_wins::NewestWins;
use super::txn::Ticket;
use super::view::{Frozen, View};
use crate::commit::Value;
use crate::error::{Error, Result};
use crate::key::Id;
use crate::table::{KeptTable, Tables};

/// A page ends after this many records, tombstones included, or once it holds this many bytes.
const PAGE_RECORDS: usize = 1024;
const PAGE_BYTES: usize = 4 << 20;

type KeptSource<'a> = Box<dyn Iterator<Item = Result<(&'a [u8], Value<'a>)>> + 'a>;

/// Some live records of the kept space, in key order.
pub(crate) struct Page {
    pub records: Vec<(Vec<u8>, Vec<u8>)>,
    /// Where the next page starts. A page may be empty and still not be the last.
    pub resume: Option<Vec<u8>>,
    pub ticket: Ticket,
}

impl Engine {
    /// Reads a page of the keys that start with `prefix`, from `from` on. It has `limit` records at most.
    pub fn kept_page(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Page> {
        let mut txn = self.lock_kept();
        let mut page = Page { records: Vec::new(), resume: None, ticket: txn.ticket };
        let kept = txn.kept();
        let mut records = kept.view.kept_records(Some(&kept.table), from)?;
        let (mut seen, mut bytes) = (0, 0);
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

    /// A view that includes a copy of the active tables, and so holds the whole store.
    pub fn snapshot(&self) -> (View, Ticket) {
        let intake = self.intake.lock();
        let mut txn = self.lock_all();
        let timed = txn.stripes.iter_mut().map(|stripe| stripe.table.clone()).collect();
        let tables = Tables { timed, kept: txn.kept().table.clone() };
        let (recorded_ms, end_ms) = self.active_period(&intake);
        let active = Frozen::new(tables, recorded_ms, end_ms, 0);
        let mut view = View::clone(&txn.kept().view);
        view.frozen.insert(0, Arc::new(active));
        (view, txn.ticket)
    }
}

impl View {
    /// The kept space from `from` on, tombstones included.
    pub fn kept_records<'a>(
        &'a self,
        active: Option<&'a KeptTable>,
        from: &[u8],
    ) -> Result<NewestWins<'a, &'a [u8], KeptSource<'a>>> {
        let tables = active.into_iter().chain(self.frozen.iter().map(|frozen| &frozen.tables.kept));
        let mut sources: Vec<KeptSource<'a>> = Vec::new();
        sources.extend(tables.map(|table| Box::new(table.scan(from).map(Ok)) as KeptSource<'a>));
        for segment in &self.sealed.kept {
            sources.push(Box::new(segment.kept_records(from)?));
        }
        NewestWins::new(sources)
    }

    /// Passes to `visit` the newest record of each timed key, if `wanted` picks it.
    pub fn for_each_timed<E: From<Error>>(
        &self,
        wanted: impl Fn(Value<'_>) -> bool,
        mut visit: impl FnMut(Id, Value<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.layers().try_for_each(|(layer, _)| self.for_each_in_layer(layer, &wanted, &mut visit))
    }

    /// The layers of the timed space, oldest first, and when their records were made.
    pub fn layers(&self) -> impl Iterator<Item = (usize, &RangeInclusive<u64>)> {
        let frozen = self.frozen.iter().map(|frozen| &frozen.recorded_ms).enumerate();
        let ranks = self.sealed.timed.iter().map(|segment| &segment.info.recorded_ms).enumerate();
        frozen.chain(ranks.map(|(rank, recorded_ms)| (self.frozen.len() + rank, recorded_ms))).rev()
    }

    /// [`Self::for_each_timed`], for the keys whose newest record is in this layer.
    pub fn for_each_in_layer<E: From<Error>>(
        &self,
        layer: usize,
        wanted: impl Fn(Value<'_>) -> bool,
        mut visit: impl FnMut(Id, Value<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut records = self.layer_records(layer).filter(|record| record.as_ref().map_or(true, |it| wanted(it.1)));
        let pages = iter::from_fn(|| Some(records.by_ref().take(PAGE_RECORDS).collect::<Result<Vec<_>>>()));
        for page in pages.take_while(|page| !page.as_ref().is_ok_and(Vec::is_empty)) {
            let (ids, values): (Vec<_>, Vec<_>) = page?.into_iter().unzip();
            for (at, newest) in self.find_all(&ids)?.iter().enumerate() {
                if newest.is_some_and(|hit| hit.layer == layer) {
                    visit(ids[at], values[at])?;
                }
            }
        }
        Ok(())
    }

    fn layer_records(&self, layer: usize) -> Box<dyn Iterator<Item = Result<(Id, Value<'_>)>> + '_> {
        if let Some(frozen) = self.frozen.get(layer) {
            let records = frozen.tables.timed.iter().flat_map(|table| table.records());
            return Box::new(records.map(|(id, stored)| Ok((id, stored.get()))));
        }
        let segment = &self.sealed.timed[layer - self.frozen.len()];
        let with_id = |(sort_key, value)| (segment.info.layout.id_of(sort_key, self.placement()), value);
        Box::new(segment.timed_records().map(move |record| record.map(with_id)))
    }
}

#[cfg(test)]
mod tests {
    use crate::{Result, Store};

    #[test]
    fn a_page_copies_no_more_live_records_than_its_limit() -> Result<()> {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&dir)?;
        ["a", "b", "c"].into_iter().try_for_each(|name| store.state().put(name, name))?;
        store.state().delete("a")?;
        let page = store.0.engine.kept_page(&[], &[], 1)?;
        assert!(matches!(&page.records[..], [(key, _)] if key.ends_with(b"b")));
        assert!(page.resume.is_some_and(|key| key.ends_with(b"c")));
        Ok(())
    }
}
