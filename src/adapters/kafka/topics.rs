//! The topics behind a consumer: their names, their creation, and the checks on them.

use std::ops::Range;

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
    /// The first source topic. The group shares out its partitions, and those of the other inputs go with them.
    pub source: String,
    /// Every topic that an owner reads: the source topics, and then the re-routing topic if it is in use.
    pub inputs: Vec<String>,
    source_count: usize,
    /// What the names of the changelog, the transactions and the local folders start with.
    pub prefix: String,
    pub dead_letters: String,
    logs: [String; 2],
}

/// What was learnt about the topics at the start.
pub(super) struct TopicFacts {
    pub source_partitions: u32,
    /// The fewest of its two topics and the re-routing topic. It is below the source's if that has grown.
    pub changelog_partitions: u32,
    /// How long the state topic is sure to keep a tombstone.
    pub tombstone_ms: u64,
    /// The size of the largest dead letter.
    pub dead_letter_bytes: usize,
}

impl Topics {
    pub fn new(
        sources: Vec<String>,
        prefix: String,
        dead_letters: Option<String>,
        reroutes: bool,
    ) -> Result<Self, BrokerError> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let longest = LONGEST_NAME - DEAD_LETTERS.len();
        if !(1..=longest).contains(&prefix.len()) || !prefix.bytes().all(legal) {
            let cause = format!("`changelog_prefix` must be 1 to {longest} ASCII letters, digits, '.', '_' or '-'");
            return Err(BrokerError::new(format!("name topics after {prefix:?}"), cause));
        }
        let dead_letters = dead_letters.unwrap_or_else(|| format!("{prefix}{DEAD_LETTERS}"));
        if sources.contains(&dead_letters) {
            return Err(BrokerError::new(format!("send dead letters to {dead_letters:?}"), "they come from there"));
        }
        let logs = [format!("{prefix}-keys"), format!("{prefix}-state")];
        let (source, source_count) = (sources[0].clone(), sources.len());
        let mut topics = Self { source, inputs: sources, source_count, prefix, dead_letters, logs };
        topics.inputs.extend(reroutes.then(|| topics.rerouted_name()));
        for (index, source) in topics.sources().iter().enumerate() {
            topics.refuse_log("consume", source)?;
            if topics.inputs[..index].contains(source) {
                return Err(BrokerError::new(format!("add the topic {source:?}"), "the consumer has it already"));
            }
        }
        topics.refuse_log("send dead letters to", &topics.dead_letters)?;
        Ok(topics)
    }

    /// The topics that the user named.
    pub fn sources(&self) -> &[String] {
        &self.inputs[..self.source_count]
    }

    /// The re-routing topic, if it is in use.
    pub fn rerouted(&self) -> Option<&str> {
        self.inputs.get(self.source_count).map(String::as_str)
    }

    /// The name of the re-routing topic, in use or not.
    pub fn rerouted_name(&self) -> String {
        format!("{}-rerouted", self.prefix)
    }

    /// The indexes of the inputs whose records go to the handler. The records of those before them are re-routed.
    pub fn handled(&self) -> Range<usize> {
        self.rerouted().map_or(0, |_| self.source_count)..self.inputs.len()
    }

    /// The consumer's own topics that have a partition for each of the source's.
    pub fn partitioned(&self) -> impl Iterator<Item = &str> {
        self.logs.iter().map(String::as_str).chain(self.rerouted())
    }

    /// The partition count of all the source topics, and the most replicas that one has. Fails if their counts differ.
    pub fn common_shape(
        &self,
        first: TopicShape,
        shape: impl Fn(&str) -> Result<TopicShape, BrokerError>,
    ) -> Result<TopicShape, BrokerError> {
        self.sources()[1..].iter().try_fold(first, |common, topic| {
            let TopicShape { partitions, replicas } = shape(topic)?;
            if partitions == common.partitions {
                return Ok(TopicShape { partitions, replicas: replicas.max(common.replicas) });
            }
            let cause = format!(
                "it has {partitions} partitions and {:?} has {}, so one record key would have two owners; grow the \
                 consumer's topics to the same count",
                self.source, common.partitions
            );
            Err(unusable(topic, cause))
        })
    }

    pub fn log(&self, log: Log) -> &str {
        &self.logs[log as usize]
    }

    /// Fails for a topic of the changelog, or the re-routing topic. A foreign record there would corrupt or stop every restore.
    pub fn refuse_log(&self, action: &str, topic: &str) -> Result<(), BrokerError> {
        match self.partitioned().any(|own| own == topic) {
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
        let rerouted_partitions = self.prepare_rerouted(admin, common.clone())?;
        let changelog_partitions = keys_partitions.min(state_partitions).min(rerouted_partitions.unwrap_or(u32::MAX));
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

        let (topic, partitions) = (self.log(Log::Keys), self.ensure_partitioned(admin, self.log(Log::Keys), spec)?);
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
        let (topic, partitions) = (self.log(Log::State), self.ensure_partitioned(admin, self.log(Log::State), spec)?);
        let settings = admin.settings(topic)?;
        require(topic, &settings, "cleanup.policy", "compact")?;
        let tombstone_ms = setting(topic, &settings, "delete.retention.ms")?.parse();
        Ok((partitions, tombstone_ms.map_err(|cause| unusable(topic, cause))?))
    }

    /// Returns the topic's partition count, if it is in use. It is created to keep a copy as long as the original is kept.
    fn prepare_rerouted(&self, admin: &Admin<'_>, mut spec: TopicSpec) -> Result<Option<u32>, BrokerError> {
        let Some(topic) = self.rerouted() else { return Ok(None) };
        let mut longest_ms = Some(WEEK_MS);
        for source in self.sources() {
            let settings = admin.settings_if_allowed(source)?.filter(|it| it.get("cleanup.policy") != Some("compact"));
            let kept_ms = settings.and_then(|it| it.get("retention.ms")?.parse::<u64>().ok());
            longest_ms = longest_ms.zip(kept_ms).map(|(longest, kept)| longest.max(kept));
        }
        let retention_ms = longest_ms.map_or(UNLIMITED.into(), |ms| ms.to_string());
        spec.required.extend([("cleanup.policy", "delete".into()), ("retention.ms", retention_ms)]);
        let partitions = self.ensure_partitioned(admin, topic, spec)?;
        // Compaction would remove unread records, and no one could tell.
        require(topic, &admin.settings(topic)?, "cleanup.policy", "delete")?;
        Ok(Some(partitions))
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
    fn ensure_partitioned(&self, admin: &Admin<'_>, topic: &str, mut spec: TopicSpec) -> Result<u32, BrokerError> {
        // By the broker's clock, so that a consumer with a slow clock cannot cause early deletion.
        spec.preferred.push(("message.timestamp.type", "LogAppendTime".into()));
        let source = spec.shape;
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
