//! The options that say how to cut the input into records, and what their keys are made of.

use clap::builder::NonEmptyStringValueParser;

use super::Layout;
use super::csv::Quotes;
use crate::failure::{Failure, Result};
use crate::input::Source;
use crate::keys::{KeyMaker, Scope};
use crate::recipe::Recipe;

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputOptions {
    /// The kind of input [default: by the first file's extension, or else by the first line]
    #[arg(long)]
    format: Option<Format>,
    /// What separates CSV cells [default: a comma, semicolon, tab or bar, by the header]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// What a quote at the start of a CSV cell means [default: csv; between tabs or bars, whichever fits the row]
    #[arg(long)]
    quotes: Option<Quotes>,
    /// The first CSV row is a record. Name columns by number, from 1
    #[arg(long)]
    no_header: bool,
    /// Lines end in NUL, as from `find -print0`, and white space in them counts
    #[arg(short = 'z', long)]
    zero_terminated: bool,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Keys")]
pub struct KeyOptions {
    /// Key on this JSON field or CSV column; user.id and /user/id are nested. Repeat it for a key of several
    /// [default: the whole record]
    #[arg(id = "field", short, long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    fields: Vec<String>,
    /// Leave this field or column out when whole records are compared. It can be repeated
    #[arg(long = "ignore-field", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    ignored: Vec<String>,
    /// Compare ids in any letter case
    #[arg(short, long)]
    ignore_case: bool,
    /// Take this text for a real value although it often stands for none, such as NA, or '' for an empty part of
    /// a key. It can be repeated
    #[arg(long = "allow-value", value_name = "TEXT", requires = "field")]
    allowed_values: Vec<String>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// One id a line
    Lines,
    /// JSON records one after another, or one array of objects
    Jsonl,
    /// The same, and each item of any array at the top is a record
    Json,
    /// A header, then rows; TSV too
    #[value(alias = "tsv")]
    Csv,
}

impl Format {
    pub fn of_name(source: &Source) -> Option<Self> {
        match source.extension()?.as_str() {
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "json" => Some(Self::Json),
            "csv" | "tsv" => Some(Self::Csv),
            _ => None,
        }
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or `tab`"),
    }
}

/// How to read records and make their keys.
#[derive(Clone)]
pub struct Reading {
    /// With `None`, each source's first line decides.
    pub(super) format: Option<Format>,
    pub(super) delimiter: Option<u8>,
    pub(super) quotes: Option<Quotes>,
    pub(super) has_header: bool,
    pub ends_in_nul: bool,
    /// With none, the whole record is the key.
    pub(super) fields: Vec<String>,
    pub(super) ignored: Vec<String>,
    pub(super) keys: KeyMaker,
    /// Whether each record needs a fingerprint beside its key.
    pub(super) compares_content: bool,
    /// Whether whole JSON records are keyed as lines of text, because earlier keys were.
    pub(super) json_is_text: bool,
}

impl Reading {
    pub fn new(input: &InputOptions, key: &KeyOptions, first: &Source, compares_content: bool) -> Result<Self> {
        let is_csv = input.delimiter.is_some() || input.quotes.is_some() || input.no_header;
        let implied = is_csv.then_some(Format::Csv).or(input.zero_terminated.then_some(Format::Lines));
        let format = input.format.or(implied).or(Format::of_name(first));
        let (has_fields, has_ignored) = (!key.fields.is_empty(), !key.ignored.is_empty());
        let misuses = [
            (is_csv && format != Some(Format::Csv), "--delimiter, --quotes and --no-header are for CSV only"),
            (input.zero_terminated && format != Some(Format::Lines), "-z is for plain lines only"),
            (
                format == Some(Format::Lines) && (has_fields || has_ignored),
                "plain lines have no fields; leave out --field and --ignore-field, or use jsonl or csv",
            ),
            (
                has_fields && has_ignored && !compares_content,
                "with --field, no other field is compared; leave out --ignore-field, or add --conflicts",
            ),
        ];
        if let Some((_, cause)) = misuses.iter().find(|(applies, _)| *applies) {
            return Err(Failure::bad_input(cause));
        }
        Ok(Self {
            format,
            delimiter: input.delimiter,
            quotes: input.quotes,
            has_header: !input.no_header,
            ends_in_nul: input.zero_terminated,
            fields: key.fields.clone(),
            ignored: key.ignored.clone(),
            keys: key.scope.key_maker().ignoring_case(key.ignore_case).allowing(key.allowed_values.clone()),
            compares_content,
            json_is_text: false,
        })
    }

    /// For a [`Table`](super::Table) of these fields.
    #[cfg(feature = "kafka")]
    pub fn of_fields(input: &InputOptions, fields: Vec<String>, source: &Source) -> Result<Self> {
        Self::new(input, &KeyOptions { fields, ..KeyOptions::default() }, source, false)
    }

    /// Whether any field is named, so that the records must be JSON or CSV.
    pub(super) fn names_fields(&self) -> bool {
        !self.fields.is_empty() || !self.ignored.is_empty()
    }

    /// Keys whole JSON records as lines of text, to match a store whose keys are lines.
    pub fn treat_json_as_text(&mut self) {
        self.json_is_text = !self.names_fields();
    }

    /// Makes later sources follow the first in being lines or JSON, since a run has one recipe.
    pub fn follow(&mut self, first: &Layout) {
        match first {
            Layout::Lines => self.treat_json_as_text(),
            Layout::Json if !self.names_fields() => self.format = self.format.or(Some(Format::Jsonl)),
            Layout::Json | Layout::Csv(_) => {}
        }
    }

    /// What keys are made of. `None` if that depends on the input's layout, and none is given.
    pub fn recipe(&self, layout: Option<&Layout>) -> Option<Recipe> {
        let recipe = match layout {
            _ if !self.fields.is_empty() => Recipe::fields(&self.fields),
            _ if self.format == Some(Format::Lines) => Recipe::whole_line(),
            Some(Layout::Lines) => Recipe::whole_line(),
            Some(Layout::Json) => Recipe::whole_json().without(&self.ignored),
            Some(Layout::Csv(header)) => {
                let names = header.as_ref().map(|header| header.names_without(&self.ignored));
                Recipe::whole_row(names.as_deref()).without(&self.ignored)
            }
            None => return None,
        };
        Some(recipe.ignoring_case(self.keys.ignores_case()))
    }
}
