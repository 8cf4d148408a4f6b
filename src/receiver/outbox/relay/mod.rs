//! Relays, which feed the outbox to a closure and acknowledge what it has sent.
//!
//! [`Relay`] and [`BatchRelay`] are two faces of one loop, [`pump`], which follows the plan that [`lanes`] keeps.

mod lanes;

mod pump;

mod batch;
mod thread;

pub use batch::BatchRelay;
pub use thread::Relay;
