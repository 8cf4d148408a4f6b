//! One partition's transactional producer.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::client::{TIMEOUT, is_passing};
use super::deliveries::Deliveries;
use super::group::Assignment;
use super::metadata::offsets;
use super::topics::{Log, Topics};
use crate::adapters::BrokerError;

const DELIVERY_WAIT: Duration = Duration::from_micros(250);
const RETRY_WAIT: Duration = Duration::from_millis(100);
/// How long a last commit may hold up a rebalance or a shutdown by trying again.
const PARTING_PATIENCE: Duration = Duration::from_secs(3);
/// A producer that is this slow to answer is replaced, which leaves one batch in doubt.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long past its timeout a call may take to say so.
const GRACE: Duration = Duration::from_secs(2);
/// Longer than the 30 s after which the client reports a missing topic.
const LONGEST_DELIVERY: Duration = Duration::from_secs(60);

const TIMED_OUT: KafkaError = KafkaError::Global(RDKafkaErrorCode::OperationTimedOut);

/// The delivery tag of a record that is in neither log.
const OUTSIDE: usize = usize::MAX;

pub(super) struct Writer<'a> {
    producer: Arc<BaseProducer<Deliveries>>,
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
        Ok(Self { producer: Arc::new(producer), topics, assignment })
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
        let mut first_refusal = None;
        while let Err(error) = self.try_commit(next_offset, &fill) {
            // Aborting also spares readers of the outbox topics the wait for a timeout.
            let aborted = self.abort().is_ok();
            let (action, error) = match self.deliveries().take_failure() {
                Some((topic, cause)) => (format!("write to topic {topic:?}"), cause),
                None => (format!("commit partition {}", self.assignment.partition), error),
            };
            // A rebalance refuses an offset that was sent with the last generation. No other writer
            // has come, or the abort would have failed, so the batch's work still stands.
            let patience = if self.assignment.stop.requested() { PARTING_PATIENCE } else { TIMEOUT };
            let refused_for = first_refusal.get_or_insert_with(Instant::now).elapsed();
            if !aborted || !is_passing(&error) || refused_for >= patience || self.assignment.member.assignment_lost() {
                return Err(BrokerError::new(action, error));
            }
            thread::sleep(RETRY_WAIT);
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
        self.deliveries().last_offset(log as usize)
    }

    fn try_commit(&self, next_offset: i64, fill: impl Fn(&Self) -> KafkaResult<()>) -> KafkaResult<()> {
        self.producer.begin_transaction()?;
        self.deliveries().begin();
        let filled = fill(self);
        self.send_offset(next_offset)?;
        // Once the transaction has failed, that call gives the cause, where a record's error may not.
        filled.and_then(|()| self.await_deliveries()).or_else(|error| self.send_offset(next_offset).and(Err(error)))?;
        self.watch(|producer| producer.commit_transaction(CALL_TIMEOUT), || {})
    }

    /// Kafka checks the member's generation, which stops a writer that fenced after it had lost
    /// the partition.
    fn send_offset(&self, offset: i64) -> KafkaResult<()> {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&self.topics.source, self.assignment.partition, Offset::Offset(offset))?;
        let member = self.assignment.member.group_metadata();
        let member = member.ok_or(KafkaError::ConsumerCommit(RDKafkaErrorCode::UnknownMemberId))?;
        self.watch(move |producer| producer.send_offsets_to_transaction(&offsets, &member, CALL_TIMEOUT), || {})
    }

    fn abort(&self) -> KafkaResult<()> {
        // A record that was in flight can be queued again after the abort's own purge.
        let purge = || self.producer.purge(PurgeConfig::default().queue().non_blocking());
        self.watch(|producer| producer.abort_transaction(CALL_TIMEOUT), purge)
    }

    /// Makes a call on another thread, and takes delivery reports meanwhile.
    ///
    /// If librdkafka drops a broker during such a call, it can ignore the timeout. The call is
    /// then left behind with the producer, which the next [`fence`](Self::fence) makes harmless.
    fn watch(
        &self,
        call: impl FnOnce(&BaseProducer<Deliveries>) -> KafkaResult<()> + Send + 'static,
        meanwhile: impl Fn(),
    ) -> KafkaResult<()> {
        let (producer, start, (answer, answered)) = (self.producer.clone(), Instant::now(), mpsc::channel());
        let spawned = thread::Builder::new().spawn(move || answer.send(call(&producer)));
        spawned.map_err(|cause| KafkaError::ClientCreation(format!("cannot start a thread: {cause}")))?;
        while start.elapsed() < CALL_TIMEOUT + GRACE {
            if let Ok(answer) = answered.recv_timeout(DELIVERY_WAIT.max(start.elapsed() / 100)) {
                return answer;
            }
            meanwhile();
            while self.took_report() {}
        }
        Err(TIMED_OUT)
    }

    fn enqueue(&self, mut record: BaseRecord<'_, [u8], [u8], usize>) -> KafkaResult<()> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), refused)) => {
                    record = refused;
                    self.await_reports();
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
        let start = Instant::now();
        while self.producer.in_flight_count() > 0 {
            // This skips the wait for more records.
            let _ = self.producer.flush(Duration::ZERO);
            self.await_reports();
            if self.deliveries().any_failed() || start.elapsed() >= LONGEST_DELIVERY {
                return Err(TIMED_OUT);
            }
        }
        Ok(())
    }

    fn await_reports(&self) {
        thread::sleep(DELIVERY_WAIT);
        while self.took_report() {}
    }

    fn took_report(&self) -> bool {
        let before = self.producer.in_flight_count();
        self.producer.poll(Duration::ZERO);
        self.producer.in_flight_count() < before
    }

    fn deliveries(&self) -> &Deliveries {
        self.producer.context()
    }
}
