//! Plain lines, each of which is an id.

use memchr::{memchr, memchr_iter, memrchr};

use super::csv::{Cells, DELIMITERS, Quoting, has_stray_quote};
use super::notes::{Note, SAMPLE_RECORDS};
use super::{Batch, Format, Layout, Parser, Reading, json};
use crate::failure::Result;
use crate::input::Input;
use crate::keys::KeyMaker;

/// Indented JSON is looked for in this many first lines, since a comment or a code fence may be above it.
const JSON_SAMPLE_LINES: usize = 10;
/// A quote that stays open for longer than this is taken for text.
const MAX_QUOTED_BYTES: usize = 256 << 10;

pub struct Lines {
    keys: KeyMaker,
    keeps_white_space: bool,
    /// Whether the user has said that these are lines. If not, they may be parts of CSV or JSON records.
    is_declared: bool,
    /// Whether the source is JSON that is keyed as text.
    is_json: bool,
    /// A CSV reader for each delimiter.
    csv: [Cells; DELIMITERS.len()],
    lines_sampled: usize,
}

impl Lines {
    pub fn new(input: &Input, reading: &Reading, is_json: bool) -> Self {
        Self {
            keys: reading.keys.clone(),
            keeps_white_space: reading.ends_in_nul,
            is_declared: reading.format == Some(Format::Lines),
            is_json,
            csv: DELIMITERS.map(|delimiter| Cells::new(delimiter, input.newline(), Quoting::AfterSpaces)),
            lines_sampled: 0,
        }
    }

    /// Fails at a quoted CSV cell that has several lines, since dropping one of them would break its row. Returns
    /// how much of the pending text is known to have none.
    fn refuse_multi_line_cells(&mut self, input: &Input) -> Result<usize> {
        let (text, newline, mut checked) = (input.pending(), input.newline(), 0);
        while let Some(quote) = memchr(b'"', &text[checked..]).map(|offset| checked + offset) {
            let start = memrchr(newline, &text[..quote]).map_or(0, |before| before + 1);
            let line_end = quote + memchr(newline, &text[quote..]).expect("pending lines have ends") + 1;
            checked = line_end;
            if memchr_iter(b'"', &text[quote..line_end]).count().is_multiple_of(2) {
                continue;
            }
            let ahead = &text[start..text.len().min(start + MAX_QUOTED_BYTES)];
            let rows = self.csv.each_mut().map(|cells| cells.read_row(ahead).map(|bytes| &ahead[..bytes]));
            let is_multi_line =
                |row: &[u8], delimiter| start + row.len() > line_end && !has_stray_quote(row, delimiter);
            if rows.iter().zip(DELIMITERS).any(|(row, delimiter)| row.is_some_and(|row| is_multi_line(row, delimiter)))
            {
                return Err(input.refuse_at(
                    start,
                    "a quoted cell runs over several lines, as in CSV; pass --format csv to compare rows, or \
                     --format lines to compare lines",
                ));
            } else if rows.contains(&None) && ahead.len() < MAX_QUOTED_BYTES && !input.has_ended() {
                return Ok(start);
            }
            checked = rows.iter().map(|row| start + row.unwrap_or(ahead).len()).fold(checked, usize::max);
        }
        Ok(text.len())
    }

    fn check_sample(&mut self, input: &Input, end: usize, batch: &mut Batch) -> Result<()> {
        for line in input.lines().take(SAMPLE_RECORDS - self.lines_sampled).take_while(|line| line.start < end) {
            let id = input.pending()[line.start..line.end - 1].trim_ascii();
            if !self.is_declared && self.lines_sampled < JSON_SAMPLE_LINES && json::opens_indented(id) {
                return Err(input.refuse_at(
                    line.start,
                    "this starts JSON that runs over several lines, but the keys here are whole lines; pass \
                     --format json with a store of its own, or --format lines to compare lines",
                ));
            }
            batch.notes.check_id(id, || input.place(line.start));
            self.lines_sampled += 1;
        }
        if self.is_json {
            batch.notes.add(Note::JsonAsText, || {
                "the keys are whole lines, so JSON is compared as text: spacing and the order of fields count".into()
            });
        }
        Ok(())
    }
}

impl Parser for Lines {
    fn parse(&mut self, input: &Input, batch: &mut Batch) -> Result<usize> {
        let text = input.pending();
        let end = if self.is_declared || self.is_json { text.len() } else { self.refuse_multi_line_cells(input)? };
        self.check_sample(input, end, batch)?;
        for line in input.lines().take_while(|line| line.start < end) {
            let id = &text[line.start..line.end - 1];
            let id = if self.keeps_white_space { id } else { firstseen::ids::trim(id) };
            match self.keys.of_untrimmed(id) {
                Ok(key) => batch.push(line, Some(key)),
                Err(cause) => {
                    batch.notes.add_keyless(cause, || input.place(line.start));
                    batch.push(line, None);
                }
            }
        }
        batch.add_text(&text[..end]);
        Ok(end)
    }

    fn layout(&self) -> Option<Layout> {
        Some(Layout::Lines)
    }
}
