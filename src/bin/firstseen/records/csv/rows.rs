//! Finds where each CSV row ends.
//!
//! Commas and semicolons always come with CSV's quoting. Tabs and bars often come with none, so that a cell such as
//! `"Heroes` opens nothing. For those, a row is read in whichever way gives it as many cells as the header has.

use std::ops::Range;

use memchr::{memchr, memchr_iter};

use super::cells::{Cells, MAX_CELLS, Quoting, has_stray_quote};
use crate::failure::Result;
use crate::input::{Input, READ_BYTES};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Quotes {
    /// It opens a quoted cell, which may hold delimiters and line ends
    Csv,
    /// It is text like any other
    Text,
}

pub struct Rows {
    delimiter: u8,
    /// `None` if it is decided row by row.
    quotes: Option<Quotes>,
    quoted: Cells,
    unquoted: Cells,
    /// How the last row was read.
    last: Quotes,
    /// How much `quoted` has read of a row that has not ended yet.
    unfinished_bytes: usize,
    /// How much of the text ahead has been found to be rows of one line each.
    single_line_bytes: usize,
}

impl Rows {
    pub fn new(delimiter: u8, newline: u8, quotes: Option<Quotes>) -> Self {
        Self {
            delimiter,
            quotes: quotes.or((!b"\t|".contains(&delimiter)).then_some(Quotes::Csv)),
            quoted: Cells::new(delimiter, newline, Quoting::AfterSpaces),
            unquoted: Cells::new(delimiter, newline, Quoting::Never),
            last: Quotes::Csv,
            unfinished_bytes: 0,
            single_line_bytes: 0,
        }
    }

    /// The cells of the last row.
    pub fn cells(&self) -> &Cells {
        if self.last == Quotes::Csv { &self.quoted } else { &self.unquoted }
    }

    /// Reads the row at offset `at` in the pending text, and moves `at` past it. `None` if it needs more text.
    /// `width` is that of the header, once that has been read.
    pub fn next(&mut self, input: &Input, at: &mut usize, width: Option<usize>) -> Result<Option<Range<usize>>> {
        let empty_lines = input.pending()[*at..].iter().take_while(|&&byte| byte == input.newline()).count();
        self.advance(at, empty_lines);
        let start = *at;
        let Some(bytes) = self.read(input, start, width)? else { return Ok(None) };
        if self.cells().has_too_many_cells() {
            let limit = firstseen::display::count(MAX_CELLS as u64, "cell");
            return Err(input.refuse_at(start, format_args!("the row is wider than the limit of {limit}")));
        }
        self.advance(at, bytes);
        Ok(Some(start..*at))
    }

    fn advance(&mut self, at: &mut usize, bytes: usize) {
        *at += bytes;
        self.single_line_bytes = self.single_line_bytes.saturating_sub(bytes);
    }

    fn read(&mut self, input: &Input, start: usize, width: Option<usize>) -> Result<Option<usize>> {
        let (mut text, mut is_all) = (&input.pending()[start..], input.has_ended());
        if text.is_empty() {
            return Ok(None);
        } else if self.single_line_bytes > 0 {
            (text, is_all) = (&text[..=memchr(input.newline(), text).expect("pending lines have ends")], true);
        }
        if self.quotes != Some(Quotes::Text) {
            let end = match self.unfinished_bytes {
                0 => self.quoted.read_row(text),
                read => self.quoted.read_on(&text[read..]).map(|more| read + more),
            };
            let row = &text[..end.unwrap_or(text.len())];
            let can_decide = self.quotes.is_none() && (end.is_some() || is_all || row.len() > READ_BYTES);
            self.last = match width.filter(|&width| can_decide && width > 1) {
                Some(width) => {
                    self.quotes_in(row, end.is_some(), width).ok_or_else(|| input.refuse_at(start, AMBIGUOUS))?
                }
                None => Quotes::Csv,
            };
            if self.last == Quotes::Csv {
                self.unfinished_bytes = if end.is_some() { 0 } else { text.len() };
                return Ok(end);
            }
            (self.unfinished_bytes, self.single_line_bytes) = (0, self.single_line_bytes.max(row.len()));
        }
        self.last = Quotes::Text;
        Ok(self.unquoted.read_row(text))
    }

    /// What the quotes mean in the text that `quoted` has just read as one row. `None` if that is ambiguous.
    fn quotes_in(&self, row: &[u8], is_closed: bool, width: usize) -> Option<Quotes> {
        let newline = *row.last().expect("a row has an end");
        let delimiters = |text: &[u8]| memchr_iter(self.delimiter, text).count();
        let is_one_line = memchr(newline, row) == Some(row.len() - 1);
        if is_closed && is_one_line && (self.quoted.width() == width || delimiters(row) < self.quoted.width()) {
            return Some(Quotes::Csv);
        }
        let is_well_quoted = is_closed && !has_stray_quote(row, self.delimiter);
        // Inside a well-quoted cell, tabs at the start of a line are indentation, as in a stack trace.
        let mut delimiters_by_line = row.split(|&byte| byte == newline).enumerate().filter_map(|(index, line)| {
            let unindented = if is_well_quoted && index > 0 { line.trim_ascii_start() } else { line };
            (!matches!(line, b"" | b"\r")).then(|| delimiters(unindented))
        });
        let may_hide_rows = |cell: &[u8]| {
            cell.contains(&newline) && cell.split(|&byte| byte == newline).any(|line| delimiters(line.trim_ascii()) > 0)
        };
        if delimiters_by_line.all(|count| count + 1 == width) {
            Some(Quotes::Text)
        } else if is_well_quoted && self.quoted.filled().any(may_hide_rows) {
            None
        } else {
            Some(Quotes::Csv)
        }
    }
}

const AMBIGUOUS: &str = "a quote here may open a cell that holds delimiters and line ends, or may be text in one of \
    several rows; pass --quotes csv or --quotes text";
