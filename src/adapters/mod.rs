//! Brokers and servers, each behind the Cargo feature of its name.
//!
//! The `consumer` feature, which every broker's feature turns on, has the loop that they share.

#[cfg(feature = "amqp")]
pub mod amqp;
#[cfg(feature = "consumer")]
mod consumer;
#[cfg(any(feature = "nats", feature = "sqs"))]
mod deadlines;
#[cfg(any(feature = "amqp", feature = "pulsar"))]
mod held_retries;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "nats")]
pub mod nats;
#[cfg(feature = "pulsar")]
pub mod pulsar;
#[cfg(feature = "sqs")]
pub mod sqs;

#[cfg(feature = "consumer")]
pub use consumer::{
    Backoff, Broker, BrokerError, Compare, Concurrent, Consumer, ConsumerError, KEY_HEADER, KeyFrom, Message,
    REASON_HEADER, RECORD_KEY_HEADER, Readiness, Reason, Room, Serial,
};
