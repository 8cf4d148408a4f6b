//! The classes of keys.

use super::status::Unfinished;
use crate::engine::KeyLock;

/// The cases that an insert or a claim tells apart.
pub(crate) enum KeyClass<'a> {
    /// It has no record, or was forgotten, and is not too old to tell.
    Unknown,
    /// It was inserted or completed. This is its record's value.
    Handled(&'a [u8]),
    /// Earlier attempts did not finish, and none is running.
    Retryable(Box<Unfinished>),
    Poisoned(Box<Unfinished>),
    /// It is leased or reserved.
    Locked(KeyLock),
    Expired,
}
