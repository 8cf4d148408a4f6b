//! Cuts lines, JSON and CSV into records, and finds the key of each.

mod batch;
mod csv;
mod json;
mod lines;
mod notes;
mod reading;
#[cfg(feature = "kafka")]
mod table;

use indicatif::ProgressBar;

pub use self::batch::Batch;
pub use self::csv::Header;
pub use self::json::{Arrays, Splitter};
pub use self::notes::Notes;
pub use self::reading::{Format, InputOptions, KeyOptions, Reading};
#[cfg(feature = "kafka")]
pub use self::table::{Field, Table};
use crate::failure::Result;
use crate::input::{Framing, Input, Source};

const MAX_RECORD_BYTES: usize = 64 << 20;

/// What a source has turned out to hold.
#[derive(Clone)]
pub enum Layout {
    Lines,
    Json,
    /// There is no header under `--no-header`.
    Csv(Option<Header>),
}

impl Layout {
    pub fn header(&self) -> Option<&Header> {
        if let Self::Csv(header) = self { header.as_ref() } else { None }
    }
}

trait Parser {
    /// Adds the pending records to the batch, and returns how many of the pending bytes it is done with.
    fn parse(&mut self, input: &Input, batch: &mut Batch) -> Result<usize>;

    /// `None` until the input is known to have the named fields. Its records are held back until then.
    fn layout(&self) -> Option<Layout>;

    /// Fails if the input must not end here.
    fn finish(&self, _input: &Input) -> Result<()> {
        Ok(())
    }
}

fn open_input(source: &Source, reading: &Reading, progress: &ProgressBar) -> Result<(Input, Format)> {
    let framing = Framing { max_record_bytes: MAX_RECORD_BYTES, ends_in_nul: reading.ends_in_nul };
    let input = Input::open(source, framing, progress)?;
    let format = reading.format.unwrap_or_else(|| match input.first_line().trim_ascii() {
        line if json::starts_records(line) => Format::Jsonl,
        [b'{', ..] if reading.names_fields() => Format::Jsonl,
        _ if reading.names_fields() => Format::Csv,
        _ => Format::Lines,
    });
    Ok((input, format))
}

/// The records of one source.
pub struct Records {
    input: Input,
    parser: Box<dyn Parser>,
    /// Whether the pending text has been parsed as far as it can be.
    needs_input: bool,
    has_given_layout: bool,
}

impl Records {
    pub fn open(source: &Source, reading: &Reading, progress: &ProgressBar) -> Result<Self> {
        let (mut input, format) = open_input(source, reading, progress)?;
        let parser: Box<dyn Parser> = match format {
            Format::Csv => Box::new(csv::Csv::new(&mut input, reading)?),
            Format::Json | Format::Jsonl if !reading.json_is_text => Box::new(json::Json::new(&mut input, reading)),
            _ => Box::new(lines::Lines::new(&input, reading, format != Format::Lines)),
        };
        Ok(Self { input, parser, needs_input: false, has_given_layout: false })
    }

    /// Fills an empty batch with the records of the next read that has any. False at the end.
    pub fn read(&mut self, batch: &mut Batch) -> Result<bool> {
        loop {
            if std::mem::replace(&mut self.needs_input, true) {
                if self.input.has_ended() {
                    return self.parser.finish(&self.input).map(|()| false);
                }
                self.input.fill()?;
            }
            let bytes = self.parser.parse(&self.input, batch)?;
            self.input.consume(bytes);
            if batch.is_empty() {
                continue;
            }
            if !self.has_given_layout {
                batch.layout = self.parser.layout();
                self.has_given_layout = batch.layout.is_some();
            }
            if self.has_given_layout {
                return Ok(true);
            }
        }
    }
}
