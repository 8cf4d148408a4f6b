//! The store's note of what its keys were made of. Keys that are made another way would all look new.

use firstseen::Store;

use crate::failure::{Failure, Result};

/// The state value that holds the recipe, in words.
pub const NAME: &str = "firstseen/key-recipe";

/// The recipe of the store's keys, if a command has noted one.
pub fn stored(store: &Store) -> firstseen::Result<Option<Vec<u8>>> {
    Ok(store.state().get(NAME)?.map(|it| it.value))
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
