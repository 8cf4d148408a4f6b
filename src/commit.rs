//! What one atomic commit holds. These bytes are a log frame's payload.

use zerocopy::little_endian::U128;

use crate::codec::{Reader, Writer};
use crate::key::Id;

/// A record's content: `None` is a tombstone, and a plain key has the empty value.
pub(crate) type Value<'a> = Option<&'a [u8]>;

pub(crate) const PLAIN: Value<'static> = Some(&[]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Commit<'a> {
    /// Plain keys that have no live record, at 16 bytes each.
    Keys(&'a [U128]),
    /// Encoded [`Change`]s.
    Changes(&'a [u8]),
}

impl Commit<'_> {
    pub fn bytes(self) -> usize {
        match self {
            Self::Keys(ids) => size_of_val(ids),
            Self::Changes(changes) => changes.len(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change<'a> {
    /// A record that expires. `replaces` says that the key has a live record already, which keeps
    /// the count of keys right.
    Timed { id: Id, value: Value<'a>, replaces: bool },
    /// A record that stays until it is deleted.
    Kept { key: &'a [u8], value: Value<'a> },
}

const TIMED: u8 = 0;
const TIMED_REPLACING: u8 = 1;
const KEPT: u8 = 2;

impl<'a> Change<'a> {
    /// Appends a timed change whose value is the concatenation of `parts`.
    #[inline(always)]
    pub fn put_timed(out: &mut Vec<u8>, id: Id, parts: Option<&[&[u8]]>, replaces: bool) {
        out.push(if replaces { TIMED_REPLACING } else { TIMED });
        out.put_u128(id);
        put_parts(out, parts);
    }

    /// Appends a kept change whose value is the concatenation of `parts`.
    #[inline]
    pub fn put_kept(out: &mut Vec<u8>, key: &[u8], parts: Option<&[&[u8]]>) {
        out.push(KEPT);
        out.put_bytes(key);
        put_parts(out, parts);
    }

    /// Passes each change in `bytes` to `visit`. `None` if the bytes are malformed.
    #[inline]
    pub fn decode_each(bytes: &'a [u8], mut visit: impl FnMut(Self)) -> Option<()> {
        let mut fields = Reader(bytes);
        while let Some(tag) = fields.u8() {
            visit(match tag {
                TIMED | TIMED_REPLACING => {
                    Self::Timed { id: fields.u128()?, value: fields.value()?, replaces: tag == TIMED_REPLACING }
                }
                KEPT => Self::Kept { key: fields.bytes()?, value: fields.value()? },
                _ => return None,
            });
        }
        Some(())
    }
}

#[inline(always)]
fn put_parts(out: &mut Vec<u8>, parts: Option<&[&[u8]]>) {
    out.put_u32(parts.map_or(0, |parts| parts.iter().map(|part| part.len() as u32).sum::<u32>() + 1));
    parts.unwrap_or_default().iter().for_each(|part| out.put(part));
}
