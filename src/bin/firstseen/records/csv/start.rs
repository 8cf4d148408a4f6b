//! Finds a CSV file's delimiter, and skips what is above its header.

use std::ops::Range;

use super::cells::{Cells, Quoting};
use super::header::is_same_name;
use crate::failure::Result;
use crate::input::Input;
use crate::records::Reading;

/// The last wins a tie.
pub const DELIMITERS: [u8; 4] = *b"|\t;,";

/// How many lines may be above the header, not counting blank ones.
const MAX_TITLE_LINES: usize = 30;

/// When no column is named, how many rows are searched for signs that the first is a title.
pub const TITLE_ROWS: usize = 10;

pub struct Start {
    pub delimiter: u8,
    /// The place of the header, if a title above it has been skipped.
    pub below_title: Option<String>,
}

/// Leaves the input at its header. A title is skipped only if named fields show which row the header is.
pub fn find(input: &mut Input, reading: &Reading) -> Result<Start> {
    if input.pending().is_empty() {
        input.fill()?;
    }
    // Excel reads the delimiter from such a line above the header.
    let mut declared = None;
    if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = *input.first_line() {
        declared = Some(delimiter);
        input.consume(input.first_line().len());
    }
    let delimiters = reading.delimiter.or(declared).map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
    let names = reading.fields.iter().chain(&reading.ignored).filter(|_| reading.has_header).collect();
    let search = Search { delimiters, newline: input.newline(), names };

    while !search.names.is_empty() {
        let lines: Vec<_> = input.lines().take(MAX_TITLE_LINES + 1).collect();
        match search.find_header(input.pending(), &lines) {
            Some((0, _)) => break,
            Some((index, Fit { delimiter, .. })) => {
                let has_title = match search.above(input.pending(), &lines[..=index], delimiter) {
                    Above::EmptyRows => false,
                    Above::Title => true,
                    Above::Table => break,
                };
                input.consume(lines[index].start);
                return Ok(Start { delimiter, below_title: has_title.then(|| input.place(0)) });
            }
            None if input.has_ended() || lines.len() > MAX_TITLE_LINES => break,
            None => input.fill()?,
        }
    }
    Ok(Start { delimiter: search.best_fit(input.pending()).delimiter, below_title: None })
}

struct Search<'a> {
    /// The delimiters that the file may have.
    delimiters: Vec<u8>,
    newline: u8,
    /// The columns that the header must have.
    names: Vec<&'a String>,
}

struct Fit {
    names_found: usize,
    width: usize,
    filled: usize,
    widest_below: usize,
    delimiter: u8,
}

impl Search<'_> {
    /// The first of the lines that names all the columns, by index. A title such as `Order` may name the one column
    /// too, so a wider row just below it is preferred.
    fn find_header(&self, text: &[u8], lines: &[Range<usize>]) -> Option<(usize, Fit)> {
        let fit = |index: usize| (index, self.best_fit(&text[lines[index].start..]));
        let names_all = |(_, fit): &(usize, Fit)| fit.names_found == self.names.len();
        let first = (0..lines.len()).map(fit).find(names_all)?;
        let below = (first.0 + 1..lines.len()).take(if first.1.filled == 1 { 3 } else { 0 });
        Some(below.map(fit).filter(names_all).find(|(_, fit)| fit.filled > 1).unwrap_or(first))
    }

    /// The delimiter that gives the first row the wanted columns, or else the most columns. If no column is named
    /// and the row has one cell, it may be a title, so the rows below it decide.
    fn best_fit(&self, text: &[u8]) -> Fit {
        let fit = |&delimiter: &u8| {
            let mut cells = Cells::new(delimiter, self.newline, Quoting::AfterSpaces);
            let mut taken = cells.read_row(text).unwrap_or(text.len());
            let names_found =
                self.names.iter().filter(|name| cells.filled().any(|cell| is_same_name(cell, name.as_bytes()))).count();
            let (width, filled, mut widest_below) = (cells.width(), cells.filled().len(), 0);
            for _ in (0..TITLE_ROWS).filter(|_| self.names.is_empty() && width == 1) {
                let Some(row) = cells.read_row(&text[taken..]) else { break };
                (taken, widest_below) = (taken + row, widest_below.max(cells.width()));
            }
            Fit { names_found, width, filled, widest_below, delimiter }
        };
        let fits = self.delimiters.iter().map(fit);
        fits.max_by_key(|fit| (fit.names_found, fit.width, fit.widest_below)).expect("there are delimiters")
    }

    /// What the lines above the last of `lines` hold.
    fn above(&self, text: &[u8], lines: &[Range<usize>], delimiter: u8) -> Above {
        let mut cells = Cells::new(delimiter, self.newline, Quoting::AfterSpaces);
        let filled_cells = |line: &Range<usize>| {
            cells.read_row(&text[line.start..]);
            cells.filled().filter(|cell| !cell.is_empty()).count()
        };
        let filled: Vec<_> = lines.iter().map(filled_cells).collect();
        let (header, previous) = (lines.len() - 1, lines.len() - 2);
        let has_gap = lines[previous].end < lines[header].start || filled[previous] == 0;
        match filled[..header].iter().find(|&&cells| cells > 0) {
            None => Above::EmptyRows,
            Some(&first) if first < filled[header] || has_gap => Above::Title,
            Some(_) => Above::Table,
        }
    }
}

enum Above {
    EmptyRows,
    /// It starts with a row that has fewer cells than the header, or ends with an empty one.
    Title,
    /// The row that names the columns may be a record of it, so nothing can be skipped.
    Table,
}
