//! Reads ids out of text and JSON, as `firstseen dedup` and the consumers' `KeyFrom` do.
//!
//! Use it in your own code to give a message the key that they would give it.
//!
//! ```
//! use firstseen::Key;
//! use firstseen::ids::{self, JsonField, NoId};
//!
//! let (field, message) = (JsonField::new("order.id"), br#"{"order": {"id": 42.0}}"#);
//! let id = field.find(message)?.id(message)?;
//! ids::check(&id)?;
//! assert_eq!(Key::new(&*id)?, Key::new("42")?);
//!
//! assert_eq!(ids::check(b"undefined"), Err(NoId::Placeholder));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod canonical;
mod json;
mod numbers;
mod placeholders;

use std::fmt;

pub use canonical::canonical_json;
pub use json::{Found, JsonField, from_json};
pub use numbers::whole_number;

/// Why a value cannot identify a message. It displays as the end of a sentence, such as "is missing".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoId {
    /// The document does not have the field.
    Missing,
    /// The document has the field twice.
    Twice,
    /// It is JSON's `null`.
    Null,
    /// It is a JSON object or array.
    Nested,
    /// It is a JSON fraction or boolean.
    FractionOrBoolean,
    /// It is a number that floating point has rounded, such as `1.23457E+18`.
    Rounded,
    /// It is text that programs write in place of a value, such as `NULL`, `undefined` or `#REF!`.
    Placeholder,
}

/// Checks that the text is not one that many different messages may have for their id.
///
/// # Errors
///
/// [`NoId::Placeholder`] or [`NoId::Rounded`].
#[inline]
pub fn check(id: &[u8]) -> Result<(), NoId> {
    if placeholders::is_placeholder(id) {
        Err(NoId::Placeholder)
    } else if numbers::is_rounded(id) {
        Err(NoId::Rounded)
    } else {
        Ok(())
    }
}

/// The id without the white space around it, no-break spaces included.
#[inline]
pub fn trim(id: &[u8]) -> &[u8] {
    match id.trim_ascii() {
        id @ ([0x80..=0xff, ..] | [.., 0x80..=0xff]) => str::from_utf8(id).map_or(id, |id| id.trim().as_bytes()),
        id => id,
    }
}

impl fmt::Display for NoId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "is missing",
            Self::Twice => "is there twice",
            Self::Null => "is null",
            Self::Nested => "is an object or an array",
            Self::FractionOrBoolean => "is neither a string nor a whole number",
            Self::Rounded => "is a number that has lost digits",
            Self::Placeholder => "stands for no value",
        })
    }
}

impl std::error::Error for NoId {}
