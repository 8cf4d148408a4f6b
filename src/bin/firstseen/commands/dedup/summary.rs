//! What a run did, for standard error.

use firstseen::Verdict;
use indicatif::HumanCount;

use crate::records::Remarks;
use crate::show::{count, note};

#[derive(Default)]
pub struct Summary {
    new: u64,
    duplicate: u64,
    expired: u64,
    poisoned: u64,
    keyless: u64,
    pub remarks: Remarks,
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

    pub fn print(&self, has_rejects_file: bool, dry_run: bool) {
        let unjudged = [(self.keyless, "without a usable key"), (self.expired, "expired"), (self.poisoned, "poisoned")];
        let total = self.new + self.duplicate + unjudged.iter().map(|(number, _)| number).sum::<u64>();
        let fate = if has_rejects_file { "rejected" } else { "passed on" };
        let mut parts = vec![format!("{} new", HumanCount(self.new)), count(self.duplicate, "duplicate")];
        for (number, what) in unjudged.into_iter().filter(|(number, _)| *number > 0) {
            parts.push(format!("{} {what} ({fate})", HumanCount(number)));
        }
        let mode = if dry_run { "; dry run, nothing recorded" } else { "" };
        note(format_args!("{}: {}{mode}", count(total, "record"), parts.join(", ")));
        if let Some(first) = &self.remarks.keyless {
            note(format_args!("the first without a key: {first}"));
        }
        self.remarks.doubt.iter().for_each(note);
    }
}
