//! Creating topics, and reading their settings.

use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode::{
    InvalidConfig, InvalidPartitions, PolicyViolation, TopicAlreadyExists, UnknownTopicOrPartition,
};
use rdkafka::error::{KafkaError, KafkaResult};

use super::errors::{Cause, TIMED_OUT, has_code, is_transient_failure, no_client};
use super::ffi;
use super::login::Login;
use super::metadata::{self, TIMEOUT, TopicShape};
use crate::adapters::BrokerError;
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::threads;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A topic setting's name and value.
type Setting = (&'static str, String);

/// How to create a topic.
#[derive(Clone)]
pub(crate) struct TopicSpec {
    pub shape: TopicShape,
    pub required: Vec<Setting>,
    /// Those that the cluster refuses are left out. Of two values for one name, the first that it allows is used.
    pub preferred: Vec<Setting>,
}

pub(crate) struct TopicSettings(ConfigResource);

impl TopicSettings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.value.as_deref()
    }
}

pub(crate) struct Admin<'a> {
    client: AdminClient<DefaultClientContext>,
    shutdown: &'a Shutdown,
}

impl<'a> Admin<'a> {
    pub(super) fn new(config: &ClientConfig, login: &Login, shutdown: &'a Shutdown) -> Result<Self, BrokerError> {
        let client: AdminClient<_> = config.create().map_err(no_client)?;
        if let Some(tokens) = login.tokens() {
            let token = tokens(config.get("sasl.oauthbearer.config")).map_err(|cause| Cause::from(cause.to_string()));
            let set = token.and_then(|token| ffi::set_token(client.inner(), token));
            set.map_err(|cause| BrokerError::new("get an OAuth token", cause))?;
        }
        Ok(Self { client, shutdown })
    }

    pub fn shape(&self, topic: &str) -> Result<TopicShape, BrokerError> {
        self.persist(|| metadata::shape(self.client.inner(), topic), |_| false)
    }

    /// Creates a topic unless it exists, and returns the shape that it has.
    pub fn ensure(&self, topic: &str, spec: &TopicSpec) -> Result<TopicShape, BrokerError> {
        let is_unknown = |error: &_| has_code(error, UnknownTopicOrPartition);
        match self.shape(topic) {
            Err(error) if is_unknown(&error) => {}
            // Asking first lets a consumer run without the right to create topics.
            known => return known,
        }
        self.create(topic, spec)?;
        // Brokers hear of a new topic one by one.
        self.persist(|| metadata::shape(self.client.inner(), topic), is_unknown)
    }

    /// Adds partitions to a topic, unless it has `count` already.
    pub fn grow(&self, topic: &str, count: u32) -> Result<(), BrokerError> {
        let request = || {
            if metadata::shape(self.client.inner(), topic)?.partitions >= count {
                return Ok(());
            }
            let (more, options) = (NewPartitions::new(topic, count as usize), options());
            let grown = threads::block_on(self.client.create_partitions([&more], &options));
            let grown = grown.and_then(|mut results| match results.pop() {
                // Another consumer was quicker.
                Some(Err((_, code))) if code != InvalidPartitions => Err(KafkaError::AdminOp(code)),
                _ => Ok(()),
            });
            grown.map_err(|cause| BrokerError::new(format!("grow topic {topic:?} to {count} partitions"), cause))
        };
        self.persist(request, |_| false)
    }

    /// A topic's settings. It waits for a broker that does not know the topic yet.
    pub fn settings(&self, topic: &str) -> Result<TopicSettings, BrokerError> {
        const WITHHELD: &str = "Kafka did not give them; the consumer needs the DescribeConfigs permission";
        let ask = || self.describe(topic)?.ok_or_else(|| unreadable(topic, WITHHELD));
        self.persist(ask, |error| !error.client_error().is::<KafkaError>())
    }

    /// A topic's settings, or `None` if this client may not see them.
    pub fn settings_if_allowed(&self, topic: &str) -> Result<Option<TopicSettings>, BrokerError> {
        self.persist(|| self.describe(topic), |_| false)
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicSettings>, BrokerError> {
        let (resource, options) = (ResourceSpecifier::Topic(topic), options());
        let answer = threads::block_on(self.client.describe_configs([&resource], &options));
        let answer = answer.map_err(|cause| unreadable(topic, cause))?.pop().and_then(Result::ok);
        // rdkafka drops the error for a single topic, and gives it no settings.
        Ok(answer.filter(|it| !it.entries.is_empty()).map(TopicSettings))
    }

    fn create(&self, topic: &str, spec: &TopicSpec) -> Result<(), BrokerError> {
        let send = |settings: &[Setting], options: AdminOptions| {
            let request = || {
                let created = self.request_topic(topic, spec.shape, settings, &options);
                created.map_err(|cause| BrokerError::new(format!("create the missing topic {topic:?}"), cause))
            };
            self.persist(request, |_| false)
        };
        let is_refusal = |error: &_| has_code(error, PolicyViolation) || has_code(error, InvalidConfig);
        let has = |settings: &[Setting], name| settings.iter().any(|setting| setting.0 == name);

        let mut settings = spec.required.clone();
        for setting in &spec.preferred {
            if !has(&settings, setting.0) {
                settings.push(setting.clone());
            }
        }
        match send(&settings, options()) {
            Err(error) if is_refusal(&error) => settings.truncate(spec.required.len()),
            created => return created,
        }
        // The refusal does not say which setting is at fault, so each is tried in a dry run.
        for setting in &spec.preferred {
            if !has(&settings, setting.0) {
                settings.push(setting.clone());
                match send(&settings, options().validate_only(true)) {
                    Err(error) if is_refusal(&error) => _ = settings.pop(),
                    validated => validated?,
                }
            }
        }
        send(&settings, options())
    }

    fn request_topic(
        &self,
        name: &str,
        shape: TopicShape,
        settings: &[Setting],
        options: &AdminOptions,
    ) -> KafkaResult<()> {
        let topic = NewTopic::new(name, shape.partitions.cast_signed(), TopicReplication::Fixed(shape.replicas as i32));
        let topic = settings.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
        match threads::block_on(self.client.create_topics([&topic], options))?.pop() {
            Some(Err((_, code))) if code != TopicAlreadyExists => Err(KafkaError::AdminOp(code)),
            _ => Ok(()),
        }
    }

    /// Repeats a request for up to [`TIMEOUT`], while its error is transient or one that `also` accepts.
    fn persist<T>(
        &self,
        request: impl Fn() -> Result<T, BrokerError>,
        also: impl Fn(&BrokerError) -> bool,
    ) -> Result<T, BrokerError> {
        let start = Instant::now();
        let should_retry = |error: &_| (is_transient_failure(error) || also(error)) && start.elapsed() < TIMEOUT;
        let answer = threads::retry(self.shutdown, RETRY_INTERVAL, request, should_retry)?;
        // The shutdown may be that of one revoked partition. Any error but a transient one would stop the whole consumer.
        answer.ok_or_else(|| BrokerError::new("prepare the topics before the shutdown", TIMED_OUT))
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT))
}

fn unreadable(topic: &str, cause: impl Into<Cause>) -> BrokerError {
    BrokerError::new(format!("read the settings of topic {topic:?}"), cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_that_is_revoked_while_it_grows_the_changelog_does_not_stop_the_consumer() {
        let (config, revoked) = (ClientConfig::new(), Shutdown::new(Duration::ZERO));
        let admin = Admin::new(&config, &Login::new(&config, None), &revoked).unwrap();
        revoked.request();
        assert!(is_transient_failure(&admin.grow("keys", 8).unwrap_err()));
    }
}
