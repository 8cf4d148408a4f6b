//! Notices, by which all the partitions of a topic agree on something, on every machine.
//!
//! A notice is a position that is appended to partition 0 of the state topic. Everyone reads them in
//! the same order, and each has a name of its own, so compaction keeps them all. They are in no
//! transaction: one that stayed open would hide the end of partition 0 from its next owner.

use std::ops::ControlFlow;

use rdkafka::Message;
use rdkafka::producer::BaseRecord;

use super::checkpoint::now_ms;
use crate::Record;
use crate::adapters::kafka::client::Isolation;
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::topics::Log;
use crate::adapters::{BrokerError, ConsumerError};

/// The notices of one kind, and how far they have been read.
pub(super) struct Notices {
    prefix: &'static str,
    next_offset: i64,
}

impl Notices {
    pub fn new(prefix: &'static str) -> Self {
        Self { prefix, next_offset: 0 }
    }

    /// Passes the values of the unread notices to `visit`, until that breaks off.
    pub fn read(&mut self, setup: &Setup, mut visit: impl FnMut(u64) -> ControlFlow<()>) -> Result<(), ConsumerError> {
        let reader = setup.clients.scanner(setup.topics.log(Log::State), 0, Isolation::Uncommitted)?;
        reader.scan(self.next_offset..reader.offsets()?.end, |record| {
            self.next_offset = record.offset() + 1;
            Ok(match Record::decode(record.key().unwrap_or_default(), record.payload()) {
                Ok(Record::Position(name, value)) if name.starts_with(self.prefix) => visit(value),
                _ => ControlFlow::Continue(()),
            })
        })
    }

    pub fn post(&self, setup: &Setup, author: i32, value: u64) -> Result<(), BrokerError> {
        let (name, value) = Record::Position(format!("{}{author}/{}/{value}", self.prefix, now_ms()), value).encode();
        let sender = setup.clients.sender(setup.topics.log(Log::State))?;
        sender.send(BaseRecord { key: Some(&name[..]), payload: value.as_deref(), ..sender.record(0) })?;
        sender.flush()
    }
}
