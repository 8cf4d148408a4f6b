//! The consumer and its options.

use std::error::Error;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::client::OAuthToken;

use super::client::TokenSource;
use super::message::KafkaMessage;
use super::partitioner::Partitioner;
use super::states::PartitionStates;
use crate::adapters::consumer::Handling;
use crate::adapters::{Backoff, Compare, KeyFrom, Readiness};
use crate::{Outcome, Pool};

const DEFAULT_BATCH_SIZE: usize = 1 << 16;

type OnOutcome = dyn Fn(&KafkaMessage, &Outcome) + Send + Sync;

/// A member of a consumer group that runs a handler once for each key, however partitions move.
///
/// It keeps a store for each partition that it is assigned. A batch's keys, state, outbox messages
/// and offset commit in one Kafka transaction, from which the partition's next owner restores.
/// **Repeats of a message must go to the same partition**, as they do when they have the same
/// record key and their producers use one [`partitioner`](Self::partitioner). Otherwise use
/// [`reroute`](Self::reroute).
///
/// ```no_run
/// use firstseen::adapters::kafka::KafkaConsumer;
/// use firstseen::adapters::{KeyFrom, Message};
///
/// # async fn consume(shutdown: impl Future) -> Result<(), firstseen::adapters::ConsumerError> {
/// let mut config = rdkafka::ClientConfig::new();
/// config.set("bootstrap.servers", "localhost:9092").set("group.id", "billing");
///
/// let consumer = KafkaConsumer::new(&config, "orders", "/var/lib/billing", KeyFrom::idempotency_header());
/// consumer.run(shutdown, async |message, work| {
///     work.state().put("last order", message.payload())?;
///     work.send("receipts", message.payload())?;
///     Ok("accepted")
/// }).await
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct KafkaConsumer {
    pub(super) config: ClientConfig,
    pub(super) topic: String,
    pub(super) added_topics: Vec<String>,
    pub(super) reroutes: bool,
    pub(super) dir: PathBuf,
    pub(super) handling: Handling,
    pub(super) readiness: Readiness,
    pub(super) states: PartitionStates,
    pub(super) partitioner: Option<Partitioner>,
    pub(super) tokens: Option<Arc<TokenSource>>,
    pub(super) changelog_prefix: Option<String>,
    pub(super) dead_letter_topic: Option<String>,
    pub(super) on_outcome: Option<Arc<OnOutcome>>,
    pub(super) retention: Duration,
    pub(super) max_attempts: u32,
    pub(super) admit_expired: bool,
    pub(super) memory_budget: u64,
}

impl KafkaConsumer {
    /// A consumer of `topic` that keeps its stores under `dir`. Only a consumer that replaces
    /// this one may share that folder. `config` must have `bootstrap.servers` and `group.id`, and goes
    /// to every client that the consumer makes.
    pub fn new(config: &ClientConfig, topic: impl Into<String>, dir: impl Into<PathBuf>, key_from: KeyFrom) -> Self {
        Self {
            config: config.clone(),
            topic: topic.into(),
            added_topics: Vec::new(),
            reroutes: false,
            dir: dir.into(),
            handling: Handling::new(key_from, DEFAULT_BATCH_SIZE),
            readiness: Readiness::new(),
            states: PartitionStates::default(),
            partitioner: None,
            tokens: None,
            changelog_prefix: None,
            dead_letter_topic: None,
            on_outcome: None,
            retention: Duration::from_secs(7 * 86_400),
            max_attempts: 10,
            admit_expired: false,
            memory_budget: Pool::DEFAULT_MEMORY_BUDGET,
        }
    }

    /// Consumes `topic` too, with the same handler, keys and state. It needs the partition count and the partitioner of
    /// the first topic. A partition takes the messages of all its topics in the order of their timestamps.
    ///
    /// Topics can be added and removed from one run to the next, and each keeps its offsets. The one that was given to
    /// [`new`](Self::new) names the changelog, and must stay.
    pub fn add_topic(mut self, topic: impl Into<String>) -> Self {
        self.added_topics.push(topic.into());
        self
    }

    /// For producers that cannot send repeats to one partition. Each record is first copied, exactly once, to the
    /// partition of `PREFIX-rerouted` that its idempotency key chooses, and is handled from there.
    ///
    /// The handler sees the original record. But the messages of one record key are then in no order, and share no
    /// state. A changelog that began with this option needs it for good, and one that began without it refuses it.
    pub fn reroute(self) -> Self {
        Self { reroutes: true, ..self }
    }

    /// The most handlers that run at once, among all the partitions of this consumer: 16,384 at most. The messages of one
    /// record key still run one at a time, in order, and one that is slow or fails holds up no other key.
    ///
    /// The default of 1 runs one handler for each partition, in the order of the offsets. A partition's handlers share
    /// its thread, so more of them help handlers that wait, and not those that compute.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.handling.set_concurrency(handlers);
        self
    }

    /// Keeps order among the messages of a partition that have the same value here, and not by their record keys. A
    /// message that has no such value is ordered by its record key.
    pub fn group_by(mut self, group: KeyFrom) -> Self {
        self.handling.set_group_by(group);
        self
    }

    /// How to tell a repeat from a key that was reused.
    pub fn compare(mut self, compare: Compare) -> Self {
        self.handling.compare = compare;
        self
    }

    /// How long a failed message waits before it is tried again.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.handling.backoff = backoff;
        self
    }

    /// The most messages to claim at once, from 1 to the default of 65,536. Without concurrency, a crash can leave that
    /// many in doubt. Batches are smaller when traffic is light or the handler is slow.
    pub fn batch_size(mut self, messages: usize) -> Self {
        self.handling.set_batch_size(messages);
        self
    }

    /// How long a running handler may continue after a shutdown, or after its partition is revoked:
    /// 20 seconds by default. It is then cancelled, which leaves its key in doubt and counts no attempt.
    /// Waits on Kafka end at most 2 seconds later. Keep it well below `max.poll.interval.ms`.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.handling.grace = grace;
        self
    }

    /// Cancels a handler that has run for this long. That counts as a failed attempt and leaves the
    /// key in doubt. By default there is no limit.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.handling.handler_timeout = Some(timeout);
        self
    }

    /// The partitioner that the topic's producers use. A record that it would have put on another
    /// partition, or that has no record key, becomes a dead letter. [`Partitioner::Custom`] turns the
    /// check off.
    ///
    /// By default the consumer learns the partitioner from the records. Until a partition has seen 1,000
    /// that agree, one that does not stops the consumer, as either side could be the stray producer.
    pub fn partitioner(self, partitioner: Partitioner) -> Self {
        Self { partitioner: Some(partitioner), ..self }
    }

    /// Supplies the tokens for `sasl.mechanism=OAUTHBEARER`, as Amazon MSK's IAM login needs. Each of the
    /// consumer's clients calls it, from a thread that may block, at first and before its token expires.
    /// The argument is the `sasl.oauthbearer.config` setting.
    pub fn oauth_token(
        self,
        generate: impl Fn(Option<&str>) -> Result<OAuthToken, Box<dyn Error>> + Send + Sync + 'static,
    ) -> Self {
        Self { tokens: Some(Arc::new(generate)), ..self }
    }

    /// What the names of the consumer's own topics and transactions start with. The default is
    /// `firstseen-GROUP-TOPIC`. No two groups that run at once may share one.
    pub fn changelog_prefix(self, prefix: impl Into<String>) -> Self {
        Self { changelog_prefix: Some(prefix.into()), ..self }
    }

    /// The topic for messages that can never be handled, which is created if it is missing. The
    /// default is `PREFIX-dead-letters`.
    pub fn dead_letter_topic(self, topic: impl Into<String>) -> Self {
        Self { dead_letter_topic: Some(topic.into()), ..self }
    }

    /// Calls `observe` for each message that has a key, once Kafka has committed its outcome. This
    /// is the place to log a failure.
    pub fn on_outcome(self, observe: impl Fn(&KafkaMessage, &Outcome) + Send + Sync + 'static) -> Self {
        Self { on_outcome: Some(Arc::new(observe)), ..self }
    }

    /// How long a key is remembered, at least: from 1 second to [`FOREVER`](crate::FOREVER), and
    /// 7 days by default. To raise it later, first raise the keys topic's `retention.ms`.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// See [`Builder::max_attempts`](crate::Builder::max_attempts).
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// See [`Builder::admit_expired`](crate::Builder::admit_expired).
    pub fn admit_expired(self, admit_expired: bool) -> Self {
        Self { admit_expired, ..self }
    }

    /// The bytes of memory that the stores share. See [`Pool::new`].
    pub fn memory_budget(self, bytes: u64) -> Self {
        Self { memory_budget: bytes, ..self }
    }

    /// A handle for a readiness probe. The consumer is ready from when it has checked its topics and starts to
    /// join the group. It need not own a partition, as it may be waiting for its predecessor to stop.
    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// A handle through which the rest of the program can read the state, while this consumer or a clone
    /// of it runs.
    pub fn states(&self) -> PartitionStates {
        self.states.clone()
    }
}

impl fmt::Debug for KafkaConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The client's settings may hold a password.
        f.debug_struct("KafkaConsumer").field("topic", &self.topic).field("dir", &self.dir).finish_non_exhaustive()
    }
}
