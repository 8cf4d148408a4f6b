//! What one atomic commit holds. These bytes are a log frame's payload.

use zerocopy::little_endian::U128;

use crate::codec::{Reader, Writer};
use crate::key::Id;

/// A record's content: `None` is a tombstone, and a plain key has the empty value.
pub(crate) type Value<'a> = Option<&'a [u8]>;

pub(crate) const PLAIN: Value<'static> = Some(&[]);

/// What a lookup finds for a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Entry<'a> {
    /// No record here, so an older table or segment may have one.
    Absent,
    /// The key was deleted, which hides any older record.
    Tombstone,
    Live(&'a [u8]),
}

impl<'a> Entry<'a> {
    /// The entry for a record that was or was not found.
    #[inline(always)]
    pub fn of(record: Option<Value<'a>>) -> Self {
        record.map_or(Self::Absent, |value| value.map_or(Self::Tombstone, Self::Live))
    }

    /// The record's content, if there is a record.
    #[inline(always)]
    pub fn record(self) -> Option<Value<'a>> {
        (!matches!(self, Self::Absent)).then(|| self.live())
    }

    /// The value, unless the key is absent or deleted.
    #[inline(always)]
    pub fn live(self) -> Option<&'a [u8]> {
        if let Self::Live(value) = self { Some(value) } else { None }
    }
}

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
    Expiring { id: Id, value: Value<'a>, replaces: bool },
    /// A record that stays until it is deleted.
    Persistent { key: &'a [u8], value: Value<'a> },
}

const EXPIRING: u8 = 0;
const EXPIRING_REPLACING: u8 = 1;
const PERSISTENT: u8 = 2;

impl<'a> Change<'a> {
    /// Appends an expiring change whose value is the concatenation of `parts`.
    #[inline(always)]
    pub fn put_expiring(out: &mut Vec<u8>, id: Id, parts: Option<&[&[u8]]>, replaces: bool) {
        out.push(if replaces { EXPIRING_REPLACING } else { EXPIRING });
        out.put_u128(id);
        put_parts(out, parts);
    }

    /// Appends a persistent change whose value is the concatenation of `parts`.
    #[inline]
    pub fn put_persistent(out: &mut Vec<u8>, key: &[u8], parts: Option<&[&[u8]]>) {
        out.push(PERSISTENT);
        out.put_bytes(key);
        put_parts(out, parts);
    }

    /// Passes each change in `bytes` to `visit`. `None` if the bytes are malformed.
    #[inline]
    pub fn decode_each(bytes: &'a [u8], mut visit: impl FnMut(Self)) -> Option<()> {
        let mut fields = Reader(bytes);
        while let Some(tag) = fields.u8() {
            visit(match tag {
                EXPIRING | EXPIRING_REPLACING => {
                    Self::Expiring { id: fields.u128()?, value: fields.value()?, replaces: tag == EXPIRING_REPLACING }
                }
                PERSISTENT => Self::Persistent { key: fields.bytes()?, value: fields.value()? },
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
