//! A partition's changelog in the hands of its owner: the takeover, and each commit.

use std::collections::HashSet;
use std::mem::discriminant;

use super::checkpoint::{Checkpoint, now_ms};
use super::cursor::{Appendix, Cursor};
use super::growth::{Growth, Origin};
use super::inherit::inherit;
use super::local::{self, Bookmark, Found};
use super::restore::{self, Restored};
use super::stamp::Stamp;
use super::writer::{GroupOffset, Writer};
use super::{chunk, import};
use crate::adapters::kafka::client::TIMED_OUT;
use crate::adapters::kafka::group::Assignment;
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::topics::{Log, Topics};
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Record, Store};

/// Far more versions and tokens than the last owner can have used without committing.
const SEQUENCE_GAP: u64 = 1 << 40;

/// How far the partition has been handled.
pub(crate) struct Progress {
    /// One for each input.
    pub cursors: Vec<Cursor>,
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
    /// Its appendix. The cursors of topics that this consumer does not read pass from one checkpoint to the next.
    appendix: Appendix,
    /// Its cursor for each input.
    cursors: Vec<Cursor>,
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
        let Some(Restored { store, bookmark, checkpoint, appendix }) =
            restore::restore(setup, &writer, found, shutdown)?
        else {
            return Ok(None);
        };

        let topics = &setup.topics;
        let (checkpoint, appendix) = match checkpoint {
            Some(checkpoint) => (checkpoint, appendix),
            None => match Origin::of(partition, &growth.follow(setup, partitions, shutdown)?) {
                Some(Origin { partitions, parent: None }) => {
                    (Checkpoint::first(&topics.source, partitions), Appendix::first(topics.rerouted()))
                }
                Some(Origin { partitions, parent: Some(parent) }) => {
                    drop(writer);
                    inherit(setup, assignment, parent, partitions, store)?;
                    return Self::take_over(setup, growth, assignment);
                }
                // The broker that was asked has not heard of the new partitions yet.
                None => return Err(BrokerError::new(format!("find partition {partition}"), TIMED_OUT).into()),
            },
        };
        check_fits(topics, &checkpoint, &appendix)?;

        let cursors = topics.inputs.iter().map(|topic| checkpoint.cursor(&appendix, topic)).collect();
        let first_sequence = checkpoint.sequence.get() + SEQUENCE_GAP;
        store.import([Record::Sequence(first_sequence)])?;
        Ok(Some(Self { setup, assignment, writer, store, bookmark, checkpoint, appendix, cursors, first_sequence }))
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The partition count in the last checkpoint.
    pub fn partitions(&self) -> u32 {
        self.checkpoint.partitions.get()
    }

    /// The last checkpoint's cursor for each input.
    pub fn cursors(&self) -> &[Cursor] {
        &self.cursors
    }

    pub fn writer(&self) -> &Writer<'a> {
        &self.writer
    }

    /// Of the group's `committed` offset and text for each input, the offsets that an operator or another program has set
    /// since the last checkpoint.
    ///
    /// Fails if this changelog's own consumer committed one, together with a checkpoint that is now missing.
    pub fn moved_offsets(&self, committed: &[Option<(i64, String)>]) -> Result<Vec<Option<i64>>, ConsumerError> {
        let (topics, mut moved, mut lost) = (&self.setup.topics, vec![None; committed.len()], Vec::new());
        for (input, committed) in committed.iter().enumerate() {
            let Some((offset, text)) = committed else { continue };
            match Stamp::parse(text) {
                Some(stamp) if stamp.prefix == topics.prefix => {
                    if !self.is_named_by(&stamp) || stamp.sequence > self.checkpoint.sequence.get() {
                        lost.push((input, *offset, stamp));
                    }
                }
                // Another order of the same topics gives another default prefix, and so an empty changelog.
                Some(Stamp { prefix, is_bound, .. }) if is_bound || input > 0 => {
                    let cause = format!(
                        "the group has read it with the changelog {prefix:?}, whose keys and state {:?} lacks. Keep the \
                         first topic and the `changelog_prefix` as they were; or, to go on without those keys and \
                         state and any records that still wait in its re-routing topic, reset the group's offsets for \
                         this topic (kafka-consumer-groups.sh --reset-offsets --to-current)",
                        topics.prefix
                    );
                    return Err(BrokerError::new(format!("consume {:?}", topics.inputs[input]), cause).into());
                }
                _ => moved[input] = Some(*offset),
            }
        }
        if lost.is_empty() {
            return Ok(moved);
        }
        self.record_doubt(&lost)?;
        let losses: Vec<_> =
            lost.iter().map(|(input, offset, stamp)| self.describe_loss(*input, *offset, stamp)).collect();
        let (partition, topic) = (self.assignment.partition, topics.log(Log::State));
        let cause = format!("{} (kafka-consumer-groups.sh --reset-offsets --to-offset)", losses.join("; and "));
        Err(BrokerError::new(format!("restore from partition {partition} of {topic:?}"), cause).into())
    }

    /// Whether the stamp is of this changelog, and not of an earlier one of the same name.
    fn is_named_by(&self, stamp: &Stamp<'_>) -> bool {
        stamp.created_ms == self.checkpoint.created_ms.get()
    }

    fn describe_loss(&self, input: usize, offset: i64, stamp: &Stamp<'_>) -> String {
        let topic = &self.setup.topics.inputs[input];
        match self.cursors[input].handled_below().filter(|_| self.is_named_by(stamp)) {
            Some(restored) => format!(
                "it has lost its newest records: it ends at offset {restored} of {topic:?}, and the group has \
                 committed {offset}. To handle those messages again, in doubt, reset the group's offset to \
                 {restored}; to go on without their keys and state, reset it to {offset}"
            ),
            None => format!(
                "it was deleted or has lost all its records of {topic:?}, as the group committed offset {offset} with \
                 it. To go on without its keys and state, reset the group's offset to {offset}"
            ),
        }
    }

    /// Saves what the stamps know of the lost commits, because resetting the group's offsets erases it.
    fn record_doubt(&self, lost: &[(usize, i64, Stamp<'_>)]) -> Result<(), ConsumerError> {
        let (mut checkpoint, mut appendix, mut newest) = (self.checkpoint, self.appendix.clone(), None);
        for (input, _, stamp) in lost.iter().filter(|(.., stamp)| self.is_named_by(stamp)) {
            let mut cursor = self.cursors[*input].clone();
            cursor.started_below = cursor.started_below.max(stamp.started_below);
            checkpoint.set_cursor(&mut appendix, &self.setup.topics.inputs[*input], cursor);
            newest = newest.max(Some(stamp.sequence));
        }
        let Some(newest) = newest else { return Ok(()) };
        // Still below the stamp's, so that every start is refused until an operator has decided.
        checkpoint.sequence = (newest - 1).into();
        self.writer.commit(None, |writer| Ok(writer.append_checkpoint(&checkpoint, &appendix)?))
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
        let (topics, mut checkpoint, mut appendix) = (&self.setup.topics, self.checkpoint, self.appendix.clone());
        for (topic, cursor) in topics.inputs.iter().zip(&progress.cursors) {
            checkpoint.set_cursor(&mut appendix, topic, cursor.clone());
        }
        checkpoint.partitions = progress.partitions.into();
        checkpoint.sequence = (checkpoint.sequence.get() + 1).max(self.first_sequence).max(progress.last_token).into();
        let mut pack = |records| chunk::pack(records, &mut checkpoint.keys, self.setup.retention, now_ms());
        // Amendments go first, so that the batch's own record of a key replaces them.
        let amended = self.take_amended()?;
        let mut chunks = pack(&amended);
        chunks.append(&mut pack(records));
        let state = latest_state(records);

        let (prefix, created_ms, sequence) = (&topics.prefix, checkpoint.created_ms.get(), checkpoint.sequence.get());
        let offsets = progress.cursors.iter().enumerate().map(|(input, &Cursor { next_offset, started_below, .. })| {
            let is_bound = input > 0 || topics.rerouted().is_some();
            (next_offset, Stamp { prefix, created_ms, sequence, started_below, is_bound }.text())
        });
        let offset = GroupOffset { assignment: self.assignment, offsets: offsets.collect() };
        self.writer.commit(Some(&offset), |writer| {
            chunks.iter().try_for_each(|chunk| writer.append(Log::Keys, None, Some(chunk)))?;
            state.iter().try_for_each(|(name, value)| writer.append(Log::State, Some(name), value.as_deref()))?;
            writer.append_checkpoint(&checkpoint, &appendix)?;
            Ok(send(writer)?)
        })?;
        (self.checkpoint, self.appendix, self.cursors) = (checkpoint, appendix, progress.cursors.clone());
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

/// Fails if the changelog began for another first topic, or with its keys placed in another way.
fn check_fits(topics: &Topics, checkpoint: &Checkpoint, appendix: &Appendix) -> Result<(), BrokerError> {
    let cause = match (appendix.get(&topics.rerouted_name()), topics.rerouted()) {
        _ if !checkpoint.is_for(&topics.source) && appendix.get(&topics.source).is_some() => {
            "it began with another first topic; pass that one to `KafkaConsumer::new`, and this one to `add_topic`"
        }
        _ if !checkpoint.is_for(&topics.source) => {
            "it belongs to another topic; give this consumer a `changelog_prefix` of its own"
        }
        (Some(_), None) => "it began with `KafkaConsumer::reroute`, and repeats would miss their keys without that",
        (None, Some(_)) => {
            "it began without `KafkaConsumer::reroute`, so re-routed repeats would miss their keys; export it, and load \
             its keys into a changelog with another `changelog_prefix`"
        }
        _ => return Ok(()),
    };
    Err(BrokerError::new(format!("use the changelog {:?}", topics.prefix), cause))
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
