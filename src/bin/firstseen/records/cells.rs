//! The cells of one CSV row at a time.

use csv_core::{ReadRecordResult, ReaderBuilder, Terminator};

pub struct Cells {
    reader: csv_core::Reader,
    text: Vec<u8>,
    text_used: usize,
    ends: Vec<usize>,
    ends_used: usize,
    is_whole: bool,
}

impl Cells {
    pub fn new(delimiter: u8, newline: u8) -> Self {
        // The carriage return of a CRLF is left as white space in the last cell, so a row ends with its line.
        let reader = ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(newline)).build();
        Self { reader, text: vec![0; 1024], text_used: 0, ends: vec![0; 64], ends_used: 0, is_whole: false }
    }

    /// Reads on. Returns the bytes that it took if they end a row, and otherwise takes them all.
    pub fn read(&mut self, input: &[u8]) -> Option<usize> {
        if std::mem::take(&mut self.is_whole) {
            (self.text_used, self.ends_used) = (0, 0);
        }
        let mut taken = 0;
        // The reader takes empty input for the end of the file.
        while taken < input.len() {
            let (text, ends) = (&mut self.text[self.text_used..], &mut self.ends[self.ends_used..]);
            let (result, read, written, ended) = self.reader.read_record(&input[taken..], text, ends);
            taken += read;
            self.text_used += written;
            self.ends_used += ended;
            match result {
                ReadRecordResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => break,
                ReadRecordResult::Record => {
                    self.is_whole = true;
                    return Some(taken);
                }
            }
        }
        None
    }

    /// The cell without its quotes and the white space around it. It is empty past the row's end.
    pub fn get(&self, column: usize) -> &[u8] {
        let ends = &self.ends[..self.ends_used];
        let Some(&end) = ends.get(column) else { return &[] };
        self.text[column.checked_sub(1).map_or(0, |before| ends[before])..end].trim_ascii()
    }

    /// The cells, empty ones included.
    pub fn width(&self) -> usize {
        self.ends_used
    }

    /// The cells up to the last that is not empty.
    pub fn filled(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let last = (0..self.ends_used).rfind(|&column| !self.get(column).is_empty());
        (0..last.map_or(0, |last| last + 1)).map(|column| self.get(column))
    }
}

/// Whether a row runs over several lines, and a quoted cell in it has text behind its closing quote.
/// That quote then opens a cell of a later row, and the first was never closed.
pub fn has_swallowed_rows(row: &[u8], delimiter: u8) -> bool {
    enum At {
        Start,
        Bare,
        Quoted,
        Closed,
    }
    let step = |at, &byte| match (at, byte) {
        (At::Start | At::Closed, b'"') => Some(At::Quoted),
        (At::Quoted, b'"') => Some(At::Closed),
        (At::Quoted, _) => Some(At::Quoted),
        _ if byte == delimiter => Some(At::Start),
        (At::Closed, _) => byte.is_ascii_whitespace().then_some(At::Bare),
        _ => Some(At::Bare),
    };
    let Some((&newline, text)) = row.split_last() else { return false };
    memchr::memchr(newline, text).is_some() && text.iter().try_fold(At::Start, step).is_none()
}
