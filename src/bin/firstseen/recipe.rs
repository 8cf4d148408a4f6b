//! The key recipe: a store's record, in words, of what its keys were made from. Keys that are made another way
//! would all look new, so a run with another recipe is refused.

use std::fmt;

use firstseen::{ErrorKind, Store};

use crate::failure::{Failure, Result};

/// The state value that holds the recipe.
pub const STATE_NAME: &str = "firstseen/key-recipe";

const WHOLE_LINE: &str = "the whole line";
const WHOLE_JSON: &str = "the whole JSON record";
const WHOLE_ROW: &str = "the whole row";
const IGNORING_CASE: &str = ", ignoring case";

/// The words are stored, so they must not change.
#[derive(Clone, PartialEq)]
pub struct Recipe(String);

impl Recipe {
    pub fn whole_line() -> Self {
        Self(WHOLE_LINE.to_owned())
    }

    pub fn whole_json() -> Self {
        Self(WHOLE_JSON.to_owned())
    }

    pub fn whole_row(header: Option<&[String]>) -> Self {
        Self(header.map_or(WHOLE_ROW.to_owned(), |names| format!("{WHOLE_ROW} under the header {}", quoted(names))))
    }

    /// A field gives the same key in JSON and in CSV, so the format is no part of this recipe.
    pub fn fields(names: &[String]) -> Self {
        Self(format!("the {} {}", if names.len() == 1 { "field" } else { "fields" }, quoted(names)))
    }

    pub fn without(self, ignored: &[String]) -> Self {
        let mut ignored = ignored.to_vec();
        ignored.sort();
        ignored.dedup();
        if ignored.is_empty() { self } else { Self(format!("{self}, without {}", quoted(&ignored))) }
    }

    pub fn ignoring_case(self, ignores_case: bool) -> Self {
        if ignores_case { Self(self.0 + IGNORING_CASE) } else { self }
    }

    pub fn from_stored(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn of_store(store: &Store) -> firstseen::Result<Option<Self>> {
        Ok(store.state().get(STATE_NAME)?.map(|it| Self::from_stored(&it.value)))
    }

    /// Like [`Self::of_store`], for the commands that must still work after a repair has left the state stale.
    pub fn if_readable(store: &Store) -> Result<Option<Self>> {
        match Self::of_store(store) {
            Err(error) if error.kind() == ErrorKind::StaleState => Ok(None),
            stored => Ok(stored?),
        }
    }

    pub fn is_whole_line(&self) -> bool {
        self.0.starts_with(WHOLE_LINE)
    }

    pub fn ignores_case(&self) -> bool {
        self.0.ends_with(IGNORING_CASE)
    }

    /// Fails if the store was built with another recipe.
    pub fn check(&self, store: &Store, advice: &str) -> Result<()> {
        match Self::of_store(store)? {
            Some(stored) if stored.comparable() != self.comparable() => Err(Failure::bad_input(format_args!(
                "{}: the store's key recipe is {stored}, and this one is {self}; {advice}",
                store.path().display(),
            ))),
            _ => Ok(()),
        }
    }

    /// The names in a CSV header match in any case and with any quoting. Those of JSON fields must match exactly.
    fn comparable(&self) -> String {
        if self.0.starts_with(WHOLE_ROW) { self.0.to_lowercase().replace("\\\"", "") } else { self.0.clone() }
    }

    pub fn save(&self, store: &Store) -> Result<()> {
        if Self::of_store(store)?.is_none_or(|stored| stored.comparable() != self.comparable()) {
            store.state().put(STATE_NAME, &self.0)?;
        }
        Ok(())
    }
}

fn quoted(names: &[String]) -> String {
    names.iter().map(|name| serde_json::Value::from(&**name).to_string()).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
