//! The keys that an operator names to `get`, `forget` and `retry`.

use std::ffi::OsString;

use firstseen::{Key, Store, ids};

use super::{KeyMaker, Scope, json_id};
use crate::failure::Result;
use crate::recipe::Recipe;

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
    /// Each key, with the text that it was named by.
    pub fn resolve(&self, store: &Store) -> Result<Vec<(String, Key)>> {
        let ignores_case = Recipe::if_readable(store)?.is_some_and(|recipe| recipe.ignores_case());
        let mut keys = self.scope.key_maker().ignoring_case(ignores_case);
        let resolve = |id: &OsString| {
            let parts: Vec<_> = [id].into_iter().chain(&self.and).map(|part| part.as_encoded_bytes()).collect();
            let shown = parts.iter().map(|part| String::from_utf8_lossy(part)).collect::<Vec<_>>().join(", ");
            Ok((shown, key_of(&parts, &mut keys, store)?))
        };
        self.ids.iter().map(resolve).collect()
    }
}

/// The same text gives different keys as a row, as fields and as JSON. Returns the one that the store has, if any.
fn key_of(parts: &[&[u8]], keys: &mut KeyMaker, store: &Store) -> Result<Key> {
    // A row's key leaves out the empty cells at its end.
    let filled = parts.iter().rposition(|part| !ids::trim(part).is_empty()).map_or(1, |last| last + 1);
    let as_row = match &parts[..filled] {
        [id] => keys.of_id(id)?,
        cells => keys.of_cells(cells.iter().copied()),
    };
    let as_fields = keys.of_cells(parts.iter().copied());
    let json_ids: Vec<_> = parts
        .iter()
        .map(|part| {
            keys.canonical_json(part)
                .ok()
                .map(|canonical| json_id(&canonical))
                .filter(|_| matches!(part.trim_ascii_start(), [b'{' | b'[', ..]))
        })
        .collect();
    let as_json = keys.of_cells(parts.iter().zip(&json_ids).map(|(&part, id)| id.as_ref().map_or(part, |id| id)));

    // With one candidate there is no need to read the store, which may be damaged.
    if as_fields != as_row || as_json != as_row {
        for key in [as_row, as_fields, as_json] {
            if store.inspect(key)?.status.is_some() {
                return Ok(key);
            }
        }
    }
    Ok(as_row)
}
