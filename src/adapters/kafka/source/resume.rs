//! Where a new owner starts to read the source partition.

use std::ops::{ControlFlow, Range};

use rdkafka::Message;

use crate::adapters::ConsumerError;
use crate::adapters::kafka::changelog::{Changelog, Checkpoint, Gaps, Landmark, Progress};
use crate::adapters::kafka::client::{Isolation, Reader};
use crate::adapters::kafka::setup::Setup;

/// The progress to go on from: that of the last owner, unless an operator has moved the group's offset
/// since. Fails if Kafka has deleted messages that no one has handled.
pub(crate) fn resume(setup: &Setup, partition: i32, changelog: &Changelog<'_>) -> Result<Progress, ConsumerError> {
    let reader = setup.clients.scanner(&setup.topics.source, partition, Isolation::Uncommitted)?;
    let (checkpoint, moved, offsets) = (changelog.checkpoint(), changelog.moved_offset(&reader)?, reader.offsets()?);
    let is_intact = is_intact(&reader, checkpoint, &offsets)?;
    // In a topic that was recreated or truncated, other messages have the offsets that the checkpoint names.
    let handled_below = checkpoint.next_offset().filter(|_| is_intact);
    let (started_below, landmark) =
        if is_intact { (checkpoint.started_below.get(), checkpoint.landmark) } else { (0, Landmark::NONE) };

    let wanted = match moved.filter(|&offset| offset <= offsets.end).or(handled_below) {
        Some(offset) => offset,
        None if !is_intact => offsets.start,
        None => first_offset(setup, &reader, &offsets)?,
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
    let partitions = checkpoint.partitions.get();
    let gaps = if is_intact && moved.is_none() { changelog.gaps().clone() } else { Gaps::default() };
    Ok(Progress { next_offset: wanted.max(offsets.start), gaps, started_below, landmark, partitions, last_token: 0 })
}

/// Whether the partition still has the messages that the checkpoint refers to, or has deleted them by age.
fn is_intact(reader: &Reader<'_>, checkpoint: &Checkpoint, offsets: &Range<i64>) -> Result<bool, ConsumerError> {
    // Concurrent handlers can leave the landmark above the next offset.
    let landmark = checkpoint.landmark.offset.get();
    let mut is_intact = Some(offsets.end) >= checkpoint.next_offset() && offsets.end > landmark;
    reader.scan(landmark.max(offsets.start)..offsets.end.min(landmark + 1), |record| {
        is_intact &= Landmark::new(record.offset(), record.timestamp()) == checkpoint.landmark;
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
