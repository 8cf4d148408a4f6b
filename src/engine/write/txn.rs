//! The one write path: with the stripes locked, append to the log and apply to the tables.
//!
//! A commit takes its place in the log before the stripes are unlocked, so the log's order is the order in
//! which callers saw each other's records.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use super::backdating::Dates;
use super::periods::Periods;
use crate::commit::Commit;
use crate::engine::context::Context;
use crate::engine::memtable::{Locked, Stripes};
use crate::error::Error;
use crate::log::{Frame, Log, MAX_PAYLOAD_BYTES};

/// A table takes all that fits in its last log file, so a huge file would mean a huge table.
const MAX_EXTRA_ROOM_BYTES: usize = 8 << 20;

/// Why a transaction ended without a commit.
pub(crate) enum Halt {
    /// The log cannot take a payload of this size yet. Unlock, make room and start again.
    NeedsRoom(usize),
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// What a commit needs besides its stripes.
pub(super) struct CommitPath<'w> {
    pub context: &'w Context,
    pub log: &'w Log,
    pub periods: &'w Periods,
}

/// Locked stripes that can be read, through [`Locked`], and committed to.
pub(crate) struct Txn<'w, S> {
    pub(super) locked: Locked<'w, S>,
    pub(super) path: CommitPath<'w>,
}

impl<S: Stripes> Txn<'_, S> {
    /// Appends the commit to the log and applies it, or does nothing at all.
    #[inline]
    pub fn commit(&mut self, commit: Commit<'_>) -> Result<(), Halt> {
        let CommitPath { context, log, periods } = self.path;
        context.check_writable()?;
        Error::check_limit("the commit", commit.bytes(), MAX_PAYLOAD_BYTES, "bytes")?;
        let now_ms = context.time.now_ms();
        context.check_in_place_at(now_ms)?;
        if !periods.is_open_at(now_ms) {
            return Err(Halt::NeedsRoom(0));
        }
        let lsn = log.append(Frame::Commit(commit)).map_err(Halt::NeedsRoom)?;
        // The disk writes a batch's frame while the tables take it in.
        if S::IS_BATCH && context.settings.sync_commits && commit.bytes() >= context.sizes.large_commit_bytes() {
            log.start_sync();
        }
        self.locked.apply(commit, lsn);
        Ok(())
    }

    /// The store's folder, for messages.
    pub fn store_path(&self) -> &Path {
        self.path.context.folder.root()
    }

    /// [`Self::commit`], for imported records that were first written at `dates`.
    pub fn commit_backdated(&mut self, commit: Commit<'_>, dates: Dates) -> Result<(), Halt> {
        self.commit(commit)?;
        self.path.periods.note_backdated_commit(dates);
        Ok(())
    }
}

impl<'w, S> Deref for Txn<'w, S> {
    type Target = Locked<'w, S>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.locked
    }
}

impl<S> DerefMut for Txn<'_, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.locked
    }
}

/// How much room a transaction asks for each time it has to start again.
///
/// Other commits go on meanwhile, and would each time take part of a log file that is just large enough.
/// So a transaction that has lost its room asks for more.
#[derive(Default)]
pub(crate) struct RoomRequest {
    bytes: usize,
}

impl RoomRequest {
    /// The attempt's result, or `None` if it must start again once there is room for [`Self::bytes`].
    #[inline]
    pub fn result_of<T>(&mut self, attempt: Result<T, Halt>) -> Option<Result<T, Error>> {
        match attempt {
            Ok(value) => Some(Ok(value)),
            Err(Halt::Error(error)) => Some(Err(error)),
            Err(Halt::NeedsRoom(bytes)) => {
                self.bytes = (2 * self.bytes).clamp(bytes, bytes + MAX_EXTRA_ROOM_BYTES.min(3 * bytes));
                None
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
