//! Deciding when a partition may hand record keys over to the partitions that were added to its topic.

use std::time::Instant;

use crate::adapters::ConsumerError;
use crate::adapters::kafka::changelog::{Growth, Progress, Writer};
use crate::adapters::kafka::client::Isolation;
use crate::adapters::kafka::group::Assignment;
use crate::adapters::kafka::setup::Setup;

pub(crate) struct SplitWatch<'a> {
    setup: &'a Setup,
    growth: &'a Growth,
    assignment: &'a Assignment,
    last_look: Option<Instant>,
    /// The end of the partition in each input, at a time when every producer knew the new count.
    old_records_below: Option<Vec<i64>>,
    /// The source topics' partition count at the last look.
    last_count: u32,
}

impl<'a> SplitWatch<'a> {
    pub fn new(setup: &'a Setup, growth: &'a Growth, assignment: &'a Assignment) -> Self {
        Self { setup, growth, assignment, last_look: None, old_records_below: None, last_count: 0 }
    }

    /// Whether an idle partition should look again. A busy one looks before each batch.
    pub fn is_due(&self) -> bool {
        self.last_look.is_none_or(|time| time.elapsed() >= Growth::poll_interval(self.setup))
    }

    /// The offset from which an input's messages must wait, since they are to be judged by the new count.
    pub fn holds_back_from(&self, input: usize) -> i64 {
        self.old_records_below.as_ref().map_or(i64::MAX, |ends| ends[input])
    }

    pub fn last_count(&self) -> u32 {
        self.last_count
    }

    /// Asks for the topic's partition count, and fails if the consumer cannot follow it. Returns the count
    /// to split into, once all the records that were placed by the old one have been handled.
    pub fn look(&mut self, writer: &Writer<'_>, progress: &Progress) -> Result<Option<u32>, ConsumerError> {
        let (setup, now) = (self.setup, writer.source_partitions()?);
        (self.last_look, self.last_count) = (Some(Instant::now()), now);
        if now == progress.partitions {
            return Ok(None);
        }
        let split = self.growth.next_split(setup, progress.partitions, now, &self.assignment.shutdown)?;
        if self.old_records_below.is_none() && Instant::now() >= split.not_before {
            // The records of a producer's open transaction count too.
            let end = |topic: &String| {
                Ok(setup.clients.scanner(topic, self.assignment.partition, Isolation::Uncommitted)?.offsets()?.end)
            };
            self.old_records_below = Some(setup.topics.inputs.iter().map(end).collect::<Result<_, ConsumerError>>()?);
        }
        let is_reached =
            |ends: &mut Vec<i64>| progress.cursors.iter().zip(ends).all(|(it, end)| it.next_offset >= *end);
        Ok(self.old_records_below.take_if(is_reached).map(|_| split.partitions))
    }
}
