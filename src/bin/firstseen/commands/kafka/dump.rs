//! What the rows of another system's dump mean: ids with their results, and opening state.

use std::collections::HashMap;

use firstseen::adapters::kafka::Route;
use firstseen::ids::{self, NoId};
use firstseen::{Completion, CompletionKind, Fingerprint, Record, Status, Versioned};

use crate::failure::{Failure, Result};
use crate::keys::{KeyMaker, Scope};
use crate::records::Field;
use crate::show::excerpt;

#[derive(clap::Args)]
#[command(next_help_heading = "Fields")]
pub struct Fields {
    /// The column or JSON field of --ids that has the id [default: one bare id a line]
    #[arg(long, value_name = "NAME", requires = "ids")]
    id_field: Option<String>,
    /// The one that has the record key of the id's message [default: every partition gets every id]
    #[arg(long, value_name = "NAME", requires = "id_field")]
    record_key_field: Option<String>,
    /// The one that has the result to store with the id
    #[arg(long, value_name = "NAME", requires = "id_field")]
    result_field: Option<String>,
    /// The column or JSON field of --state that has the name that the handler reads
    #[arg(long, value_name = "NAME", requires = "state")]
    name_field: Option<String>,
    /// The one that has the value
    #[arg(long, value_name = "NAME", requires = "state")]
    value_field: Option<String>,
    /// The one that has the record key of the messages that use the value [default: every partition gets every value]
    #[arg(long, value_name = "NAME", requires = "state")]
    state_key_field: Option<String>,
    /// How the handler expects a value to be stored
    #[arg(long, value_name = "FORM", default_value = "text")]
    value_as: ValueForm,
    /// Put this before each state name
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    name_prefix: String,
    /// Take this off each id, name and record key that starts with it, such as Redis's `seen:`. It can be repeated
    #[arg(long, value_name = "TEXT")]
    strip_prefix: Vec<String>,
    /// Take this text for a real id, name or record key although it often stands for none, such as NA
    #[arg(long, value_name = "TEXT")]
    allow_value: Vec<String>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ValueForm {
    /// As it is in the file
    Text,
    /// A whole number, as `i64::to_le_bytes` gives it
    I64Le,
    /// A whole number, as `i64::to_be_bytes` gives it
    I64Be,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Ids,
    State,
}

/// Turns rows into records.
pub struct Dump<'a> {
    fields: &'a Fields,
    keys: KeyMaker,
    /// The value that each state name has been given.
    values: HashMap<[u8; 16], Fingerprint>,
}

impl<'a> Dump<'a> {
    pub fn new(fields: &'a Fields) -> Self {
        let keys = fields.scope.key_maker().allowing(fields.allow_value.clone());
        Self { fields, keys: keys.stripping(fields.strip_prefix.clone()), values: HashMap::new() }
    }

    pub fn keys(&self) -> KeyMaker {
        self.keys.clone()
    }

    /// The fields that [`Self::record`] needs, in order. There are none for bare ids.
    pub fn field_names(&self, kind: Kind) -> Vec<String> {
        let it = self.fields;
        let names = match kind {
            Kind::Ids => [&it.id_field, &it.result_field, &it.record_key_field],
            Kind::State => [&it.name_field, &it.value_field, &it.state_key_field],
        };
        names.into_iter().flatten().cloned().collect()
    }

    pub fn record(&mut self, kind: Kind, row: &[Field<'_>]) -> Result<(Route, Record)> {
        let route_field = match kind {
            Kind::Ids => &self.fields.record_key_field,
            Kind::State => &self.fields.state_key_field,
        };
        let record_key = route_field.as_ref().map(|_| self.text(row[row.len() - 1], "record key")).transpose()?;
        let record = match kind {
            Kind::Ids => self.id_record(row)?,
            Kind::State => self.state_record(row)?,
        };
        Ok((record_key.map_or(Route::Everywhere, Route::RecordKey), record))
    }

    fn id_record(&self, row: &[Field<'_>]) -> Result<Record> {
        let result = if self.fields.result_field.is_some() { row[1].value()? } else { None };
        let status = result.map_or(Status::Seen, |result| Status::Completed {
            fingerprint: None,
            attempts: 1,
            completion: Completion::new(CompletionKind::Success, result),
        });
        Ok(Record::Key(self.keys.of_id(&self.checked(row[0], "id")?)?, status))
    }

    fn state_record(&mut self, row: &[Field<'_>]) -> Result<Record> {
        let name = self.fields.name_prefix.clone() + &String::from_utf8_lossy(&self.text(row[0], "name")?);
        let text = row[1].value()?.ok_or_else(|| Failure::bad_input("the value is empty or null"))?;
        let number = || {
            let number = str::from_utf8(&text).ok().and_then(|text| text.parse::<i64>().ok());
            number.ok_or_else(|| {
                Failure::bad_input(format_args!("{} is not a whole number in plain digits", excerpt(&text)))
            })
        };
        let value = match self.fields.value_as {
            ValueForm::Text => text.clone(),
            ValueForm::I64Le => number()?.to_le_bytes().into(),
            ValueForm::I64Be => number()?.to_be_bytes().into(),
        };
        let (slot, content) = (Fingerprint::of(&name), Fingerprint::of(&value));
        if *self.values.entry(slot.to_bytes()).or_insert(content) != content {
            return Err(Failure::bad_input(format_args!("{} has had another value", excerpt(name.as_bytes()))));
        }
        Ok(Record::State(name, Some(Versioned { value, version: 1.into() })))
    }

    fn text(&self, field: Field<'_>, what: &str) -> Result<Vec<u8>> {
        Ok(self.keys.stripped(&self.checked(field, what)?).to_vec())
    }

    /// A wrong id or name would go unnoticed until a message was handled wrongly, so doubtful ones are refused.
    fn checked(&self, field: Field<'_>, what: &str) -> Result<Vec<u8>> {
        let id = field.id().map_err(|cause| Failure::bad_input(format_args!("the {what} {cause}")))?;
        let fault = match self.keys.check(&id) {
            _ if ids::trim(&id).is_empty() => "is empty".to_owned(),
            _ if str::from_utf8(&id).is_err() => format!("{} is not UTF-8; pass --encoding", excerpt(&id)),
            Err(cause @ NoId::Rounded) => format!("{} {cause}", excerpt(&id)),
            Err(cause) => format!("{} {cause}; if it is real, pass --allow-value", excerpt(&id)),
            Ok(()) => return Ok(id.into_owned()),
        };
        Err(Failure::bad_input(format_args!("the {what} {fault}")))
    }
}
