//! Records in a form that can move between stores.

use std::time::SystemTime;

use super::keys::Status;
use super::outbox::{EncodedMessage, OutboxMessage};
use super::persistent_keys::{self, OUTBOX, POSITION, STATE, malformed};
use super::state::Versioned;
use crate::clock::{system_time, unix_ms};
use crate::codec::Reader;
use crate::commit::{Change, Value};
use crate::error::{Error, Result};
use crate::key::{Id, Key};
use crate::limits::{MAX_NAME_BYTES, MAX_VALUE_BYTES};

// The first byte of a record's name, beside those of the persistent space.
const KEY: u8 = b'k';
const HORIZON: u8 = b'h';
const LOST: u8 = b'l';
const RECORDED: u8 = b'r';
const SEQUENCE: u8 = b'n';

/// One fact that a store holds. See [`Store::export`](crate::Store::export) and
/// [`Store::import`](crate::Store::import).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Record {
    /// What is recorded for a key. This is the only kind that expires.
    Key(Key, Status),
    /// The keys that follow were last changed between these times, and their retention counts from the second.
    Recorded(SystemTime, SystemTime),
    /// A state value by its name, or its deletion.
    State(String, Option<Versioned>),
    /// A message that waits in the outbox.
    Outbox(OutboxMessage),
    /// The acknowledgement of the outbox message with this sequence number.
    Sent(u64),
    /// The position of a source.
    Position(String, u64),
    /// UUIDv7s up to this time may have been dropped.
    Horizon(SystemTime),
    /// UUIDv7s from the first time to the second may have been lost to damage.
    Lost(SystemTime, SystemTime),
    /// Versions, outbox sequence numbers and tokens up to this have been used.
    Sequence(u64),
}

impl Record {
    /// The record as a name and a value, for a log that is compacted by name. A later record replaces
    /// an earlier one of the same name, and a deletion has no value. These bytes are a stable format.
    ///
    /// ```
    /// use firstseen::{Key, Record, Status};
    ///
    /// let record = Record::Key(Key::new("order-42")?, Status::Seen);
    /// let (name, value) = record.encode();
    /// assert_eq!(Record::decode(&name, value.as_deref())?, record);
    /// # Ok::<(), firstseen::Error>(())
    /// ```
    pub fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let name = |space: u8, rest: &[u8]| [&[space], rest].concat();
        let number = |number: u64| Some(number.to_le_bytes().to_vec());
        let span =
            |space, times: [_; 2]| (name(space, &times.map(|it| unix_ms(it).to_be_bytes()).concat()), Some(Vec::new()));
        match self {
            Self::Key(key, status) => {
                (name(KEY, key.to_uuid().as_bytes()), status.with_parts(|parts| parts.map(<[_]>::concat)))
            }
            Self::State(it, value) => {
                let value = value.as_ref().map(|it| [&u64::from(it.version).to_le_bytes()[..], &it.value].concat());
                (name(STATE, it.as_bytes()), value)
            }
            Self::Outbox(it) => {
                (persistent_keys::outbox(it.sequence).to_vec(), Some(EncodedMessage::new(it.id, it.content()).0))
            }
            Self::Sent(sequence) => (persistent_keys::outbox(*sequence).to_vec(), None),
            Self::Position(source, offset) => (name(POSITION, source.as_bytes()), number(*offset)),
            Self::Horizon(time) => (vec![HORIZON], number(unix_ms(*time))),
            Self::Lost(from, to) => span(LOST, [*from, *to]),
            Self::Recorded(from, to) => span(RECORDED, [*from, *to]),
            Self::Sequence(used) => (vec![SEQUENCE], number(*used)),
        }
    }

    /// The counterpart of [`Self::encode`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) for bytes that are no record.
    pub fn decode(name: &[u8], value: Option<&[u8]>) -> Result<Self> {
        let number = || value.and_then(|value| value.try_into().ok()).map(u64::from_le_bytes).ok_or_else(malformed);
        Ok(match name {
            [KEY, id @ ..] => Self::of_key(id.try_into().map(Id::from_be_bytes).map_err(|_| malformed())?, value)?,
            [STATE, ..] => Self::State(persistent_keys::name_in(name)?, value.map(Versioned::decode).transpose()?),
            [OUTBOX, ..] => match (persistent_keys::sequence_in(name)?, value) {
                (sequence, Some(value)) => Self::Outbox(OutboxMessage::decode(sequence, value)?),
                (sequence, None) => Self::Sent(sequence),
            },
            [POSITION, ..] => Self::Position(persistent_keys::name_in(name)?, number()?),
            [HORIZON] => Self::Horizon(system_time(number()?)),
            [space @ (LOST | RECORDED), times @ ..] if times.len() == 16 => {
                let mut times = Reader(times);
                let mut time = || times.array().map(u64::from_be_bytes).map(system_time).ok_or_else(malformed);
                let (from, to) = (time()?, time()?);
                if *space == LOST { Self::Lost(from, to) } else { Self::Recorded(from, to) }
            }
            [SEQUENCE] => Self::Sequence(number()?),
            _ => return Err(malformed()),
        })
    }

    pub(super) fn of_key(id: Id, value: Value<'_>) -> Result<Self> {
        Ok(Self::Key(Key::new(uuid::Uuid::from_u128(id))?, Status::decode(value)?))
    }

    pub(super) fn of_change(change: Change<'_>) -> Result<Self> {
        match change {
            Change::Expiring { id, value, .. } => Self::of_key(id, value),
            Change::Persistent { key, value } => Self::decode(key, value),
        }
    }

    /// Checks the limits and any headers, and returns about how many bytes it has.
    pub(super) fn check_size(&self) -> Result<usize> {
        let (name, value) = match self {
            Self::Key(_, Status::Unfinished(it)) => (it.label.len(), 0),
            Self::Key(_, Status::Completed { completion, .. }) => (0, completion.result().len()),
            Self::State(name, value) => (name.len(), value.as_ref().map_or(0, |it| it.value.len())),
            Self::Outbox(message) => (0, message.payload.len()),
            Self::Position(source, _) => (source.len(), 0),
            _ => (0, 0),
        };
        Error::check_limit("a record's name", name, MAX_NAME_BYTES, "bytes")?;
        Error::check_limit("a record's value", value, MAX_VALUE_BYTES, "bytes")?;
        let metadata = if let Self::Outbox(message) = self { message.content().check_metadata()? } else { 0 };
        Ok(name + value + metadata + 32)
    }

    /// The version or sequence number that it has taken from the store's counter.
    pub(super) fn sequence(&self) -> Option<u64> {
        match self {
            Self::State(_, Some(it)) => Some(it.version.into()),
            Self::Outbox(OutboxMessage { sequence, .. }) | Self::Sent(sequence) | Self::Sequence(sequence) => {
                Some(*sequence)
            }
            _ => None,
        }
    }
}
