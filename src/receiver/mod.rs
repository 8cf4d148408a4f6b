//! The idempotent receiver: it gives the engine's keys and bytes their meaning.
//!
//! Each part owns its state and calls only the parts above it.
//!
//! | Part | Job |
//! |---|---|
//! | [`keys`] | What a key's record and lock mean. Every answer about a key starts here. |
//! | [`dedup`] | Inserts and reservations, which only remember keys |
//! | [`outbox`] | Messages that wait to be sent, and the relays that send them |
//! | [`state`] | Named values, and transactions on them |
//! | [`record`] | All of the above as records that can move between stores |
//! | [`claims`] | Leases and batches, which commit a key with its result, state and messages |
//! | [`admin`] | Inspecting, forgetting, retrying, export and import |
//!
//! [`Receiver`] only wires them together.

mod engine_handle;
mod persistent_keys;

mod keys;

mod dedup;
mod outbox;

mod state;

mod record;

pub(crate) mod claims;

pub(crate) mod admin;

use std::sync::Arc;

pub use admin::{Amended, Amendment, KeyInfo};
pub use claims::{Action, Batch, Claim, CompleteError, Failure, Lease, Outcome, Request, StagedBatch, Turn, Work};
pub use dedup::Reservation;
#[cfg(feature = "http")]
pub(crate) use keys::StoredResponse;
pub use keys::{Completion, CompletionKind, Fingerprint, Status, Unfinished, Verdict};
pub use outbox::{BatchRelay, Outbox, OutboxMessage, Outgoing, Relay};
pub use record::Record;
pub use state::{State, Transaction, Version, Versioned};

use self::claims::Claims;
use self::dedup::Dedup;
use self::engine_handle::EngineHandle;
use self::keys::Keys;
use crate::engine::{Engine, Pool};
use crate::telemetry::{Counters, Metrics};

/// The builder's options for this layer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub admit_expired: bool,
    pub max_attempts: u32,
    pub lease_timeout_ms: Option<u64>,
}

/// The parts of an open store.
pub(crate) struct Receiver {
    pub engine: EngineHandle,
    pub counters: Arc<Counters>,
    pub keys: Arc<Keys>,
    pub dedup: Dedup,
    pub outbox: Outbox,
    pub state: State,
    pub claims: Arc<Claims>,
}

impl Receiver {
    pub fn new(engine: Arc<Engine>, pool: &Pool, policy: Policy, metrics: Metrics) -> Self {
        let keys = Arc::new(Keys::new(Arc::clone(&engine), policy.admit_expired));
        let (engine, counters) = (EngineHandle::new(engine), Arc::new(Counters::new(metrics)));
        let (outbox, state) = (Outbox::new(&engine), State::new(&engine, pool.has_threads()));
        let (mailbox_keys, report_outbox) = (Arc::clone(&keys), outbox.reporter());
        engine.start(pool, move || admin::serve_mailbox(&mailbox_keys).min(report_outbox()));

        let dedup = Dedup::new(&engine, &keys, &counters);
        let claims = Arc::new(Claims {
            engine: engine.clone(),
            keys: Arc::clone(&keys),
            state: state.clone(),
            outbox: outbox.clone(),
            counters: Arc::clone(&counters),
            max_attempts: policy.max_attempts,
            lease_timeout_ms: policy.lease_timeout_ms,
        });
        Self { engine, counters, keys, dedup, outbox, state, claims }
    }
}
