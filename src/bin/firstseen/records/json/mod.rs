//! JSON records, keyed by fields or as a whole.

mod keyer;
mod splitter;

use std::collections::BTreeMap;

use firstseen::display::count;
use memchr::memchr;
use serde::de::IgnoredAny;

use self::keyer::Keyer;
pub use self::splitter::{Arrays, Splitter, opens_indented, starts_records};
use super::{Batch, Format, Layout, MAX_RECORD_BYTES, Parser, Reading};
use crate::failure::{Failure, Result};
use crate::input::Input;
use crate::show;

/// A field that none of this many first records has is taken for a mistake.
const TRIAL_RECORDS: u64 = 1000;

pub struct Json {
    splitter: Splitter,
    keyer: Keyer,
    /// The records that were read while some named field had not been seen.
    trial_records: u64,
    /// What the first record has, for the message about a missing field.
    hint: String,
}

impl Json {
    pub fn new(input: &mut Input, reading: &Reading) -> Self {
        let arrays = match reading.format {
            Some(Format::Json) => Arrays::All,
            _ if reading.names_fields() => Arrays::OfObjects,
            _ => Arrays::One,
        };
        Self {
            splitter: Splitter::new(input, arrays),
            keyer: Keyer::new(reading),
            trial_records: 0,
            hint: String::new(),
        }
    }

    fn lacks_field(&self, input: &Input) -> Failure {
        let (names, records) = (show::names(self.keyer.unseen_fields()), count(self.trial_records, "record"));
        input.refuse(format_args!("no field {names} in the first {records}; {}", self.hint))
    }
}

impl Parser for Json {
    fn parse(&mut self, input: &Input, batch: &mut Batch) -> Result<usize> {
        let mut end = 0;
        while let Some((span, scanned)) = self.splitter.next(input, &mut end, |record| self.keyer.scan(record))? {
            let text = &input.pending()[span.clone()];
            let key = self.keyer.key_of(text.trim_ascii(), scanned, batch, || input.place(span.start));
            match memchr(input.newline(), text) == Some(text.len() - 1) {
                true => add_line(text, key, batch),
                false => add_line(&as_one_line(text, input.newline()), key, batch),
            }
            if !self.keyer.has_seen_all_fields() {
                self.trial_records += 1;
                if self.trial_records == 1 {
                    self.hint = hint(text);
                }
                if self.trial_records == TRIAL_RECORDS || batch.text().len() > MAX_RECORD_BYTES {
                    return Err(self.lacks_field(input));
                }
            }
        }
        Ok(end)
    }

    fn layout(&self) -> Option<Layout> {
        self.keyer.has_seen_all_fields().then_some(Layout::Json)
    }

    fn finish(&self, input: &Input) -> Result<()> {
        if !self.keyer.has_seen_all_fields() && self.trial_records > 0 {
            return Err(self.lacks_field(input));
        }
        self.splitter.finish()
    }
}

#[inline]
fn add_line(line: &[u8], key: Option<firstseen::Key>, batch: &mut Batch) {
    batch.push(0..line.len(), key);
    batch.add_text(line);
}

/// The value without its line breaks and indentation. JSON strings cannot hold a line break, so none is changed.
fn as_one_line(value: &[u8], newline: u8) -> Vec<u8> {
    let mut line = Vec::with_capacity(value.len() + 1);
    value.split(|&byte| byte == newline).for_each(|part| line.extend_from_slice(part.trim_ascii()));
    line.push(newline);
    line
}

fn hint(first_record: &[u8]) -> String {
    match serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(first_record) {
        Ok(fields) => format!(
            "the first has {} (a nested field is named outer.inner; for records in a nested array, pipe in \
             `jq -c '.outer[]'`)",
            show::names(fields.keys())
        ),
        Err(cause) => format!("the first is not a JSON object: {}", show::json_error(&cause)),
    }
}
