//! A consumer's metrics. Without the `metrics` feature, the calls compile to nothing.

#[cfg(not(feature = "metrics"))]
mod disabled;
#[cfg(feature = "metrics")]
mod enabled;
#[cfg(feature = "metrics")]
mod waiting;

#[cfg(not(feature = "metrics"))]
pub(crate) use self::disabled::{HandlerTimer, Monitor, MonitorSource, Ticket};
#[cfg(feature = "metrics")]
pub(crate) use self::{
    enabled::{HandlerTimer, Monitor, MonitorSource},
    waiting::Ticket,
};
