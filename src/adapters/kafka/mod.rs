//! Apache Kafka, through [`rdkafka`]: deduplication across machines.
//!
//! Start with [`KafkaConsumer`]. `docs/kafka.md` describes its topics and why it is safe.

// Each group of modules imports only from those above it.
mod checkpoint;
mod client;
mod deliveries;
mod message;
mod sent;
mod stop;

mod backlog;
mod chunk;
mod group;
mod local;
mod metadata;
mod options;

mod admin;
mod reader;

mod fetcher;
mod topics;

mod plan;
mod writer;

mod handle;
mod restore;

mod owner;

mod run;

pub use self::message::KafkaMessage;
pub use self::options::KafkaConsumer;
