//! Copying the source topics' records to the re-routing topic, where repeats meet on one partition.
//!
//! The copies go in the owner's own transactions, with the offsets of the originals. So each is made exactly once.

use std::time::Duration;

use super::backlog::Backlog;
use super::input::Input;
use crate::adapters::kafka::changelog::{Cursor, Outgoing, Writer};
use crate::adapters::kafka::message::KafkaMessage;
use crate::adapters::kafka::partitioner::rerouted_partition;
use crate::adapters::kafka::setup::Setup;
use crate::adapters::{BrokerError, Message, Room};

/// The most that one transaction copies from each topic.
const COPIED_AT_ONCE: Room = Room { messages: 1 << 14, bytes: 8 << 20 };

/// Reads the topics that are re-routed. Without `reroute` there are none.
pub(crate) struct Rerouter<'a>(Vec<Input<'a>>);

/// Records to copy, each with the partition that it goes to.
#[derive(Default)]
pub(crate) struct Copies(Vec<(KafkaMessage, i32)>);

impl<'a> Rerouter<'a> {
    pub fn open(setup: &'a Setup, partition: i32, cursors: &[Cursor]) -> Result<Self, BrokerError> {
        Input::open(setup, partition, 0..setup.topics.handled().start, cursors).map(Self)
    }

    /// The records that have arrived. They count as unfinished in the backlog's offsets.
    pub fn take(&mut self, backlog: &mut Backlog) -> Result<Vec<KafkaMessage>, BrokerError> {
        let mut records = Vec::new();
        for input in &mut self.0 {
            input.check()?;
            input.refill(COPIED_AT_ONCE, Duration::ZERO);
            input.hand_over(usize::MAX, &mut backlog.offsets, &mut records);
        }
        Ok(records)
    }
}

impl Copies {
    /// Shares `records` out among so many `partitions`, or as many of them as the re-routing topic has yet.
    pub fn new(
        setup: &Setup,
        writer: &Writer<'_>,
        records: Vec<KafkaMessage>,
        partitions: u32,
    ) -> Result<Self, BrokerError> {
        let count = partitions.min(writer.partitions(&setup.topics.rerouted_name())?);
        let place = |record: KafkaMessage| {
            // A keyless record becomes a dead letter when its copy is read.
            let key = setup.options.handling.key_from.key(&record);
            let partition = key.map_or(record.partition() % count.cast_signed(), |key| rerouted_partition(key, count));
            (record, partition)
        };
        Ok(Self(records.into_iter().map(place).collect()))
    }

    pub fn originals(&self) -> impl Iterator<Item = &KafkaMessage> {
        self.0.iter().map(|(record, _)| record)
    }

    pub fn send(&self, setup: &Setup, writer: &Writer<'_>) -> Result<(), BrokerError> {
        let Some(topic) = setup.topics.rerouted() else { return Ok(()) };
        self.0.iter().try_for_each(|(record, partition)| {
            let (partition, headers) = (Some(*partition), record.rerouted_headers());
            writer.send(Outgoing { topic, key: record.id(), partition, payload: record.value(), headers })
        })
    }
}
