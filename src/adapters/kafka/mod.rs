//! Apache Kafka, through [`rdkafka`]: deduplication across machines.
//!
//! Start with [`KafkaConsumer`]. `docs/kafka.md` says how to run it, and `docs/architecture.md` why it is safe.
//! [`KafkaRelay`] publishes the outbox of any other store.

// Each group of modules imports only from those above it.
mod outbox_headers;
mod partitioner;
mod states;
mod threads;

mod client;

mod group;
mod message;
mod topics;

mod options;

mod setup;

mod changelog;
mod visit;

mod source;

mod driver;
mod operator;
mod relay;

mod admission;
mod batch;

mod owner;

mod run;

pub use self::message::KafkaMessage;
pub use self::operator::{KafkaOperator, Route};
pub use self::options::KafkaConsumer;
pub use self::partitioner::Partitioner;
pub use self::relay::KafkaRelay;
pub use self::states::{PartitionState, PartitionStates};
