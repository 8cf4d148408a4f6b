//! A consumer's metrics. Without the `metrics` feature, the calls compile to nothing.

#[cfg(not(feature = "metrics"))]
mod disabled;
#[cfg(feature = "metrics")]
mod enabled;
#[cfg(feature = "metrics")]
mod waiting;

#[cfg(not(feature = "metrics"))]
pub(crate) use self::disabled::{Monitor, MonitorSource, Stopwatch, Ticket};
#[cfg(feature = "metrics")]
pub(crate) use self::{
    enabled::{Monitor, MonitorSource, Stopwatch},
    waiting::Ticket,
};
