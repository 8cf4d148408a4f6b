//! Reading one partition, without joining the consumer group.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::errors::{Cause, TIMED_OUT, is_transient};
use super::login::Context;
use super::metadata::{self, TIMEOUT};
use crate::adapters::consumer::Shutdown;
use crate::adapters::{BrokerError, ConsumerError};

/// How soon the end of a range is noticed.
const END_WAIT: Duration = Duration::from_millis(5);
/// After this much silence, Kafka may have deleted the rest of the range.
const DELETION_WAIT: Duration = Duration::from_millis(500);

const MISSING_CODEC: &str = "its records are compressed with a codec that this build lacks, most likely zstd; \
                             turn on the `zstd` feature of the rdkafka crate";

pub(crate) struct Reader<'a> {
    consumer: BaseConsumer<Context<()>>,
    topic: &'a str,
    partition: i32,
    shutdown: Option<Shutdown>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(consumer: BaseConsumer<Context<()>>, topic: &'a str, partition: i32) -> Self {
        Self { consumer, topic, partition, shutdown: None }
    }

    /// Makes a scan fail at this shutdown, if it is waiting for records or for a transaction to end.
    pub fn until(self, shutdown: &Shutdown) -> Self {
        Self { shutdown: Some(shutdown.clone()), ..self }
    }

    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Reuses the client for another topic's partition of the same number.
    pub fn switch(self, topic: &'a str) -> Self {
        Self { topic, ..self }
    }

    /// Reuses the client for another partition of the same topic.
    pub fn switch_partition(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    /// The topic's partition count now.
    pub fn partitions(&self) -> Result<u32, BrokerError> {
        Ok(metadata::shape(self.consumer.client(), self.topic)?.partitions)
    }

    /// The offsets that the partition has now.
    pub fn offsets(&self) -> Result<Range<i64>, BrokerError> {
        metadata::offsets(self.consumer.client(), self.topic, self.partition)
    }

    /// The group's offset for the partition, and the text that was committed with it.
    pub fn committed(&self) -> Result<Option<(i64, String)>, BrokerError> {
        let list = self.list(Offset::Invalid).and_then(|list| self.consumer.committed_offsets(list, TIMEOUT));
        list.and_then(|list| self.offset_in(&list)).map_err(|cause| self.failed(cause))
    }

    pub fn start(&self, offset: i64) -> Result<(), BrokerError> {
        // Asking finds the leader now. The client's own search runs once a second.
        self.offsets()?;
        let list = self.list(Offset::Offset(offset));
        list.and_then(|list| self.consumer.assign(&list)).map_err(|cause| self.failed(cause))
    }

    /// The next record, if one comes within `wait`.
    pub fn next(&self, wait: Duration) -> Result<Option<BorrowedMessage<'_>>, BrokerError> {
        use RDKafkaErrorCode::{AutoOffsetReset, LogTruncation, NotImplemented, UnsupportedCompressionType};
        match self.consumer.poll(wait).transpose() {
            Ok(record) => Ok(record),
            Err(KafkaError::MessageConsumption(NotImplemented | UnsupportedCompressionType)) => {
                Err(self.failed(MISSING_CODEC))
            }
            // The client has stopped fetching.
            Err(cause @ KafkaError::MessageConsumption(AutoOffsetReset | LogTruncation)) => Err(self.failed(cause)),
            // The client reconnects by itself.
            Err(cause) if is_transient(&cause) => Ok(None),
            Err(cause) => Err(self.failed(cause)),
        }
    }

    /// The offset after all that has been read, transaction markers and aborted records included.
    pub fn position(&self) -> Result<Option<i64>, BrokerError> {
        let position = self.consumer.position().and_then(|list| self.offset_in(&list));
        Ok(position.map_err(|cause| self.failed(cause))?.map(|(offset, _)| offset))
    }

    /// Passes each record among `offsets` to `visit`, until that breaks off.
    pub fn scan(
        &self,
        offsets: Range<i64>,
        mut visit: impl FnMut(BorrowedMessage<'_>) -> Result<ControlFlow<()>, ConsumerError>,
    ) -> Result<(), ConsumerError> {
        if offsets.is_empty() {
            return Ok(());
        }
        self.start(offsets.start)?;
        let mut last_record = Instant::now();
        loop {
            match self.next(END_WAIT)? {
                Some(record) if record.offset() >= offsets.end => return Ok(()),
                Some(record) => {
                    if visit(record)?.is_break() {
                        return Ok(());
                    }
                    last_record = Instant::now();
                }
                // The range can end in a transaction marker or aborted records, which show only in the position.
                None if self.position()? >= Some(offsets.end) => return Ok(()),
                None if last_record.elapsed() < DELETION_WAIT => {}
                None if self.shutdown.as_ref().is_some_and(Shutdown::is_requested) => {
                    return Err(self.failed(TIMED_OUT).into());
                }
                None if self.offsets()?.start >= offsets.end => return Ok(()),
                None if last_record.elapsed() < TIMEOUT => {}
                None => return Err(self.failed(TIMED_OUT).into()),
            }
        }
    }

    /// An error about this partition.
    pub fn failed(&self, cause: impl Into<Cause>) -> BrokerError {
        BrokerError::new(format!("read partition {} of {:?}", self.partition, self.topic), cause)
    }

    fn list(&self, offset: Offset) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(self.topic, self.partition, offset)?;
        Ok(list)
    }

    fn offset_in(&self, list: &TopicPartitionList) -> KafkaResult<Option<(i64, String)>> {
        let Some(entry) = list.find_partition(self.topic, self.partition) else { return Ok(None) };
        entry.error()?;
        Ok(if let Offset::Offset(offset) = entry.offset() { Some((offset, entry.metadata().to_owned())) } else { None })
    }
}
