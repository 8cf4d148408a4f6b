//! The settings of each Kafka client, and which of their errors pass.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use crate::adapters::BrokerError;
use crate::limits::MAX_VALUE_BYTES;

/// How long one request may take.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);

/// The largest Kafka record: the store's largest value, with a chunk of smaller ones before it.
pub(super) const MAX_RECORD_BYTES: usize = MAX_VALUE_BYTES + (1 << 20);

/// The user's settings, from which each client's are derived.
#[derive(Clone)]
pub(super) struct Settings(ClientConfig);

impl Settings {
    pub fn new(mut config: ClientConfig) -> Self {
        // A changelog that Kafka created by itself would have the wrong retention.
        prefer(&mut config, [("allow.auto.create.topics", "false")]);
        config.remove("transactional.id");
        Self(config)
    }

    pub fn admin(&self) -> &ClientConfig {
        &self.0
    }

    /// For the group member, which is given partitions and reads none.
    pub fn member(&self) -> ClientConfig {
        let mut config = self.consumer();
        if config.get("group.protocol") != Some("consumer") {
            // Partitions that stay put keep their stores open through a rebalance.
            prefer(&mut config, [("partition.assignment.strategy", "cooperative-sticky")]);
        }
        config.set("auto.offset.reset", "latest");
        config
    }

    /// For reading one partition of the source topic.
    pub fn source(&self) -> ClientConfig {
        let mut config = self.consumer();
        prefer(&mut config, [("auto.offset.reset", "earliest")]);
        config
    }

    /// For reading one partition of the changelog.
    pub fn changelog(&self) -> ClientConfig {
        let mut config = self.consumer();
        config
            .set("auto.offset.reset", "earliest")
            .set("isolation.level", "read_committed")
            .set("check.crcs", "true")
            .set("fetch.wait.max.ms", "10");
        config
    }

    /// For writing one partition's transactions.
    pub fn writer(&self, transactional_id: &str) -> ClientConfig {
        let mut config = self.0.clone();
        prefer(
            &mut config,
            [
                ("message.max.bytes", &*MAX_RECORD_BYTES.to_string()),
                // A re-bootstrap loses a transaction's pending requests. A new writer does its job.
                ("metadata.recovery.strategy", "none"),
                // Java's partitioner, so that both send a key to the same partition.
                ("partitioner", "murmur2_random"),
                ("compression.type", "lz4"),
            ],
        );
        config
            .set("transactional.id", transactional_id)
            .set("isolation.level", "read_committed")
            .set("delivery.report.only.error", "false");
        config
    }

    fn consumer(&self) -> ClientConfig {
        let mut config = self.0.clone();
        // By default a reader whose queue was full idles for a second.
        prefer(&mut config, [("fetch.queue.backoff.ms", "10")]);
        // It has one fetch under way at a time, by default of 1 MiB.
        prefer(&mut config, [("max.partition.fetch.bytes", "4194304")]);
        config.set("enable.auto.commit", "false").set("enable.partition.eof", "false");
        config
    }
}

/// Sets what the user has not set, under either of its names.
fn prefer<const N: usize>(config: &mut ClientConfig, defaults: [(&str, &str); N]) {
    for (name, value) in defaults {
        let alias = match name {
            "compression.type" => "compression.codec",
            "max.partition.fetch.bytes" => "fetch.message.max.bytes",
            name => name,
        };
        if config.get(name).or(config.get(alias)).is_none() {
            config.set(name, value);
        }
    }
}

/// Whether the failure is of a kind that passes: an outage, a rebalance or a newer owner.
pub(super) fn passes(error: &BrokerError) -> bool {
    error.client_error().downcast_ref().is_some_and(is_passing)
}

pub(super) fn is_passing(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    let code = match error {
        KafkaError::Transaction(error) if error.is_retriable() => return true,
        KafkaError::Transaction(error) => Some(error.code()),
        _ => error.rdkafka_error_code(),
    };
    matches!(
        code,
        Some(
            // The network or a broker is down.
            AllBrokersDown | BrokerNotAvailable | BrokerTransportFailure | NetworkException | Resolve
            | MessageTimedOut | OperationTimedOut | RequestTimedOut | TimedOutQueue
            | KafkaStorageError | NotEnoughReplicas | NotEnoughReplicasAfterAppend
            // A leader or a coordinator is moving.
            | FencedLeaderEpoch | LeaderNotAvailable | NotLeaderForPartition | OffsetNotAvailable
            | CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator | WaitingForCoordinator
            // The group is changing.
            | FencedMemberEpoch | IllegalGeneration | PollExceeded | RebalanceInProgress
            | StaleMemberEpoch | UnknownMemberId | UnstableOffsetCommit
            // The producer was fenced, or was idle until Kafka forgot it.
            | Fenced | InvalidProducerEpoch | InvalidTransactionalState | ProducerFenced
            | InvalidProducerIdMapping | UnknownProducerId
        )
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_gives_way_to_a_setting_under_its_other_name() {
        let mut config = ClientConfig::new();
        assert_eq!(Settings::new(config.clone()).writer("id").get("compression.type"), Some("lz4"));
        config.set("compression.codec", "gzip").set("fetch.message.max.bytes", "1000");
        let settings = Settings::new(config);
        assert_eq!(settings.writer("id").get("compression.type"), None);
        assert_eq!(settings.source().get("max.partition.fetch.bytes"), None);
    }
}
