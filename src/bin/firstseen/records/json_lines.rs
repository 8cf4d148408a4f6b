//! JSON Lines, keyed by fields.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use firstseen::Key;
use serde::de::IgnoredAny;

use super::{Batch, MAX_RECORD_BYTES, Parser, Reading};
use crate::failure::{Failure, Result};
use crate::ids::json::{self, Field, Found, NoId};
use crate::input::Input;
use crate::keys::KeyMaker;
use crate::show;

/// A field that none of this many first records has is taken for a mistake.
const TRIAL_RECORDS: u64 = 1000;

pub struct JsonLines {
    fields: Vec<Field>,
    keys: KeyMaker,
    found: Vec<Found>,
    /// The fields that no record has had yet.
    unseen: Vec<usize>,
    records_on_trial: u64,
    /// What the first record has, as a hint.
    hint: String,
}

enum Keyless<'a> {
    NotJson(serde_json::Error),
    Field(&'a str, NoId),
    Unset(firstseen::Error),
}

impl JsonLines {
    pub fn new(input: &Input, reading: &Reading) -> Result<Self> {
        if input.first_line().trim_ascii_start().starts_with(b"[") {
            return Err(input.refuse("this is a JSON array, not one object a line; convert it with `jq -c '.[]'`"));
        }
        let fields: Vec<_> = reading.fields.iter().map(|name| Field::new(name)).collect();
        let (found, unseen) = (vec![Found::Nothing; fields.len()], (0..fields.len()).collect());
        Ok(Self { fields, keys: reading.keys.clone(), found, unseen, records_on_trial: 0, hint: String::new() })
    }

    #[inline]
    fn key_of(&mut self, record: &[u8]) -> Result<Key, Keyless<'_>> {
        json::pick(record, &self.fields, &mut self.found).map_err(Keyless::NotJson)?;
        self.unseen.retain(|&index| matches!(self.found[index].id(record), Err(NoId::Missing | NoId::Nested)));
        if let ([field], [found]) = (&self.fields[..], &self.found[..]) {
            let id = found.id(record).map_err(|cause| Keyless::Field(&field.name, cause))?;
            return self.keys.of_id(&id).map_err(Keyless::Unset);
        }
        for (field, found) in self.fields.iter().zip(&self.found) {
            part_of_key(found, record).map_err(|cause| Keyless::Field(&field.name, cause))?;
        }
        let parts = self.found.iter().map(|found| part_of_key(found, record).unwrap_or_default());
        self.keys.of_fields(parts).map_err(Keyless::Unset)
    }

    fn lacks_field(&self, input: &Input) -> Failure {
        input.refuse(format_args!(
            "no field {} with an id in the first {}; {}",
            show::names(self.unseen.iter().map(|&index| &self.fields[index].name)),
            show::count(self.records_on_trial, "record"),
            self.hint
        ))
    }
}

impl Parser for JsonLines {
    fn parse(&mut self, input: &Input, batch: &mut Batch) -> Result<usize> {
        for line in input.lines() {
            let record = input.pending()[line.clone()].trim_ascii_end();
            match self.key_of(record) {
                Ok(key) => batch.push(line, key),
                Err(cause) => batch.push_keyless(line, input, cause),
            }
            if !self.has_fields() {
                self.records_on_trial += 1;
                if self.records_on_trial == 1 {
                    self.hint = hint(record);
                }
                if self.records_on_trial == TRIAL_RECORDS {
                    return Err(self.lacks_field(input));
                }
            }
        }
        match !self.has_fields() && batch.text().len() > MAX_RECORD_BYTES {
            true => Err(self.lacks_field(input)),
            false => Ok(input.pending().len()),
        }
    }

    fn has_fields(&self) -> bool {
        self.unseen.is_empty()
    }

    fn finish(&self, input: &Input) -> Result<()> {
        if self.has_fields() || self.records_on_trial == 0 { Ok(()) } else { Err(self.lacks_field(input)) }
    }
}

/// A value that is no id by itself, such as a time with a fraction, can still be one part of a key.
fn part_of_key<'a>(found: &Found, record: &'a [u8]) -> Result<Cow<'a, [u8]>, NoId> {
    match (found.id(record), found) {
        (Err(NoId::FractionOrBoolean), Found::Once(value)) => Ok(record[value.clone()].into()),
        (id, _) => id,
    }
}

fn hint(first_record: &[u8]) -> String {
    match serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(first_record) {
        Ok(fields) => format!("the first has {} (a nested field is named outer.inner)", show::names(fields.keys())),
        Err(cause) => format!("the first line is not one whole JSON object: {}", show::complaint(&cause)),
    }
}

impl fmt::Display for Keyless<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotJson(cause) => write!(f, "not a JSON object: {}", show::complaint(cause)),
            Self::Field(name, fault) => write!(f, "the field \"{name}\" {fault}"),
            Self::Unset(cause) => cause.fmt(f),
        }
    }
}
