//! The options that name a consumer's topics, and the operator that they make.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use firstseen::FOREVER;
use firstseen::adapters::kafka::{KafkaConsumer, KafkaOperator, Partitioner};
use firstseen::adapters::{ConsumerError, KeyFrom};

use super::settings;
use crate::failure::{Exit, Failure, Result};
use crate::location::parse_retention;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    /// A broker's address, or several with commas [default: bootstrap.servers in the settings]
    #[arg(short, long, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,
    /// The consumer's group [default: group.id in the settings]
    #[arg(short, long, value_name = "NAME")]
    group: Option<String>,
    /// The topic that the consumer reads
    #[arg(short, long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    topic: String,
    /// A topic that the consumer reads through `add_topic`. It can be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    add_topic: Vec<String>,
    /// The consumer uses `reroute`
    #[arg(long)]
    reroute: bool,
    /// A properties file of client settings. This is the place for a password
    #[arg(short = 'F', long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    command_config: Option<PathBuf>,
    /// A librdkafka setting, which overrides the file's. It can be repeated
    #[arg(short = 'X', long, value_name = "NAME=VALUE")]
    command_property: Vec<String>,
    /// The consumer's `changelog_prefix`, if it sets one
    #[arg(long, value_name = "NAME")]
    changelog_prefix: Option<String>,
    /// The consumer's `dead_letter_topic`, if it sets one
    #[arg(long, value_name = "NAME")]
    dead_letter_topic: Option<String>,
    /// The producers' partitioner, if the cluster does not show it. It is refused if the cluster shows another
    #[arg(long, value_name = "NAME")]
    partitioner: Option<PartitionerName>,
    /// The consumer's retention, such as 7d or forever. `load` needs it [default: as the changelog has recorded]
    #[arg(long, value_name = "TIME", value_parser = parse_retention)]
    pub retention: Option<Duration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PartitionerName {
    /// Java's default
    #[value(alias = "murmur2_random")]
    Murmur2,
    /// librdkafka's default
    #[value(alias = "consistent_random")]
    Crc32,
    /// Sarama's default
    #[value(alias = "fnv1a_random")]
    Fnv1a,
    /// Sarama's reference hash partitioner
    Fnv1aReference,
    /// The producers choose partitions themselves
    Custom,
}

impl Cluster {
    /// Runs `work` with an operator, whose temporary stores last until it returns.
    pub fn operate<T>(&self, work: impl FnOnce(&KafkaOperator) -> Result<T>) -> Result<T> {
        let mut config = settings::read(self.command_config.as_deref(), &self.command_property)?;
        for (name, option, given) in
            [("bootstrap.servers", "--bootstrap-server", &self.bootstrap_server), ("group.id", "--group", &self.group)]
        {
            config.extend(given.clone().map(|value| (name.to_owned(), value)));
            if config.get(name).is_none_or(str::is_empty) {
                return Err(Failure::bad_input(format_args!("pass {option}, or have {name} in the settings")));
            }
        }
        let scratch = tempfile::tempdir().map_err(|cause| Failure::io("a temporary folder", "create", cause))?;
        // An operator takes no key from a message. Under `FOREVER`, only the changelog's own record of the retention counts.
        let mut consumer = KafkaConsumer::new(&config, &self.topic, scratch.path(), KeyFrom::idempotency_header())
            .retention(self.retention.unwrap_or(FOREVER));
        consumer = self.add_topic.iter().fold(consumer, KafkaConsumer::add_topic);
        if self.reroute {
            consumer = consumer.reroute();
        }
        if let Some(prefix) = &self.changelog_prefix {
            consumer = consumer.changelog_prefix(prefix);
        }
        if let Some(topic) = &self.dead_letter_topic {
            consumer = consumer.dead_letter_topic(topic);
        }
        if let Some(name) = self.partitioner {
            consumer = consumer.partitioner(match name {
                PartitionerName::Murmur2 => Partitioner::Murmur2,
                PartitionerName::Crc32 => Partitioner::Crc32,
                PartitionerName::Fnv1a => Partitioner::Fnv1a,
                PartitionerName::Fnv1aReference => Partitioner::Fnv1aReference,
                PartitionerName::Custom => Partitioner::Custom,
            });
        }
        work(&KafkaOperator::new(&consumer))
    }
}

impl From<ConsumerError> for Failure {
    fn from(error: ConsumerError) -> Self {
        match error {
            ConsumerError::Store(error) => error.into(),
            error => Self::new(Exit::Io, error),
        }
    }
}
