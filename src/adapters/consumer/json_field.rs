//! Picks one field out of a JSON payload without building the rest.

use std::borrow::Cow;
use std::fmt;

use serde_core::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::key_from::Miss;

#[derive(Clone)]
pub(super) struct JsonField {
    name: String,
    path: Vec<String>,
}

impl JsonField {
    pub fn new(name: &str) -> Self {
        let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
        let path = match name.strip_prefix('/') {
            Some(pointer) => pointer.split('/').map(unescape).collect(),
            None => vec![name.to_owned()],
        };
        Self { name: name.to_owned(), path }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A string's contents, or a whole number's digits.
    pub fn text<'m>(&self, payload: &'m [u8]) -> Result<Cow<'m, [u8]>, Miss> {
        // .NET producers often start a payload with a byte order mark.
        let mut json = payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(payload).trim_ascii();
        for step in &self.path {
            json = child(json, step)?.get().as_bytes();
        }
        match json {
            [b'"', text @ .., b'"'] if !text.contains(&b'\\') => Ok(text.into()),
            [b'"', ..] => Ok(serde_json::from_slice::<String>(json)?.into_bytes().into()),
            [b'-' | b'0'..=b'9', ..] => whole_number(json).map(Cow::Borrowed),
            b"null" => Err(Miss::Absent),
            _ => Err(Miss::Unusable("it is neither a string nor a number".into())),
        }
    }
}

/// A number that has been through floating point may be what many different ids were rounded to.
fn whole_number(number: &[u8]) -> Result<&[u8], Miss> {
    let exact = number.strip_suffix(b".0").filter(|whole| whole.len() <= f64::DIGITS as usize).unwrap_or(number);
    match exact.iter().skip(1).all(u8::is_ascii_digit) {
        true => Ok(exact),
        false => Err(Miss::Unusable("it is a floating-point number, which may have been rounded".into())),
    }
}

fn child<'m>(json: &'m [u8], step: &str) -> Result<&'m RawValue, Miss> {
    match json.first() {
        Some(b'{') => {
            let mut parser = serde_json::Deserializer::from_slice(json);
            let member = parser.deserialize_map(Member(step))?;
            parser.end()?;
            member
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_slice(json)?;
            step.parse().ok().and_then(|at: usize| items.get(at).copied()).ok_or(Miss::Absent)
        }
        _ => {
            serde_json::from_slice::<IgnoredAny>(json)?;
            Err(Miss::Absent)
        }
    }
}

impl From<serde_json::Error> for Miss {
    fn from(error: serde_json::Error) -> Self {
        Self::Unusable(format!("the payload is not JSON: {error}"))
    }
}

/// Finds the member of an object that has this name.
struct Member<'a>(&'a str);

impl<'de> Visitor<'de> for Member<'_> {
    type Value = Result<&'de RawValue, Miss>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = Err(Miss::Absent);
        while let Some(wanted) = map.next_key_seed(NameIs(self.0))? {
            let value = map.next_value()?;
            match found {
                _ if !wanted => {}
                Err(Miss::Absent) => found = Ok(value),
                _ => found = Err(Miss::Ambiguous("it appears twice".into())),
            }
        }
        Ok(found)
    }
}

/// Compares a member's name without allocating it.
struct NameIs<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for NameIs<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, name: D) -> Result<bool, D::Error> {
        name.deserialize_str(self)
    }
}

impl Visitor<'_> for NameIs<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<bool, E> {
        Ok(name == self.0)
    }
}
