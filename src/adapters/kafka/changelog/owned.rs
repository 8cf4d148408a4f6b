//! A partition's changelog in the hands of its owner: the takeover, and each commit.

use std::collections::HashSet;
use std::mem::discriminant;

use super::checkpoint::{Checkpoint, Landmark, now_ms};
use super::gaps::Gaps;
use super::growth::{Growth, Origin};
use super::inherit::inherit;
use super::local::{self, Bookmark, Found};
use super::restore::{self, Restored};
use super::stamp::Stamp;
use super::writer::{GroupOffset, Writer};
use super::{chunk, import};
use crate::adapters::kafka::client::{Reader, TIMED_OUT};
use crate::adapters::kafka::group::Assignment;
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::topics::Log;
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Record, Store};

/// Far more versions and tokens than the last owner can have used without committing.
const SEQUENCE_GAP: u64 = 1 << 40;

/// How far the source partition has been handled.
pub(crate) struct Progress {
    pub next_offset: i64,
    pub gaps: Gaps,
    /// No handler may be given a message at or above this offset, until the next commit.
    pub started_below: i64,
    pub landmark: Landmark,
    /// The partition count by which record keys are accepted.
    pub partitions: u32,
    /// The highest token that a handler has been given.
    pub last_token: u64,
}

/// The sole right to append to a partition's changelog, with a local store that is up to date.
pub(crate) struct Changelog<'a> {
    setup: &'a Setup,
    assignment: &'a Assignment,
    writer: Writer<'a>,
    store: Store,
    bookmark: Bookmark,
    /// The last one that was committed.
    checkpoint: Checkpoint,
    /// Those that were found at the takeover.
    gaps: Gaps,
    /// This owner's versions and tokens are above this, and all earlier owners' are below it.
    first_sequence: u64,
}

impl<'a> Changelog<'a> {
    /// Locks the local store, fences the earlier owners and restores. `None` if a shutdown comes first.
    pub fn take_over(
        setup: &'a Setup,
        growth: &Growth,
        assignment: &'a Assignment,
    ) -> Result<Option<Self>, ConsumerError> {
        let (partition, shutdown) = (assignment.partition, &assignment.shutdown);
        // The lock comes first, so that a predecessor on this volume can still commit its last batch.
        let found = match local::open(setup, partition, shutdown)? {
            Some(Found::Imported(store)) => {
                import::publish(setup, growth, partition, store, shutdown)?;
                local::open(setup, partition, shutdown)?
            }
            other => other,
        };
        let Some(found) = found.filter(|_| !shutdown.is_requested()) else { return Ok(None) };
        let writer = Writer::fence(setup, &setup.clients.producer_config(), partition, shutdown)?;
        let partitions = writer.source_partitions()?;
        if partitions > setup.facts.changelog_partitions {
            growth.follow(setup, partitions, shutdown)?;
        }
        let Some(Restored { store, bookmark, checkpoint, gaps }) = restore::restore(setup, &writer, found, shutdown)?
        else {
            return Ok(None);
        };

        let topics = &setup.topics;
        let checkpoint = match checkpoint {
            Some(checkpoint) => checkpoint,
            None => match Origin::of(partition, &growth.follow(setup, partitions, shutdown)?) {
                Some(Origin { partitions, parent: None }) => Checkpoint::first(&topics.source, partitions),
                Some(Origin { partitions, parent: Some(parent) }) => {
                    drop(writer);
                    inherit(setup, assignment, parent, partitions, store)?;
                    return Self::take_over(setup, growth, assignment);
                }
                // The broker that was asked has not heard of the new partitions yet.
                None => return Err(BrokerError::new(format!("find partition {partition}"), TIMED_OUT).into()),
            },
        };
        if !checkpoint.is_for(&topics.source) {
            let cause = "it belongs to another topic; give this consumer a `changelog_prefix` of its own";
            return Err(BrokerError::new(format!("use the changelog {:?}", topics.prefix), cause).into());
        }

        let first_sequence = checkpoint.sequence.get() + SEQUENCE_GAP;
        store.import([Record::Sequence(first_sequence)])?;
        Ok(Some(Self { setup, assignment, writer, store, bookmark, checkpoint, gaps, first_sequence }))
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    pub fn gaps(&self) -> &Gaps {
        &self.gaps
    }

    pub fn writer(&self) -> &Writer<'a> {
        &self.writer
    }

    /// The group's offset, if an operator or another program has set it since the last checkpoint.
    ///
    /// Fails if this changelog's own consumer committed it, together with a checkpoint that is now missing.
    pub fn moved_offset(&self, source: &Reader<'_>) -> Result<Option<i64>, ConsumerError> {
        let Some((offset, text)) = source.committed()? else { return Ok(None) };
        let Some(stamp) = Stamp::parse(&text, &self.setup.topics.prefix) else { return Ok(Some(offset)) };
        let is_same_changelog = stamp.created_ms == self.checkpoint.created_ms.get();
        if is_same_changelog && stamp.sequence <= self.checkpoint.sequence.get() {
            return Ok(None);
        }
        let loss = match self.checkpoint.next_offset().filter(|_| is_same_changelog) {
            Some(restored) => {
                self.record_doubt(&stamp)?;
                format!(
                    "it has lost its newest records: it ends at offset {restored} of the source topic, and the group \
                     has committed {offset}. To handle those messages again, in doubt, reset the group's offset to \
                     {restored}; to go on without their keys and state, reset it to {offset}"
                )
            }
            None => format!(
                "it was deleted or has lost all its records, as the group committed offset {offset} with it. To go \
                 on without its keys and state, reset the group's offset to {offset}"
            ),
        };
        let (partition, topic) = (self.assignment.partition, self.setup.topics.log(Log::State));
        let cause = format!("{loss} (kafka-consumer-groups.sh --reset-offsets --to-offset)");
        Err(BrokerError::new(format!("restore from partition {partition} of {topic:?}"), cause).into())
    }

    /// Saves what the stamp knows of the lost commits, because resetting the group's offset erases it.
    fn record_doubt(&self, stamp: &Stamp) -> Result<(), ConsumerError> {
        let mut checkpoint = self.checkpoint;
        checkpoint.started_below = checkpoint.started_below.max(stamp.started_below.into());
        // Still below the stamp's, so that every start is refused until an operator has decided.
        checkpoint.sequence = (stamp.sequence - 1).into();
        self.writer.commit(None, |writer| Ok(writer.append_checkpoint(&checkpoint, &self.gaps)?))
    }

    /// One transaction: `records`, whatever `send` adds, the checkpoint and the group's offset.
    ///
    /// The caller then writes `records` to the local store, and calls [`Self::mark_applied`].
    pub fn commit(
        &mut self,
        progress: &Progress,
        records: &[Record],
        send: impl Fn(&Writer<'_>) -> Result<(), BrokerError>,
    ) -> Result<(), ConsumerError> {
        let mut checkpoint = self.checkpoint;
        checkpoint.set_next_offset(progress.next_offset);
        checkpoint.partitions = progress.partitions.into();
        (checkpoint.started_below, checkpoint.landmark) = (progress.started_below.into(), progress.landmark);
        checkpoint.sequence = (checkpoint.sequence.get() + 1).max(self.first_sequence).max(progress.last_token).into();
        let mut pack = |records| chunk::pack(records, &mut checkpoint.keys, self.setup.retention, now_ms());
        // Amendments go first, so that the batch's own record of a key replaces them.
        let amended = self.take_amended()?;
        let mut chunks = pack(&amended);
        chunks.append(&mut pack(records));
        let state = latest_state(records);

        let text = Stamp::of(&checkpoint).text(&self.setup.topics.prefix);
        let offset = GroupOffset { assignment: self.assignment, offset: progress.next_offset, text };
        self.writer.commit(Some(&offset), |writer| {
            chunks.iter().try_for_each(|chunk| writer.append(Log::Keys, None, Some(chunk)))?;
            state.iter().try_for_each(|(name, value)| writer.append(Log::State, Some(name), value.as_deref()))?;
            writer.append_checkpoint(&checkpoint, &progress.gaps)?;
            Ok(send(writer)?)
        })?;
        self.checkpoint = checkpoint;
        Ok(())
    }

    /// Whether an operator has changed keys in the local store, which the next commit will carry.
    pub fn has_amendments(&self) -> bool {
        self.store.0.keys.amended.has_any()
    }

    fn take_amended(&self) -> crate::Result<Vec<Record>> {
        let record = |key| Ok(self.store.inspect(key)?.status.map(|status| Record::Key(key, status)));
        self.store.0.keys.amended.take().into_iter().filter_map(|key| record(key).transpose()).collect()
    }

    /// Records that the local store has applied all that was committed.
    pub fn mark_applied(&mut self) -> crate::Result<()> {
        self.bookmark = Bookmark {
            created_ms: self.checkpoint.created_ms.get(),
            checkpoint_offset: self.writer.last_offset(Log::State).expect("a checkpoint was delivered"),
            keys_offset: self.writer.last_offset(Log::Keys).map_or(self.bookmark.keys_offset, |last| last + 1),
            chunks: self.checkpoint.keys.chunks.get(),
            synced_ms: now_ms(),
        };
        self.bookmark.save(&self.store)
    }
}

/// The last write of each state value and position, encoded. The checkpoint covers the sequence.
fn latest_state(records: &[Record]) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
    let mut seen = HashSet::new();
    let latest = records.iter().rev().filter(|record| match record {
        Record::State(name, _) | Record::Position(name, _) => seen.insert((discriminant(*record), name)),
        _ => false,
    });
    latest.map(Record::encode).collect()
}
