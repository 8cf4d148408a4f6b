//! The cells of one CSV row at a time.

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};
use memchr::{memchr, memchr2};

use crate::input::without_bom;

/// Later cells must be empty. The limit bounds the memory that a row of bare delimiters takes.
pub const MAX_CELLS: usize = 1_000_000;

/// Where a quote opens a quoted cell.
#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    /// At the start of a cell, or after spaces there, as in `1, "Doe, J"`.
    AfterSpaces,
    /// Only as the first byte of a cell, which is how version 0.1 read it.
    FirstByte,
    Never,
}

pub struct Cells {
    reader: csv_core::Reader,
    delimiter: u8,
    newline: u8,
    quoting: Quoting,
    /// The cells without their quotes, one after another.
    text: Vec<u8>,
    text_used: usize,
    /// Where each of the first [`MAX_CELLS`] cells ends in `text`.
    ends: Vec<u32>,
    row: Row,
}

#[derive(Default)]
struct Row {
    width: usize,
    is_inside_cell: bool,
    is_complete: bool,
    has_spaces_before_quote: bool,
    has_too_many_cells: bool,
}

impl Cells {
    pub fn new(delimiter: u8, newline: u8, quoting: Quoting) -> Self {
        // The carriage return of a CRLF is left as white space in the last cell, so a row ends with its line.
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .terminator(Terminator::Any(newline))
            .quoting(quoting != Quoting::Never)
            .build();
        let (text, ends) = (vec![0; 1024], Vec::new());
        Self { reader, delimiter, newline, quoting, text, text_used: 0, ends, row: Row::default() }
    }

    /// Reads the row at the start of `input`, and returns its length. `None` if it does not end there.
    pub fn read_row(&mut self, input: &[u8]) -> Option<usize> {
        self.reader.reset();
        self.row.is_complete = true;
        self.read_on(input)
    }

    /// Goes on with the row that the last call left unfinished, or starts the next. Returns the bytes that it took
    /// if they end the row, and otherwise takes them all.
    pub fn read_on(&mut self, input: &[u8]) -> Option<usize> {
        let mut rest = input;
        if self.row.is_complete {
            (self.row, self.text_used) = (Row::default(), 0);
            self.ends.clear();
        }
        // The reader takes empty input for the end of the file.
        while !rest.is_empty() {
            if !self.row.is_inside_cell {
                rest = self.skip_to_cell(rest);
                if rest.is_empty() {
                    break;
                }
            }
            let (result, read) = match self.copy_unquoted_cell(rest) {
                Some(copied) => copied,
                None => self.read_cell(rest),
            };
            rest = &rest[read..];
            match result {
                ReadFieldResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadFieldResult::InputEmpty | ReadFieldResult::End => break,
                ReadFieldResult::Field { record_end } => {
                    self.end_cell();
                    if record_end {
                        self.row.is_complete = true;
                        return Some(input.len() - rest.len());
                    }
                }
            }
        }
        None
    }

    /// Most cells have no quotes, and searching for their end is faster than the reader, which goes byte by byte.
    #[inline]
    fn copy_unquoted_cell(&mut self, input: &[u8]) -> Option<(ReadFieldResult, usize)> {
        if self.row.is_inside_cell || input[0] == b'"' {
            return None;
        }
        let end = memchr2(self.delimiter, self.newline, input)?;
        self.text.get_mut(self.text_used..self.text_used + end)?.copy_from_slice(&input[..end]);
        self.text_used += end;
        Some((ReadFieldResult::Field { record_end: input[end] == self.newline }, end + 1))
    }

    fn read_cell(&mut self, input: &[u8]) -> (ReadFieldResult, usize) {
        let (result, read, written) = self.reader.read_field(input, &mut self.text[self.text_used..]);
        self.text_used += written;
        self.row.is_inside_cell = true;
        (result, read)
    }

    /// Skips what would keep the reader from seeing a cell's opening quote.
    #[inline]
    fn skip_to_cell<'a>(&mut self, mut input: &'a [u8]) -> &'a [u8] {
        if self.row.width == 0 {
            input = without_bom(&input[input.iter().take_while(|&&byte| byte == self.newline).count()..]);
        }
        let spaces = input.iter().take_while(|&&byte| matches!(byte, b' ' | b'\t') && byte != self.delimiter).count();
        if spaces > 0 && self.quoting == Quoting::AfterSpaces && input.get(spaces) == Some(&b'"') {
            self.row.has_spaces_before_quote = true;
            return &input[spaces..];
        }
        input
    }

    #[inline]
    fn end_cell(&mut self) {
        self.row.is_inside_cell = false;
        self.row.width += 1;
        if self.row.width <= MAX_CELLS {
            self.ends.push(self.text_used as u32);
        } else {
            let start = self.ends[MAX_CELLS - 1] as usize;
            self.row.has_too_many_cells |= !self.text[start..self.text_used].trim_ascii().is_empty();
            self.text_used = start;
        }
    }

    /// The cell without its quotes and the white space around it. It is empty past the row's end.
    #[inline]
    pub fn get(&self, column: usize) -> &[u8] {
        let Some(&end) = self.ends.get(column) else { return &[] };
        self.text[column.checked_sub(1).map_or(0, |before| self.ends[before]) as usize..end as usize].trim_ascii()
    }

    /// The number of cells, empty ones included.
    pub fn width(&self) -> usize {
        self.row.width
    }

    /// The cells up to the last that is not empty.
    pub fn filled(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let last = (0..self.ends.len()).rfind(|&column| !self.get(column).is_empty());
        (0..last.map_or(0, |last| last + 1)).map(|column| self.get(column))
    }

    pub fn has_spaces_before_quote(&self) -> bool {
        self.row.has_spaces_before_quote
    }

    pub fn has_too_many_cells(&self) -> bool {
        self.row.has_too_many_cells
    }
}

/// Whether a row runs over several lines, and a quoted cell in it has text after its closing quote. That quote then
/// opens a cell of a later row, and the first quote was never closed.
pub fn has_stray_quote(row: &[u8], delimiter: u8) -> bool {
    #[derive(Clone, Copy)]
    enum At {
        CellStart,
        Unquoted,
        Quoted,
        ClosingQuote,
        SpaceAfterQuote,
    }
    let step = |at, &byte: &u8| match (at, byte) {
        (At::CellStart | At::ClosingQuote, b'"') => Some(At::Quoted),
        (At::Quoted, b'"') => Some(At::ClosingQuote),
        (At::Quoted, _) => Some(At::Quoted),
        _ if byte == delimiter => Some(At::CellStart),
        (At::CellStart, b' ' | b'\t') => Some(At::CellStart),
        (At::ClosingQuote | At::SpaceAfterQuote, _) => byte.is_ascii_whitespace().then_some(At::SpaceAfterQuote),
        _ => Some(At::Unquoted),
    };
    let Some((&newline, text)) = row.split_last() else { return false };
    memchr(newline, text).is_some() && text.iter().try_fold(At::CellStart, step).is_none()
}
