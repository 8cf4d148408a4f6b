//! The topics behind a consumer: their names, their creation, and the checks on them.

use rdkafka::ClientContext;
use rdkafka::admin::ConfigResource;
use rdkafka::client::Client;

use super::admin::{Admin, Cause, UNSET};
use super::client::MAX_RECORD_BYTES;
use super::metadata::partitions;
use crate::adapters::BrokerError;

const LONGEST_NAME: usize = 249;
const DEAD_LETTERS: &str = "-dead-letters";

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

pub(super) struct Topics {
    pub source: String,
    /// What the names of the changelog, the transactions and the local folders start with.
    pub prefix: String,
    pub dead_letters: String,
    pub partitions: u32,
    /// How long the state topic is sure to keep a tombstone.
    pub tombstone_ms: u64,
    logs: [String; 2],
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
        let topics = Self { source, prefix, dead_letters, partitions: 0, tombstone_ms: 0, logs };
        topics.refuse_log("consume", &topics.source)?;
        topics.refuse_log("send dead letters to", &topics.dead_letters)?;
        Ok(topics)
    }

    /// Fails for a topic of the changelog, where any other record would pass for a commit or end every restore.
    pub fn refuse_log(&self, action: &str, topic: &str) -> Result<(), BrokerError> {
        match self.logs.iter().any(|log| log == topic) {
            true => Err(BrokerError::new(format!("{action} {topic:?}"), "it is part of the consumer's changelog")),
            false => Ok(()),
        }
    }

    pub fn log(&self, log: Log) -> &str {
        &self.logs[log as usize]
    }

    /// Creates the topics that are missing, and refuses any whose settings would lose records.
    pub fn prepare(&mut self, admin: &Admin<'_>, retention_ms: u64) -> Result<(), BrokerError> {
        let unusable = |topic: &str| {
            let action = format!("use topic {topic:?}");
            move |cause: Cause| BrokerError::new(action, cause)
        };

        self.partitions = admin.partitions(&self.source).map_err(Cause::from).map_err(unusable(&self.source))?;
        self.prepare_keys(admin, retention_ms).map_err(unusable(self.log(Log::Keys)))?;
        self.tombstone_ms = self.prepare_state(admin).map_err(unusable(self.log(Log::State)))?;
        let unlimited = [("retention.ms", UNSET.to_string()), ("cleanup.policy", "delete".into())];
        admin.ensure(&self.dead_letters, 1, &unlimited).map_err(unusable(&self.dead_letters))?;
        Ok(())
    }

    /// Refuses to go on if the source topic does not have the partitions that the changelog had.
    pub fn check_partitions<C: ClientContext>(&self, client: &Client<C>, recorded: u32) -> Result<(), BrokerError> {
        let now = partitions(client, &self.source).map_err(Cause::from);
        now.and_then(|now| self.same_count(recorded, now))
            .map_err(|cause| BrokerError::new(format!("use topic {:?}", self.source), cause))
    }

    fn same_count(&self, recorded: u32, now: u32) -> Result<(), Cause> {
        if now == recorded {
            return Ok(());
        }
        let source = &self.source;
        Err(format!(
            "the partition count of {source:?} changed from {recorded} to {now}, so a repeat could \
             reach a partition that has not seen its key"
        )
        .into())
    }

    fn prepare_keys(&self, admin: &Admin<'_>, retention_ms: u64) -> Result<(), Cause> {
        // A key's time may be an eighth of retention ahead of its record, and clocks differ.
        let needed_ms = retention_ms.checked_add(retention_ms / 4);
        let needed = needed_ms.map_or(UNSET.to_string(), |ms| ms.to_string());
        let segment_ms = (retention_ms / 8).clamp(MINUTE_MS, WEEK_MS);
        let settings = self.ensure_log(
            admin,
            Log::Keys,
            &[
                ("cleanup.policy", "delete".into()),
                ("retention.ms", needed.clone()),
                ("segment.ms", segment_ms.to_string()),
            ],
        )?;
        require(&settings, "cleanup.policy", "delete")?;
        require(&settings, "retention.bytes", &UNSET.to_string())?;
        match setting(&settings, "retention.ms").parse::<u64>() {
            Ok(ms) if needed_ms.is_none_or(|needed| ms < needed) => {
                Err(format!("its retention.ms is {ms}, and the store's retention needs {needed}").into())
            }
            _ => Ok(()),
        }
    }

    fn prepare_state(&self, admin: &Admin<'_>) -> Result<u64, Cause> {
        let settings = self.ensure_log(
            admin,
            Log::State,
            &[
                ("cleanup.policy", "compact".into()),
                ("delete.retention.ms", WEEK_MS.to_string()),
                // Only closed segments are compacted.
                ("segment.ms", (60 * MINUTE_MS).to_string()),
                ("segment.bytes", (2 * MAX_RECORD_BYTES).to_string()),
            ],
        )?;
        require(&settings, "cleanup.policy", "compact")?;
        Ok(setting(&settings, "delete.retention.ms").parse()?)
    }

    fn ensure_log(&self, admin: &Admin<'_>, log: Log, settings: &[(&str, String)]) -> Result<ConfigResource, Cause> {
        // By the broker's clock, so that a consumer's cannot hasten deletion.
        let common = [("message.timestamp.type", "LogAppendTime".into())];
        let count = admin.ensure(self.log(log), self.partitions, &[settings, &common].concat())?;
        self.same_count(count, self.partitions)?;
        admin.settings(self.log(log))
    }
}

fn setting<'a>(settings: &'a ConfigResource, name: &str) -> &'a str {
    settings.get(name).and_then(|entry| entry.value.as_deref()).unwrap_or("hidden from this client")
}

fn require(settings: &ConfigResource, name: &str, wanted: &str) -> Result<(), Cause> {
    match setting(settings, name) {
        value if value == wanted => Ok(()),
        value => Err(format!("its {name} is {value}, and must be {wanted}").into()),
    }
}
