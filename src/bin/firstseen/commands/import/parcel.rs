//! Parses what `import` reads.

use std::time::Duration;

use firstseen::{Key, Record};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::failure::{Failure, Result};
use crate::ids::json::{self, NoId};
use crate::ids::numbers::is_rounded;
use crate::input::Input;
use crate::interchange::{FORMAT, Line};
use crate::keys::{KeyMaker, Scope};
use crate::show;

/// What one block of lines holds.
#[derive(Default)]
pub struct Parcel {
    pub ids: Vec<Key>,
    pub records: Vec<Record>,
    /// That of the exported store, unless it is forever.
    pub retention: Option<Duration>,
}

pub struct Parser {
    bare_ids: bool,
    keys: KeyMaker,
    inside_export: bool,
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
    pub fn new(bare_ids: bool, scope: &Scope) -> Self {
        Self { bare_ids, keys: scope.key_maker(), inside_export: false }
    }

    pub fn parse(&mut self, input: &Input) -> Result<Parcel> {
        let mut parcel = Parcel::default();
        for line in input.lines() {
            let added = self.add(input.pending()[line.clone()].trim_ascii(), &mut parcel);
            added.map_err(|cause| input.refuse_at(line.start, cause.message))?;
        }
        Ok(parcel)
    }

    pub fn finish(&self, input: &Input) -> Result<()> {
        if self.inside_export { Err(input.refuse(CUT_SHORT)) } else { Ok(()) }
    }

    fn add(&mut self, text: &[u8], parcel: &mut Parcel) -> Result<()> {
        let is_object = text.strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""));
        match (self.bare_ids, is_object) {
            (true, false) if is_rounded(text) => return Err(no_id(NoId::Rounded)),
            (true, false) => parcel.ids.push(self.keys.of_id(text)?),
            (true, true) => return Err(Failure::bad_input("this is JSON, not a bare id; leave out --ids")),
            (false, false) => return Err(Failure::bad_input("not one JSON object a line; for bare ids, pass --ids")),
            (false, true) if from_json::<Kind>(text)?.name.is_none() => parcel.ids.push(self.key_of(from_json(text)?)?),
            (false, true) => self.add_exported(from_json(text)?, parcel)?,
        }
        Ok(())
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
            Line::End => self.inside_export = false,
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
