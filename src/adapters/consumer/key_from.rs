//! Where a message's key is found.

use std::borrow::Cow;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::message::{KEY_HEADER, Message};
use super::reason::Reason;
use crate::Key;
use crate::ids::{self, JsonField, NoId};

type Closure = dyn Fn(&dyn Message) -> Option<Key> + Send + Sync;

/// Where to find each message's key.
///
/// An id that stands for no value, such as `null`, `undefined` or `1.23457E+18`, is no key: many different messages
/// may have it. See [`allow_placeholders`](Self::allow_placeholders).
///
/// ```
/// use firstseen::adapters::KeyFrom;
///
/// let key = KeyFrom::idempotency_header().or(KeyFrom::json_field("/order/id")).scoped("billing");
/// ```
#[derive(Clone)]
pub struct KeyFrom(Source);

#[derive(Clone)]
enum Source {
    Header(String),
    MessageId,
    JsonField(JsonField),
    Payload,
    Closure(Arc<Closure>),
    Either(Box<Source>, Box<Source>),
    Scoped(Box<Source>, Vec<u8>),
    AllowingPlaceholders(Box<Source>),
}

/// What to do with an id that fails [`ids::check`].
#[derive(Clone, Copy, PartialEq)]
enum Placeholders {
    Refuse,
    Allow,
}

/// A message's key, with the text it was made from where there is one.
pub(crate) struct Found<'m> {
    pub key: Key,
    pub text: Option<Cow<'m, [u8]>>,
}

impl KeyFrom {
    /// The `Idempotency-Key` header, or else `X-Idempotency-Key`, in any letter case.
    pub fn idempotency_header() -> Self {
        Self::header(KEY_HEADER).or(Self::header("X-Idempotency-Key"))
    }

    /// The named header, in any letter case. Its value may be binary, so white space around it counts.
    /// A message that has it with two values is keyless.
    pub fn header(name: impl Into<String>) -> Self {
        Self(Source::Header(name.into()))
    }

    /// The [id](Message::id) that the message has in the broker's own terms, byte for byte.
    pub fn message_id() -> Self {
        Self(Source::MessageId)
    }

    /// A string or whole number in a JSON payload: a field such as `id` or `order.id`, or a JSON Pointer
    /// such as `/order/id`. Numbers keep every digit, and `42` is the same key as `"42"`, `" 42 "`, `42.0` and `4.2e1`.
    /// It is the key that `firstseen dedup --field` makes.
    pub fn json_field(field: &str) -> Self {
        Self(Source::JsonField(JsonField::new(field)))
    }

    /// The payload's hash. Two messages with the same bytes are then one, even if both were meant.
    /// Kafka tombstones, which have no payload, are told apart by their record keys.
    pub fn payload() -> Self {
        Self(Source::Payload)
    }

    /// Whatever `find` returns. `None` makes the message keyless, and so does a panic.
    ///
    /// ```
    /// use firstseen::{Key, adapters::KeyFrom};
    ///
    /// let per_tenant = KeyFrom::closure(|message| {
    ///     Some(Key::new(message.id()?).ok()?.scoped(message.header("Tenant")?))
    /// });
    /// ```
    pub fn closure(find: impl Fn(&dyn Message) -> Option<Key> + Send + Sync + 'static) -> Self {
        Self(Source::Closure(Arc::new(find)))
    }

    /// Tries `other` for messages that have no key here.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self(Source::Either(Box::new(self.0), Box::new(other.0)))
    }

    /// Puts the keys in a [scope](Key::scoped), so that handlers that share a store each get to
    /// handle a message once.
    #[must_use]
    pub fn scoped(self, scope: impl AsRef<[u8]>) -> Self {
        Self(Source::Scoped(Box::new(self.0), scope.as_ref().to_vec()))
    }

    /// Takes ids such as `NA`, `None` or `-` for ids like any other. Use it where they are real, as `NA` is for
    /// Namibia, and where ids are a few binary bytes, which may spell one by chance.
    #[must_use]
    pub fn allow_placeholders(self) -> Self {
        Self(Source::AllowingPlaceholders(Box::new(self.0)))
    }

    /// The key of `message`.
    ///
    /// # Errors
    ///
    /// [`Reason::Keyless`] if it is missing, empty, the nil UUID, a placeholder or ambiguous.
    pub fn key(&self, message: &dyn Message) -> Result<Key, Reason> {
        Ok(self.find(message)?.key)
    }

    pub(crate) fn find<'m>(&self, message: &'m dyn Message) -> Result<Found<'m>, Reason> {
        self.0.find(message, Placeholders::Refuse).map_err(|miss| {
            Reason::Keyless(match miss {
                Miss::Absent => format!("nothing in {}", self.0),
                Miss::Unusable(cause) | Miss::Ambiguous(cause) => cause,
            })
        })
    }
}

/// Why a source gave no key.
enum Miss {
    Absent,
    Unusable(String),
    /// Two keys, or an unknown one. Unlike the others, this does not pass the message on to the next source.
    Ambiguous(String),
}

impl Source {
    fn find<'m>(&self, message: &'m dyn Message, placeholders: Placeholders) -> Result<Found<'m>, Miss> {
        let textless = |key| Found { key, text: None };
        let text = match self {
            Self::Header(name) => sole_header(message, name),
            Self::MessageId => message.id().map(Cow::Borrowed).ok_or(Miss::Absent),
            Self::JsonField(field) => json_id(message.payload(), field),
            // A tombstone has no payload. What it says is which record key was deleted.
            Self::Payload if message.is_tombstone() => {
                return message.id().map(|id| textless(Key::of_payload(b"").scoped(id))).ok_or(Miss::Absent);
            }
            Self::Payload => return Ok(textless(Key::of_payload(message.payload()))),
            Self::Closure(find) => {
                // No attempt is counted yet, so a panic that ended the run would end every later one too.
                let found = catch_unwind(AssertUnwindSafe(|| find(message)));
                let found = found.map_err(|_| Miss::Ambiguous("the closure panicked".into()))?;
                return found.map(textless).ok_or(Miss::Absent);
            }
            Self::Either(first, second) => {
                return match first.find(message, placeholders) {
                    Err(Miss::Absent) => second.find(message, placeholders),
                    Err(miss @ Miss::Unusable(_)) => second.find(message, placeholders).or(Err(miss)),
                    decided => decided,
                };
            }
            Self::Scoped(source, scope) => {
                let found = source.find(message, placeholders)?;
                return Ok(Found { key: found.key.scoped(scope), ..found });
            }
            Self::AllowingPlaceholders(source) => return source.find(message, Placeholders::Allow),
        };
        let found = text.and_then(|text| {
            if placeholders == Placeholders::Refuse {
                ids::check(&text)
                    .map_err(|cause| Miss::Unusable(format!("{} {cause}", String::from_utf8_lossy(&text))))?;
            }
            let key = Key::new(&*text).map_err(|error| Miss::Unusable(error.to_string()))?;
            Ok(Found { key, text: Some(text) })
        });
        found.map_err(|miss| match miss {
            Miss::Absent => Miss::Absent,
            Miss::Unusable(cause) => Miss::Unusable(format!("{self}: {cause}")),
            Miss::Ambiguous(cause) => Miss::Ambiguous(format!("{self}: {cause}")),
        })
    }
}

/// Some clients keep headers in a hash map, so "the first" could differ between two deliveries.
fn sole_header<'m>(message: &'m dyn Message, name: &str) -> Result<Cow<'m, [u8]>, Miss> {
    let mut found = Err(Miss::Absent);
    message.visit_headers(&mut |candidate, value| {
        if candidate.eq_ignore_ascii_case(name) {
            match &found {
                Err(Miss::Absent) => found = Ok(value),
                Ok(earlier) if *earlier == value => {}
                _ => found = Err(Miss::Ambiguous("it has two different values".into())),
            }
        }
    });
    match found {
        Err(Miss::Absent) => Err(message.why_header_is_hidden(name).map_or(Miss::Absent, Miss::Unusable)),
        found => found,
    }
}

/// A string's contents, or a whole number's digits.
fn json_id<'m>(payload: &'m [u8], field: &JsonField) -> Result<Cow<'m, [u8]>, Miss> {
    // .NET puts a byte-order mark in front.
    let document = payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(payload);
    let found = field.find(document).map_err(|error| Miss::Unusable(format!("the payload is not JSON: {error}")))?;
    found.id(document).map_err(|cause| match cause {
        NoId::Missing | NoId::Null => Miss::Absent,
        NoId::Twice => Miss::Ambiguous(format!("it {cause}")),
        _ => Miss::Unusable(format!("it {cause}")),
    })
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header {name:?}"),
            Self::MessageId => f.write_str("the message id"),
            Self::JsonField(field) => write!(f, "JSON field {:?}", field.name()),
            Self::Payload => f.write_str("the payload's hash"),
            Self::Closure(_) => f.write_str("the closure's answer"),
            Self::Either(first, second) => write!(f, "{first} or {second}"),
            Self::Scoped(source, _) | Self::AllowingPlaceholders(source) => source.fmt(f),
        }
    }
}

impl fmt::Debug for KeyFrom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyFrom({})", self.0)
    }
}
