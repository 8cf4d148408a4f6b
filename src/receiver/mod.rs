//! The idempotent receiver: what the engine's records mean.

mod amendment;
mod batch;
mod batch_keys;
mod claim;
mod fingerprint;
mod insert;
mod inspect;
mod lease;
mod mailbox;
mod outbox;
mod outcome;
mod persistent_keys;
mod process;
mod record;
mod relay;
mod request;
mod reservation;
mod standing;
mod state;
mod status;
mod transaction;
mod transfer;
mod work;

use std::sync::Arc;

use event_listener::Event;

pub use amendment::{Amended, Amendment};
pub use batch::{Batch, Turn};
pub use claim::Claim;
pub use fingerprint::Fingerprint;
pub use insert::Verdict;
pub use inspect::KeyInfo;
pub use lease::{CompleteError, Lease};
pub use outbox::{Outbox, OutboxMessage};
pub use outcome::{Action, Failure, Outcome};
pub use record::Record;
pub use relay::Relay;
pub use request::Request;
pub use reservation::Reservation;
pub use state::{State, Version, Versioned};
pub use status::{Completion, CompletionKind, Status, Unfinished};
pub use transaction::Transaction;
pub use work::Work;

use crate::engine::{Engine, Pool};
use crate::sync::Mutex;
use crate::telemetry::{Counters, Metrics};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub admit_expired: bool,
    pub max_attempts: u32,
    pub lease_timeout_ms: Option<u64>,
}

/// An open store. Every handle, lease and batch holds it, and the last one closes it.
pub(crate) struct Receiver {
    pub engine: Arc<Engine>,
    pub counters: Counters,
    policy: Policy,
    /// False in the copy that serves the mailbox from the pool's thread, which must not keep the store open.
    closes_engine: bool,
    /// No unsent outbox message has a lower sequence number, so reads need not skip old tombstones.
    outbox_floor: Mutex<u64>,
    outbox_event: Event,
}

impl Receiver {
    pub fn new(engine: Arc<Engine>, pool: &Pool, policy: Policy, metrics: Metrics) -> Self {
        let deputy = Self::assemble(Arc::clone(&engine), false, policy, metrics.clone());
        engine.start(pool, move || deputy.serve_mailbox());
        Self::assemble(engine, true, policy, metrics)
    }

    fn assemble(engine: Arc<Engine>, closes_engine: bool, policy: Policy, metrics: Metrics) -> Self {
        let counters = Counters::new(metrics);
        Self { engine, counters, policy, closes_engine, outbox_floor: Mutex::new(0), outbox_event: Event::new() }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if self.closes_engine {
            // `Store::close` is how to hear of an error. The log is still there, so nothing is lost.
            let _ = self.engine.close();
        }
    }
}
