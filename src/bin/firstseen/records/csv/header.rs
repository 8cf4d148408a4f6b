//! The header of a CSV file, which also says how its rows are written.

use std::io::{self, BufRead};

use firstseen::ids;

use super::cells::{Cells, Quoting};

#[derive(Clone)]
pub struct Header {
    /// As it was read, with its end.
    pub line: Vec<u8>,
    pub(super) names: Vec<Vec<u8>>,
    delimiter: u8,
}

impl Header {
    pub(super) fn new(line: &[u8], cells: &Cells, delimiter: u8) -> Self {
        Self { line: line.to_vec(), names: cells.filled().map(Vec::from).collect(), delimiter }
    }

    /// The line without its end, which may differ between files that belong together.
    pub fn text(&self) -> &[u8] {
        self.line.trim_ascii_end()
    }

    /// Whether rows under the two headers can share a file.
    pub fn matches(&self, other: &Self) -> bool {
        (self.delimiter == other.delimiter || self.names.len() == 1)
            && self.has_names(other.names.iter().map(|it| &**it))
    }

    /// Whether the text starts with this header, in any case and with any quoting.
    pub fn starts(&self, text: &[u8]) -> bool {
        let (mut cells, newline) = self.reader();
        matches!(text.strip_prefix(self.text()), Some([b'\r' | b'\n', ..]))
            || (cells.read_row(&[text, &[newline]].concat()).is_some() && self.has_names(cells.filled()))
    }

    pub(super) fn has_names<'a>(&self, names: impl ExactSizeIterator<Item = &'a [u8]>) -> bool {
        names.len() == self.names.len() && names.zip(&self.names).all(|(theirs, ours)| is_same_name(theirs, ours))
    }

    /// The columns with exactly this name, or if there are none, with this name in another case.
    pub(super) fn columns_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = usize> {
        let has_exact = self.names.iter().any(|it| it == name.as_bytes());
        (0..self.names.len()).filter(move |&column| match &self.names[column] {
            it if has_exact => it == name.as_bytes(),
            it => is_same_name(it, name.as_bytes()),
        })
    }

    pub fn names_without(&self, ignored: &[String]) -> Vec<String> {
        let ignored: Vec<_> = ignored.iter().flat_map(|name| self.columns_named(name)).collect();
        let kept = self.names.iter().enumerate().filter(|(column, _)| !ignored.contains(column));
        kept.map(|(_, name)| String::from_utf8_lossy(name).into()).collect()
    }

    /// Whether a file of such rows stops inside a quoted cell.
    pub fn ends_inside_quotes(&self, mut file: impl BufRead) -> io::Result<bool> {
        let (mut cells, newline) = self.reader();
        while let block @ [_, ..] = file.fill_buf()? {
            let taken = cells.read_on(block).unwrap_or(block.len());
            file.consume(taken);
        }
        Ok(cells.read_on(&[b'.', newline]).is_none())
    }

    fn reader(&self) -> (Cells, u8) {
        let newline = *self.line.last().expect("a line has an end");
        (Cells::new(self.delimiter, newline, Quoting::AfterSpaces), newline)
    }
}

/// Column names match in any letter case, in any alphabet.
#[inline]
pub(super) fn is_same_name(a: &[u8], b: &[u8]) -> bool {
    let (a, b) = (ids::trim(a), ids::trim(b));
    if a.eq_ignore_ascii_case(b) {
        return true;
    }
    !b.is_ascii()
        && str::from_utf8(a)
            .ok()
            .zip(str::from_utf8(b).ok())
            .is_some_and(|(a, b)| a.chars().flat_map(char::to_uppercase).eq(b.chars().flat_map(char::to_uppercase)))
}
