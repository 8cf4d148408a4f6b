//! Claims: handling a message under a lease, and committing its key with its result, state and outbox messages.
//!
//! A claim writes the record that a crash during the attempt should leave: in doubt, the attempt
//! counted, and poisoned if it is the last. So recovery has nothing to work out.
//!
//! Each group of modules imports only from those above it.

mod outcome;
mod request;

mod attempt;

mod bulk;
mod work;

mod run;
mod stage;

mod batch;
#[cfg(feature = "consumer")]
pub(crate) mod dispatch;
mod lease;

mod claim;

mod process;

pub(crate) use attempt::Claims;
pub use batch::{Batch, StagedBatch, Turn};
pub use claim::Claim;
pub(crate) use claim::claim;
pub use lease::{CompleteError, Lease};
pub use outcome::{Action, Failure, Outcome};
pub(crate) use process::{process, process_batch};
pub use request::Request;
pub use work::Work;
