//! What is stored for a key, and its bytes.

use super::Fingerprint;
use crate::codec::Reader;
use crate::commit::{Change, Value};
use crate::error::{Error, ErrorKind, Result};
use crate::key::Id;

/// What the store has recorded for a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// It was inserted, with no claim.
    Seen,
    /// It was forgotten, and will be new once more.
    Forgotten,
    /// It was claimed and not completed.
    Unfinished(Unfinished),
    /// It was claimed and completed.
    Completed {
        /// The payload's fingerprint, if a claim gave one.
        fingerprint: Option<Fingerprint>,
        /// The attempts that it took.
        attempts: u32,
        /// What repeats are told.
        completion: Completion,
    },
}

/// A claim that has not been completed. While a lease is live, this is what a crash would leave.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unfinished {
    /// The payload's fingerprint, if a claim gave one.
    pub fingerprint: Option<Fingerprint>,
    /// The attempts that have been counted.
    pub attempts: u32,
    /// Whether an attempt may have had an effect.
    pub in_doubt: bool,
    /// Whether the attempts are used up.
    pub poisoned: bool,
    /// The claim's label, or the empty string.
    pub label: String,
}

/// How a message's handling ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    kind: CompletionKind,
    result: Vec<u8>,
}

/// The kinds of [`Completion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompletionKind {
    /// The handler succeeded.
    Success = 1,
    /// The handler refused the message for good.
    Rejection = 2,
    /// The key was inserted without a claim, or its result was too large to keep.
    NoResult = 3,
}

impl Completion {
    pub(super) const NO_RESULT: Self = Self { kind: CompletionKind::NoResult, result: Vec::new() };

    /// A completion, to import.
    pub fn new(kind: CompletionKind, result: impl Into<Vec<u8>>) -> Self {
        Self { kind, result: result.into() }
    }

    /// Whether it was a success or a rejection, or has no result.
    pub fn kind(&self) -> CompletionKind {
        self.kind
    }

    /// The bytes that the handler gave.
    pub fn result(&self) -> &[u8] {
        &self.result
    }

    /// The bytes that the handler gave.
    pub fn into_result(self) -> Vec<u8> {
        self.result
    }
}

/// The low bits of a value's first byte are this or a [`CompletionKind`].
const UNFINISHED: u8 = 0;
const KIND_MASK: u8 = 0b11;
const HAS_FINGERPRINT: u8 = 1 << 2;
const IN_DOUBT: u8 = 1 << 3;
const POISONED: u8 = 1 << 4;

/// Whether a live record's value is that of a handled key, without decoding it.
#[inline]
pub(super) fn is_handled(value: &[u8]) -> bool {
    value.first().is_none_or(|flags| flags & KIND_MASK != UNFINISHED)
}

impl Status {
    pub(crate) fn decode(value: Value<'_>) -> Result<Self> {
        let decoded = match value {
            None => Some(Self::Forgotten),
            Some([]) => Some(Self::Seen),
            Some(value) => Self::read(Reader(value)),
        };
        decoded.ok_or_else(|| Error::new(ErrorKind::InvalidInput, "a key's record is malformed"))
    }

    fn read(mut fields: Reader<'_>) -> Option<Self> {
        let (flags, attempts) = (fields.u8().filter(|&flags| flags < POISONED << 1)?, fields.u32()?);
        let fingerprint = match flags & HAS_FINGERPRINT {
            0 => None,
            _ => Some(Fingerprint::from_bytes(fields.array()?)),
        };
        let kind = match flags & KIND_MASK {
            UNFINISHED => {
                let (in_doubt, poisoned) = (flags & IN_DOUBT != 0, flags & POISONED != 0);
                let label = str::from_utf8(fields.0).ok()?.to_owned();
                return Some(Self::Unfinished(Unfinished { fingerprint, attempts, in_doubt, poisoned, label }));
            }
            1 => CompletionKind::Success,
            2 => CompletionKind::Rejection,
            _ => CompletionKind::NoResult,
        };
        Some(Self::Completed { fingerprint, attempts, completion: Completion::new(kind, fields.0) })
    }

    /// Passes the record's value, in parts, to `write`.
    #[inline(always)]
    pub(super) fn with_parts<T>(&self, write: impl FnOnce(Option<&[&[u8]]>) -> T) -> T {
        let (flags, fingerprint, attempts, rest) = match self {
            Self::Forgotten => return write(None),
            Self::Seen => return write(Some(&[])),
            Self::Unfinished(it) => {
                let flags = UNFINISHED | (u8::from(it.in_doubt) * IN_DOUBT) | (u8::from(it.poisoned) * POISONED);
                (flags, it.fingerprint, it.attempts, it.label.as_bytes())
            }
            Self::Completed { fingerprint, attempts, completion } => {
                (completion.kind as u8, *fingerprint, *attempts, completion.result())
            }
        };
        match fingerprint {
            Some(it) => write(Some(&[&[flags | HAS_FINGERPRINT], &attempts.to_le_bytes(), &it.to_bytes(), rest])),
            None => write(Some(&[&[flags], &attempts.to_le_bytes(), rest])),
        }
    }

    /// Appends the change that gives the key this status.
    #[inline]
    pub(crate) fn encode_change(&self, id: Id, replaces: bool, changes: &mut Vec<u8>) {
        self.with_parts(
            #[inline(always)]
            |parts| Change::put_expiring(changes, id, parts, replaces),
        );
    }
}
