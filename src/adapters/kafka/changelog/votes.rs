//! How all the partitions of a topic, on every machine, come to expect the same partitioner.
//!
//! One record seldom identifies its partitioner, and two partitions that each judged from their own
//! records could accept two different ones. So a partition that must rule one out first appends a vote,
//! the set that it can accept, to partition 0 of the state topic. Everyone reads the votes in that
//! order, and each narrows the set unless it would leave nothing. The set only shrinks, so a record
//! that fits all of it now fits the partitioner that is left in the end.

use std::ops::ControlFlow;
use std::time::Instant;

use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::producer::{BaseRecord, Producer};

use super::checkpoint::now_ms;
use crate::Record;
use crate::adapters::kafka::client::{Deliveries, Isolation, TIMED_OUT, TIMEOUT};
use crate::adapters::kafka::partitioner::Candidates;
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::threads::JOIN_TICK;
use crate::adapters::kafka::topics::Log;
use crate::adapters::{BrokerError, ConsumerError};

/// A vote is a position whose name starts with this. Each name is unique, so compaction keeps them all.
const VOTE_PREFIX: &str = "changelog/vote/";

/// The votes that this process has read.
pub(crate) struct Votes(Mutex<Tally>);

struct Tally {
    agreed: Candidates,
    next_offset: i64,
}

impl Votes {
    pub fn new() -> Self {
        Self(Mutex::new(Tally { agreed: Candidates::ALL, next_offset: 0 }))
    }

    /// Votes for `wanted` if that is still open. Returns the agreed set, which is then either within
    /// `wanted` or has nothing in common with it.
    pub fn settle(&self, setup: &Setup, voter: i32, wanted: Candidates) -> Result<Candidates, ConsumerError> {
        let mut tally = self.0.lock();
        if tally.is_open(wanted) {
            tally.read(setup, wanted)?;
        }
        while tally.is_open(wanted) {
            vote(setup, voter, wanted)?;
            tally.read(setup, wanted)?;
        }
        Ok(tally.agreed)
    }
}

impl Tally {
    fn is_open(&self, wanted: Candidates) -> bool {
        self.agreed.narrowed_to(wanted) != self.agreed
    }

    /// Counts further votes, until there are no more or they decide on `wanted`.
    fn read(&mut self, setup: &Setup, wanted: Candidates) -> Result<(), ConsumerError> {
        // Votes are in no transaction, and need not wait for those of the partition's owner.
        let reader = setup.clients.scanner(setup.topics.log(Log::State), 0, Isolation::Uncommitted)?;
        reader.scan(self.next_offset..reader.offsets()?.end, |record| {
            if let Ok(Record::Position(name, bits)) = Record::decode(record.key().unwrap_or_default(), record.payload())
                && name.starts_with(VOTE_PREFIX)
            {
                self.agreed = self.agreed.narrowed_to(Candidates::from_bits(bits as u8));
            }
            self.next_offset = record.offset() + 1;
            Ok(if self.is_open(wanted) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })
    }
}

/// A vote is in no transaction: one that stayed open would hide the end of partition 0 from its next owner.
fn vote(setup: &Setup, voter: i32, wanted: Candidates) -> Result<(), BrokerError> {
    let (topic, bits) = (setup.topics.log(Log::State), wanted.bits());
    let failed = |cause| BrokerError::new(format!("write to topic {topic:?}"), cause);
    let (name, value) = Record::Position(format!("{VOTE_PREFIX}{voter}/{}/{bits}", now_ms()), bits.into()).encode();
    let record = BaseRecord::with_opaque_to(topic, Deliveries::UNTRACKED).partition(0).key(&name);

    let (producer, start) = (setup.clients.producer(&setup.clients.producer_config())?, Instant::now());
    // This also connects, without which an idempotent producer waits half a second for a retry.
    setup.check_partitions(producer.client())?;
    producer.send(BaseRecord { payload: value.as_ref(), ..record }).map_err(|(cause, _)| failed(cause))?;
    while producer.flush(JOIN_TICK).is_err() {
        if start.elapsed() >= TIMEOUT {
            return Err(failed(TIMED_OUT));
        }
    }
    producer.context().listener.take_failure().map_or(Ok(()), Err)
}
