//! Telling an idle partition from a lost one. The client reconnects in silence, and may never succeed.

use std::time::Duration;

use tokio::time::Instant;

use super::Cause;
use super::patience::PATIENCE;

/// How long a partition may be silent before the broker is asked whether the consumer is still attached.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Health {
    next_probe: Instant,
    /// When the broker says that the consumer attached.
    attached_at: Option<String>,
    failing_since: Option<Instant>,
    is_lost: bool,
}

impl Health {
    pub fn new() -> Self {
        Self { next_probe: Instant::now() + PROBE_INTERVAL, attached_at: None, failing_since: None, is_lost: false }
    }

    pub fn next_probe(&self) -> Instant {
        self.next_probe
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub fn message_arrived(&mut self) {
        self.next_probe = Instant::now() + PROBE_INTERVAL;
        self.failing_since = None;
    }

    /// A probe passes if the consumer has stayed attached since the last one.
    pub fn probed(&mut self, attached_at: Option<String>) -> Result<(), Cause> {
        let now = Instant::now();
        self.next_probe = now + PROBE_INTERVAL;
        if attached_at.is_some() && attached_at == self.attached_at {
            self.failing_since = None;
        } else if now - *self.failing_since.get_or_insert(now) >= PATIENCE {
            self.is_lost = true;
            return Err(format!(
                "no lasting connection for {} seconds: the broker is out of reach, another consumer has taken the \
                 subscription, or the client cannot read the next message, as when a key or property is not UTF-8",
                PATIENCE.as_secs()
            )
            .into());
        }
        self.attached_at = attached_at;
        Ok(())
    }
}
