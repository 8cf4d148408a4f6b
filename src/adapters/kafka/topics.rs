//! The topics behind a consumer: their names, their creation, and the checks on them.

use super::client::{Admin, Cause, MAX_RECORD_BYTES, TopicSettings, TopicShape, TopicSpec};
use crate::adapters::BrokerError;
use crate::retention::Retention;

const LONGEST_NAME: usize = 249;
const DEAD_LETTERS: &str = "-dead-letters";

const UNLIMITED: &str = "-1";
/// The largest `max.message.bytes` that many hosted clusters allow.
const HOSTED_RECORD_BYTES: usize = 8 << 20;
/// A changelog needs as many replicas as its source topic, or this many.
const ENOUGH_REPLICAS: usize = 3;

const MINUTE_MS: u64 = 60_000;
const WEEK_MS: u64 = 7 * 24 * 60 * MINUTE_MS;

/// The two topics of the changelog.
#[derive(Clone, Copy)]
pub(super) enum Log {
    /// Keys and their results. Kafka deletes them by age.
    Keys,
    /// State and the checkpoint. Kafka compacts them.
    State,
}

/// The topics' names.
pub(super) struct Topics {
    pub source: String,
    /// What the names of the changelog, the transactions and the local folders start with.
    pub prefix: String,
    pub dead_letters: String,
    logs: [String; 2],
}

/// What was learnt about the topics at the start.
pub(super) struct TopicFacts {
    pub source_partitions: u32,
    /// The fewer of the two topics'. It is below the source's if that has grown.
    pub changelog_partitions: u32,
    /// How long the state topic is sure to keep a tombstone.
    pub tombstone_ms: u64,
    /// The size of the largest dead letter.
    pub dead_letter_bytes: usize,
}

impl Topics {
    pub fn new(source: String, prefix: String, dead_letters: Option<String>) -> Result<Self, BrokerError> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let longest = LONGEST_NAME - DEAD_LETTERS.len();
        if !(1..=longest).contains(&prefix.len()) || !prefix.bytes().all(legal) {
            let cause = format!("`changelog_prefix` must be 1 to {longest} ASCII letters, digits, '.', '_' or '-'");
            return Err(BrokerError::new(format!("name topics after {prefix:?}"), cause));
        }
        let dead_letters = dead_letters.unwrap_or_else(|| format!("{prefix}{DEAD_LETTERS}"));
        if dead_letters == source {
            return Err(BrokerError::new(format!("send dead letters to {source:?}"), "they come from there"));
        }
        let logs = [format!("{prefix}-keys"), format!("{prefix}-state")];
        let topics = Self { source, prefix, dead_letters, logs };
        topics.refuse_log("consume", &topics.source)?;
        topics.refuse_log("send dead letters to", &topics.dead_letters)?;
        Ok(topics)
    }

    pub fn log(&self, log: Log) -> &str {
        &self.logs[log as usize]
    }

    /// Fails for a topic of the changelog. A foreign record there would corrupt or stop every restore.
    pub fn refuse_log(&self, action: &str, topic: &str) -> Result<(), BrokerError> {
        match self.logs.iter().any(|log| log == topic) {
            true => Err(BrokerError::new(format!("{action} {topic:?}"), "it is part of the consumer's changelog")),
            false => Ok(()),
        }
    }

    /// The error for a partition count that the consumer cannot follow.
    pub fn count_changed(&self, recorded: u32, now: u32, advice: &str) -> BrokerError {
        let source = &self.source;
        let cause = format!(
            "the partition count of {source:?} changed from {recorded} to {now}, so a repeat could \
             reach a partition that has not seen its key; {advice}"
        );
        unusable(source, cause)
    }

    /// Creates the topics that are missing, and refuses any that could lose records.
    pub fn prepare(
        &self,
        admin: &Admin<'_>,
        source: TopicShape,
        retention: Retention,
    ) -> Result<TopicFacts, BrokerError> {
        let mut preferred = vec![
            ("max.message.bytes", MAX_RECORD_BYTES.to_string()),
            ("max.message.bytes", HOSTED_RECORD_BYTES.to_string()),
            ("unclean.leader.election.enable", "false".into()),
        ];
        let source_settings = admin.settings_if_allowed(&self.source)?;
        let in_sync = source_settings.as_ref().and_then(|settings| settings.get("min.insync.replicas"));
        preferred.extend(in_sync.map(|count| ("min.insync.replicas", count.to_owned())));
        let common = TopicSpec { shape: source, required: vec![("retention.bytes", UNLIMITED.into())], preferred };

        let keys_partitions = self.prepare_keys(admin, common.clone(), retention)?;
        let (state_partitions, tombstone_ms) = self.prepare_state(admin, common.clone())?;
        let changelog_partitions = keys_partitions.min(state_partitions);
        let dead_letter_bytes = self.prepare_dead_letters(admin, common)?;
        Ok(TopicFacts { source_partitions: source.partitions, changelog_partitions, tombstone_ms, dead_letter_bytes })
    }

    /// The facts for a client that only reads the changelog. Fails if it is missing.
    pub fn describe(&self, admin: &Admin<'_>, source: TopicShape) -> Result<TopicFacts, BrokerError> {
        let [keys, state] = self.logs.each_ref().map(|log| admin.shape(log));
        Ok(TopicFacts {
            source_partitions: source.partitions,
            changelog_partitions: keys?.partitions.min(state?.partitions),
            tombstone_ms: 0,
            dead_letter_bytes: MAX_RECORD_BYTES,
        })
    }

    /// Returns the topic's partition count.
    fn prepare_keys(&self, admin: &Admin<'_>, mut spec: TopicSpec, retention: Retention) -> Result<u32, BrokerError> {
        // A key's time may be one bucket ahead of its record's. The second bucket allows for clocks that differ.
        let needed_ms = retention.as_ms().checked_add(2 * retention.bucket_ms());
        let needed = needed_ms.map_or(UNLIMITED.into(), |ms| ms.to_string());
        spec.required.extend([("cleanup.policy", "delete".into()), ("retention.ms", needed.clone())]);
        // Kafka deletes whole segments.
        let segment_ms = retention.bucket_ms().clamp(MINUTE_MS, WEEK_MS);
        spec.preferred.push(("segment.ms", segment_ms.to_string()));

        let (topic, partitions) = (self.log(Log::Keys), self.ensure_log(admin, Log::Keys, spec)?);
        let settings = admin.settings(topic)?;
        require(topic, &settings, "cleanup.policy", "delete")?;
        require(topic, &settings, "retention.bytes", UNLIMITED)?;
        match setting(topic, &settings, "retention.ms")?.parse::<u64>() {
            Ok(ms) if needed_ms.is_none_or(|needed| ms < needed) => {
                Err(unusable(topic, format!("its retention.ms is {ms}, and the store's retention needs {needed}")))
            }
            _ => Ok(partitions),
        }
    }

    /// Returns the topic's partition count, and how long it keeps a tombstone.
    fn prepare_state(&self, admin: &Admin<'_>, mut spec: TopicSpec) -> Result<(u32, u64), BrokerError> {
        spec.required.push(("cleanup.policy", "compact".into()));
        spec.preferred.extend([
            ("delete.retention.ms", WEEK_MS.to_string()),
            // Kafka compacts only closed segments.
            ("segment.ms", (60 * MINUTE_MS).to_string()),
            ("segment.bytes", (2 * MAX_RECORD_BYTES).to_string()),
        ]);
        let (topic, partitions) = (self.log(Log::State), self.ensure_log(admin, Log::State, spec)?);
        let settings = admin.settings(topic)?;
        require(topic, &settings, "cleanup.policy", "compact")?;
        let tombstone_ms = setting(topic, &settings, "delete.retention.ms")?.parse();
        Ok((partitions, tombstone_ms.map_err(|cause| unusable(topic, cause))?))
    }

    /// Returns the size of the largest record that the topic takes, as far as this client may know.
    fn prepare_dead_letters(&self, admin: &Admin<'_>, mut spec: TopicSpec) -> Result<usize, BrokerError> {
        spec.shape.partitions = 1;
        spec.required.extend([("cleanup.policy", "delete".into()), ("retention.ms", UNLIMITED.into())]);
        admin.ensure(&self.dead_letters, &spec)?;
        let settings = admin.settings_if_allowed(&self.dead_letters)?;
        Ok(settings.and_then(|it| it.get("max.message.bytes")?.parse().ok()).unwrap_or(MAX_RECORD_BYTES))
    }

    /// Returns the topic's partition count.
    fn ensure_log(&self, admin: &Admin<'_>, log: Log, mut spec: TopicSpec) -> Result<u32, BrokerError> {
        // By the broker's clock, so that a consumer with a slow clock cannot cause early deletion.
        spec.preferred.push(("message.timestamp.type", "LogAppendTime".into()));
        let (topic, source) = (self.log(log), spec.shape);
        let found = admin.ensure(topic, &spec)?;
        if found.partitions > source.partitions {
            let advice = format!("grow it to {}, the count of {topic:?}", found.partitions);
            return Err(self.count_changed(found.partitions, source.partitions, &advice));
        }
        let needed = source.replicas.min(ENOUGH_REPLICAS);
        if found.replicas < needed {
            let cause = format!(
                "its replication factor is {} and that of {:?} is {}, so one broker's failure could lose keys and \
                 state while their messages survive; raise it to {needed} with kafka-reassign-partitions.sh",
                found.replicas, self.source, source.replicas
            );
            return Err(unusable(topic, cause));
        }
        Ok(found.partitions)
    }
}

fn setting<'a>(topic: &str, settings: &'a TopicSettings, name: &str) -> Result<&'a str, BrokerError> {
    settings.get(name).ok_or_else(|| unusable(topic, format!("its {name} is hidden from this client")))
}

fn require(topic: &str, settings: &TopicSettings, name: &str, wanted: &str) -> Result<(), BrokerError> {
    match setting(topic, settings, name)? {
        value if value == wanted => Ok(()),
        value => Err(unusable(topic, format!("its {name} is {value}, and must be {wanted}"))),
    }
}

fn unusable(topic: &str, cause: impl Into<Cause>) -> BrokerError {
    BrokerError::new(format!("use topic {topic:?}"), cause)
}
