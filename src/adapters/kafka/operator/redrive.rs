//! Listing dead letters, and sending them to their source topics again.

use std::ops::ControlFlow;
use std::time::Duration;

use bytes::BytesMut;
use rdkafka::producer::BaseRecord;

use super::placement;
use crate::adapters::kafka::changelog::Checkpoint;
use crate::adapters::kafka::client::Isolation;
use crate::adapters::kafka::message::KafkaMessage;
use crate::adapters::kafka::partitioner::{Candidates, Partitioner};
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::topics::Log;
use crate::adapters::{BrokerError, ConsumerError, Message};

/// Visits the dead letters from this consumer's topics that are there when it starts.
pub(super) fn for_each(
    setup: &Setup,
    mut visit: impl FnMut(&KafkaMessage) -> Result<(), ConsumerError>,
) -> Result<(), ConsumerError> {
    let (topic, mut block) = (&*setup.topics.dead_letters, BytesMut::new());
    let mut reader = setup.clients.scanner(topic, 0, Isolation::Committed)?;
    let mut ranges = Vec::new();
    // All the ends come first, or a letter that fails again could be visited again.
    for partition in 0..reader.partitions()?.cast_signed() {
        reader = reader.switch_partition(partition);
        ranges.push((partition, reader.offsets()?));
    }
    for (partition, offsets) in ranges {
        reader = reader.switch_partition(partition);
        reader.scan(offsets, |record| {
            let letter = KafkaMessage::copy(record, topic, &mut block);
            // Consumers of several topics can share one dead-letter topic.
            if letter.origin().is_none_or(|(source, _)| setup.topics.sources().iter().any(|it| it == source)) {
                visit(&letter)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
    }
    Ok(())
}

pub(super) fn redrive(setup: &Setup, mut is_chosen: impl FnMut(&KafkaMessage) -> bool) -> Result<u64, ConsumerError> {
    let senders = setup.topics.sources().iter().map(|topic| setup.clients.sender(topic));
    let (senders, mut sent) = (senders.collect::<Result<Vec<_>, _>>()?, 0);
    let count = setup.clients.scanner(&setup.topics.source, 0, Isolation::Committed)?.partitions()?;
    let candidates = if count == 1 { Candidates::only(Partitioner::Custom) } else { placement::of_consumers(setup)? };
    let visited = for_each(setup, |letter| {
        if is_chosen(letter) {
            let sender = &senders[source_of(setup, letter)?];
            // A record that is re-routed may start from any partition.
            let partition = match setup.options.reroutes {
                true => letter.origin().map_or(0, |(_, partition)| partition),
                false => destination(letter, candidates, count)?,
            };
            let record = sender.record(partition).headers(letter.redrive_headers());
            sender.send(BaseRecord { key: letter.id(), payload: letter.value(), ..record })?;
            sent += 1;
        }
        Ok(())
    });
    senders.iter().try_for_each(|sender| sender.flush())?;
    visited.map(|()| sent)
}

/// The shortest retention that any partition last promised for its keys. `None` if none has a key.
pub(super) fn promised_retention(setup: &Setup) -> Result<Option<Duration>, ConsumerError> {
    let mut reader = setup.clients.scanner(setup.topics.log(Log::State), 0, Isolation::Committed)?;
    let mut promises = Vec::new();
    for partition in 0..setup.facts.changelog_partitions.cast_signed() {
        let mut last = None;
        reader = reader.switch_partition(partition);
        reader.scan(reader.offsets()?, |record| {
            last = Checkpoint::in_record(&record).map(|(checkpoint, _)| checkpoint).or(last);
            Ok(ControlFlow::Continue(()))
        })?;
        promises.extend(last.filter(|it| it.keys.chunks > 0).map(|it| it.keys.retention_ms.get()));
    }
    Ok(promises.into_iter().min().map(Duration::from_millis))
}

/// The index of the source topic that the letter came from.
fn source_of(setup: &Setup, letter: &KafkaMessage) -> Result<usize, BrokerError> {
    let sources = setup.topics.sources();
    let named = letter.origin().and_then(|(topic, _)| sources.iter().position(|source| source == topic));
    named.or((sources.len() == 1).then_some(0)).ok_or_else(|| {
        let cause = "it does not say which of the consumer's topics it came from; publish it there yourself";
        BrokerError::new(format!("send the dead letter at offset {} again", letter.offset()), cause)
    })
}

/// The partition of the letter's record key. That is not where it came from if it was misrouted, or if the
/// topic has grown since.
fn destination(letter: &KafkaMessage, candidates: Candidates, count: u32) -> Result<i32, BrokerError> {
    let choice = |partitioner: Partitioner| partitioner.partition(letter.id()?, count);
    let origin = letter.origin().map(|(_, partition)| partition).or((count == 1).then_some(0));
    let found = match candidates.first().and_then(choice) {
        // With no record key, or with custom routing, only the producer knew the right partition.
        None => origin,
        first if candidates.filter(|it| choice(it) == first) == candidates => first,
        // The consumers have not settled on one partitioner yet.
        Some(_) => origin.filter(|_| candidates.filter(|it| choice(it) == origin).first().is_some()),
    };
    found.ok_or_else(|| {
        let cause = "its partition is not known; pass the producers' partitioner to `KafkaConsumer::partitioner` \
                     or `--partitioner`";
        BrokerError::new(format!("send the dead letter at offset {} again", letter.offset()), cause)
    })
}
