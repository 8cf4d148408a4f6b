//! Which entries of a partition have unfinished messages.
//!
//! An *entry* is what the broker stores: one message, or a producer's batch. The client delivers a batch's
//! messages one by one, but acknowledging any of them acknowledges the whole entry. So an entry is
//! acknowledged only when all its messages are finished.
//!
//! After a reconnection the broker sends every unacknowledged entry again. Copies of messages that the
//! consumer still has are dropped here, or they would use up attempts early and be dead-lettered twice.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

/// An entry's position in its partition.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(super) struct EntryId {
    pub ledger: u64,
    pub entry: u64,
}

#[derive(Debug)]
struct Progress {
    arrived: i32,
    unfinished: i32,
}

#[derive(Debug, Default)]
pub(super) struct OpenEntries(HashMap<EntryId, Progress>);

impl OpenEntries {
    /// Records the arrival of message `index` of the `size` in an entry. Returns `false` for a copy to drop.
    pub fn admit(&mut self, id: EntryId, index: i32, size: i32) -> bool {
        let progress = match self.0.entry(id) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) if index == 0 => new.insert(Progress { arrived: 0, unfinished: size }),
            // The entry was finished while its copy was arriving.
            Entry::Vacant(_) => return false,
        };
        let is_next = index == progress.arrived;
        progress.arrived += i32::from(is_next);
        is_next
    }

    /// Records that one of the entry's messages is finished. Returns whether it was the last.
    pub fn finish(&mut self, id: EntryId) -> bool {
        let Entry::Occupied(mut open) = self.0.entry(id) else { return false };
        open.get_mut().unfinished -= 1;
        let is_last = open.get().unfinished == 0;
        if is_last {
            open.remove();
        }
        is_last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: EntryId = EntryId { ledger: 3, entry: 7 };

    #[test]
    fn an_entry_waits_for_messages_that_have_not_arrived() {
        let mut entries = OpenEntries::default();
        assert!(entries.admit(ID, 0, 2));
        assert!(!entries.finish(ID));
        assert!(entries.admit(ID, 1, 2));
        assert!(entries.finish(ID));
    }

    #[test]
    fn a_copy_is_dropped_even_if_the_entry_is_finished_halfway_through_it() {
        let mut entries = OpenEntries::default();
        assert_eq!([0, 1, 0].map(|index| entries.admit(ID, index, 2)), [true, true, false]);
        assert_eq!([entries.finish(ID), entries.finish(ID)], [false, true]);
        assert!(!entries.admit(ID, 1, 2));
        assert!(entries.0.is_empty());
        // If the acknowledgement is lost, the entry comes again and needs another.
        assert!(entries.admit(ID, 0, 2));
    }
}
