//! The JSON Lines that `export` writes and `import` reads.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use firstseen::{Completion, CompletionKind, Fingerprint, Key, OutboxMessage, Record, Status, Unfinished, Versioned};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::failure::{Failure, Result};

/// Format 1 is the same without `partition` lines, and without an outbox message's `key` and `headers`.
pub const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Line {
    /// The first line of an export. No retention is forever.
    Store {
        format: u32,
        retention_ms: Option<u64>,
    },
    /// Applies to the lines that follow, in the export of a Kafka changelog.
    Partition {
        partition: i32,
        of: u32,
    },
    /// Applies to the keys that follow.
    Recorded {
        from_unix_ms: u64,
        to_unix_ms: u64,
    },
    Seen {
        key: String,
    },
    Forgotten {
        key: String,
    },
    Unfinished {
        key: String,
        fingerprint: Option<String>,
        attempts: u32,
        in_doubt: bool,
        poisoned: bool,
        label: String,
    },
    Completed {
        key: String,
        fingerprint: Option<String>,
        attempts: u32,
        outcome: Outcome,
        result: Bytes,
    },
    State {
        name: String,
        version: u64,
        value: Bytes,
    },
    Outbox {
        sequence: u64,
        id: String,
        topic: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<Bytes>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        headers: Vec<(String, String)>,
        payload: Bytes,
    },
    Position {
        source: String,
        offset: u64,
    },
    Horizon {
        unix_ms: u64,
    },
    Lost {
        from_unix_ms: u64,
        to_unix_ms: u64,
    },
    Sequence {
        used: u64,
    },
    /// The last line of an export, which shows that it is whole.
    End,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CompletionKind", rename_all = "snake_case")]
enum OutcomeNames {
    Success,
    Rejection,
    NoResult,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome(#[serde(with = "OutcomeNames")] CompletionKind);

/// A string if the bytes are UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string, or an object with the field `base64`")]
pub enum Bytes {
    Text(String),
    Binary { base64: String },
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes)
            .map_or_else(|it| Self::Binary { base64: BASE64_STANDARD.encode(it.as_bytes()) }, Self::Text)
    }
}

impl Bytes {
    fn decode(self) -> Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text.into_bytes()),
            Self::Binary { base64 } => {
                BASE64_STANDARD.decode(base64).map_err(|cause| Failure::bad_input(format_args!("bad base64: {cause}")))
            }
        }
    }
}

impl Line {
    pub fn of_record(record: Record) -> Self {
        let unix_ms =
            |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        match record {
            Record::Key(key, status) => Self::of_key(key.to_string(), status),
            Record::Recorded(from, to) => Self::Recorded { from_unix_ms: unix_ms(from), to_unix_ms: unix_ms(to) },
            Record::State(name, Some(Versioned { value, version })) => {
                Self::State { name, version: version.into(), value: value.into() }
            }
            Record::Outbox(OutboxMessage { sequence, id, topic, key, headers, payload }) => {
                let (id, key) = (id.to_string(), key.map(Bytes::from));
                Self::Outbox { sequence, id, topic, key, headers, payload: payload.into() }
            }
            Record::Position(source, offset) => Self::Position { source, offset },
            Record::Horizon(time) => Self::Horizon { unix_ms: unix_ms(time) },
            Record::Lost(from, to) => Self::Lost { from_unix_ms: unix_ms(from), to_unix_ms: unix_ms(to) },
            Record::Sequence(used) => Self::Sequence { used },
            change => unreachable!("a snapshot holds no such record: {change:?}"),
        }
    }

    fn of_key(key: String, status: Status) -> Self {
        let hex = |fingerprint: Option<Fingerprint>| fingerprint.map(|it| it.to_string());
        match status {
            Status::Seen => Self::Seen { key },
            Status::Forgotten => Self::Forgotten { key },
            Status::Unfinished(Unfinished { fingerprint, attempts, in_doubt, poisoned, label }) => {
                Self::Unfinished { key, fingerprint: hex(fingerprint), attempts, in_doubt, poisoned, label }
            }
            Status::Completed { fingerprint, attempts, completion } => {
                let (outcome, result) = (Outcome(completion.kind()), completion.into_result().into());
                Self::Completed { key, fingerprint: hex(fingerprint), attempts, outcome, result }
            }
        }
    }

    /// The key of a `seen` line that is spelled as `export` writes it. Most lines are, and a tagged enum is
    /// slow to parse.
    pub fn seen_key(line: &[u8]) -> Option<Key> {
        let key = line.strip_prefix(br#"{"type":"seen","key":""#)?.strip_suffix(br#""}"#)?;
        Key::new(Uuid::try_parse_ascii(key).ok()?).ok()
    }

    /// `None` for the lines that only frame the others.
    pub fn into_record(self) -> Result<Option<Record>> {
        let time = |unix_ms| {
            let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(unix_ms));
            time.ok_or_else(|| Failure::bad_input("the time is out of range"))
        };
        Ok(Some(match self {
            Self::Store { .. } | Self::Partition { .. } | Self::End => return Ok(None),
            Self::Recorded { from_unix_ms, to_unix_ms } if from_unix_ms > to_unix_ms => {
                return Err(Failure::bad_input("from_unix_ms is later than to_unix_ms"));
            }
            Self::Recorded { from_unix_ms, to_unix_ms } => Record::Recorded(time(from_unix_ms)?, time(to_unix_ms)?),
            Self::Seen { key } => Record::Key(Key::new(key)?, Status::Seen),
            Self::Forgotten { key } => Record::Key(Key::new(key)?, Status::Forgotten),
            Self::Unfinished { key, fingerprint, attempts, in_doubt, poisoned, label } => {
                let claim = Unfinished { fingerprint: parse_hex(fingerprint)?, attempts, in_doubt, poisoned, label };
                Record::Key(Key::new(key)?, Status::Unfinished(claim))
            }
            Self::Completed { key, fingerprint, attempts, outcome, result } => {
                let (fingerprint, completion) = (parse_hex(fingerprint)?, Completion::new(outcome.0, result.decode()?));
                Record::Key(Key::new(key)?, Status::Completed { fingerprint, attempts, completion })
            }
            Self::State { name, version, value } => {
                Record::State(name, Some(Versioned { value: value.decode()?, version: version.into() }))
            }
            Self::Outbox { sequence, id, topic, key, headers, payload } => {
                let (id, key) = (Key::new(id)?, key.map(Bytes::decode).transpose()?);
                Record::Outbox(OutboxMessage { sequence, id, topic, key, headers, payload: payload.decode()? })
            }
            Self::Position { source, offset } => Record::Position(source, offset),
            Self::Horizon { unix_ms } => Record::Horizon(time(unix_ms)?),
            Self::Lost { from_unix_ms, to_unix_ms } => Record::Lost(time(from_unix_ms)?, time(to_unix_ms)?),
            Self::Sequence { used } => Record::Sequence(used),
        }))
    }
}

fn parse_hex(fingerprint: Option<String>) -> Result<Option<Fingerprint>> {
    let parse = |hex: String| Uuid::try_parse(&hex).map(|it| Fingerprint::from_bytes(it.into_bytes()));
    fingerprint.map(parse).transpose().map_err(|_| Failure::bad_input("a fingerprint must have 32 hex digits"))
}
