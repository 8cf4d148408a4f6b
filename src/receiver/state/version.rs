//! The versions of state values.

use std::fmt;

use crate::error::Result;
use crate::receiver::persistent_keys;

/// The version of a state value. Every write gives a new one, after a delete or a crash too. Versions
/// rise in the order of the commits. A staged batch numbers its writes at each turn, not at `finish`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(u64);

impl Version {
    /// The version that a stored value starts with.
    pub(super) fn decode(stored: &[u8]) -> Result<Self> {
        Ok(Self(persistent_keys::split_number(stored)?.0))
    }
}

impl From<u64> for Version {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Version> for u64 {
    fn from(version: Version) -> Self {
        version.0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A state value and its version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned {
    /// The value.
    pub value: Vec<u8>,
    /// Its version.
    pub version: Version,
}

impl Versioned {
    pub(crate) fn decode(stored: &[u8]) -> Result<Self> {
        let (version, value) = persistent_keys::split_number(stored)?;
        Ok(Self { value: value.to_vec(), version: Version(version) })
    }

    /// [`Self::decode`], without a second copy of the value.
    pub(super) fn decode_owned(mut stored: Vec<u8>) -> Result<Self> {
        let version = Version::decode(&stored)?;
        stored.drain(..size_of::<u64>());
        Ok(Self { value: stored, version })
    }
}
