//! Noticing a record whose repeats may be on another partition, where no store has its key.

use crate::adapters::kafka::changelog::{ROUTING_POSITION, STATED_POSITION, Votes};
use crate::adapters::kafka::message::KafkaMessage;
use crate::adapters::kafka::partitioner::{Candidates, Partitioner, rerouted_partition};
use crate::adapters::kafka::setup::Setup;
use crate::adapters::{BrokerError, ConsumerError, Message, Reason};
use crate::{Key, Record, Store};

/// Once this many records have agreed on a partitioner, one that disagrees is taken to be the stray.
const CONVINCING_RECORDS: u64 = 1000;

pub(crate) enum Placement {
    Right,
    /// The record must become a dead letter.
    Wrong(Reason),
    /// Either this record or those before it are misplaced, so the consumer must stop here.
    Disputed(BrokerError),
}

/// What a partition has learnt from its records.
#[derive(Clone, Copy, PartialEq)]
struct Evidence {
    /// The partitioners that the [`Votes`] have not ruled out.
    candidates: Candidates,
    /// How many records have fitted them all, up to [`CONVINCING_RECORDS`].
    records: u64,
}

impl Evidence {
    fn decode(number: u64) -> Self {
        Self { candidates: Candidates::from_bits(number as u8), records: number >> 8 }
    }

    fn encode(self) -> u64 {
        self.records << 8 | u64::from(self.candidates.bits())
    }
}

pub(crate) struct RoutingCheck<'a> {
    setup: &'a Setup,
    votes: &'a Votes,
    evidence: Evidence,
    /// What the changelog has.
    saved: Evidence,
    /// The `partitioner` option, if the changelog has another.
    unsaved_option: Option<Record>,
    partition: i32,
}

impl<'a> RoutingCheck<'a> {
    pub fn new(setup: &'a Setup, votes: &'a Votes, store: &Store, partition: i32) -> crate::Result<Self> {
        let (stated, unknown) = (setup.options.partitioner, Evidence { candidates: Candidates::ALL, records: 0 });
        let evidence = match stated {
            Some(stated) => Evidence { candidates: Candidates::only(stated), records: CONVINCING_RECORDS },
            None => store.position(ROUTING_POSITION)?.map_or(unknown, Evidence::decode),
        };
        let (option, unset) = (stated.map_or(Candidates::ALL, Candidates::only).bits(), Candidates::ALL.bits());
        let is_saved = store.position(STATED_POSITION)?.unwrap_or(unset.into()) == u64::from(option);
        let unsaved_option = (!is_saved).then(|| Record::Position(STATED_POSITION.into(), option.into()));
        Ok(Self { setup, votes, evidence, saved: evidence, unsaved_option, partition })
    }

    /// Judges the message by a topic of `count` partitions.
    pub fn check(&mut self, message: &KafkaMessage, key: Key, count: u32) -> Result<Placement, ConsumerError> {
        let partition = self.partition;
        if self.setup.options.reroutes {
            const CAUSE: &str = "it was re-routed by an earlier partition count, or by another `KeyFrom`";
            let is_right = rerouted_partition(key, count) == partition;
            return Ok(if is_right { Placement::Right } else { Placement::Wrong(Reason::Misrouted(CAUSE.to_owned())) });
        }
        if count == 1 || self.setup.options.partitioner == Some(Partitioner::Custom) {
            return Ok(Placement::Right);
        }
        let fits = |partitioner: Partitioner| {
            message.id().and_then(|key| partitioner.partition(key, count)) == Some(partition)
        };
        let fitting = self.evidence.candidates.filter(fits);
        if fitting.first().is_some() && fitting != self.evidence.candidates {
            self.evidence.candidates = self.votes.settle(self.setup, partition, fitting)?;
            return self.check(message, key, count);
        }
        if fitting.first().is_none() {
            return Ok(self.misplaced(message));
        }
        self.evidence.records = CONVINCING_RECORDS.min(self.evidence.records + 1);
        Ok(Placement::Right)
    }

    /// The record to commit, if the evidence or the option has changed since the last call.
    pub fn take_unsaved(&mut self) -> Option<Record> {
        let has_changed = std::mem::replace(&mut self.saved, self.evidence) != self.evidence;
        has_changed
            .then(|| Record::Position(ROUTING_POSITION.into(), self.evidence.encode()))
            .or_else(|| self.unsaved_option.take())
    }

    fn misplaced(&self, message: &KafkaMessage) -> Placement {
        let cause = match (message.id(), self.evidence.candidates.first()) {
            (None, _) => "it has no record key, so its repeats can reach any partition; have its producer set one, \
                          such as the idempotency key"
                .to_owned(),
            (Some(_), Some(expected)) if self.evidence.candidates != Candidates::ALL => format!(
                "its record key belongs on another partition by {}, which the consumer's other records follow; \
                 give every producer the same `partitioner` setting",
                expected.setting()
            ),
            _ => "no common `partitioner` setting sends its record key to this partition".to_owned(),
        };
        let cause = format!("{cause}. If the producers cannot route repeats, use `KafkaConsumer::reroute`");
        if self.evidence.records >= CONVINCING_RECORDS {
            return Placement::Wrong(Reason::Misrouted(cause));
        }
        let (offset, partition, topic) = (message.offset(), message.partition(), message.topic());
        Placement::Disputed(BrokerError::new(
            format!("handle offset {offset} of partition {partition} of {topic:?}"),
            format!(
                "{cause}. To go on, pass the right partitioner to `KafkaConsumer::partitioner`, which makes dead \
                 letters of the records that break it, or `Partitioner::Custom` if the producers route repeats themselves"
            ),
        ))
    }
}
