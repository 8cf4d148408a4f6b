//! Where a new owner starts to read the source partition.

use std::ops::{ControlFlow, Range};

use bytes::BytesMut;

use crate::adapters::ConsumerError;
use crate::adapters::kafka::changelog::{Changelog, Cursor, Gaps, Landmark, Progress};
use crate::adapters::kafka::client::{Isolation, Reader};
use crate::adapters::kafka::message::KafkaMessage;
use crate::adapters::kafka::setup::Setup;

/// The progress to go on from: that of the last owner, unless an operator has moved the group's offsets
/// since. Fails if Kafka has deleted messages that no one has handled.
pub(crate) fn resume(setup: &Setup, partition: i32, changelog: &Changelog<'_>) -> Result<Progress, ConsumerError> {
    let mut reader = setup.clients.scanner(&setup.topics.source, partition, Isolation::Uncommitted)?;
    let (inputs, mut committed, mut cursors) = (&setup.topics.inputs, Vec::new(), Vec::new());
    for topic in inputs {
        reader = reader.switch(topic);
        committed.push(reader.committed()?);
    }
    for ((topic, last), moved) in inputs.iter().zip(changelog.cursors()).zip(changelog.moved_offsets(&committed)?) {
        reader = reader.switch(topic);
        cursors.push(resume_input(setup, &reader, last, moved)?);
    }
    Ok(Progress { cursors, partitions: changelog.partitions(), last_token: 0 })
}

fn resume_input(
    setup: &Setup,
    reader: &Reader<'_>,
    last: &Cursor,
    moved: Option<i64>,
) -> Result<Cursor, ConsumerError> {
    let offsets = reader.offsets()?;
    let is_rerouted = setup.topics.rerouted() == Some(reader.topic());
    let is_intact = is_intact(reader, last, &offsets, is_rerouted)?;
    if is_rerouted && !is_intact && moved.is_none() {
        let cause = format!(
            "it was recreated or has lost its newest records, which may not have been handled; reset the group's offset \
             for it to {}, and move those of the source topics back to re-route the records again \
             (kafka-consumer-groups.sh --reset-offsets)",
            offsets.start
        );
        return Err(reader.failed(cause).into());
    }
    // In a topic that was recreated or truncated, other messages have the offsets that the checkpoint names.
    let handled_below = last.handled_below().filter(|_| is_intact);
    let (started_below, landmark) = if is_intact { (last.started_below, last.landmark) } else { (0, Landmark::NONE) };

    let wanted = match moved.filter(|&offset| offset <= offsets.end).or(handled_below) {
        Some(offset) => offset,
        None if !is_intact => offsets.start,
        None => first_offset(setup, reader, &offsets)?,
    };
    let first_unhandled = wanted.max(handled_below.unwrap_or(0));
    if first_unhandled < offsets.start {
        let (count, start) = (offsets.start - first_unhandled, offsets.start);
        let cause = format!(
            "Kafka deleted {count} records before they were handled (offsets {first_unhandled} to {}, counting any \
             transaction markers); to go on without them, reset the group's offset to {start} \
             (kafka-consumer-groups.sh --reset-offsets --to-offset)",
            start - 1
        );
        return Err(reader.failed(cause).into());
    }
    let gaps = if is_intact && moved.is_none() { last.gaps.clone() } else { Gaps::default() };
    Ok(Cursor { next_offset: wanted.max(offsets.start), gaps, started_below, landmark })
}

/// Whether the partition still has the messages that the cursor refers to, or has deleted them by age.
fn is_intact(
    reader: &Reader<'_>,
    cursor: &Cursor,
    offsets: &Range<i64>,
    is_rerouted: bool,
) -> Result<bool, ConsumerError> {
    // Concurrent handlers can leave the landmark above the next offset.
    let landmark = cursor.landmark.offset.get();
    let mut is_intact = offsets.end >= cursor.next_offset && offsets.end > landmark;
    reader.scan(landmark.max(offsets.start)..offsets.end.min(landmark + 1), |record| {
        let message = KafkaMessage::copy_input(record, reader.topic(), 0, is_rerouted, &mut BytesMut::new());
        is_intact &= Landmark::new(message.position(), message.timestamp()) == cursor.landmark;
        Ok(ControlFlow::Break(()))
    })?;
    Ok(is_intact)
}

/// Where a group starts that has no valid offset.
fn first_offset(setup: &Setup, reader: &Reader<'_>, offsets: &Range<i64>) -> Result<i64, ConsumerError> {
    match setup.clients.setting("auto.offset.reset").unwrap_or("earliest").to_ascii_lowercase().as_str() {
        "earliest" | "smallest" | "beginning" => Ok(offsets.start),
        "latest" | "largest" | "end" => Ok(offsets.end),
        other => Err(reader.failed(format!("the group has no offset, and auto.offset.reset is {other:?}")).into()),
    }
}
