//! The idempotent receiver: what the engine's records mean.

mod amendment;
mod batch;
mod batch_keys;
mod claim;
mod fingerprint;
mod insert;
mod inspect;
mod kept_keys;
mod lease;
mod mailbox;
mod outbox;
mod outcome;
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
use crate::sync::{AtomicBool, Mutex};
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
    /// `None` in the copy that serves the mailbox from the pool's thread, which must not keep the store open.
    pool: Option<Pool>,
    /// No unsent outbox message has a lower sequence number, so reads need not skip old tombstones.
    outbox_floor: Mutex<u64>,
    outbox_event: Event,
    /// Whether a claim may be waiting for a hold to end. Unless one is, a batch's turns fire no event.
    claim_waits: AtomicBool,
}

impl Receiver {
    pub fn new(engine: Arc<Engine>, pool: Pool, policy: Policy, metrics: Metrics) -> Self {
        let deputy = Self::assemble(Arc::clone(&engine), None, policy, metrics.clone());
        pool.join(&engine, move || deputy.serve_mailbox());
        Self::assemble(engine, Some(pool), policy, metrics)
    }

    fn assemble(engine: Arc<Engine>, pool: Option<Pool>, policy: Policy, metrics: Metrics) -> Self {
        let (counters, claim_waits) = (Counters::new(metrics), AtomicBool::new(false));
        Self { engine, counters, policy, pool, outbox_floor: Mutex::new(0), outbox_event: Event::new(), claim_waits }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let Some(pool) = &self.pool else { return };
        self.engine.begin_closing();
        pool.leave(&self.engine);
        self.engine.close();
    }
}
