//! Picks ids out of JSON without building it.

use std::borrow::Cow;
use std::ops::Range;
use std::{fmt, slice};

use serde_core::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::numbers::{is_rounded, whole_part};
use super::trimmed;

/// Parts the steps of a JSON Pointer. No name has it, since it is not UTF-8.
const POINTER_SEPARATOR: u8 = 0xff;

/// A place in a document: `user.id`, where a name may itself hold dots, or the JSON Pointer `/user/id`.
#[derive(Clone)]
pub struct Field {
    pub name: String,
    path: Vec<u8>,
    separator: u8,
}

impl Field {
    pub fn new(name: &str) -> Self {
        let (path, separator) = match name.strip_prefix('/') {
            Some(pointer) => {
                let steps = pointer.split('/').map(|step| step.replace("~1", "/").replace("~0", "~").into_bytes());
                (steps.collect::<Vec<_>>().join(&POINTER_SEPARATOR), POINTER_SEPARATOR)
            }
            None => (name.into(), b'.'),
        };
        Self { name: name.to_owned(), path, separator }
    }

    /// How far into the path the name leads from `start`, if it is the next step there.
    #[inline]
    fn follow(&self, start: usize, name: &[u8]) -> Option<usize> {
        let (step, rest) = self.path[start..].split_at_checked(name.len())?;
        // Names are short and most differ at once, so a call to `memcmp` would cost more.
        let is_step = rest.first().is_none_or(|&next| next == self.separator) && step.iter().eq(name);
        is_step.then_some(start + name.len())
    }
}

/// What a document has at a field.
#[derive(Clone, Default)]
pub enum Found {
    #[default]
    Nothing,
    /// Where the value's JSON lies in the document.
    Once(Range<usize>),
    Twice,
}

impl Found {
    #[inline]
    pub fn id<'a>(&self, document: &'a [u8]) -> Result<Cow<'a, [u8]>, NoId> {
        match self {
            Self::Nothing => Err(NoId::Missing),
            Self::Once(value) => id_in(&document[value.clone()]),
            Self::Twice => Err(NoId::Twice),
        }
    }
}

/// Why a field proves nothing about which message this is. It displays as the end of a sentence.
#[derive(Clone, Copy, PartialEq)]
pub enum NoId {
    Missing,
    Twice,
    Null,
    Nested,
    Rounded,
    FractionOrBoolean,
}

/// Looks up each of the fields in one pass. Fails if the document is not JSON.
#[inline]
pub fn pick(document: &[u8], fields: &[Field], found: &mut [Found]) -> serde_json::Result<()> {
    found.fill(Found::Nothing);
    Picker { document, fields, found, followed: 0 }.run(document)
}

/// The id in a JSON value: a string's text, or every digit of a whole number.
#[inline]
pub fn id_in(value: &[u8]) -> Result<Cow<'_, [u8]>, NoId> {
    match value {
        [b'"', text @ .., b'"'] if memchr::memchr(b'\\', text).is_none() => Ok(trimmed(text).into()),
        [b'"', ..] => {
            let Text(text) = serde_json::from_slice(value).map_err(|_| NoId::Missing)?;
            Ok(trimmed(&text).to_vec().into())
        }
        [b'{' | b'[', ..] => Err(NoId::Nested),
        b"null" => Err(NoId::Null),
        _ if is_rounded(value) => Err(NoId::Rounded),
        _ => match whole_part(value).unwrap_or(value) {
            whole if whole.iter().skip(1).all(u8::is_ascii_digit) => Ok(whole.into()),
            _ => Err(NoId::FractionOrBoolean),
        },
    }
}

struct Picker<'a> {
    document: &'a [u8],
    fields: &'a [Field],
    found: &'a mut [Found],
    /// How much of each field's path leads to the value that is being read.
    followed: usize,
}

impl Picker<'_> {
    fn run(self, value: &[u8]) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_slice(value);
        match value.trim_ascii_start() {
            [b'{', ..] => parser.deserialize_map(self)?,
            [b'[', ..] => parser.deserialize_seq(self)?,
            _ => _ = IgnoredAny::deserialize(&mut parser)?,
        }
        parser.end()
    }

    /// Notes a member for the fields that end at it, and looks inside it for those that go on.
    #[inline]
    fn take<E: Error>(&mut self, name: &[u8], value: &RawValue) -> Result<(), E> {
        let (document, value) = (self.document, value.get().as_bytes());
        for (field, found) in self.fields.iter().zip(&mut *self.found) {
            match (field.follow(self.followed, name), &*found) {
                (None, _) => {}
                (Some(end), _) if end < field.path.len() => {
                    let (fields, found) = (slice::from_ref(field), slice::from_mut(found));
                    Picker { document, fields, found, followed: end + 1 }.run(value).map_err(E::custom)?;
                }
                (_, Found::Nothing) => {
                    let start = value.as_ptr().addr() - document.as_ptr().addr();
                    *found = Found::Once(start..start + value.len());
                }
                _ => *found = Found::Twice,
            }
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for Picker<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<(), A::Error> {
        while let Some(Text(name)) = object.next_key()? {
            match self.fields.iter().any(|field| field.follow(self.followed, &name).is_some()) {
                true => self.take(&name, object.next_value()?)?,
                false => _ = object.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
        for index in 0u64.. {
            let Some(item) = array.next_element()? else { break };
            self.take(index.to_string().as_bytes(), item)?;
        }
        Ok(())
    }
}

/// A string's bytes, borrowed unless it has escapes.
struct Text<'a>(Cow<'a, [u8]>);

impl<'de> Deserialize<'de> for Text<'de> {
    #[inline]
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

impl fmt::Display for NoId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "is missing",
            Self::Twice => "is there twice",
            Self::Null => "is null",
            Self::Nested => "is an object or an array",
            Self::Rounded => "is a number that has lost digits",
            Self::FractionOrBoolean => "is neither a string nor a whole number",
        })
    }
}
