//! Reading one partition, outside any group's balancing.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::checkpoint::{Checkpoint, Landmark};
use super::client::{TIMEOUT, is_passing};
use super::metadata::offsets;
use crate::adapters::{BrokerError, ConsumerError};

/// How soon the end of a range is noticed.
const END_WAIT: Duration = Duration::from_millis(5);
/// After this much silence, Kafka may have deleted the rest of the range.
const DELETION_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Reader<'a> {
    consumer: BaseConsumer,
    topic: &'a str,
    partition: i32,
}

impl<'a> Reader<'a> {
    pub fn new(config: &ClientConfig, topic: &'a str, partition: i32) -> Result<Self, BrokerError> {
        let consumer = config.create().map_err(|cause| BrokerError::new("make a Kafka client", cause))?;
        Ok(Self { consumer, topic, partition })
    }

    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Turns to another topic's partition of the same number.
    pub fn switch(self, topic: &'a str) -> Self {
        Self { topic, ..self }
    }

    /// The next record, if one comes within `wait`.
    pub fn next(&self, wait: Duration) -> Result<Option<BorrowedMessage<'_>>, BrokerError> {
        match self.consumer.poll(wait) {
            // The client reconnects by itself.
            Some(Err(error)) if is_passing(&error) => Ok(None),
            polled => polled.transpose().map_err(|cause| self.failed(cause)),
        }
    }

    /// Passes each committed record among `offsets` to `visit`, for as long as that returns `true`.
    pub fn scan(
        &self,
        offsets: Range<i64>,
        mut visit: impl FnMut(BorrowedMessage<'_>) -> Result<bool, ConsumerError>,
    ) -> Result<(), ConsumerError> {
        if offsets.is_empty() {
            return Ok(());
        }
        self.start(Offset::Offset(offsets.start))?;
        let mut last_record = Instant::now();
        loop {
            match self.next(END_WAIT)? {
                Some(record) if record.offset() >= offsets.end => return Ok(()),
                Some(record) => {
                    if !visit(record)? {
                        return Ok(());
                    }
                    last_record = Instant::now();
                }
                // The last offsets are a transaction's marker and perhaps aborted records, which
                // show only in the position.
                None if self.position().map_err(|cause| self.failed(cause))? >= offsets.end => return Ok(()),
                None if last_record.elapsed() < DELETION_WAIT => {}
                None if self.offsets()?.start >= offsets.end => return Ok(()),
                None if last_record.elapsed() < TIMEOUT => {}
                None => {
                    let cause = KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut);
                    return Err(self.failed(cause).into());
                }
            }
        }
    }

    /// Starts on the source topic where the last owner stopped, or where an operator has put the
    /// group's offset since.
    pub fn resume(&self, checkpoint: Option<&Checkpoint>) -> Result<(), ConsumerError> {
        let committed = self.list(Offset::Invalid).and_then(|list| self.consumer.committed_offsets(list, TIMEOUT));
        let offset = match (committed.and_then(|list| self.offset_in(&list)).map_err(|it| self.failed(it))?, checkpoint)
        {
            (committed @ Offset::Offset(_), _) => committed,
            // The group's offset has expired, or was deleted with the topic.
            (_, Some(checkpoint)) if self.is_same_topic(checkpoint)? => Offset::Offset(checkpoint.next_offset.get()),
            (_, Some(_)) => Offset::Beginning,
            // This leaves it to `auto.offset.reset`.
            (_, None) => Offset::Stored,
        };
        Ok(self.start(offset)?)
    }

    /// Whether the checkpoint's offsets are those of this topic, and not of an earlier one of its name.
    pub fn is_same_topic(&self, checkpoint: &Checkpoint) -> Result<bool, ConsumerError> {
        let Range { start: low, end: high } = self.offsets()?;
        let (offset, mut same) = (checkpoint.landmark.offset.get(), high >= checkpoint.next_offset.get());
        self.scan(offset.max(low)..high.min(offset + 1), |record| {
            same &= Landmark::new(record.offset(), record.timestamp()) == checkpoint.landmark;
            Ok(false)
        })?;
        Ok(same)
    }

    fn offsets(&self) -> Result<Range<i64>, BrokerError> {
        offsets(self.consumer.client(), self.topic, self.partition)
    }

    fn start(&self, offset: Offset) -> Result<(), BrokerError> {
        // Asking finds the leader now. The client's own search runs once a second.
        self.offsets()?;
        self.list(offset).and_then(|list| self.consumer.assign(&list)).map_err(|cause| self.failed(cause))
    }

    fn position(&self) -> KafkaResult<i64> {
        Ok(self.offset_in(&self.consumer.position()?)?.to_raw().unwrap_or(-1))
    }

    fn list(&self, offset: Offset) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(self.topic, self.partition, offset)?;
        Ok(list)
    }

    fn offset_in(&self, list: &TopicPartitionList) -> KafkaResult<Offset> {
        let found = list.find_partition(self.topic, self.partition);
        found.map_or(Ok(Offset::Invalid), |found| found.error().map(|()| found.offset()))
    }

    fn failed(&self, cause: KafkaError) -> BrokerError {
        BrokerError::new(format!("read partition {} of {:?}", self.partition, self.topic), cause)
    }
}
