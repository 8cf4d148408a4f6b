//! What operators do to a store. These are functions with no state of their own.

mod amendment;
mod inspect;
mod mailbox;
mod reset;
mod transfer;

pub use amendment::{Amended, Amendment};
pub(crate) use amendment::{amend, serve_mailbox};
pub use inspect::KeyInfo;
pub(crate) use inspect::{horizon, inspect, unfinished};
pub(crate) use reset::{accept_stale_state, forget, retry};
pub(crate) use transfer::{export, import};
