//! Creating topics, and reading their settings.

use std::error::Error;
use std::thread;
use std::time::Instant;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tokio::runtime::Handle;

use super::client::{MAX_RECORD_BYTES, TIMEOUT};
use super::metadata;
use super::stop::TICK;
use crate::adapters::BrokerError;

/// Tells Kafka to use the cluster's default, or that there is no limit.
pub(super) const UNSET: i32 = -1;

pub(super) type Cause = Box<dyn Error + Send + Sync>;

pub(super) struct Admin<'a> {
    client: AdminClient<DefaultClientContext>,
    runtime: &'a Handle,
}

impl<'a> Admin<'a> {
    pub fn new(config: &ClientConfig, runtime: &'a Handle) -> Result<Self, BrokerError> {
        let client = config.create().map_err(|cause| BrokerError::new("make a Kafka client", cause))?;
        Ok(Self { client, runtime })
    }

    pub fn partitions(&self, name: &str) -> Result<u32, KafkaError> {
        metadata::partitions(self.client.inner(), name)
    }

    /// Creates a topic unless it exists, and returns its partition count.
    pub fn ensure(&self, name: &str, count: u32, settings: &[(&str, String)]) -> Result<u32, Cause> {
        match self.partitions(name) {
            Err(error) if is_unknown(&error) => {}
            // Asking first lets a consumer run without the right to create topics.
            known => return Ok(known?),
        }
        let (largest, unset) = (MAX_RECORD_BYTES.to_string(), UNSET.to_string());
        let topic = NewTopic::new(name, count.try_into()?, TopicReplication::Fixed(UNSET))
            .set("max.message.bytes", &largest)
            .set("retention.bytes", &unset);
        let topic = settings.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
        for created in self.runtime.block_on(self.client.create_topics([&topic], &options()))? {
            match created {
                Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
                Err((_, code)) => return Err(format!("it is missing, and creating it failed: {code}").into()),
            }
        }
        Ok(once_known(|| self.partitions(name))?)
    }

    pub fn settings(&self, name: &str) -> Result<ConfigResource, Cause> {
        let (topic, options) = (ResourceSpecifier::Topic(name), options());
        Ok(once_known(|| {
            let asked = self.client.describe_configs([&topic], &options);
            let answer = self.runtime.block_on(asked)?.pop().unwrap_or(Err(RDKafkaErrorCode::BadMessage));
            answer.map_err(KafkaError::AdminOp)
        })?)
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT))
}

/// Brokers hear of a new topic one by one.
fn once_known<T>(ask: impl Fn() -> Result<T, KafkaError>) -> Result<T, KafkaError> {
    let start = Instant::now();
    loop {
        match ask() {
            Err(error) if is_unknown(&error) && start.elapsed() < TIMEOUT => thread::sleep(TICK),
            answer => return answer,
        }
    }
}

fn is_unknown(error: &KafkaError) -> bool {
    matches!(error, KafkaError::MetadataFetch(code) | KafkaError::AdminOp(code)
        if *code == RDKafkaErrorCode::UnknownTopicOrPartition)
}
