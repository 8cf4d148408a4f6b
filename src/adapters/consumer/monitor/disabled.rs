//! Stand-ins for the types in `enabled`.

use std::path::Path;
use std::time::Duration;

use crate::adapters::Reason;
use crate::{Key, Outcome};

#[derive(Clone)]
pub(crate) struct MonitorSource;

impl MonitorSource {
    pub fn new(_: &str) -> Self {
        Self
    }

    #[cfg(feature = "kafka")]
    pub fn restore_timer(&self, _: &Path) -> Stopwatch {
        Stopwatch
    }

    pub fn start_run(&self, _: &Path) -> Monitor {
        Monitor
    }
}

pub(crate) struct Monitor;

#[derive(Clone, Copy)]
pub(crate) struct Ticket;

pub(crate) struct Stopwatch;

pub(crate) struct Timed;

impl Stopwatch {
    pub fn start(&self) -> Timed {
        Timed
    }
}

impl Monitor {
    pub fn handler_timer(&self) -> Stopwatch {
        Stopwatch
    }

    pub fn new_ticket(&self) -> Ticket {
        Ticket
    }

    pub fn received(&mut self, _: Ticket, _: usize) {}

    pub fn outcome(&mut self, _: Key, _: &Outcome) {}

    pub fn handed_back(&mut self, _: Key, _: Ticket, _: Duration) {}

    pub fn dead_lettered(&self, _: &Reason) {}

    pub fn settled(&mut self, _: Ticket) {}

    pub fn report_oldest(&self) {}
}
