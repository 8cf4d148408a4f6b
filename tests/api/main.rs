//! The library, through its public interface.

mod asynchronous;
mod batches;
mod cancelled_inserts;
mod changelog;
mod claims;
mod contention;
mod inserts;
mod key_states;
mod keys;
mod large_values;
mod model;
mod opening;
mod outbox;
mod races;
mod relay;
mod state;
mod support;
#[cfg(all(feature = "metrics", feature = "tracing"))]
mod telemetry;
mod transfer;
