//! The write-ahead log: a chain of pre-written files that hold checksummed frames.

mod file;
mod frame;
mod mark_file;
mod replay;
mod salvage;
mod tail;
mod writer;

pub(crate) use file::{LogFile, LogInfo};
pub(crate) use frame::{Frame, MAX_PAYLOAD_BYTES, Period};
pub(crate) use mark_file::MarkFile;
pub(crate) use replay::replay;
pub(crate) use salvage::{Salvage, salvage, write_chain};
pub(crate) use writer::{Log, SyncTotals};

/// A log sequence number: a file's ordinal in the chain, and an offset in that file. Later places compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lsn(u64);

impl Lsn {
    fn new(ordinal: u32, offset: usize) -> Self {
        Self(u64::from(ordinal) << 32 | offset as u64)
    }
}

#[cfg(test)]
mod tests;
