//! How ids become keys. Every command goes through here, so they all agree. Keys are stored, so none of this may
//! change the key that an id has.

mod json;
mod named;

use std::borrow::Cow;

use firstseen::Key;
use firstseen::ids::{self, NoId};

pub use json::json_id;
pub use named::NamedKeys;

/// No shorter text spells a UUID.
const MIN_UUID_BYTES: usize = 32;

/// Makes the key of one or more ids, within a scope.
#[derive(Clone, Default)]
pub struct KeyMaker {
    scope: Option<String>,
    ignores_case: bool,
    /// The placeholders, and the empty text, that the user has declared to be real values.
    allowed_values: Vec<String>,
    /// The first of these that an id starts with is no part of it.
    prefixes: Vec<String>,
    /// The bytes that a key of several parts is the hash of.
    joined: Vec<u8>,
}

impl KeyMaker {
    pub fn in_scope(self, scope: Option<String>) -> Self {
        Self { scope, ..self }
    }

    pub fn ignoring_case(self, ignores_case: bool) -> Self {
        Self { ignores_case, ..self }
    }

    pub fn allowing(self, allowed_values: Vec<String>) -> Self {
        Self { allowed_values, ..self }
    }

    #[cfg(feature = "kafka")]
    pub fn stripping(self, prefixes: Vec<String>) -> Self {
        Self { prefixes, ..self }
    }

    #[inline(always)]
    pub fn stripped<'a>(&self, id: &'a [u8]) -> &'a [u8] {
        self.prefixes.iter().find_map(|prefix| id.strip_prefix(prefix.as_bytes())).unwrap_or(id)
    }

    pub fn is_scoped(&self) -> bool {
        self.scope.is_some()
    }

    pub fn ignores_case(&self) -> bool {
        self.ignores_case
    }

    pub fn allows(&self, id: &[u8]) -> bool {
        self.allowed_values.iter().any(|value| self.fold(value.as_bytes()) == self.fold(ids::trim(id)))
    }

    /// Fails for a field's value that many different records may have, unless the user has allowed it.
    #[inline]
    pub fn check(&self, id: &[u8]) -> Result<(), NoId> {
        ids::check(ids::trim(id)).or_else(|cause| if self.allows(id) { Ok(()) } else { Err(cause) })
    }

    /// The key that the library makes of the id, without the white space around it.
    #[inline(always)]
    pub fn of_id(&self, id: &[u8]) -> firstseen::Result<Key> {
        self.of_untrimmed(self.stripped(ids::trim(id)))
    }

    #[inline(always)]
    pub fn of_untrimmed(&self, id: &[u8]) -> firstseen::Result<Key> {
        let key = if self.ignores_case { Key::new(&*lowercase(id)) } else { Key::new(id) };
        key.map(|key| self.scoped(key))
    }

    /// The key of some fields. One that is empty or the nil UUID is an error, unless the user has allowed that value
    /// and another field has an id.
    #[inline]
    pub fn of_fields(&mut self, mut ids: impl ExactSizeIterator<Item: AsRef<[u8]>>) -> firstseen::Result<Key> {
        if ids.len() == 1 {
            return self.of_id(ids.next().expect("there is one").as_ref());
        }
        self.joined.clear();
        let mut has_id = false;
        for id in ids {
            let is_id = self.join(id.as_ref());
            if !is_id && !self.allows(id.as_ref()) {
                return self.of_id(id.as_ref());
            }
            has_id |= is_id;
        }
        if has_id { Ok(self.scoped(Key::of_payload(&self.joined))) } else { self.of_id(b"") }
    }

    /// The key of a row's cells, of which any may be empty. If none is, it is the key of [`Self::of_fields`].
    pub fn of_cells<'a>(&mut self, cells: impl Iterator<Item = &'a [u8]> + Clone) -> Key {
        let mut first_two = cells.clone();
        if let (Some(only), None) = (first_two.next(), first_two.next())
            && let Ok(key) = self.of_id(only)
        {
            return key;
        }
        self.joined.clear();
        cells.for_each(|cell| _ = self.join(cell));
        self.scoped(Key::of_payload(&self.joined))
    }

    pub fn canonical_json(&self, value: &[u8]) -> firstseen::Result<Vec<u8>> {
        json::canonical(value, self.ignores_case)
    }

    /// Appends the id after its length, or a long one as its key, so that all spellings of a UUID agree. Returns
    /// false if it is empty or the nil UUID.
    fn join(&mut self, id: &[u8]) -> bool {
        let id = self.fold(ids::trim(id));
        if id.len() < MIN_UUID_BYTES {
            self.joined.push(id.len() as u8);
            self.joined.extend_from_slice(&id);
            return !id.is_empty();
        }
        let key = Key::new(&*id).ok();
        self.joined.push(u8::MAX);
        self.joined.extend(key.map_or([0; 16], |key| key.to_uuid().into_bytes()));
        key.is_some()
    }

    #[inline]
    fn fold<'a>(&self, id: &'a [u8]) -> Cow<'a, [u8]> {
        if self.ignores_case { lowercase(id) } else { id.into() }
    }

    #[inline]
    fn scoped(&self, key: Key) -> Key {
        self.scope.as_ref().map_or(key, |scope| key.scoped(scope))
    }
}

/// Text that is not UTF-8 is left as it is: in some encodings, a byte that looks like a letter is half of another.
#[inline(never)]
fn lowercase(text: &[u8]) -> Cow<'_, [u8]> {
    str::from_utf8(text).map_or(text.into(), |text| text.to_lowercase().into_bytes().into())
}

#[derive(Default, clap::Args)]
pub struct Scope {
    /// Keep the ids apart from those of other scopes, such as other tenants
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    scope: Option<String>,
}

impl Scope {
    pub fn key_maker(&self) -> KeyMaker {
        KeyMaker::default().in_scope(self.scope.clone())
    }
}
