//! The commits that a crash may still take back.
//!
//! After a crash the store must hold exactly what some prefix of them leaves, and the prefix must
//! include all that was acknowledged. So nothing is lost, nothing appears from nowhere, each commit
//! is whole, and nothing that was forgotten or deleted comes back.

use super::contents::{Change, Contents, Recorded};
use super::found::Found;
use crate::key::Id;

#[derive(Default)]
pub(crate) struct History {
    /// With every commit applied.
    pub latest: Contents,
    /// The number of commits since the store was opened.
    pub submitted: usize,
    /// What survives power loss.
    durable: Contents,
    pending: Vec<Vec<Change>>,
    /// How many of the pending commits survive the death of the process.
    written: usize,
}

impl History {
    /// To be called before the store is: a call that fails may have made its commit.
    pub fn submit(&mut self, commit: Vec<Change>) {
        self.latest.apply(&commit);
        self.pending.push(commit);
        self.submitted += 1;
    }

    pub fn mark_written(&mut self) {
        self.written = self.pending.len();
    }

    /// Marks as durable the last commit that has such a change, and all before it.
    pub fn mark_durable(&mut self, is_covered: impl Fn(&Change) -> bool) {
        let count = self.pending.iter().rposition(|commit| commit.iter().any(&is_covered)).map_or(0, |last| last + 1);
        self.mark_first_durable(self.submitted - self.pending.len() + count);
    }

    /// Marks as durable so many commits, counted from when the store was opened.
    pub fn mark_first_durable(&mut self, commits: usize) {
        let count = self.pending.len().saturating_sub(self.submitted - commits);
        self.pending.drain(..count).for_each(|commit| self.durable.apply(&commit));
        self.written = self.written.saturating_sub(count);
    }

    /// No crash may bring back any record of a key that has been seen to expire.
    pub fn expire(&mut self, id: Id) {
        self.latest.keys.remove(&id);
        self.durable.keys.remove(&id);
        for commit in &mut self.pending {
            commit.retain(|change| !matches!(change, Change::Key(changed, _) if *changed == id));
        }
    }

    /// Brings back the record of a key that had expired, beneath any commits that are pending.
    pub fn restore(&mut self, id: Id, recorded: &Recorded) {
        for contents in [&mut self.durable, &mut self.latest] {
            contents.keys.entry(id).or_insert_with(|| recorded.clone());
        }
    }

    /// What the shortest allowed prefix that agrees with `found` leaves. Records that were last
    /// changed up to `expirable_ms` may be missing.
    pub fn explain(&self, found: &Found, lost_unsynced: bool, expirable_ms: u64) -> Contents {
        let (certain, possible) = self.pending.split_at(if lost_unsynced { 0 } else { self.written });
        let (mut contents, mut possible) = (self.durable.clone(), possible.iter());
        certain.iter().for_each(|commit| contents.apply(commit));
        let Some(first_difference) = found.difference(&contents, expirable_ms) else { return contents };
        let candidates = possible.len();
        let explained = possible.any(|commit| {
            contents.apply(commit);
            found.difference(&contents, expirable_ms).is_none()
        });
        assert!(
            explained,
            "the store holds what no prefix of its commits leaves\n  against those acknowledged: {}\n  with {candidates} more: {}",
            first_difference.describe(found),
            found.difference(&contents, expirable_ms).map_or_else(String::new, |it| it.describe(found)),
        );
        contents
    }

    /// Starts from what a recovery has made durable.
    pub fn starting_from(contents: Contents) -> Self {
        Self { latest: contents.clone(), durable: contents, ..Self::default() }
    }
}
