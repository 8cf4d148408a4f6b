//! Picks fields out of a JSON object without building it.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::numbers::whole_part;

/// What a record has at a path.
#[derive(Clone, Default, PartialEq)]
pub enum Found {
    #[default]
    Nothing,
    /// Where the value's JSON lies in the record.
    Once(Range<usize>),
    Twice,
}

/// Looks up each of the dotted `paths`. A name may itself hold dots.
pub fn pick(record: &[u8], paths: &[String], found: &mut [Found]) -> serde_json::Result<()> {
    found.fill(Found::Nothing);
    Picker { record, paths, found, prefix: b"" }.run(record)
}

/// The id in a JSON value: a string's text, or a number or boolean as it is written, but for a `.0`.
pub fn id_in(value: &[u8]) -> Option<Cow<'_, [u8]>> {
    match value {
        [b'"', text @ .., b'"'] if memchr::memchr(b'\\', text).is_none() => Some(text.into()),
        [b'"', ..] => serde_json::from_slice(value).ok().map(|Text(text)| text),
        [b'{' | b'[' | b'n', ..] => None,
        _ => Some(whole_part(value).unwrap_or(value).into()),
    }
}

/// The parser's complaint, less its line number, which is always 1.
pub fn complaint(error: &serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column ", " at column ")
}

struct Picker<'a> {
    record: &'a [u8],
    paths: &'a [String],
    found: &'a mut [Found],
    /// The path of the object that is being read, with a dot at its end.
    prefix: &'a [u8],
}

impl Picker<'_> {
    fn run(self, object: &[u8]) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_slice(object);
        parser.deserialize_map(self)?;
        parser.end()
    }
}

impl<'de> Visitor<'de> for Picker<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let Self { record, paths, found, prefix } = self;
        while let Some(Text(name)) = object.next_key()? {
            let (mut value, mut inner_prefix) = (None::<&RawValue>, None);
            for (path, found) in paths.iter().map(String::as_bytes).zip(&mut *found) {
                let rest = after(prefix, path).and_then(|rest| after(&name, rest));
                let Some(rest @ ([] | [b'.', ..])) = rest else { continue };
                let json = value.map_or_else(|| object.next_value(), Ok)?;
                value = Some(json);
                let start = json.get().as_ptr().addr() - record.as_ptr().addr();
                match (rest.len(), &*found) {
                    (0, Found::Nothing) => *found = Found::Once(start..start + json.get().len()),
                    (0, _) => *found = Found::Twice,
                    (rest, _) => inner_prefix = Some(&path[..=path.len() - rest]),
                }
            }
            match (value.map(|json| json.get().as_bytes()), inner_prefix) {
                (None, _) => _ = object.next_value::<IgnoredAny>()?,
                (Some(inner @ [b'{', ..]), Some(prefix)) => {
                    Picker { record, paths, found, prefix }.run(inner).map_err(serde::de::Error::custom)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// `strip_prefix`, without its call to `memcmp`. On an empty slice's dangling pointer, glibc's AVX-512
/// version stalls for longer than parsing a whole record takes.
#[inline]
fn after<'a>(start: &[u8], text: &'a [u8]) -> Option<&'a [u8]> {
    text.get(start.len()..).filter(|_| start.iter().zip(text).all(|(a, b)| a == b))
}

/// A string's bytes, borrowed unless it has escapes.
struct Text<'a>(Cow<'a, [u8]>);

impl<'de> Deserialize<'de> for Text<'de> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_bytes(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Text<'de>, E> {
        Ok(Text(bytes.into()))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text<'de>, E> {
        Ok(Text(bytes.to_vec().into()))
    }
}
