//! Cuts CSV into its header and its rows.

use super::cells::Cells;
use super::columns::{Columns, columns_named};
use super::{Batch, Parser, Reading};
use crate::failure::Result;
use crate::ids::without_mark;
use crate::input::Input;
use crate::keys::KeyMaker;
use crate::show;

/// The last wins a tie.
const DELIMITERS: [u8; 4] = *b"|\t;,";

/// How many rows a title block may have.
const TITLE_ROWS: usize = 10;

pub struct Csv {
    fields: Vec<String>,
    keys: KeyMaker,
    delimiter: u8,
    cells: Cells,
    /// How much of the pending text `cells` has read: the start of a row with a quoted line end.
    scanned: usize,
    columns: Option<Columns>,
    /// The records so far.
    rows: usize,
}

impl Csv {
    pub fn new(input: &mut Input, reading: &Reading) -> Self {
        // Excel reads the delimiter from such a line above the header.
        let declared =
            if let [b's', b'e', b'p', b'=', it, b'\r' | b'\n', ..] = input.first_line() { Some(*it) } else { None };
        if declared.is_some() {
            input.consume(input.first_line().len());
        }
        let delimiter = reading.delimiter.or(declared).unwrap_or_else(|| guess_delimiter(input, &reading.fields));
        let cells = Cells::new(delimiter, input.newline());
        Self {
            fields: reading.fields.clone(),
            keys: reading.keys.clone(),
            delimiter,
            cells,
            scanned: 0,
            columns: None,
            rows: 0,
        }
    }

    /// Whether this row shows that the first was a title, or the top of a two-row header. With `--field`, that lacks the column.
    fn is_under_title(&self, columns: &Columns) -> bool {
        if !self.fields.is_empty() || self.rows >= TITLE_ROWS {
            return false;
        }
        let (names, cells) = (&columns.header.names, self.cells.filled().len());
        // A merged cell above a group of columns names the first alone. Index columns in front may have no name.
        let first_named = names.iter().take_while(|name| name.is_empty()).count();
        let unnamed = (first_named..cells).filter(|&column| names.get(column).is_none_or(String::is_empty));
        let is_under_groups = || unnamed.filter(|&column| !self.cells.get(column).is_empty()).count() > 1;
        (names.len() == 1 && cells > 1) || (self.rows == 0 && (cells > columns.width || is_under_groups()))
    }
}

impl Parser for Csv {
    fn parse(&mut self, input: &Input, batch: &mut Batch) -> Result<usize> {
        let (text, mut end) = (input.pending(), 0);
        while let Some(taken) = self.cells.read(&text[self.scanned..]) {
            self.scanned += taken;
            let empty_lines = text[end..].iter().take_while(|&&byte| byte == input.newline()).count();
            let line = without_mark(&text[end + empty_lines..self.scanned]);
            end = self.scanned;
            let row = end - line.len()..end;
            match &self.columns {
                _ if self.cells.filled().len() == 0 => {}
                None => {
                    let columns = Columns::of_header(line, &self.cells, &self.fields, self.delimiter);
                    let columns = columns.map_err(|cause| input.refuse_at(row.start, cause))?;
                    batch.header = Some(self.columns.insert(columns).header.clone());
                }
                // `cat` of several files repeats the header.
                Some(columns) if line.trim_ascii_end() == columns.header.text() => {}
                Some(columns) if self.is_under_title(columns) => {
                    let cause = format_args!(
                        "the row has more cells than the first, `{}`, which is taken for the header; \
                         remove the rows above the header, or pass --format lines",
                        show::excerpt(columns.header.text())
                    );
                    return Err(input.refuse_at(row.start, cause));
                }
                Some(columns) => {
                    self.rows += 1;
                    match columns.key_of(line, &self.cells, &mut self.keys) {
                        Ok(key) => {
                            columns.note_doubt(&self.cells, batch, || input.place(row.start));
                            batch.push(row, key);
                        }
                        Err(cause) => batch.push_keyless(row, input, cause),
                    }
                }
            }
        }
        end += text[end..].iter().take_while(|&&byte| byte == input.newline()).count();
        self.scanned = text.len() - end;
        Ok(end)
    }

    fn has_fields(&self) -> bool {
        self.columns.is_some()
    }

    fn finish(&self, input: &Input) -> Result<()> {
        if input.pending().is_empty() { Ok(()) } else { Err(input.refuse_at(0, "a quote in this row is never closed")) }
    }
}

/// The delimiter that gives the header the wanted columns, or else the most columns. If whole rows are
/// keyed and the first has one cell, it may be a title, so the rows below it decide.
fn guess_delimiter(input: &Input, fields: &[String]) -> u8 {
    let fit = |delimiter: &u8| {
        let mut cells = Cells::new(*delimiter, input.newline());
        let mut taken = cells.read(input.pending()).unwrap_or(input.pending().len());
        let found = fields.iter().filter(|field| columns_named(&cells, field).next().is_some()).count();
        let (width, mut widest_below) = (cells.width(), 0);
        for _ in (0..TITLE_ROWS).filter(|_| fields.is_empty() && width == 1) {
            let Some(row) = cells.read(&input.pending()[taken..]) else { break };
            (taken, widest_below) = (taken + row, widest_below.max(cells.width()));
        }
        (found, width, widest_below)
    };
    DELIMITERS.into_iter().max_by_key(fit).expect("there are delimiters")
}
