//! What is stored for a key, and how it is encoded.

use super::Fingerprint;
use super::response::StoredResponse;
use crate::codec::Reader;
use crate::commit::{Change, Value};
use crate::error::{Error, ErrorKind, Result};
use crate::key::Id;

/// What the store has recorded for a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// It was inserted, with no claim.
    Seen,
    /// It was forgotten, so the next insert or claim finds it new.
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
    pub(crate) const NO_RESULT: Self = Self { kind: CompletionKind::NoResult, result: Vec::new() };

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

    /// The status code, if the result is laid out as the HTTP layer stores a response.
    pub fn http_status(&self) -> Option<u16> {
        StoredResponse::decode(&self.result).map(|response| response.status)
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
/// Set only while a handler runs on a key that was in doubt already. To find it set means that the process died then.
const SUSPECT: u8 = 1 << 5;

/// Whether a live record's value is that of an inserted or completed key, without decoding it.
#[inline]
pub(crate) fn is_handled(value: &[u8]) -> bool {
    value.first().is_none_or(|flags| flags & KIND_MASK != UNFINISHED)
}

/// The fields of a claimed key's record, with its label or result borrowed.
#[derive(Clone, Copy)]
pub(crate) struct RecordRef<'a> {
    /// All but [`HAS_FINGERPRINT`].
    flags: u8,
    attempts: u32,
    pub fingerprint: Option<Fingerprint>,
    /// The label of an unfinished claim, or the result of a completed one.
    rest: &'a [u8],
}

impl<'a> RecordRef<'a> {
    #[inline(always)]
    pub fn completed(fingerprint: Option<Fingerprint>, attempts: u32, kind: CompletionKind, result: &'a [u8]) -> Self {
        Self { flags: kind as u8, attempts, fingerprint, rest: result }
    }

    /// An unfinished record with the fingerprint and label of `claim`.
    #[inline(always)]
    pub fn unfinished(claim: &'a Unfinished, attempts: u32, in_doubt: bool, poisoned: bool) -> Self {
        let flags = UNFINISHED | (u8::from(in_doubt) * IN_DOUBT) | (u8::from(poisoned) * POISONED);
        Self { flags, attempts, fingerprint: claim.fingerprint, rest: claim.label.as_bytes() }
    }

    /// Marks an unfinished record as one whose message may be what kills the process.
    #[inline(always)]
    pub fn suspect(self, is_suspect: bool) -> Self {
        Self { flags: self.flags | (u8::from(is_suspect) * SUSPECT), ..self }
    }

    #[inline]
    pub fn is_suspect(value: Value<'a>) -> bool {
        value.and_then(<[u8]>::first).is_some_and(|flags| flags & SUSPECT != 0)
    }

    fn decode(value: &'a [u8]) -> Result<Self> {
        let read = |mut fields: Reader<'a>| {
            let (flags, attempts) = (fields.u8().filter(|&flags| flags < SUSPECT << 1)?, fields.u32()?);
            let fingerprint = match flags & HAS_FINGERPRINT {
                0 => None,
                _ => Some(Fingerprint::from_bytes(fields.array()?)),
            };
            Some(Self { flags: flags & !HAS_FINGERPRINT, attempts, fingerprint, rest: fields.0 })
        };
        read(Reader(value)).ok_or_else(malformed)
    }

    /// The fingerprint in any record. It copies no result.
    pub fn fingerprint_in(value: Value<'a>) -> Result<Option<Fingerprint>> {
        value.filter(|value| !value.is_empty()).map_or(Ok(None), |value| Ok(Self::decode(value)?.fingerprint))
    }

    /// Passes the record's value, in parts, to `write`.
    #[inline(always)]
    fn with_parts<T>(self, write: impl FnOnce(Option<&[&[u8]]>) -> T) -> T {
        let Self { flags, attempts, fingerprint, rest } = self;
        match fingerprint {
            Some(it) => write(Some(&[&[flags | HAS_FINGERPRINT], &attempts.to_le_bytes(), &it.to_bytes(), rest])),
            None => write(Some(&[&[flags], &attempts.to_le_bytes(), rest])),
        }
    }

    /// Appends the change that writes this record. `replaces` says that the key has a live record now.
    #[inline]
    pub fn encode_change(self, id: Id, replaces: bool, changes: &mut Vec<u8>) {
        self.with_parts(
            #[inline(always)]
            |parts| Change::put_expiring(changes, id, parts, replaces),
        );
    }
}

impl Unfinished {
    /// Decodes a value for which [`is_handled`] is false.
    pub(crate) fn decode(value: &[u8]) -> Result<Self> {
        let RecordRef { flags, attempts, fingerprint, rest } = RecordRef::decode(value)?;
        let label = str::from_utf8(rest).map_err(|_| malformed())?.to_owned();
        Ok(Self { fingerprint, attempts, in_doubt: flags & IN_DOUBT != 0, poisoned: flags & POISONED != 0, label })
    }
}

impl Status {
    pub(crate) fn decode(value: Value<'_>) -> Result<Self> {
        let value = match value {
            None => return Ok(Self::Forgotten),
            Some([]) => return Ok(Self::Seen),
            Some(value) if !is_handled(value) => return Unfinished::decode(value).map(Self::Unfinished),
            Some(value) => value,
        };
        let RecordRef { flags, attempts, fingerprint, rest } = RecordRef::decode(value)?;
        let kind = match flags & KIND_MASK {
            1 => CompletionKind::Success,
            2 => CompletionKind::Rejection,
            _ => CompletionKind::NoResult,
        };
        Ok(Self::Completed { fingerprint, attempts, completion: Completion::new(kind, rest) })
    }

    /// Passes the record's value, in parts, to `write`.
    #[inline(always)]
    pub(crate) fn with_parts<T>(&self, write: impl FnOnce(Option<&[&[u8]]>) -> T) -> T {
        let record = match self {
            Self::Forgotten => return write(None),
            Self::Seen => return write(Some(&[])),
            Self::Unfinished(it) => RecordRef::unfinished(it, it.attempts, it.in_doubt, it.poisoned),
            Self::Completed { fingerprint, attempts, completion } => {
                RecordRef::completed(*fingerprint, *attempts, completion.kind, completion.result())
            }
        };
        record.with_parts(write)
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

fn malformed() -> Error {
    Error::new(ErrorKind::InvalidInput, "a key's record is malformed")
}
