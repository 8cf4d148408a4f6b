//! The key of one JSON record.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use firstseen::ids::{self, Found, JsonField, NoId};
use firstseen::{Fingerprint, Key};

use crate::keys::{KeyMaker, json_id};
use crate::records::{Batch, Reading};
use crate::show;

pub struct Keyer {
    /// The fields of the key, and then the ignored ones.
    fields: Vec<JsonField>,
    /// How many of `fields` make the key. With none, the whole record does.
    key_parts: usize,
    /// What the last scanned record has at each of `fields`.
    found: Vec<Found>,
    /// The indexes of the fields that no record has had yet.
    unseen: Vec<usize>,
    keys: KeyMaker,
    compares_content: bool,
}

enum Keyless<'a> {
    NotJson(serde_json::Error),
    Field(&'a str, NoId),
    Unset(firstseen::Error),
}

impl Keyer {
    pub fn new(reading: &Reading) -> Self {
        let fields: Vec<_> = reading.fields.iter().chain(&reading.ignored).map(|name| JsonField::new(name)).collect();
        Self {
            key_parts: reading.fields.len(),
            found: vec![Found::Nothing; fields.len()],
            unseen: (0..fields.len()).collect(),
            fields,
            keys: reading.keys.clone(),
            compares_content: reading.compares_content,
        }
    }

    pub fn has_seen_all_fields(&self) -> bool {
        self.unseen.is_empty()
    }

    pub fn unseen_fields(&self) -> impl Iterator<Item = &str> {
        self.unseen.iter().map(|&index| self.fields[index].name())
    }

    /// Looks the fields up, for [`Self::key_of`]. Fails unless the record is one JSON value.
    #[inline]
    pub fn scan(&mut self, record: &[u8]) -> serde_json::Result<()> {
        JsonField::find_all(&self.fields, record, &mut self.found)?;
        self.unseen.retain(|&index| self.found[index] == Found::Nothing);
        Ok(())
    }

    /// The key of the record that was scanned last. All else that the batch keeps for the record is added to it.
    #[inline]
    pub fn key_of(
        &mut self,
        record: &[u8],
        scanned: serde_json::Result<()>,
        batch: &mut Batch,
        place: impl Fn() -> String,
    ) -> Option<Key> {
        let key = match scanned {
            _ if self.key_parts == 0 => self.key_of_whole(record).map_err(Keyless::Unset),
            Ok(()) => self.key_of_fields(record, batch, &place),
            Err(cause) => Err(Keyless::NotJson(cause)),
        };
        let key = key.map_err(|cause| batch.notes.add_keyless(cause, place)).ok()?;
        if self.compares_content {
            batch.contents.push(Fingerprint::of(self.canonical(record).as_deref().unwrap_or(record)));
        }
        Some(key)
    }

    /// A line that is not JSON can only repeat as the same text.
    fn key_of_whole(&self, record: &[u8]) -> firstseen::Result<Key> {
        match self.canonical(record) {
            Ok(canonical) => self.keys.of_id(&json_id(&canonical)),
            Err(_) => self.keys.of_id(record),
        }
    }

    /// The canonical form of the record without its ignored fields.
    fn canonical(&self, record: &[u8]) -> firstseen::Result<Vec<u8>> {
        let mut record = Cow::Borrowed(record);
        for field in &self.fields[self.key_parts..] {
            if let Ok(Found::Once(value)) = field.find(&record) {
                record = without_member(&record, value).into();
            }
        }
        self.keys.canonical_json(&record)
    }

    #[inline]
    fn key_of_fields(
        &mut self,
        record: &[u8],
        batch: &mut Batch,
        place: &impl Fn() -> String,
    ) -> Result<Key, Keyless<'_>> {
        let mut part = |index: usize| {
            let id = self.part(index, record).map_err(|cause| (index, cause))?;
            if self.value(index, record).starts_with(b"\"") {
                batch.notes.check_id(&id, place);
            }
            Ok(id)
        };
        let key = if self.key_parts == 1 {
            part(0).map(|id| self.keys.of_id(&id))
        } else {
            (0..self.key_parts).map(part).collect::<Result<_, _>>().map(|parts| self.key_of_parts(parts, record, batch))
        };
        key.map_err(|(index, cause)| Keyless::Field(self.fields[index].name(), cause))?.map_err(Keyless::Unset)
    }

    fn key_of_parts<'a>(
        &mut self,
        mut parts: Vec<Cow<'a, [u8]>>,
        record: &'a [u8],
        batch: &mut Batch,
    ) -> firstseen::Result<Key> {
        let key = self.keys.of_fields(parts.iter())?;
        // Version 0.1 took a part such as `42.00` or `1e3` as it was written. It knew only `42.0` for 42.
        let mut has_former_key = false;
        for (index, part) in parts.iter_mut().enumerate() {
            let value = self.value(index, record);
            if !value.ends_with(b".0") && ids::whole_number(value).is_some() {
                (*part, has_former_key) = (value.into(), true);
            }
        }
        if has_former_key {
            batch.push_former_key(self.keys.of_fields(parts.iter())?);
        }
        Ok(key)
    }

    /// The id that a field gives to the key.
    #[inline]
    fn part<'a>(&self, index: usize, record: &'a [u8]) -> Result<Cow<'a, [u8]>, NoId> {
        let value = self.value(index, record);
        match self.found[index].id(record) {
            Ok(id) => self.keys.check(&id).map(|()| id),
            // A value that is no id by itself, such as a time with a fraction, can still be one part of a key.
            Err(NoId::FractionOrBoolean) if self.key_parts > 1 => Ok(value.into()),
            Err(NoId::Null | NoId::Missing | NoId::Rounded) if self.keys.allows(value) => Ok(value.into()),
            Err(NoId::Nested) if value[1..value.len() - 1].trim_ascii().is_empty() && !self.keys.allows(value) => {
                Err(NoId::Placeholder)
            }
            Err(NoId::Nested) => Ok(json_id(&self.keys.canonical_json(value).or(Err(NoId::Nested))?).to_vec().into()),
            Err(cause) => Err(cause),
        }
    }

    /// The field's JSON. It is empty if the record does not have the field once.
    #[inline]
    fn value<'a>(&self, index: usize, record: &'a [u8]) -> &'a [u8] {
        if let Found::Once(value) = &self.found[index] { &record[value.clone()] } else { &[] }
    }
}

/// The document without the object member that has this value. An array's item becomes `null`, so that the others
/// keep their places.
fn without_member(document: &[u8], value: Range<usize>) -> Vec<u8> {
    let (before, after) = (document[..value.start].trim_ascii_end(), document[value.end..].trim_ascii_start());
    let Some(through_name) = before.strip_suffix(b":").map(<[u8]>::trim_ascii_end) else {
        return [before, b"null", after].concat();
    };
    // Any quote inside the name has a backslash before it.
    let inside_name = &through_name[..through_name.len() - 1];
    let opening =
        inside_name.windows(2).rposition(|pair| pair[1] == b'"' && pair[0] != b'\\').expect("a name is quoted");
    let before = before[..=opening].trim_ascii_end();
    match before.strip_suffix(b",") {
        Some(before) => [before, after].concat(),
        None => [before, after.strip_prefix(b",").unwrap_or(after)].concat(),
    }
}

impl fmt::Display for Keyless<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotJson(cause) => write!(f, "not a JSON object: {}", show::json_error(cause)),
            Self::Field(name, cause) => write!(f, "the field \"{name}\" {cause}"),
            Self::Unset(cause) => cause.fmt(f),
        }
    }
}
