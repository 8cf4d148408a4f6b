//! How ids become keys. Every command goes through here, so they all agree.

use std::ffi::OsString;

use firstseen::Key;

use crate::ids::trimmed;

/// No shorter text spells a UUID.
const MIN_UUID_BYTES: usize = 32;

/// Makes the key of one or more ids, within a scope.
#[derive(Clone)]
pub struct KeyMaker {
    scope: Option<String>,
    joined: Vec<u8>,
}

impl KeyMaker {
    pub fn new(scope: Option<String>) -> Self {
        Self { scope, joined: Vec::new() }
    }

    pub fn is_scoped(&self) -> bool {
        self.scope.is_some()
    }

    /// The key that the library makes of the id, less the white space around it.
    #[inline]
    pub fn of_id(&self, id: &[u8]) -> firstseen::Result<Key> {
        Key::new(trimmed(id)).map(|key| self.in_scope(key))
    }

    /// The key of some fields, each of which must hold an id.
    #[inline]
    pub fn of_fields(&mut self, mut ids: impl ExactSizeIterator<Item: AsRef<[u8]>>) -> firstseen::Result<Key> {
        if ids.len() == 1 {
            return self.of_id(ids.next().expect("there is one").as_ref());
        }
        self.joined.clear();
        for id in ids {
            if !self.join(id.as_ref()) {
                return self.of_id(id.as_ref());
            }
        }
        Ok(self.in_scope(Key::of_payload(&self.joined)))
    }

    /// The key of a row's cells, of which any may be unset. If none is, it is [`Self::of_fields`].
    pub fn of_cells<'a>(&mut self, cells: impl ExactSizeIterator<Item = &'a [u8]> + Clone) -> Key {
        if cells.len() == 1
            && let Some(Ok(key)) = cells.clone().next().map(|id| self.of_id(id))
        {
            return key;
        }
        self.joined.clear();
        cells.for_each(|cell| _ = self.join(cell));
        self.in_scope(Key::of_payload(&self.joined))
    }

    /// Appends the id so that its end is plain and a UUID's spelling is lost. False if it is unset.
    fn join(&mut self, id: &[u8]) -> bool {
        let id = trimmed(id);
        if id.len() < MIN_UUID_BYTES {
            self.joined.push(id.len() as u8);
            self.joined.extend_from_slice(id);
            return !id.is_empty();
        }
        let key = Key::new(id).ok();
        self.joined.push(u8::MAX);
        self.joined.extend(key.map_or([0; 16], |key| key.to_uuid().into_bytes()));
        key.is_some()
    }

    #[inline]
    fn in_scope(&self, key: Key) -> Key {
        self.scope.as_ref().map_or(key, |scope| key.scoped(scope))
    }
}

#[derive(clap::Args)]
pub struct Scope {
    /// Keep the ids apart from those of other scopes, such as other tenants
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    scope: Option<String>,
}

impl Scope {
    pub fn key_maker(&self) -> KeyMaker {
        KeyMaker::new(self.scope.clone())
    }
}

/// The keys that an operator names.
#[derive(clap::Args)]
pub struct NamedKeys {
    /// An id as it is in the message, or a key as `list` prints it
    #[arg(value_name = "KEY", required = true, allow_negative_numbers = true)]
    ids: Vec<OsString>,
    /// The next part of a key that `dedup` made of several fields, or of a whole CSV row
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    and: Vec<OsString>,
    #[command(flatten)]
    scope: Scope,
}

impl NamedKeys {
    /// Each key, with the id that it was named by.
    pub fn resolve(&self) -> firstseen::Result<Vec<(String, Key)>> {
        let mut keys = self.scope.key_maker();
        let resolve = |id: &OsString| {
            let mut parts: Vec<_> = [id].into_iter().chain(&self.and).map(|part| part.as_encoded_bytes()).collect();
            let shown = parts.iter().map(|part| String::from_utf8_lossy(part)).collect::<Vec<_>>().join(", ");
            // A row's key leaves out the empty cells at its end.
            parts.truncate(parts.iter().rposition(|part| !trimmed(part).is_empty()).map_or(1, |last| last + 1));
            Ok((shown, if let [id] = parts[..] { keys.of_id(id)? } else { keys.of_cells(parts.into_iter()) }))
        };
        self.ids.iter().map(resolve).collect()
    }
}
