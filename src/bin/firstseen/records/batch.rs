//! Records and their keys, with no allocation for each.

use std::fmt::Display;
use std::ops::Range;

use firstseen::Key;

use super::Header;
use crate::input::Input;

#[derive(Default)]
pub struct Batch {
    /// The header of a CSV file, if the batch starts one.
    pub header: Option<Header>,
    /// The keys of the records that have one.
    pub keys: Vec<Key>,
    pub remarks: Remarks,
    text: Vec<u8>,
    spans: Vec<Span>,
}

/// The first case of each thing that the user should hear of, with its place.
#[derive(Default)]
pub struct Remarks {
    pub keyless: Option<String>,
    /// An id that could be read in two ways.
    pub doubt: Option<String>,
}

impl Remarks {
    pub fn add(&mut self, later: &Self) {
        self.keyless = self.keyless.take().or_else(|| later.keyless.clone());
        self.doubt = self.doubt.take().or_else(|| later.doubt.clone());
    }
}

struct Span {
    start: u32,
    end: u32,
    has_key: bool,
}

impl Batch {
    /// Adds a record that lies in the text that will be added next.
    #[inline]
    pub(super) fn push(&mut self, record: Range<usize>, key: Key) {
        self.push_span(record, true);
        self.keys.push(key);
    }

    pub(super) fn push_keyless(&mut self, record: Range<usize>, input: &Input, cause: impl Display) {
        self.remarks.keyless.get_or_insert_with(|| format!("{}: {cause}", input.place(record.start)));
        self.push_span(record, false);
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
        self.keys.append(&mut later.keys);
        self.header = self.header.take().or(later.header.take());
        self.remarks.add(&later.remarks);
        later.clear();
    }

    pub fn clear(&mut self) {
        (self.header, self.remarks) = Default::default();
        self.keys.clear();
        self.text.clear();
        self.spans.clear();
    }

    /// The input that the batch covers, with its blank lines.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Where each record lies in [`Self::text`], with its line end, and whether it has a key.
    pub fn records(&self) -> impl Iterator<Item = (Range<usize>, bool)> {
        self.spans.iter().map(|span| (span.start as usize..span.end as usize, span.has_key))
    }
}
