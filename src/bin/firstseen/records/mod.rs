//! Cuts lines, JSON Lines and CSV into records, and finds the key of each.

mod batch;
mod cells;
mod columns;
mod csv;
mod header;
mod json_lines;

pub use batch::{Batch, Remarks};
pub use header::Header;

use crate::failure::Result;
use crate::input::{Input, Source};
use crate::keys::KeyMaker;

const MAX_RECORD_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// One id a line
    Lines,
    /// One JSON object a line
    Jsonl,
    /// A header, then rows
    Csv,
}

impl Format {
    pub fn of_name(source: &Source) -> Option<Self> {
        match source.path.as_ref()?.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "csv" | "tsv" => Some(Self::Csv),
            _ => None,
        }
    }
}

/// How to read records and make their keys.
#[derive(Clone)]
pub struct Reading {
    /// With `None`, records with fields are JSON if they look like it and CSV if not.
    pub format: Option<Format>,
    /// With none, the whole record is the key.
    pub fields: Vec<String>,
    pub delimiter: Option<u8>,
    pub keys: KeyMaker,
}

impl Reading {
    /// Whether keys are made of whole CSV rows, so that the recipe depends on the header.
    pub fn keys_on_rows(&self) -> bool {
        self.fields.is_empty() && self.format == Some(Format::Csv)
    }

    /// What keys are made of, in words. A field gives the same key in JSON and in CSV.
    /// `None` for whole rows when there is not even a header.
    pub fn recipe(&self, header: Option<&Header>) -> Option<String> {
        let quoted = |names: &[String]| {
            names.iter().map(|name| serde_json::Value::from(&**name).to_string()).collect::<Vec<_>>().join(", ")
        };
        Some(match self.fields.len() {
            0 if self.keys_on_rows() => format!("the whole row under the header {}", quoted(&header?.names)),
            0 => "the whole line".to_owned(),
            1 => format!("the field {}", quoted(&self.fields)),
            _ => format!("the fields {}", quoted(&self.fields)),
        })
    }
}

trait Parser {
    /// Adds the pending records to the batch, and returns how many of the pending bytes they take.
    fn parse(&mut self, input: &Input, batch: &mut Batch) -> Result<usize>;

    /// Whether the input is known to have the fields. Until then its records are held back.
    fn has_fields(&self) -> bool {
        true
    }

    /// Fails if the input must not end here.
    fn finish(&self, _input: &Input) -> Result<()> {
        Ok(())
    }
}

struct WholeLines(KeyMaker);

impl Parser for WholeLines {
    fn parse(&mut self, input: &Input, batch: &mut Batch) -> Result<usize> {
        let text = input.pending();
        for line in input.lines() {
            match self.0.of_id(&text[line.clone()]) {
                Ok(key) => batch.push(line, key),
                Err(cause) => batch.push_keyless(line, input, cause),
            }
        }
        Ok(text.len())
    }
}

/// The records of one source.
pub struct Records {
    input: Input,
    parser: Box<dyn Parser>,
    started: bool,
}

impl Records {
    pub fn open(source: &Source, reading: &Reading) -> Result<Self> {
        let mut input = Input::open(source, MAX_RECORD_BYTES)?;
        let looks_like_json = matches!(input.first_line().trim_ascii(), [b'{', ..] | [b'[', b'{', ..]);
        let parser: Box<dyn Parser> = match reading.format {
            Some(Format::Csv) => Box::new(csv::Csv::new(&mut input, reading)),
            Some(Format::Lines) => Box::new(WholeLines(reading.keys.clone())),
            // Lines such as `},` repeat, and dropping them would break the records.
            _ if matches!(input.first_line().trim_ascii(), b"[" | b"{" | b"[{" | b"[ {") => {
                return Err(input.refuse(
                    "this is a JSON array or object over many lines, not one object a line; \
                     convert it with `jq -c '.[]'` or `jq -c .`",
                ));
            }
            _ if reading.fields.is_empty() => Box::new(WholeLines(reading.keys.clone())),
            None if !looks_like_json => Box::new(csv::Csv::new(&mut input, reading)),
            _ => Box::new(json_lines::JsonLines::new(&input, reading)?),
        };
        Ok(Self { input, parser, started: false })
    }

    /// Fills an empty batch with what one read brings. False at the end.
    pub fn read(&mut self, batch: &mut Batch) -> Result<bool> {
        loop {
            if std::mem::replace(&mut self.started, true) && !self.input.fill()? {
                return self.parser.finish(&self.input).map(|()| false);
            }
            let bytes = self.parser.parse(&self.input, batch)?;
            batch.add_text(&self.input.pending()[..bytes]);
            self.input.consume(bytes);
            if self.parser.has_fields() {
                return Ok(true);
            }
        }
    }
}
