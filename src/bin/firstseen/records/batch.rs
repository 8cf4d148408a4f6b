//! Records and their keys, with no allocation for each.

use std::ops::Range;

use firstseen::{Fingerprint, Key};

use super::{Layout, Notes};

#[derive(Default)]
pub struct Batch {
    /// The layout of a source, if the batch starts one.
    pub layout: Option<Layout>,
    /// The keys of the records that have one.
    pub keys: Vec<Key>,
    /// With `--conflicts`, the fingerprint of the record of each key. Otherwise it is empty.
    pub contents: Vec<Fingerprint>,
    /// The keys that version 0.1 gave to some records, each with the index of the record's key in `keys`. A store
    /// that has such a key has seen the record.
    pub former_keys: Vec<(usize, Key)>,
    pub notes: Notes,
    text: Vec<u8>,
    spans: Vec<Span>,
}

struct Span {
    start: u32,
    end: u32,
    has_key: bool,
}

impl Batch {
    /// Adds a record that lies in the text that will be added next.
    #[inline]
    pub(super) fn push(&mut self, record: Range<usize>, key: Option<Key>) {
        self.push_span(record, key.is_some());
        if let Some(key) = key {
            self.keys.push(key);
        }
    }

    /// Sets the former key of the record that will be pushed next.
    pub(super) fn push_former_key(&mut self, key: Key) {
        self.former_keys.push((self.keys.len(), key));
    }

    #[inline]
    fn push_span(&mut self, record: Range<usize>, has_key: bool) {
        let [start, end] = [record.start, record.end].map(|offset| (self.text.len() + offset) as u32);
        self.spans.push(Span { start, end, has_key });
    }

    pub(super) fn add_text(&mut self, text: &[u8]) {
        self.text.extend_from_slice(text);
        assert!(u32::try_from(self.text.len()).is_ok(), "a batch holds a few reads at most");
    }

    /// Moves the records of `later` to the end of this batch.
    pub fn append(&mut self, later: &mut Self) {
        later.spans.iter().for_each(|span| self.push_span(span.start as usize..span.end as usize, span.has_key));
        self.add_text(&later.text);
        self.former_keys.extend(later.former_keys.iter().map(|&(index, key)| (self.keys.len() + index, key)));
        self.keys.append(&mut later.keys);
        self.contents.append(&mut later.contents);
        self.layout = self.layout.take().or(later.layout.take());
        self.notes.merge(&later.notes);
        later.clear();
    }

    pub fn clear(&mut self) {
        (self.layout, self.notes) = Default::default();
        self.keys.clear();
        self.contents.clear();
        self.former_keys.clear();
        self.text.clear();
        self.spans.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// The records, and maybe headers and blank lines between them.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Where each record lies in [`Self::text`], with its line end, and whether it has a key.
    pub fn records(&self) -> impl Iterator<Item = (Range<usize>, bool)> {
        self.spans.iter().map(|span| (span.start as usize..span.end as usize, span.has_key))
    }
}
