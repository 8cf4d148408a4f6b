//! Bringing a partition's store level with its changelog.

use std::error::Error;
use std::mem;
use std::ops::Range;

use rdkafka::Message;
use zerocopy::FromZeros;

use super::checkpoint::{CHECKPOINT_KEY, Checkpoint, Trail, now_ms};
use super::chunk;
use super::group::Assignment;
use super::local::{self, Bookmark};
use super::metadata::offsets;
use super::plan::Plan;
use super::reader::Reader;
use super::topics::Log;
use super::writer::Writer;
use crate::adapters::{BrokerError, ConsumerError};
use crate::{Record, Store};

/// State records are imported about this much at a time.
const IMPORT_BYTES: usize = 1 << 20;

const START_ANEW: &str = "to go on with no keys and no state, delete both topics of the changelog";

pub(super) struct Restored {
    pub store: Store,
    pub bookmark: Bookmark,
    /// `None` if no owner has ever committed.
    pub checkpoint: Option<Checkpoint>,
}

/// Catches up from the local copy, or restores from the start. `None` if it was told to stop.
pub(super) fn restore(
    plan: &Plan,
    assignment: &Assignment,
    writer: &Writer<'_>,
) -> Result<Option<Restored>, ConsumerError> {
    let restore = Restore { plan, assignment, keys: writer.offsets(Log::Keys)?, state: writer.offsets(Log::State)? };
    let folder = plan.folder(assignment.partition);

    if let Some((store, bookmark)) = local::reopen(&plan.store, &folder)? {
        if bookmark.checkpoint_offset as i64 >= restore.state.end {
            let cause = format!(
                "it has less than the store in {}, so it was deleted or lost records; \
                 delete that folder to go on without them",
                folder.display()
            );
            return Err(restore.refuse(Log::State, cause));
        }
        // An older copy could miss a deletion whose tombstone has been compacted away.
        if now_ms().abs_diff(bookmark.level_ms) < plan.topics.tombstone_ms / 2
            && let Some(restored) = restore.catch_up(store, Some(bookmark))?
        {
            return Ok(Some(restored));
        }
    }
    if assignment.stop.requested() {
        return Ok(None);
    }
    restore.catch_up(local::start_afresh(&plan.store, &folder)?, None)
}

/// The partition count that a lower partition has recorded. A partition that has no checkpoint
/// may have been added, to the changelog as well as to the source topic.
pub(super) fn count_recorded_below(
    plan: &Plan,
    partition: i32,
    writer: &Writer<'_>,
) -> Result<Option<u32>, ConsumerError> {
    let (topic, mut count) = (plan.topics.log(Log::State), None);
    for lower in 0..partition {
        let written = offsets(writer.client(), topic, lower)?;
        if !written.is_empty() {
            Reader::new(&plan.settings.changelog(), topic, lower)?.scan(written, |record| {
                let checkpoint = record.payload().filter(|_| record.key() == Some(CHECKPOINT_KEY));
                count = checkpoint.and_then(|bytes| Checkpoint::decode(bytes).ok()).map(|it| it.partitions.get());
                Ok(count.is_none())
            })?;
        }
        if count.is_some() {
            break;
        }
    }
    Ok(count)
}

struct Restore<'a> {
    plan: &'a Plan,
    assignment: &'a Assignment,
    keys: Range<i64>,
    state: Range<i64>,
}

impl Restore<'_> {
    /// `None` if it was told to stop, or the store is a copy of another changelog.
    fn catch_up(&self, store: Store, from: Option<Bookmark>) -> Result<Option<Restored>, ConsumerError> {
        let (topics, mut bookmark) = (&self.plan.topics, from.unwrap_or_default());
        // A state topic that was emptied keeps its offsets, and is refused below.
        if self.state.end == 0 && self.keys.is_empty() {
            return Ok(Some(Restored { store, bookmark, checkpoint: None }));
        }
        let reader = Reader::new(&self.plan.settings.changelog(), topics.log(Log::State), self.assignment.partition)?;
        let checkpoint = self.read_state(&reader, &store, &mut bookmark)?;
        if self.stopped() || from.is_some_and(|from| checkpoint.is_none_or(|it| it.history != from.history)) {
            return Ok(None);
        }
        self.read_keys(&reader.switch(topics.log(Log::Keys)), &store, &mut bookmark)?;
        if self.stopped() {
            return Ok(None);
        }
        self.advance_to(&checkpoint.map_or(Trail::new_zeroed(), |it| it.trail), &store, &mut bookmark)?;
        if let Some(checkpoint) = checkpoint {
            bookmark = Bookmark { history: checkpoint.history.get(), level_ms: now_ms(), ..bookmark };
            bookmark.save(&store)?;
        }
        Ok(Some(Restored { store, bookmark, checkpoint }))
    }

    /// Starts at the last checkpoint that the store has seen, so there is always one to return.
    fn read_state(
        &self,
        reader: &Reader<'_>,
        store: &Store,
        bookmark: &mut Bookmark,
    ) -> Result<Option<Checkpoint>, ConsumerError> {
        if self.state.start > 0 && self.state.start > bookmark.checkpoint_offset as i64 {
            let cause = format!("its records below offset {} were deleted; {START_ANEW}", self.state.start);
            return Err(self.refuse(Log::State, cause));
        }
        let (mut checkpoint, mut records, mut bytes) = (None, Vec::new(), 0);
        reader.scan(bookmark.checkpoint_offset as i64..self.state.end, |record| {
            let (name, value) = (record.key().unwrap_or_default(), record.payload());
            if name == CHECKPOINT_KEY {
                let decoded = Checkpoint::decode(value.unwrap_or_default());
                checkpoint = Some(decoded.map_err(|cause| self.refuse(Log::State, cause))?);
                bookmark.checkpoint_offset = record.offset() as u64;
            } else {
                records.push(Record::decode(name, value).map_err(|_| self.malformed(Log::State, record.offset()))?);
                bytes += name.len() + record.payload_len();
            }
            if bytes >= IMPORT_BYTES {
                store.import(mem::take(&mut records))?;
                bytes = 0;
            }
            Ok(!self.stopped())
        })?;
        store.import(records)?;
        Ok(checkpoint)
    }

    fn read_keys(&self, reader: &Reader<'_>, store: &Store, bookmark: &mut Bookmark) -> Result<(), ConsumerError> {
        reader.scan(self.keys.start.max(bookmark.keys_offset as i64)..self.keys.end, |record| {
            let chunk = chunk::unpack(record.payload().unwrap_or_default());
            let (before, records) = chunk.ok_or_else(|| self.malformed(Log::Keys, record.offset()))?;
            self.advance_to(&before, store, bookmark)?;
            store.import(records)?;
            bookmark.chunks += 1;
            bookmark.keys_offset = record.offset() as u64 + 1;
            Ok(!self.stopped())
        })
    }

    /// Accounts for the chunks of `trail` that the store has not seen: Kafka has deleted them.
    fn advance_to(&self, trail: &Trail, store: &Store, bookmark: &mut Bookmark) -> Result<(), ConsumerError> {
        if trail.chunks.get() < bookmark.chunks {
            let state = self.plan.topics.log(Log::State);
            return Err(
                self.refuse(Log::Keys, format!("it has keys that {state:?} does not account for; {START_ANEW}"))
            );
        }
        if trail.chunks.get() > bookmark.chunks {
            let horizon = trail.horizon(self.plan.retention_ms, now_ms()).map_err(|age| {
                let cause = format!(
                    "keys that are only {} s old were deleted from it, so their repeats would run again; \
                     to accept that, run with a retention of no more than that",
                    age.as_secs()
                );
                self.refuse(Log::Keys, cause)
            })?;
            store.import([Record::Horizon(horizon)])?;
            bookmark.chunks = trail.chunks.get();
        }
        Ok(())
    }

    fn stopped(&self) -> bool {
        self.assignment.stop.requested()
    }

    fn malformed(&self, log: Log, offset: i64) -> ConsumerError {
        self.refuse(log, format!("the record at offset {offset} is malformed"))
    }

    fn refuse(&self, log: Log, cause: impl Into<Box<dyn Error + Send + Sync>>) -> ConsumerError {
        let (partition, topic) = (self.assignment.partition, self.plan.topics.log(log));
        BrokerError::new(format!("restore from partition {partition} of {topic:?}"), cause).into()
    }
}
