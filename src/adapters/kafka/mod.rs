//! Apache Kafka, through [`rdkafka`]: deduplication across machines.
//!
//! Start with [`KafkaConsumer`]. `docs/kafka.md` describes its topics and why it is safe.

// Each group of modules imports only from those above it.
mod partitioner;
mod sent;
mod threads;

mod client;

mod group;
mod message;
mod topics;

mod options;

mod setup;

mod changelog;

mod source;

mod batch;

mod owner;

mod run;

pub use self::message::KafkaMessage;
pub use self::options::KafkaConsumer;
pub use self::partitioner::Partitioner;
