//! CSV and TSV: a header, then rows that are keyed by columns or as a whole.

mod cells;
mod columns;
mod header;
mod row_kind;
mod rows;
mod start;

use std::ops::Range;

pub use self::cells::{Cells, Quoting, has_stray_quote};
use self::columns::Columns;
pub use self::header::Header;
use self::row_kind::{RowClassifier, RowKind};
pub use self::rows::Quotes;
use self::rows::Rows;
pub use self::start::DELIMITERS;
use self::start::Start;
use super::notes::{Note, SAMPLE_RECORDS};
use super::{Batch, Layout, Notes, Parser, Reading};
use crate::failure::Result;
use crate::input::{Input, without_bom};
use crate::show::excerpt;

pub struct Csv {
    reading: Reading,
    start: Start,
    rows: Rows,
    /// `None` before the first row.
    columns: Option<Columns>,
    classifier: RowClassifier,
    rows_sampled: usize,
    /// Reads a row as version 0.1 did, for its former key.
    former_cells: Cells,
}

impl Csv {
    pub fn new(input: &mut Input, reading: &Reading) -> Result<Self> {
        let start = start::find(input, reading)?;
        Ok(Self {
            reading: reading.clone(),
            rows: Rows::new(start.delimiter, input.newline(), reading.quotes),
            former_cells: Cells::new(start.delimiter, input.newline(), Quoting::FirstByte),
            start,
            columns: None,
            classifier: RowClassifier::default(),
            rows_sampled: 0,
        })
    }

    /// Passes the named cells of each pending record to `visit`, and returns how many bytes it is done with.
    #[cfg(feature = "kafka")]
    pub fn visit_cells(
        &mut self,
        input: &Input,
        notes: &mut Notes,
        mut visit: impl FnMut(&mut dyn Iterator<Item = &[u8]>) -> Result<()>,
    ) -> Result<usize> {
        let mut end = 0;
        while let Some(row) = self.next_record(input, &mut end, notes)? {
            let (columns, cells) = (self.columns.as_ref().expect("a row has been read"), self.rows.cells());
            if row_kind::is_sql_frame(&input.pending()[row.clone()]) {
                continue;
            }
            columns.check_shape(&input.pending()[row.clone()], cells).map_err(|it| input.refuse_at(row.start, it))?;
            columns.ids(cells).take(1).for_each(|id| notes.check_id(id, || input.place(row.start)));
            visit(&mut columns.ids(cells)).map_err(|cause| input.refuse_at(row.start, cause.message))?;
        }
        Ok(end)
    }

    /// Reads on from offset `at` in the pending text to the next row that is neither empty nor a header.
    #[inline]
    fn next_record(&mut self, input: &Input, at: &mut usize, notes: &mut Notes) -> Result<Option<Range<usize>>> {
        while let Some(row) = self.rows.next(input, at, self.columns.as_ref().map(|it| it.width))? {
            let row = row.end - without_bom(&input.pending()[row.clone()]).len()..row.end;
            if self.rows.cells().filled().len() > 0 && self.is_record(input, row.clone(), notes)? {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    fn is_record(&mut self, input: &Input, row: Range<usize>, notes: &mut Notes) -> Result<bool> {
        let (line, cells) = (&input.pending()[row.clone()], self.rows.cells());
        let Some(columns) = &self.columns else {
            let columns = Columns::of_first_row(line, cells, &self.reading, self.start.delimiter);
            self.columns = Some(columns.map_err(|cause| input.refuse_at(row.start, cause))?);
            if let Some(place) = &self.start.below_title {
                notes.add(Note::TitleRows, || format!("{place} is the header; the rows above it are left out"));
            }
            return if self.reading.has_header { Ok(false) } else { self.is_record(input, row, notes) };
        };
        let first_row = || excerpt(columns.header.as_ref().map_or(b"", Header::text));
        let cause = match self.classifier.classify(line, cells, columns) {
            RowKind::Record => None,
            RowKind::SameHeader => return Ok(false),
            RowKind::OtherHeader => Some(format!(
                "`{}` looks like a header, and the first is `{}`; run tables with different columns apart, or if \
                 this is a record, pass --no-header",
                excerpt(line.trim_ascii()),
                first_row()
            )),
            RowKind::UnderTitle => Some(format!(
                "the row has more cells than the first, `{}`, which is taken for the header; name a column with \
                 --field, remove the rows above the header, or pass --no-header",
                first_row()
            )),
        };
        cause.map_or(Ok(true), |cause| Err(input.refuse_at(row.start, cause)))
    }

    fn add_record(&mut self, input: &Input, row: Range<usize>, batch: &mut Batch) {
        let (line, cells) = (&input.pending()[row.clone()], self.rows.cells());
        let columns = self.columns.as_ref().expect("a row has been read");
        let (keys, place) = (&mut self.reading.keys, || input.place(row.start));
        let key = columns.key_of(line, cells, keys).map_err(|cause| batch.notes.add_keyless(cause, place)).ok();
        if key.is_some() {
            columns.ids(cells).for_each(|id| batch.notes.check_id(id, place));
            if columns.keyed.is_empty() && self.rows_sampled < SAMPLE_RECORDS {
                columns.kept(cells).for_each(|cell| batch.notes.check_id(cell, place));
                self.rows_sampled += 1;
            }
            if self.reading.compares_content {
                batch.contents.push(columns.fingerprint(cells, keys));
            }
            // Where the former reading shifted the cells, a key of some of them proves nothing.
            if cells.has_spaces_before_quote()
                && self.former_cells.read_row(line) == Some(line.len())
                && (columns.keyed.is_empty() || self.former_cells.width() == cells.width())
                && let Ok(former) = columns.key_of(line, &self.former_cells, keys)
                && key != Some(former)
            {
                batch.push_former_key(former);
            }
        }
        batch.push(row.clone(), key);
    }
}

impl Parser for Csv {
    fn parse(&mut self, input: &Input, batch: &mut Batch) -> Result<usize> {
        let (text, mut end) = (input.pending(), 0);
        while let Some(row) = self.next_record(input, &mut end, &mut batch.notes)? {
            self.add_record(input, row, batch);
        }
        if self.columns.is_some() {
            batch.add_text(&text[..end]);
        }
        Ok(end)
    }

    fn layout(&self) -> Option<Layout> {
        Some(Layout::Csv(self.columns.as_ref()?.header.clone()))
    }

    fn finish(&self, input: &Input) -> Result<()> {
        match input.pending() {
            [] => Ok(()),
            _ => {
                Err(input
                    .refuse_at(0, "a quote in this row is never closed; if quotes are text here, pass --quotes text"))
            }
        }
    }
}
