//! Noticing that RabbitMQ has blocked a connection.
//!
//! During a memory or disk alarm, RabbitMQ stops reading from every connection that has published.
//! It then reads no acknowledgements from that connection either.

use std::pin::pin;
use std::time::Duration;

use lapin::{Connection, ConnectionStatus};
use tokio::time::{Instant, sleep};

use crate::adapters::consumer::cancel_on;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How long the consuming connection may be blocked before the run ends. The alarm may be caused by
/// the very backlog that it cannot acknowledge, and would then never end.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(super) const CONSUMER_BLOCKED: &str = "RabbitMQ has a memory or disk alarm, and reads no acknowledgements from \
    this connection because it also publishes; open the queue with `connect` or `open_with_publisher`, and publish \
    nothing on the consuming connection";

#[derive(Debug)]
pub(super) struct AlarmWatch {
    status: ConnectionStatus,
    blocked_since: Option<Instant>,
}

impl AlarmWatch {
    pub fn new(connection: &Connection) -> Self {
        Self { status: connection.status().clone(), blocked_since: None }
    }

    pub fn is_blocked(&self) -> bool {
        self.status.blocked()
    }

    /// Runs `request`, or returns `None` once the connection has been blocked for `patience`.
    pub async fn unless_blocked<T>(&mut self, patience: Duration, request: impl Future<Output = T>) -> Option<T> {
        if self.has_been_blocked_for(patience) {
            return None;
        }
        let blocked = async {
            while !self.has_been_blocked_for(patience) {
                sleep(POLL_INTERVAL).await;
            }
        };
        cancel_on(blocked, pin!(request)).await
    }

    fn has_been_blocked_for(&mut self, time: Duration) -> bool {
        self.blocked_since = self.is_blocked().then(|| self.blocked_since.unwrap_or_else(Instant::now));
        self.blocked_since.is_some_and(|since| since.elapsed() >= time)
    }
}
