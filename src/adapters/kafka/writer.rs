//! One partition's transactional producer.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::client::{TIMEOUT, is_passing};
use super::group::Assignment;
use super::topics::{Log, Topics, offsets};
use crate::adapters::BrokerError;

const DELIVERY_WAIT: Duration = Duration::from_micros(250);
const RETRY_WAIT: Duration = Duration::from_millis(100);

/// The delivery tag of a record that is in neither log.
const OUTSIDE: usize = usize::MAX;

pub(super) struct Writer<'a> {
    producer: BaseProducer<Deliveries>,
    topics: &'a Topics,
    assignment: &'a Assignment,
}

/// A record for a topic of the user's.
pub(super) struct Outgoing<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub payload: Option<&'a [u8]>,
    pub headers: OwnedHeaders,
}

impl<'a> Writer<'a> {
    /// Fences the partition's earlier writers. When this returns, their last transaction is
    /// committed or aborted, and they can start no other.
    pub fn fence(config: &ClientConfig, topics: &'a Topics, assignment: &'a Assignment) -> Result<Self, BrokerError> {
        let failed = |cause| BrokerError::new(format!("take over partition {}", assignment.partition), cause);
        let producer: BaseProducer<_> = config.create_with_context(Deliveries::default()).map_err(failed)?;
        // This also connects, without which the next call waits half a second for a retry.
        topics.check_partitions(producer.client(), topics.partitions)?;
        producer.init_transactions(TIMEOUT).map_err(failed)?;
        Ok(Self { producer, topics, assignment })
    }

    pub fn client(&self) -> &Client<Deliveries> {
        self.producer.client()
    }

    /// The offsets that this partition of a changelog topic has now.
    pub fn offsets(&self, log: Log) -> Result<Range<i64>, BrokerError> {
        offsets(self.client(), self.topics.log(log), self.assignment.partition)
    }

    /// Commits whatever `fill` sends, together with the group's offset.
    ///
    /// After an error the outcome is unknown, until the next [`fence`](Self::fence) settles it.
    pub fn commit(&self, next_offset: i64, fill: impl Fn(&Self) -> KafkaResult<()>) -> Result<(), BrokerError> {
        let start = Instant::now();
        while let Err(error) = self.try_commit(next_offset, &fill) {
            // Aborting also spares readers of the outbox topics the wait for a timeout.
            let aborted = self.abort().is_ok();
            let (action, error) = match self.deliveries().failure.lock().take() {
                Some((topic, cause)) => (format!("write to topic {topic:?}"), cause),
                None => (format!("commit partition {}", self.assignment.partition), error),
            };
            // A rebalance that leaves the partition here can still refuse the offset. No other
            // writer has come, or the abort would have failed, so the batch's work still stands.
            let again = aborted && is_passing(&error) && start.elapsed() < TIMEOUT;
            if !again || self.assignment.stop.requested() {
                return Err(BrokerError::new(action, error));
            }
            self.assignment.stop.sleep(RETRY_WAIT);
        }
        Ok(())
    }

    /// Appends to this partition of a changelog topic. No value makes a tombstone.
    pub fn append(&self, log: Log, key: Option<&[u8]>, payload: Option<&[u8]>) -> KafkaResult<()> {
        let record = BaseRecord::with_opaque_to(self.topics.log(log), log as usize);
        self.enqueue(BaseRecord { key, payload, ..record.partition(self.assignment.partition) })
    }

    pub fn send(&self, Outgoing { topic, key, payload, headers }: Outgoing<'_>) -> KafkaResult<()> {
        self.enqueue(BaseRecord { key, payload, ..BaseRecord::with_opaque_to(topic, OUTSIDE).headers(headers) })
    }

    /// The offset of the last record that this writer appended to `log`.
    pub fn last_offset(&self, log: Log) -> Option<u64> {
        let end = self.deliveries().ends[log as usize].load(Ordering::Relaxed);
        (end - 1).try_into().ok()
    }

    fn try_commit(&self, next_offset: i64, fill: impl Fn(&Self) -> KafkaResult<()>) -> KafkaResult<()> {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&self.topics.source, self.assignment.partition, Offset::Offset(next_offset))?;

        self.producer.begin_transaction()?;
        self.deliveries().any_failed.store(false, Ordering::Relaxed);
        let filled = fill(self);
        // Kafka checks the member's generation, which stops a writer that fenced after losing the
        // partition.
        let member = self.assignment.member.group_metadata();
        let member = member.ok_or(KafkaError::ConsumerCommit(RDKafkaErrorCode::UnknownMemberId))?;
        let send_offsets = || self.producer.send_offsets_to_transaction(&offsets, &member, TIMEOUT);
        send_offsets()?;
        // Once the transaction has failed, that call gives the cause, where a record's error may not.
        filled.and_then(|()| self.await_deliveries()).or_else(|error| send_offsets().and(Err(error)))?;
        self.producer.commit_transaction(TIMEOUT)
    }

    fn abort(&self) -> KafkaResult<()> {
        // The abort waits for delivery reports, which someone else must take meanwhile.
        thread::scope(|scope| {
            let abort = scope.spawn(|| self.producer.abort_transaction(TIMEOUT));
            while !abort.is_finished() {
                self.take_reports();
            }
            abort.join().expect("aborting does not panic")
        })
    }

    fn enqueue(&self, mut record: BaseRecord<'_, [u8], [u8], usize>) -> KafkaResult<()> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), refused)) => {
                    record = refused;
                    self.take_reports();
                }
                Err((error, refused)) => {
                    self.deliveries().note_failure(refused.topic, &error);
                    return Err(error);
                }
            }
        }
    }

    /// rdkafka's own flush waits in steps of 100 ms, and after one record has failed it waits for
    /// the others to time out.
    fn await_deliveries(&self) -> KafkaResult<()> {
        while let Err(unfinished) = self.producer.flush(Duration::ZERO) {
            if self.deliveries().any_failed.load(Ordering::Relaxed) {
                return Err(unfinished);
            }
            self.take_reports();
        }
        Ok(())
    }

    fn take_reports(&self) {
        let before = self.producer.in_flight_count();
        self.producer.poll(Duration::ZERO);
        if self.producer.in_flight_count() == before {
            thread::sleep(DELIVERY_WAIT);
        }
    }

    fn deliveries(&self) -> &Deliveries {
        self.producer.context()
    }
}

/// What the delivery reports have said.
#[derive(Default)]
pub(super) struct Deliveries {
    /// For each log, the offset after the last record delivered.
    ends: [AtomicI64; 2],
    any_failed: AtomicBool,
    /// The first record of this transaction to fail for a cause of its own.
    failure: Mutex<Option<(String, KafkaError)>>,
}

impl Deliveries {
    fn note_failure(&self, topic: &str, error: &KafkaError) {
        use RDKafkaErrorCode::{Fatal, PurgeInflight, PurgeQueue, State};
        self.any_failed.store(true, Ordering::Relaxed);
        // These only follow from an earlier failure.
        if !matches!(error.rdkafka_error_code(), Some(Fatal | PurgeInflight | PurgeQueue | State)) {
            self.failure.lock().get_or_insert_with(|| (topic.to_owned(), error.clone()));
        }
    }
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, report: &DeliveryResult<'_>, tag: usize) {
        match (report, self.ends.get(tag)) {
            (Ok(record), Some(end)) => _ = end.fetch_max(record.offset() + 1, Ordering::Relaxed),
            (Ok(_), None) => {}
            (Err((error, record)), _) => self.note_failure(record.topic(), error),
        }
    }
}
