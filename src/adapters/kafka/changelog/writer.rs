//! One partition's transactional producer.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{BaseRecord, Producer as _, PurgeConfig};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::checkpoint::{CHECKPOINT_KEY, Checkpoint};
use super::cursor::Appendix;
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::client::{self, Deliveries, Producer, TIMED_OUT, TIMEOUT, is_transient_failure};
use crate::adapters::kafka::group::Assignment;
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::threads;
use crate::adapters::kafka::topics::Log;
use crate::adapters::{BrokerError, ConsumerError};

const DELIVERY_WAIT: Duration = Duration::from_micros(250);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How long the last commit may hold up a rebalance or a shutdown by trying again.
const LAST_COMMIT_PATIENCE: Duration = Duration::from_secs(3);
/// A producer that is this slow to answer is replaced, which leaves one batch in doubt.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long past its timeout a call may take to report it.
const TIMEOUT_SLACK: Duration = Duration::from_secs(2);
/// Longer than the 30 s after which the client reports a missing topic.
const LONGEST_DELIVERY: Duration = Duration::from_secs(60);

pub(crate) struct Writer<'a> {
    producer: Arc<Producer>,
    setup: &'a Setup,
    partition: i32,
    shutdown: &'a Shutdown,
}

/// A record for a topic of the user's.
pub(crate) struct Outgoing<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    /// By default the record key chooses it.
    pub partition: Option<i32>,
    pub payload: Option<&'a [u8]>,
    pub headers: OwnedHeaders,
}

/// The group's offsets for the partition, to commit with a transaction.
pub(super) struct GroupOffset<'a> {
    pub assignment: &'a Assignment,
    /// An offset and its text for each input.
    pub offsets: Vec<(i64, String)>,
}

impl<'a> Writer<'a> {
    /// Fences the partition's earlier writers. When this returns, their last transaction is
    /// committed or aborted, and they can start no other.
    pub(super) fn fence(
        setup: &'a Setup,
        config: &ClientConfig,
        partition: i32,
        shutdown: &'a Shutdown,
    ) -> Result<Self, BrokerError> {
        let producer = setup.clients.producer(config.clone().set("transactional.id", setup.name(partition)))?;
        // Asking connects, without which the next call waits half a second for a retry.
        client::shape(producer.client(), &setup.topics.source)?;
        let failed = |cause| BrokerError::new(format!("take over partition {partition}"), cause);
        // After a long wait for the cluster, the partition may be another consumer's.
        if shutdown.is_overdue() {
            return Err(failed(TIMED_OUT));
        }
        producer.init_transactions(TIMEOUT).map_err(failed)?;
        Ok(Self { producer: Arc::new(producer), setup, partition, shutdown })
    }

    pub(super) fn partition(&self) -> i32 {
        self.partition
    }

    /// The offsets that this partition of a changelog topic has now.
    pub(super) fn offsets(&self, log: Log) -> Result<Range<i64>, BrokerError> {
        client::offsets(self.producer.client(), self.setup.topics.log(log), self.partition)
    }

    /// The source topics' partition count now. If they differ it waits a while, as they may be growing one by one.
    pub fn source_partitions(&self) -> Result<u32, BrokerError> {
        let (topics, start) = (&self.setup.topics, Instant::now());
        let shape = |topic: &str| client::shape(self.producer.client(), topic);
        loop {
            self.run_callbacks();
            match topics.common_shape(shape(&topics.source)?, shape) {
                Err(error) if !error.client_error().is::<KafkaError>() && start.elapsed() < TIMEOUT => {}
                common => return Ok(common?.partitions),
            }
            self.shutdown.sleep(RETRY_INTERVAL);
            if self.shutdown.is_requested() {
                return Err(self.failed(TIMED_OUT));
            }
        }
    }

    /// A topic's partition count now. Asking also lets this writer send to all of them.
    pub fn partitions(&self, topic: &str) -> Result<u32, BrokerError> {
        Ok(client::shape(self.producer.client(), topic)?.partitions)
    }

    /// Where this partition of each source topic ends now, or where its first open transaction begins.
    pub fn source_ends(&self) -> Result<Vec<i64>, BrokerError> {
        let end = |topic: &String| Ok(client::offsets(self.producer.client(), topic, self.partition)?.end);
        self.setup.topics.sources().iter().map(end).collect()
    }

    /// Lets the client renew its token and report errors. It does neither unless it is polled.
    pub fn run_callbacks(&self) {
        // With no wait, a poll runs one callback at most.
        self.producer.poll(if self.producer.context().uses_tokens() {
            Duration::from_millis(1)
        } else {
            Duration::ZERO
        });
    }

    /// Commits whatever `fill` sends, together with the group's offset if there is one.
    ///
    /// After an error the outcome is unknown, until the next [`fence`](Self::fence) settles it.
    pub(super) fn commit(
        &self,
        offset: Option<&GroupOffset<'_>>,
        fill: impl Fn(&Self) -> Result<(), ConsumerError>,
    ) -> Result<(), ConsumerError> {
        let attempt = || {
            self.try_commit(offset, &fill).map_err(|error| {
                // Aborting also spares readers of the outbox topics the wait for a timeout.
                let is_aborted = self.abort().is_ok();
                FailedCommit { is_aborted, error: self.deliveries().take_failure().map_or(error, Into::into) }
            })
        };
        // A rebalance refuses an offset that was sent with the last generation. If the abort succeeded,
        // no other writer has come, so the batch is still valid.
        let mut first_failure = None;
        let should_retry = |failed: &FailedCommit| {
            let patience = if self.shutdown.is_requested() { LAST_COMMIT_PATIENCE } else { TIMEOUT };
            failed.is_aborted
                && matches!(&failed.error, ConsumerError::Broker(error) if is_transient_failure(error))
                && first_failure.get_or_insert_with(Instant::now).elapsed() < patience
                && !self.shutdown.is_overdue()
                && offset.is_none_or(|offset| !offset.assignment.is_lost())
        };
        let delays = ConstantBuilder::new().with_delay(RETRY_INTERVAL).without_max_times();
        attempt.retry(delays).sleep(thread::sleep).when(should_retry).call().map_err(|failed| failed.error)
    }

    /// Appends to this partition of a changelog topic. No value makes a tombstone.
    pub(super) fn append(&self, log: Log, key: Option<&[u8]>, payload: Option<&[u8]>) -> Result<(), BrokerError> {
        let record = BaseRecord::with_opaque_to(self.setup.topics.log(log), log as usize);
        self.enqueue(BaseRecord { key, payload, ..record.partition(self.partition) })
    }

    pub(super) fn append_checkpoint(&self, checkpoint: &Checkpoint, appendix: &Appendix) -> Result<(), BrokerError> {
        self.append(Log::State, Some(CHECKPOINT_KEY), Some(&checkpoint.encode(appendix)))
    }

    pub fn send(&self, Outgoing { topic, key, partition, payload, headers }: Outgoing<'_>) -> Result<(), BrokerError> {
        let record = BaseRecord::with_opaque_to(topic, Deliveries::UNTRACKED).headers(headers);
        self.enqueue(BaseRecord { key, partition, payload, ..record })
    }

    /// The offset of the last record that this writer appended to `log`.
    pub(super) fn last_offset(&self, log: Log) -> Option<u64> {
        self.deliveries().last_offset(log as usize)
    }

    fn try_commit(
        &self,
        offset: Option<&GroupOffset<'_>>,
        fill: impl Fn(&Self) -> Result<(), ConsumerError>,
    ) -> Result<(), ConsumerError> {
        let send_offset = || offset.map_or(Ok(()), |offset| self.send_offset(offset)).map_err(|it| self.failed(it));
        self.producer.begin_transaction().map_err(|cause| self.failed(cause))?;
        self.deliveries().begin();
        let filled = fill(self);
        send_offset()?;
        if let Err(error) = filled.and_then(|()| Ok(self.await_deliveries()?)) {
            // Once the transaction has failed, this call reports the cause, which a record's error may not.
            send_offset()?;
            return Err(error);
        }
        let committed = self.call(|producer| producer.commit_transaction(CALL_TIMEOUT), || {});
        Ok(committed.map_err(|cause| self.failed(cause))?)
    }

    /// Kafka checks the member's generation, which stops a writer that fenced after it had lost
    /// the partition.
    fn send_offset(&self, GroupOffset { assignment, offsets: stamped }: &GroupOffset<'_>) -> KafkaResult<()> {
        let mut offsets = TopicPartitionList::new();
        for (topic, (offset, text)) in self.setup.topics.inputs.iter().zip(stamped) {
            let mut entry = offsets.add_partition(topic, self.partition);
            entry.set_offset(Offset::Offset(*offset))?;
            entry.set_metadata(text);
        }
        let member = assignment.membership().ok_or(KafkaError::ConsumerCommit(RDKafkaErrorCode::UnknownMemberId))?;
        self.call(move |producer| producer.send_offsets_to_transaction(&offsets, &member, CALL_TIMEOUT), || {})
    }

    fn abort(&self) -> KafkaResult<()> {
        // A record that was in flight can be queued again after the abort's own purge.
        let purge = || self.producer.purge(PurgeConfig::default().queue().non_blocking());
        self.call(|producer| producer.abort_transaction(CALL_TIMEOUT), purge)
    }

    /// Makes a blocking call on another thread, and takes delivery reports meanwhile.
    ///
    /// If librdkafka loses a broker during such a call, it can ignore the timeout. The call is
    /// then left behind with the producer, which the next [`fence`](Self::fence) makes harmless.
    fn call(
        &self,
        call: impl FnOnce(&Producer) -> KafkaResult<()> + Send + 'static,
        meanwhile: impl Fn(),
    ) -> KafkaResult<()> {
        let (producer, start, (answer, answered)) = (self.producer.clone(), Instant::now(), mpsc::channel());
        let spawned = threads::spawn("call", move || answer.send(call(&producer)));
        spawned.map_err(|cause| KafkaError::ClientCreation(cause.to_string()))?;
        while start.elapsed() < CALL_TIMEOUT + TIMEOUT_SLACK && !self.shutdown.is_overdue() {
            if let Ok(answer) = answered.recv_timeout(DELIVERY_WAIT.max(start.elapsed() / 100)) {
                return answer;
            }
            meanwhile();
            self.take_reports();
        }
        Err(TIMED_OUT)
    }

    fn enqueue(&self, mut record: BaseRecord<'_, [u8], [u8], usize>) -> Result<(), BrokerError> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), refused)) => {
                    record = refused;
                    self.await_reports()?;
                }
                Err((error, refused)) => {
                    self.deliveries().note_failure(refused.topic, &error);
                    return Err(self.failed(error));
                }
            }
        }
    }

    /// rdkafka's own flush waits in steps of 100 ms, and after one record has failed it waits for
    /// the others to time out.
    fn await_deliveries(&self) -> Result<(), BrokerError> {
        let start = Instant::now();
        while self.producer.in_flight_count() > 0 {
            // This sends at once, without the wait of `linger.ms`.
            let _ = self.producer.flush(Duration::ZERO);
            self.await_reports()?;
            if start.elapsed() >= LONGEST_DELIVERY {
                return Err(self.failed(TIMED_OUT));
            }
        }
        Ok(())
    }

    /// Waits briefly for delivery reports. Fails if there is no point in waiting for more.
    fn await_reports(&self) -> Result<(), BrokerError> {
        thread::sleep(DELIVERY_WAIT);
        self.take_reports();
        if self.deliveries().any_failed() || self.shutdown.is_overdue() { Err(self.failed(TIMED_OUT)) } else { Ok(()) }
    }

    fn take_reports(&self) {
        loop {
            let before = self.producer.in_flight_count();
            self.producer.poll(Duration::ZERO);
            if self.producer.in_flight_count() >= before {
                return;
            }
        }
    }

    fn deliveries(&self) -> &Deliveries {
        &self.producer.context().listener
    }

    fn failed(&self, cause: KafkaError) -> BrokerError {
        BrokerError::new(format!("commit partition {}", self.partition), cause)
    }
}

struct FailedCommit {
    error: ConsumerError,
    is_aborted: bool,
}
