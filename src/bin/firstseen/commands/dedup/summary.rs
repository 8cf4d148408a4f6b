//! What a run did, for standard error.

use firstseen::Verdict;
use firstseen::display::{count, number};

use super::judge::Judgement;
use crate::records::Notes;
use crate::show::note;

#[derive(Default)]
pub struct Summary {
    new: u64,
    duplicate: u64,
    expired: u64,
    poisoned: u64,
    keyless: u64,
    /// These two are among the duplicates.
    conflicts: u64,
    uncompared: u64,
    notes: Notes,
}

impl Summary {
    /// Counts a record. One without a key has no verdict.
    #[inline]
    pub fn count(&mut self, verdict: Option<Verdict>) {
        *match verdict {
            Some(Verdict::New) => &mut self.new,
            Some(Verdict::Duplicate) => &mut self.duplicate,
            Some(Verdict::Expired) => &mut self.expired,
            // This process is the only writer, so no one else holds a lease.
            Some(Verdict::InFlight) => &mut self.poisoned,
            None => &mut self.keyless,
        } += 1;
    }

    /// Adds the rest of what is known of a batch whose records have been counted.
    pub fn add(&mut self, judgement: &Judgement<'_>, notes: &Notes) {
        self.conflicts += judgement.conflicts.len() as u64;
        self.uncompared += judgement.uncompared;
        self.notes.merge(notes);
    }

    pub fn print(&self, has_rejects_file: bool, dry_run: bool) {
        let unjudged = [(self.keyless, "without a usable key"), (self.expired, "expired"), (self.poisoned, "poisoned")];
        let total = self.new + self.duplicate + unjudged.iter().map(|(records, _)| records).sum::<u64>();
        let fate = if has_rejects_file { "rejected" } else { "passed on" };
        let mut parts = vec![format!("{} new", number(self.new)), count(self.duplicate - self.conflicts, "duplicate")];
        if self.conflicts > 0 {
            parts.push(format!("{} (set aside)", count(self.conflicts, "conflict")));
        }
        for (records, what) in unjudged.into_iter().filter(|(records, _)| *records > 0) {
            parts.push(format!("{} {what} ({fate})", number(records)));
        }
        let mode = if dry_run { "; dry run, nothing recorded" } else { "" };
        note(format_args!("{}: {}{mode}", count(total, "record"), parts.join(", ")));
        if self.uncompared > 0 {
            let duplicates = count(self.uncompared, "duplicate");
            note(format_args!("{duplicates} could not be compared, as the id was recorded without --conflicts"));
        }
        self.notes.iter().for_each(note);
    }
}
