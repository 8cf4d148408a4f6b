//! Finds ids in JSON without building the document.

use std::borrow::Cow;
use std::ops::Range;
use std::{fmt, slice};

use serde_core::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::numbers::{EXACT_DIGITS, is_rounded, whole_number};
use super::{NoId, trim};

/// Separates the steps of a JSON Pointer. No name contains it, since it is not UTF-8.
const POINTER_SEPARATOR: u8 = 0xff;

/// A place in a JSON document.
#[derive(Clone, Debug)]
pub struct JsonField {
    name: String,
    path: Vec<u8>,
    separator: u8,
}

impl JsonField {
    /// Takes a path such as `user.id`, in which a name may itself hold dots, or a JSON Pointer such as `/user/id`.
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

    /// The text that it was made from.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Looks the field up.
    ///
    /// # Errors
    ///
    /// If the document is not one JSON value.
    pub fn find(&self, document: &[u8]) -> serde_json::Result<Found> {
        let mut found = Found::Nothing;
        Self::find_all(slice::from_ref(self), document, slice::from_mut(&mut found))?;
        Ok(found)
    }

    /// Looks up several fields in one pass, and puts the result for each at the same index in `found`.
    ///
    /// # Errors
    ///
    /// If the document is not one JSON value.
    #[inline]
    pub fn find_all(fields: &[Self], document: &[u8], found: &mut [Found]) -> serde_json::Result<()> {
        found.fill(Found::Nothing);
        Finder { document, fields, found, followed: 0 }.run(document)
    }

    /// If `name` is the path's step at offset `start`, the offset at which that step ends.
    #[inline]
    fn follow(&self, start: usize, name: &[u8]) -> Option<usize> {
        let (step, rest) = self.path[start..].split_at_checked(name.len())?;
        // Names are short and most differ at once, so a call to `memcmp` would cost more.
        let is_step = rest.first().is_none_or(|&next| next == self.separator) && step.iter().eq(name);
        is_step.then_some(start + name.len())
    }
}

/// What a document has at a field.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Found {
    /// The document does not have the field.
    #[default]
    Nothing,
    /// Where the value's JSON lies in the document.
    Once(Range<usize>),
    /// The document has the field more than once.
    Twice,
}

impl Found {
    /// The id in the field, given the document that was searched.
    ///
    /// # Errors
    ///
    /// [`NoId::Missing`], [`NoId::Twice`], and those of [`from_json`].
    #[inline]
    pub fn id<'a>(&self, document: &'a [u8]) -> Result<Cow<'a, [u8]>, NoId> {
        match self {
            Self::Nothing => Err(NoId::Missing),
            Self::Once(value) => from_json(&document[value.clone()]),
            Self::Twice => Err(NoId::Twice),
        }
    }
}

/// The id in one JSON value: a string's [trimmed](trim) text, or every digit of a whole number. Pass it to
/// [`check`](super::check) next.
///
/// # Errors
///
/// If the value is neither, or is a number that has lost digits.
#[inline]
pub fn from_json(value: &[u8]) -> Result<Cow<'_, [u8]>, NoId> {
    match value {
        [b'"', text @ .., b'"'] if memchr::memchr(b'\\', text).is_none() => Ok(trim(text).into()),
        [b'"', ..] => {
            let Text(text) = serde_json::from_slice(value).map_err(|_| NoId::Missing)?;
            Ok(trim(&text).to_vec().into())
        }
        [b'{' | b'[', ..] => Err(NoId::Nested),
        b"null" => Err(NoId::Null),
        [b'-' | b'0'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit) => Ok(value.into()),
        _ if is_rounded(value) => Err(NoId::Rounded),
        _ => match whole_number(value) {
            Some(whole) if whole.len() > EXACT_DIGITS => Err(NoId::Rounded),
            Some(whole) => Ok(whole.into()),
            None => Err(NoId::FractionOrBoolean),
        },
    }
}

struct Finder<'a> {
    document: &'a [u8],
    fields: &'a [JsonField],
    found: &'a mut [Found],
    /// How much of each field's path leads to the value that is being read.
    followed: usize,
}

impl Finder<'_> {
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
                    Finder { document, fields, found, followed: end + 1 }.run(value).map_err(E::custom)?;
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

impl<'de> Visitor<'de> for Finder<'_> {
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
