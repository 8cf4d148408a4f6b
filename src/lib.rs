//! An embedded engine that tells a message consumer "have I handled this before?", durably.
//!
//! Most programs need only these:
//!
//! | Name | Is |
//! |---|---|
//! | [`Store`], [`Builder`] | a folder of remembered keys, and the options for opening one |
//! | [`Key`] | a message's id |
//! | [`Verdict`] | the answer to an insert: new, duplicate, expired or in flight |
//! | [`Fingerprint`] | a digest of the payload, which catches one id used for two messages |
//! | [`Work`], [`Failure`] | what a handler is given, and how it fails |
//! | [`Outcome`], [`Action`] | what became of a message, and what to tell the broker |
//! | [`Error`] | the store's own failure |
//!
//! There are three ways to use a store:
//!
//! | Call | Records the key | After a crash, a message is |
//! |---|---|---|
//! | [`Store::insert`], [`Store::insert_batch`] | before the work | handled at most once |
//! | [`Store::reserve_batch`] | after the work | handled at least once |
//! | [`Store::process`], [`Store::claim`] | with the work's result and state | handled once, or flagged as in doubt |
//!
//! ```
//! use firstseen::{Action, Fingerprint, Key, Store};
//!
//! # let dir = tempfile::tempdir()?;
//! # let (id, payload) = ("017f22e2-79b0-7cc3-98c4-dc0c0c07398f", b"two coffees");
//! let store = Store::open(&dir)?;
//! let outcome = store.process(Key::new(id)?, Some(Fingerprint::of(payload)), |work| {
//!     work.state().put("order/42", payload)?;
//!     Ok("accepted")
//! })?;
//! assert_eq!(outcome.action(), Action::Acknowledge);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # The rest, by task
//!
//! | To | Use |
//! |---|---|
//! | consume from a broker, or serve HTTP | [`adapters`] |
//! | handle a message without a closure | [`Request`], [`Claim`], [`Lease`], [`Completion`], [`CompletionKind`], [`CompleteError`] |
//! | step through a batch yourself | [`Reservation`], [`Batch`], [`Turn`], [`StagedBatch`] |
//! | keep state | [`State`], [`Transaction`], [`Version`], [`Versioned`] |
//! | send messages | [`Outgoing`], [`Outbox`], [`OutboxMessage`], [`Relay`], [`BatchRelay`] |
//! | configure and test | [`Durability`], [`FOREVER`], [`Pool`], [`ManualClock`], [`KeySource`], [`ErrorKind`], [`limits`] |
//! | look inside a store | [`Stats`], [`BucketStats`], [`KeyInfo`], [`Status`], [`Unfinished`], [`Replica`] |
//! | change or move its contents | [`amend`], [`Amendment`], [`Amended`], [`Record`] |
//! | check, copy and mend its files | [`verify`], [`Verification`], [`backup`], [`Backup`], [`repair`], [`Repair`], [`RepairedFile`] |

// Each group of modules imports only from those above it.
pub mod display;
mod error;
#[cfg(feature = "json")]
pub mod ids;
pub mod limits;
mod sync;
mod telemetry;

mod clock;
mod codec;
mod disk;
mod key;
mod latch;

mod commit;
mod placement;
mod retention;

mod log;
mod segment;
mod table;

mod engine;

mod receiver;

mod maintenance;
mod store;

pub mod adapters;

#[cfg(any(test, fuzzing))]
mod simulation;
#[cfg(fuzzing)]
pub use simulation::fuzz;

pub use clock::ManualClock;
pub use engine::Pool;
pub use error::{Error, ErrorKind, Result};
pub use key::{Key, KeySource};
pub use maintenance::{Backup, Repair, RepairedFile, Verification, backup, repair, verify};
pub use receiver::{
    Action, Amended, Amendment, Batch, BatchRelay, Claim, CompleteError, Completion, CompletionKind, Failure,
    Fingerprint, KeyInfo, Lease, Outbox, OutboxMessage, Outcome, Outgoing, Record, Relay, Request, Reservation,
    StagedBatch, State, Status, Transaction, Turn, Unfinished, Verdict, Version, Versioned, Work,
};
pub use store::{BucketStats, Builder, Durability, FOREVER, Replica, Stats, Store, amend};

/// The manual's examples run as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/receiver.md")]
    struct Receiver;
    #[doc = include_str!("../docs/recovery.md")]
    struct Recovery;
    #[doc = include_str!("../docs/keys.md")]
    struct Keys;
    #[doc = include_str!("../docs/patterns.md")]
    struct Patterns;
    #[doc = include_str!("../docs/containers.md")]
    struct Containers;
    #[cfg(all(feature = "amqp", feature = "pulsar"))]
    #[doc = include_str!("../docs/consumers.md")]
    struct Consumers;
    #[cfg(feature = "http")]
    #[doc = include_str!("../docs/http.md")]
    struct Http;
    #[cfg(feature = "kafka")]
    #[doc = include_str!("../docs/kafka.md")]
    struct Kafka;
}
