//! What every consumer shares, and the loop that runs a handler on any [`Broker`].
//!
//! Kafka has a loop of its own, built from the same [`Handling`], [`Delivery`], [`Intake`] and [`Shutdown`].

mod backoff;
mod broker;
mod compare;
#[cfg(any(feature = "amqp", feature = "kafka", feature = "nats", feature = "pulsar", feature = "sqs"))]
pub(super) mod dead_letter;
mod delivery;
mod driver;
mod error;
mod handler;
mod handling;
mod intake;
mod key_from;
mod message;
mod monitor;
mod options;
mod readiness;
mod reason;
mod room;
mod session;
mod shutdown;
#[cfg(any(feature = "amqp", feature = "nats", feature = "sqs"))]
pub(super) mod text_headers;

pub use self::backoff::Backoff;
pub use self::broker::Broker;
pub use self::compare::Compare;
pub(super) use self::delivery::{Delivery, Settlement};
pub use self::error::{BrokerError, ConsumerError};
pub(super) use self::handling::Handling;
pub(super) use self::intake::Intake;
pub use self::key_from::KeyFrom;
pub use self::message::{KEY_HEADER, Message, RECORD_KEY_HEADER};
#[cfg(feature = "kafka")]
pub(super) use self::monitor::{Monitor, MonitorSource, Stopwatch};
pub use self::options::{Concurrent, Consumer, Serial};
pub use self::readiness::Readiness;
pub use self::reason::{REASON_HEADER, Reason};
pub use self::room::Room;
pub(super) use self::shutdown::Shutdown;
#[cfg(any(feature = "amqp", feature = "nats", feature = "sqs"))]
pub(super) use self::shutdown::cancel_on;
