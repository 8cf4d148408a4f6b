//! Parses what `import` reads.

use std::time::{Duration, SystemTime};

use firstseen::{Key, Record, Status};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::failure::{Failure, Result};
use crate::ids::json::{self, NoId};
use crate::ids::numbers::is_rounded;
use crate::input::{Input, Source};
use crate::interchange::{FORMAT, Line};
use crate::keys::{KeyMaker, Scope};
use crate::records::Format;
use crate::show;

/// What one block of lines holds.
#[derive(Default)]
pub struct Parcel {
    pub ids: Vec<Key>,
    pub records: Vec<Record>,
    /// That of the exported store, unless it is forever.
    pub retention: Option<Duration>,
}

impl Parcel {
    pub fn count(&self) -> u64 {
        (self.ids.len() + self.records.iter().filter(|record| !is_date(record)).count()) as u64
    }
}

fn is_date(record: &Record) -> bool {
    matches!(record, Record::Recorded(..))
}

pub struct Parser {
    bare_ids: bool,
    /// Whether the file is named as CSV, so that a delimiter in a line is no part of an id.
    is_table: bool,
    keys: KeyMaker,
    inside_export: bool,
    /// The last `recorded` line, which goes on applying in the next parcel.
    date: Option<Record>,
}

#[derive(Deserialize)]
struct Kind {
    #[serde(rename = "type")]
    name: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Id<'a> {
    #[serde(borrow, alias = "key")]
    id: &'a RawValue,
    scope: Option<String>,
}

impl Parser {
    pub fn new(source: &Source, bare_ids: bool, scope: &Scope) -> Self {
        Self {
            bare_ids,
            is_table: Format::of_name(source) == Some(Format::Csv),
            keys: scope.key_maker(),
            inside_export: false,
            date: None,
        }
    }

    pub fn parse(&mut self, input: &Input) -> Result<Parcel> {
        let mut parcel = Parcel { records: self.date.take().into_iter().collect(), ..Parcel::default() };
        for line in input.lines() {
            let added = self.add(input.pending()[line.clone()].trim_ascii(), &mut parcel);
            added.map_err(|cause| input.refuse_at(line.start, cause.message))?;
        }
        self.date = parcel.records.iter().rfind(|record| is_date(record)).cloned();
        Ok(parcel)
    }

    pub fn finish(&self, input: &Input) -> Result<()> {
        if self.inside_export { Err(input.refuse(CUT_SHORT)) } else { Ok(()) }
    }

    fn add(&mut self, text: &[u8], parcel: &mut Parcel) -> Result<()> {
        let after = |opening: &[u8]| text.strip_prefix(opening).map(<[u8]>::trim_ascii_start);
        let is_object = matches!(after(b"{"), Some([b'"', ..]));
        if matches!(after(b"["), Some([] | [b'{' | b'"', ..])) {
            return Err(Failure::bad_input("this is a JSON array; make lines of it with `jq -cr '.[]'`"));
        }
        match (self.bare_ids, is_object) {
            (true, false) => parcel.ids.push(self.key_of_bare(text)?),
            (true, true) => return Err(Failure::bad_input("this is JSON, not a bare id; leave out --ids")),
            (false, false) => return Err(Failure::bad_input("not one JSON object a line; for bare ids, pass --ids")),
            (false, true) => match Line::seen_key(text).filter(|_| !self.keys.is_scoped()) {
                Some(key) => parcel.records.push(Record::Key(key, Status::Seen)),
                None if from_json::<Kind>(text)?.name.is_none() => parcel.ids.push(self.key_of(from_json(text)?)?),
                None => self.add_exported(from_json(text)?, parcel)?,
            },
        }
        Ok(())
    }

    /// A wrong key would go unnoticed until its message was handled again, so doubtful lines are refused.
    fn key_of_bare(&self, id: &[u8]) -> Result<Key> {
        if is_rounded(id) {
            return Err(no_id(NoId::Rounded));
        } else if id.starts_with(b"\"") || (self.is_table && id.iter().any(|byte| b",;\t|".contains(byte))) {
            return Err(Failure::bad_input(
                "this is a CSV row or a quoted id, not a bare id; load a column with `firstseen dedup --field NAME`, \
                 or give each id as {\"id\": ...}",
            ));
        }
        Ok(self.keys.of_id(id)?)
    }

    fn key_of(&self, line: Id<'_>) -> Result<Key> {
        let id = json::id_in(line.id.get().as_bytes()).map_err(no_id)?;
        Ok(match line.scope {
            Some(scope) => KeyMaker::new(Some(scope)).of_id(&id)?,
            None => self.keys.of_id(&id)?,
        })
    }

    fn add_exported(&mut self, line: Line, parcel: &mut Parcel) -> Result<()> {
        if self.keys.is_scoped() {
            return Err(Failure::bad_input("an export's keys have their scopes already; leave out --scope"));
        }
        match line {
            Line::Store { .. } if self.inside_export => return Err(Failure::bad_input(CUT_SHORT)),
            Line::Store { format: FORMAT, retention_ms } => {
                self.inside_export = true;
                parcel.retention = retention_ms.map(Duration::from_millis);
            }
            Line::Store { format, .. } => {
                return Err(Failure::bad_input(format_args!(
                    "the export has format {format}; this release reads {FORMAT}"
                )));
            }
            Line::End => {
                self.inside_export = false;
                let now = SystemTime::now();
                parcel.records.push(Record::Recorded(now, now));
            }
            line => parcel.records.extend(line.into_record()?),
        }
        Ok(())
    }
}

const CUT_SHORT: &str = r#"the export was cut short: its last line, {"type":"end"}, is missing"#;

fn no_id(cause: NoId) -> Failure {
    Failure::bad_input(format_args!("the id {cause}"))
}

fn from_json<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|cause| Failure::bad_input(show::complaint(&cause)))
}
