//! What all the partitions of one run share.

use std::path::PathBuf;
use std::time::Duration;

use tokio::runtime::Handle;

use super::admin::Admin;
use super::client::Settings;
use super::options::KafkaConsumer;
use super::topics::Topics;
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Builder, Durability, Pool, Store};

const LEAST_RETENTION: Duration = Duration::from_secs(1);
/// As in the store, a retention of a thousand years is forever.
const FOREVER_FROM: Duration = Duration::from_secs(1000 * 365 * 86_400);

pub(super) struct Plan {
    pub options: KafkaConsumer,
    pub settings: Settings,
    pub topics: Topics,
    pub store: Builder,
    /// `u64::MAX` is forever.
    pub retention_ms: u64,
    pub runtime: Handle,
}

impl Plan {
    /// Checks the options, and then makes the topics ready.
    pub fn new(options: KafkaConsumer, runtime: Handle) -> Result<Self, ConsumerError> {
        let refuse = |cause| BrokerError::new(format!("consume {:?}", options.topic), cause);
        let group = options.config.get("group.id").filter(|group| !group.is_empty());
        let group = group.ok_or_else(|| refuse("the client's settings have no group.id"))?;
        let retention_ms = match options.retention {
            retention if retention < LEAST_RETENTION => {
                return Err(refuse("retention must be at least 1 second").into());
            }
            retention if retention < FOREVER_FROM => retention.as_millis() as u64,
            _ => u64::MAX,
        };
        let store = Store::builder()
            .pool(&Pool::new(options.memory_budget)?)
            .retention(options.retention)
            .max_attempts(options.max_attempts)
            .admit_expired(options.admit_expired)
            // Kafka has every commit first, so what a power cut takes from the store is restored.
            .durability(Durability::ProcessCrash);

        let prefix = options.changelog_prefix.clone().unwrap_or_else(|| format!("firstseen-{group}-{}", options.topic));
        let mut topics = Topics::new(options.topic.clone(), prefix, options.dead_letter_topic.clone())?;
        let settings = Settings::new(options.config.clone());
        topics.prepare(&Admin::new(settings.admin(), &runtime)?, retention_ms)?;
        Ok(Self { options, settings, topics, store, retention_ms, runtime })
    }

    /// A partition's transactional id, and the name of its folder.
    pub fn name(&self, partition: i32) -> String {
        format!("{}-{partition}", self.topics.prefix)
    }

    pub fn folder(&self, partition: i32) -> PathBuf {
        self.options.dir.join(self.name(partition))
    }
}
