//! What all the partitions of one run share.

use std::path::PathBuf;
use std::time::Duration;

use super::client::Clients;
use super::options::KafkaConsumer;
use super::topics::{TopicFacts, Topics};
use crate::adapters::consumer::Shutdown;
use crate::adapters::{BrokerError, ConsumerError};
use crate::retention::Retention;
use crate::{Builder, Durability, Pool, Store};

/// How long a predecessor may take to exit once its grace period has ended.
const EXIT_TIME: Duration = Duration::from_secs(60);

pub(super) enum MissingTopics {
    /// Create them, and check the settings of those that exist.
    Create,
    Refuse,
}

pub(super) struct Setup {
    pub options: KafkaConsumer,
    pub clients: Clients,
    pub topics: Topics,
    pub facts: TopicFacts,
    pub store: Builder,
    pub retention: Retention,
}

impl Setup {
    /// Checks the options, and then makes the topics ready. `None` if a shutdown comes first.
    pub fn new(
        options: KafkaConsumer,
        missing: MissingTopics,
        shutdown: &Shutdown,
    ) -> Result<Option<Self>, ConsumerError> {
        let group = options.config.get("group.id").filter(|group| !group.is_empty());
        let no_group =
            || BrokerError::new(format!("consume {:?}", options.topic), "the client's settings have no group.id");
        let group = group.ok_or_else(no_group)?;
        let retention = Retention::new(options.retention)?;
        let store = Store::builder()
            .pool(&Pool::new(options.memory_budget)?)
            .retention(options.retention)
            .max_attempts(options.max_attempts)
            .admit_expired(options.admit_expired)
            // Kafka has every commit first, so whatever a power cut takes from the store is restored.
            .durability(Durability::ProcessCrash);
        let prefix = options.changelog_prefix.clone().unwrap_or_else(|| format!("firstseen-{group}-{}", options.topic));
        let sources = [&options.topic].into_iter().chain(&options.added_topics).cloned().collect();
        let topics = Topics::new(sources, prefix, options.dead_letter_topic.clone(), options.reroutes)?;

        let clients = Clients::new(options.config.clone(), options.tokens.clone());
        let admin = clients.admin(shutdown)?;
        let Some(source) = clients.connect(&topics.source, shutdown)? else { return Ok(None) };
        let prepared = topics.common_shape(source, |topic| admin.shape(topic)).and_then(|source| match missing {
            MissingTopics::Create => topics.prepare(&admin, source, retention),
            MissingTopics::Refuse => topics.describe(&admin, source),
        });
        let facts = match prepared {
            Err(_) if shutdown.is_requested() => return Ok(None),
            prepared => prepared?,
        };
        drop(admin);
        Ok(Some(Self { options, clients, topics, facts, store, retention }))
    }

    /// A partition's transactional id, and the name of its folder.
    pub fn name(&self, partition: i32) -> String {
        format!("{}-{partition}", self.topics.prefix)
    }

    pub fn folder(&self, partition: i32) -> PathBuf {
        self.options.dir.join(self.name(partition))
    }

    /// How long to wait for the process that this one replaces to give up a store or its place in the group.
    pub fn handover_time(&self) -> Duration {
        self.options.handling.grace.saturating_add(EXIT_TIME)
    }
}
