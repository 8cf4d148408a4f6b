//! Stand-ins for the types in `enabled`.

use std::path::Path;
use std::time::Duration;

use crate::adapters::Reason;
use crate::{Key, OutboxMessage, Outcome};

#[derive(Clone)]
pub(crate) struct MonitorSource;

impl MonitorSource {
    pub fn new(_: &str) -> Self {
        Self
    }

    pub fn start_run(&self, _: &Path) -> Monitor {
        Monitor
    }
}

pub(crate) struct Monitor;

pub(crate) struct RunningHandler;

impl Monitor {
    pub fn handler_started(&self) -> RunningHandler {
        RunningHandler
    }

    pub fn batch_received(&mut self) {}

    pub fn outcome(&mut self, _: Key, _: &Outcome, _: Duration) {}

    pub fn dead_lettered(&self, _: &Reason) {}

    pub fn settled(&mut self, _: bool) {}

    #[cfg(feature = "kafka")]
    pub fn handed_over(&mut self) {}

    pub fn outbox_read(&mut self, _: &[OutboxMessage]) {}
}
