//! Keys: the 16 bytes that stand for a message, the same on every machine.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::error::{Error, ErrorKind, Result};

/// A key as the engine sees it: the UUID as a big-endian number.
pub(crate) type Id = u128;

/// 2020-01-01. No real UUIDv7 is older.
pub(crate) const EARLIEST_PLAUSIBLE_MS: u64 = 1_577_836_800_000;

pub(crate) const TIME_SHIFT: u32 = 80;
const STAMP_MASK: Id = 0xf << 76 | 0b11 << 62;

const fn stamp(version: u8) -> Id {
    (version as Id) << 76 | 0b10 << 62
}

/// The Unix time in milliseconds of an id that is shaped like a UUIDv7.
#[inline]
pub(crate) fn time_of(id: Id) -> Option<u64> {
    (id & STAMP_MASK == stamp(7)).then_some((id >> TIME_SHIFT) as u64)
}

/// [`time_of`] as one number that is cheap to compare. A key without a time is older than any.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyTime(u64);

impl KeyTime {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn of(id: Id) -> Self {
        time_of(id).map_or(Self::NONE, Self::at)
    }

    #[inline(always)]
    pub fn at(unix_ms: u64) -> Self {
        Self(unix_ms.saturating_add(1))
    }
}

/// The identity of a message.
///
/// A UUID is its own key, and so is text that spells one. Any other text or bytes are hashed with
/// SHA-256 and stamped as a version 8 UUID.
///
/// ```
/// use firstseen::Key;
///
/// let key = Key::new("017f22e2-79b0-7cc3-98c4-dc0c0c07398f")?;
/// assert_eq!(key, Key::new("{017F22E2-79B0-7CC3-98C4-DC0C0C07398F}")?);
/// assert_ne!(key, key.scoped("tenant-7"));
/// assert_eq!(Key::new("order-42")?, Key::new(b"order-42")?);
/// # Ok::<(), firstseen::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Key {
    bytes: [u8; 16],
    /// Bare hex may be an MD5 digest, whose first digits are no time.
    maybe_digest: bool,
}

impl Key {
    /// Makes a key from a [`Uuid`], text or bytes.
    ///
    /// Sixteen raw bytes are hashed like any others; if they are a UUID, pass
    /// [`Uuid::from_bytes`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidKey`] for the empty key and the nil UUID.
    #[inline]
    pub fn new(id: impl KeySource) -> Result<Self> {
        id.to_key()
    }

    /// Makes a key from a whole payload, for producers that send no id.
    ///
    /// Two messages with the same bytes are then one message, even if both were meant.
    ///
    /// ```
    /// use firstseen::Key;
    ///
    /// assert_ne!(Key::of_payload(b"pay 5"), Key::of_payload(b"pay 6"));
    /// ```
    pub fn of_payload(payload: impl AsRef<[u8]>) -> Self {
        let [front, _] = halves(Sha256::new_with_prefix(payload));
        Self::from_id(front & !STAMP_MASK | stamp(8))
    }

    /// This key within a scope, such as a tenant or a handler's name. A UUIDv7 keeps its time.
    #[must_use]
    pub fn scoped(self, scope: impl AsRef<[u8]>) -> Self {
        // Unscoped keys take the digest's other half, so none can be made to equal a scoped one.
        let [_, back] = halves(Sha256::new_with_prefix(self.bytes).chain_update(scope));
        let hash = back & !STAMP_MASK;
        let id = match time_of(self.id()) {
            Some(time) => Id::from(time) << TIME_SHIFT | hash & ((1 << TIME_SHIFT) - 1) | stamp(7),
            None => hash | stamp(8),
        };
        Self { bytes: id.to_be_bytes(), ..self }
    }

    /// The key as a UUID, which [`Key::new`] turns back into the same key.
    pub fn to_uuid(self) -> Uuid {
        Uuid::from_bytes(self.bytes)
    }

    /// The time that a UUIDv7 carries.
    pub fn time(self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.time_ms()?))
    }

    #[inline]
    pub(crate) fn time_ms(self) -> Option<u64> {
        time_of(self.id()).filter(|_| !self.maybe_digest)
    }

    #[inline]
    pub(crate) fn id(self) -> Id {
        Id::from_be_bytes(self.bytes)
    }

    #[inline]
    pub(crate) fn from_id(id: Id) -> Self {
        Self { bytes: id.to_be_bytes(), maybe_digest: false }
    }

    #[inline]
    fn from_uuid(uuid: Uuid, maybe_digest: bool) -> Result<Self> {
        if uuid.is_nil() {
            return Err(Error::new(ErrorKind::InvalidKey, "the key is the nil UUID"));
        }
        Ok(Self { bytes: uuid.into_bytes(), maybe_digest })
    }

    #[inline]
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Err(Error::new(ErrorKind::InvalidKey, "the key is empty"));
        }
        let digits = match bytes {
            [b'{', inner @ .., b'}'] => inner,
            _ => match bytes.split_at_checked(9) {
                Some((prefix, rest)) if prefix.eq_ignore_ascii_case(b"urn:uuid:") => rest,
                _ => bytes,
            },
        };
        match matches!(digits.len(), 32 | 36).then(|| Uuid::try_parse_ascii(digits)) {
            Some(Ok(uuid)) => Self::from_uuid(uuid, bytes.len() == 32),
            _ => Ok(Self::of_payload(bytes)),
        }
    }
}

fn halves(hasher: Sha256) -> [Id; 2] {
    let digest: [u8; 32] = hasher.finalize().into();
    let halves: [[u8; 16]; 2] = zerocopy::transmute!(digest);
    halves.map(Id::from_be_bytes)
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_uuid().fmt(f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

/// What [`Key::new`] accepts: a [`Uuid`], text or bytes. The trait is sealed.
pub trait KeySource: sealed::Source {}

impl<T: sealed::Source + ?Sized> KeySource for T {}

mod sealed {
    use super::{Key, Result, Uuid};

    pub trait Source {
        fn to_key(&self) -> Result<Key>;
    }

    impl Source for Uuid {
        #[inline]
        fn to_key(&self) -> Result<Key> {
            Key::from_uuid(*self, false)
        }
    }

    impl<T: Source + ?Sized> Source for &T {
        #[inline]
        fn to_key(&self) -> Result<Key> {
            T::to_key(self)
        }
    }

    impl<const N: usize> Source for [u8; N] {
        fn to_key(&self) -> Result<Key> {
            Key::from_bytes(self)
        }
    }

    macro_rules! from_bytes {
        ($($source:ty),*) => {$(
            impl Source for $source {
                #[inline]
                fn to_key(&self) -> Result<Key> {
                    Key::from_bytes(self.as_ref())
                }
            }
        )*};
    }

    from_bytes!(str, String, [u8], Vec<u8>);
}
