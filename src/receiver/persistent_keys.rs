//! How the state, the outbox and the positions share the persistent space: by a key's first byte.

use crate::codec::Reader;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::MAX_NAME_BYTES;

pub(super) const OUTBOX: u8 = b'o';
pub(super) const POSITION: u8 = b'p';
pub(super) const STATE: u8 = b's';

pub(super) const OUTBOX_KEY_BYTES: usize = 9;

pub(super) fn named(space: u8, name: &str) -> Result<Vec<u8>> {
    Error::check_limit("the name", name.len(), MAX_NAME_BYTES, "bytes")?;
    Ok([&[space], name.as_bytes()].concat())
}

pub(super) fn name_in(key: &[u8]) -> Result<String> {
    Ok(key.get(1..).and_then(|name| str::from_utf8(name).ok()).ok_or_else(malformed)?.to_owned())
}

/// Big-endian, so that the order of keys is the order of commits.
pub(super) fn outbox(sequence: u64) -> [u8; OUTBOX_KEY_BYTES] {
    let mut key = [OUTBOX; OUTBOX_KEY_BYTES];
    key[1..].copy_from_slice(&sequence.to_be_bytes());
    key
}

pub(super) fn sequence_in(key: &[u8]) -> Result<u64> {
    key.get(1..).and_then(|sequence| sequence.try_into().ok()).map(u64::from_be_bytes).ok_or_else(malformed)
}

/// The number that a value starts with, and the rest of it.
pub(super) fn split_number(value: &[u8]) -> Result<(u64, &[u8])> {
    let mut fields = Reader(value);
    Ok((fields.u64().ok_or_else(malformed)?, fields.0))
}

pub(super) fn malformed() -> Error {
    Error::new(ErrorKind::InvalidInput, "a record is malformed")
}
