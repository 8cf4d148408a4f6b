//! Checking, repairing and copying a store by its files, without opening it.
//!
//! None of these reads the store's clock or applies expiry: that is left to the next opener.

mod backup;
mod draft;
mod mend;
mod repair;
mod report;
mod snapshot;
mod suspects;
mod verify;

pub use backup::{Backup, backup};
pub use repair::repair;
pub use report::{Repair, RepairedFile};
pub use verify::{Verification, verify};
#[cfg(any(test, fuzzing))]
pub(crate) use {repair::repair_folder, verify::verify_folder};

#[cfg(all(test, not(shuttle)))]
mod tests;
