//! Work on a consumer's topics that can be done from any machine.

mod load;
mod placement;
mod redrive;
mod rerouted;
mod scratch;

use std::fmt;
use std::time::Duration;

pub use self::load::Route;
use self::scratch::Scratch;
use super::changelog::{Appendix, Checkpoint, copy_running, is_own_position};
use super::message::KafkaMessage;
use super::options::KafkaConsumer;
use super::setup::{MissingTopics, Setup};
use crate::adapters::consumer::Shutdown;
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Key, KeyInfo, Record, Store};

/// Loads, exports and inspects a consumer's changelog, and sends its dead letters again.
///
/// It works from any machine, and needs only the options that the consumers have. Its calls block, so
/// make them outside async code or in `spawn_blocking`. Those on the changelog keep temporary stores
/// under the consumer's folder.
///
/// ```no_run
/// use firstseen::adapters::kafka::{KafkaConsumer, KafkaOperator};
/// use firstseen::adapters::{ConsumerError, Message, REASON_HEADER};
///
/// fn after_a_bug_fix(consumer: &KafkaConsumer) -> Result<u64, ConsumerError> {
///     KafkaOperator::new(consumer).redrive(|letter| {
///         letter.header(REASON_HEADER).is_some_and(|reason| reason.starts_with(b"poisoned"))
///     })
/// }
/// ```
///
/// Every call fails if Kafka cannot be reached or refuses a request, and can then be made again. All but
/// [`load`](Self::load) fail if the consumer's topics do not exist.
#[derive(Clone)]
pub struct KafkaOperator {
    options: KafkaConsumer,
    /// It is never requested.
    shutdown: Shutdown,
}

impl KafkaOperator {
    /// An operator for the topics of `consumer`, which need not be running.
    pub fn new(consumer: &KafkaConsumer) -> Self {
        Self { options: consumer.clone(), shutdown: Shutdown::new(Duration::ZERO) }
    }

    /// Starts the changelog with ids, results and state from another system, and creates its topics.
    ///
    /// Nothing is published until `records` has ended without an error. Each partition is then one
    /// transaction, and loading the same records again skips the partitions that have them.
    ///
    /// # Errors
    ///
    /// Those of `records`. If a consumer has run already, or other records were loaded. If a record is
    /// routed by its record key, and neither the topic's newest records nor the
    /// [`partitioner`](KafkaConsumer::partitioner) option show where to, or they disagree.
    pub fn load<E: From<ConsumerError>>(
        &self,
        records: impl IntoIterator<Item = Result<(Route, Record), E>>,
    ) -> Result<(), E> {
        load::load(&self.connect(MissingTopics::Create)?, records, &self.shutdown)
    }

    /// How many partitions the changelog has.
    pub fn partitions(&self) -> Result<u32, ConsumerError> {
        Ok(self.connect(MissingTopics::Refuse)?.facts.changelog_partitions)
    }

    /// How long the changelog says that keys are remembered. `None` if it has never had a key.
    pub fn retention(&self) -> Result<Option<Duration>, ConsumerError> {
        redrive::promised_retention(&self.connect(MissingTopics::Refuse)?)
    }

    /// Passes the changelog's keys and state to `visit`, each with its partition. While consumers run, a partition's keys can be newer than its state.
    ///
    /// # Errors
    ///
    /// Those of `visit`, and those that would stop a consumer's restore. If a partition has not begun, or the
    /// consumers have not finished a growth or handled all that they have re-routed.
    pub fn export<E: From<ConsumerError>>(&self, mut visit: impl FnMut(i32, Record) -> Result<(), E>) -> Result<(), E> {
        let setup = self.connect(MissingTopics::Refuse)?;
        self.for_each_partition(&setup, |partition, checkpoint, store| {
            // A new partition's keys and state are still in its parent, and it would be loaded without them.
            let Some((_, appendix)) =
                checkpoint.filter(|(it, _)| it.partitions.get() == setup.facts.changelog_partitions)
            else {
                let cause = "it has not begun, or the topic is growing; run the consumers until they have caught up";
                let action = format!("export partition {partition} of {:?}", setup.topics.prefix);
                return Err(ConsumerError::from(BrokerError::new(action, cause)).into());
            };
            if let Some(cursor) = appendix.get(&setup.topics.rerouted_name()) {
                rerouted::require_drained(&setup, partition, cursor)?;
                visit(partition, rerouted::mark())?;
            }
            let exported = store.export(|record| match record {
                Record::Recorded(..) => Ok(()),
                // `load` could not tell a key's earlier records from those of another partition.
                Record::Key(key, status) if store.inspect(key)?.status.as_ref() != Some(&status) => Ok(()),
                Record::Position(name, _) if is_own_position(&name) => Ok(()),
                record => visit(partition, record).map_err(ExportError::Visitor),
            });
            exported.map_err(|error| match error {
                ExportError::Store(error) => ConsumerError::from(error).into(),
                ExportError::Visitor(error) => error,
            })
        })
    }

    /// Why a message was skipped: what each partition has recorded of its key, or that the key is expired
    /// there. Partitions to which it would be new are left out. This reads the whole changelog, which does
    /// not say when a key was recorded.
    ///
    /// # Errors
    ///
    /// Those that would stop a consumer's restore.
    pub fn inspect(&self, key: Key) -> Result<Vec<(i32, KeyInfo)>, ConsumerError> {
        let mut found = Vec::new();
        self.for_each_partition(&self.connect(MissingTopics::Refuse)?, |partition, _, store| {
            let info = KeyInfo { recorded: None, expires: None, ..store.inspect(key)? };
            found.extend((info.status.is_some() || info.expired).then_some((partition, info)));
            Ok::<_, ConsumerError>(())
        })?;
        Ok(found)
    }

    /// Passes each dead letter from this consumer's topics to `visit`. Its reason is in the header
    /// [`REASON_HEADER`](crate::adapters::REASON_HEADER), and its timestamp is when it was set aside.
    pub fn dead_letters(&self, mut visit: impl FnMut(&KafkaMessage)) -> Result<(), ConsumerError> {
        redrive::for_each(&self.connect(MissingTopics::Refuse)?, |letter| {
            visit(letter);
            Ok(())
        })
    }

    /// Sends the [dead letters](Self::dead_letters) that `is_chosen` accepts to their topics again, and
    /// returns how many. They stay in the dead-letter topic.
    ///
    /// Whichever consumer owns a letter's partition handles it, in doubt, even if its key is poisoned or
    /// expired. One whose key is remembered as completed is skipped like any repeat. A letter that is older than the
    /// [`retention`](Self::retention) may have completed since and been forgotten, so choose it only if you know better.
    ///
    /// # Errors
    ///
    /// If a letter's partition cannot be told without a [`partitioner`](KafkaConsumer::partitioner). The
    /// letters before it have been sent. If that option is not the partitioner that the consumers follow.
    pub fn redrive(&self, is_chosen: impl FnMut(&KafkaMessage) -> bool) -> Result<u64, ConsumerError> {
        redrive::redrive(&self.connect(MissingTopics::Refuse)?, is_chosen)
    }

    /// Restores one partition at a time into a temporary store.
    fn for_each_partition<E: From<ConsumerError>>(
        &self,
        setup: &Setup,
        mut visit: impl FnMut(i32, Option<(Checkpoint, Appendix)>, &Store) -> Result<(), E>,
    ) -> Result<(), E> {
        (0..setup.facts.changelog_partitions.cast_signed()).try_for_each(|partition| {
            let scratch = Scratch::new(setup);
            let store = scratch.store(setup, partition).map_err(ConsumerError::from)?;
            let checkpoint = copy_running(setup, partition, None, &store, &self.shutdown)?;
            visit(partition, checkpoint, &store)
        })
    }

    fn connect(&self, missing: MissingTopics) -> Result<Setup, ConsumerError> {
        Ok(Setup::new(self.options.clone(), missing, &self.shutdown)?.expect("no shutdown is requested"))
    }
}

impl fmt::Debug for KafkaOperator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KafkaOperator").field(&self.options).finish()
    }
}

enum ExportError<E> {
    Store(crate::Error),
    Visitor(E),
}

impl<E> From<crate::Error> for ExportError<E> {
    fn from(error: crate::Error) -> Self {
        Self::Store(error)
    }
}
