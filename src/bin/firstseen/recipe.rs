//! The store's note of what its keys were made of. Keys that are made another way would all look new.

use firstseen::{ErrorKind, Store};

use crate::failure::{Failure, Result};

/// The state value that holds the recipe, in words.
pub const NAME: &str = "firstseen/key-recipe";

fn stored(store: &Store) -> firstseen::Result<Option<Vec<u8>>> {
    Ok(store.state().get(NAME)?.map(|it| it.value))
}

/// The recipe for a report, which is still of use when a repair has left the state stale.
pub fn known(store: &Store) -> Result<Option<String>> {
    match stored(store) {
        Err(error) if error.kind() == ErrorKind::StaleState => Ok(None),
        stored => Ok(stored?.map(|it| String::from_utf8_lossy(&it).into_owned())),
    }
}

/// Fails if the store was built with another recipe.
pub fn check(store: &Store, recipe: &[u8], advice: &str) -> Result<()> {
    match stored(store)? {
        Some(stored) if stored != recipe => Err(Failure::bad_input(format_args!(
            "{}: the store's key recipe is {}, and this one is {}; {advice}",
            store.path().display(),
            String::from_utf8_lossy(&stored),
            String::from_utf8_lossy(recipe),
        ))),
        _ => Ok(()),
    }
}

pub fn record(store: &Store, recipe: &[u8]) -> Result<()> {
    if stored(store)?.as_deref() != Some(recipe) {
        store.state().put(NAME, recipe)?;
    }
    Ok(())
}
