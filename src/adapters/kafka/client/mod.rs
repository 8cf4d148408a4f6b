//! The librdkafka clients: their settings, their login, and the requests that need no knowledge of the
//! changelog.

// Each group of modules imports only from those above it.
mod deliveries;
mod errors;
mod ffi;

mod login;
mod metadata;

mod admin;
mod ordered;
mod reader;
mod sender;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::producer::{BaseProducer, Producer as _};

pub(super) use self::admin::{Admin, TopicSettings, TopicSpec};
pub(super) use self::deliveries::Deliveries;
pub(super) use self::errors::{Cause, TIMED_OUT, has_code, is_transient, is_transient_failure};
pub(super) use self::ffi::remove_header;
use self::login::Login;
pub(super) use self::login::{Context, TokenSource};
pub(super) use self::metadata::{TIMEOUT, TopicShape, offsets, shape};
pub(super) use self::ordered::OrderedProducer;
pub(super) use self::reader::Reader;
use self::sender::Sender;
use super::threads::{self, TICK};
use crate::adapters::BrokerError;
use crate::adapters::consumer::Shutdown;
use crate::limits::MAX_VALUE_BYTES;

/// The largest Kafka record: the store's largest value, and room for its name and framing.
pub(super) const MAX_RECORD_BYTES: usize = MAX_VALUE_BYTES + (1 << 20);

/// How soon a refused login is noticed at the start.
const CONNECT_SLICE: Duration = Duration::from_secs(2);

pub(super) type Producer = BaseProducer<Context<Deliveries>>;

/// Makes clients from the user's settings.
pub(super) struct Clients {
    config: ClientConfig,
    login: Arc<Login>,
}

impl Clients {
    pub fn new(mut config: ClientConfig, tokens: Option<Arc<TokenSource>>) -> Self {
        // A changelog that Kafka created by itself would have the wrong retention.
        set_defaults(&mut config, [("allow.auto.create.topics", "false")]);
        config.remove("transactional.id");
        Self { login: Arc::new(Login::new(&config, tokens)), config }
    }

    /// A setting as the user gave it.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.config.get(name)
    }

    /// Fails if a broker has refused the credentials of any client, or a client a broker's certificate.
    pub fn check_login(&self) -> Result<(), BrokerError> {
        self.login.check()
    }

    /// Makes the first contact with the cluster, and asks about `topic`. An error says why connecting
    /// failed, where librdkafka's own would only say that it timed out. `None` after a shutdown.
    pub fn connect(&self, topic: &str, shutdown: &Shutdown) -> Result<Option<TopicShape>, BrokerError> {
        self.connect_with(&self.producer(&self.producer_config())?, topic, shutdown)
    }

    fn connect_with(
        &self,
        producer: &Producer,
        topic: &str,
        shutdown: &Shutdown,
    ) -> Result<Option<TopicShape>, BrokerError> {
        let start = Instant::now();
        let ask = || {
            let answer = metadata::shape_within(producer.client(), topic, CONNECT_SLICE);
            producer.poll(Duration::from_millis(1));
            answer.or_else(|error| self.check_login().and(Err(error)))
        };
        let may_pass = |error: &_| is_transient_failure(error) && start.elapsed() < TIMEOUT;
        threads::retry(shutdown, TICK, ask, may_pass).map_err(|error| self.explain(error))
    }

    /// Replaces a timeout or the like with the reason why a connection last failed, if one has.
    fn explain(&self, error: BrokerError) -> BrokerError {
        match self.login.last_error() {
            Some(cause) if is_transient_failure(&error) => BrokerError::new("connect to Kafka", cause),
            _ => error,
        }
    }

    pub fn admin<'a>(&self, shutdown: &'a Shutdown) -> Result<Admin<'a>, BrokerError> {
        Admin::new(&self.config, &self.login, shutdown)
    }

    /// The group member, which is given partitions and reads none.
    pub fn member<T>(&self, listener: T) -> Result<BaseConsumer<Context<T>>, BrokerError>
    where
        Context<T>: ConsumerContext,
    {
        let mut config = self.consumer_config();
        if config.get("group.protocol") != Some("consumer") {
            // Partitions that do not move keep their stores open through a rebalance.
            set_defaults(&mut config, [("partition.assignment.strategy", "cooperative-sticky")]);
        }
        self.consumer(config.set("auto.offset.reset", "latest"), listener)
    }

    /// Reads a partition of an input. It fails rather than skip records that were deleted. In a topic that `is_own`, it
    /// sees only committed records, whatever the user's `isolation.level`.
    pub fn source_reader<'a>(&self, topic: &'a str, partition: i32, is_own: bool) -> Result<Reader<'a>, BrokerError> {
        let mut config = self.consumer_config();
        if is_own {
            config.set("isolation.level", "read_committed");
        }
        let consumer = self.consumer(config.set("auto.offset.reset", "error"), ())?;
        Ok(Reader::new(consumer, topic, partition))
    }

    /// Scans ranges of a partition that are there already.
    pub fn scanner<'a>(&self, topic: &'a str, partition: i32, sees: Isolation) -> Result<Reader<'a>, BrokerError> {
        let mut config = self.consumer_config();
        config.set("auto.offset.reset", "earliest").set("check.crcs", "true").set("fetch.wait.max.ms", "10");
        match sees {
            Isolation::Committed => config.set("isolation.level", "read_committed"),
            Isolation::Uncommitted => config.set("isolation.level", "read_uncommitted"),
        };
        Ok(Reader::new(self.consumer(&config, ())?, topic, partition))
    }

    pub fn sender<'a>(&self, topic: &'a str) -> Result<Sender<'a>, BrokerError> {
        Sender::new(self.producer(&self.producer_config())?, topic)
    }

    /// The settings of an idempotent producer, for the caller to add to.
    pub fn producer_config(&self) -> ClientConfig {
        let mut config = self.config.clone();
        set_defaults(
            &mut config,
            [
                ("message.max.bytes", &*MAX_RECORD_BYTES.to_string()),
                // Bootstrapping again loses a transaction's pending requests. A stalled producer is replaced instead.
                ("metadata.recovery.strategy", "none"),
                // Java's partitioner, so that both send a key to the same partition.
                ("partitioner", "murmur2_random"),
                ("compression.type", "lz4"),
            ],
        );
        config
            .set("enable.idempotence", "true")
            .set("isolation.level", "read_committed")
            .set("delivery.report.only.error", "false");
        config
    }

    pub fn producer(&self, config: &ClientConfig) -> Result<Producer, BrokerError> {
        let producer: Producer = self.create(config, Deliveries::default())?;
        producer.context().await_token(|| producer.poll(Duration::ZERO));
        Ok(producer)
    }

    fn consumer<T>(&self, config: &ClientConfig, listener: T) -> Result<BaseConsumer<Context<T>>, BrokerError>
    where
        Context<T>: ConsumerContext,
    {
        let consumer: BaseConsumer<_> = self.create(config, listener)?;
        consumer.context().await_token(|| drop(consumer.poll(Duration::ZERO)));
        Ok(consumer)
    }

    fn create<T, C>(&self, config: &ClientConfig, listener: T) -> Result<C, BrokerError>
    where
        Context<T>: rdkafka::ClientContext,
        C: FromClientConfigAndContext<Context<T>>,
    {
        let created = config.create_with_context(Context::new(&self.login, listener));
        created.map_err(errors::no_client)
    }

    fn consumer_config(&self) -> ClientConfig {
        let mut config = self.config.clone();
        // By default a reader whose queue was full idles for a second.
        set_defaults(&mut config, [("fetch.queue.backoff.ms", "10")]);
        // A reader has one fetch under way at a time, by default of only 1 MiB.
        set_defaults(&mut config, [("max.partition.fetch.bytes", "4194304")]);
        config.set("enable.auto.commit", "false").set("enable.partition.eof", "false");
        config
    }
}

/// Which transactions' records a scan sees.
#[derive(Clone, Copy)]
pub(super) enum Isolation {
    Committed,
    /// All of them. Such a scan does not wait for open transactions.
    Uncommitted,
}

/// Sets what the user has not set, under either of its names.
pub(super) fn set_defaults<const N: usize>(config: &mut ClientConfig, defaults: [(&str, &str); N]) {
    for (name, value) in defaults {
        let alias = match name {
            "compression.type" => "compression.codec",
            "linger.ms" => "queue.buffering.max.ms",
            "max.partition.fetch.bytes" => "fetch.message.max.bytes",
            name => name,
        };
        if config.get(name).or(config.get(alias)).is_none() {
            config.set(name, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_gives_way_to_a_setting_under_its_other_name() {
        let mut config = ClientConfig::new();
        assert_eq!(Clients::new(config.clone(), None).producer_config().get("compression.type"), Some("lz4"));
        config.set("compression.codec", "gzip").set("fetch.message.max.bytes", "1000");
        let clients = Clients::new(config, None);
        assert_eq!(clients.producer_config().get("compression.type"), None);
        assert_eq!(clients.consumer_config().get("max.partition.fetch.bytes"), None);
    }
}
