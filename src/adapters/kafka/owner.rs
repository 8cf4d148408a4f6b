//! Owning one partition: fence, restore, and then handle batch after batch.

use std::collections::HashSet;
use std::mem::discriminant;
use std::time::{Duration, Instant};

use rdkafka::error::KafkaResult;
use zerocopy::IntoBytes;

use super::backlog::Backlog;
use super::checkpoint::{CHECKPOINT_KEY, Checkpoint, Landmark, now_ms};
use super::chunk;
use super::client::passes;
use super::fetcher::Fetcher;
use super::group::Assignment;
use super::handle::Handled;
use super::local::{self, Bookmark};
use super::message::KafkaMessage;
use super::plan::Plan;
use super::reader::Reader;
use super::restore::{Restored, count_recorded_below, restore};
use super::topics::Log;
use super::writer::Writer;
use crate::adapters::{BrokerError, ConsumerError};
use crate::{ErrorKind, Failure, Record, Store, Work};

/// An owner that was fenced waits this long to hear that the partition is no longer its own, rather
/// than fence its successor in turn.
const RETAKE_WAIT: Duration = Duration::from_secs(2);

/// Far more versions and tokens than the last owner can have used without committing.
const SEQUENCE_GAP: u64 = 1 << 40;

/// Works on a partition until told to stop. After an outage or a fencing it takes it over anew.
pub(super) fn own<R: AsRef<[u8]>>(
    plan: &Plan,
    assignment: &Assignment,
    handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
) -> Result<(), ConsumerError> {
    while !assignment.stop.requested() {
        match Owner::take_over(plan, assignment).and_then(|owner| owner.map_or(Ok(()), |it| it.run(handler))) {
            Err(ConsumerError::Broker(error)) if passes(&error) => {
                #[cfg(feature = "tracing")]
                tracing::warn!(partition = assignment.partition, %error, "interrupted");
                assignment.stop.sleep(RETAKE_WAIT);
            }
            // The disk is suspect, so the consumer stops; its next run restores the partition.
            Err(ConsumerError::Store(error)) if error.kind() == ErrorKind::Damaged => {
                local::discard(&plan.folder(assignment.partition))?;
                return Err(error.into());
            }
            ended => return ended,
        }
    }
    Ok(())
}

struct Owner<'a> {
    plan: &'a Plan,
    assignment: &'a Assignment,
    writer: Writer<'a>,
    store: Store,
    bookmark: Bookmark,
    checkpoint: Checkpoint,
    is_first: bool,
    /// Earlier owners may have started the messages below this offset.
    doubt_below: i64,
    /// This owner may start the messages below this offset.
    may_start_below: i64,
}

impl<'a> Owner<'a> {
    fn take_over(plan: &'a Plan, assignment: &'a Assignment) -> Result<Option<Self>, ConsumerError> {
        let config = plan.settings.writer(&plan.name(assignment.partition));
        let writer = Writer::fence(&config, &plan.topics, assignment)?;
        let Some(Restored { store, bookmark, checkpoint }) = restore(plan, assignment, &writer)? else {
            return Ok(None);
        };
        let is_first = checkpoint.is_none();
        let mut checkpoint =
            checkpoint.unwrap_or_else(|| Checkpoint::first(&plan.topics.source, plan.topics.partitions));
        if !checkpoint.is_for(&plan.topics.source) {
            let cause = "it belongs to another topic; give this consumer a `changelog_prefix` of its own";
            return Err(BrokerError::new(format!("use the changelog {:?}", plan.topics.prefix), cause).into());
        }
        let recorded = if is_first { count_recorded_below(plan, assignment.partition, &writer)? } else { None };
        plan.topics.check_partitions(writer.client(), recorded.unwrap_or(checkpoint.partitions.get()))?;

        checkpoint.sequence += SEQUENCE_GAP;
        store.import([Record::Sequence(checkpoint.sequence.get())])?;
        let doubt_below = checkpoint.started_below.get();
        Ok(Some(Self {
            plan,
            assignment,
            writer,
            store,
            bookmark,
            checkpoint,
            is_first,
            doubt_below,
            may_start_below: 0,
        }))
    }

    fn run<R: AsRef<[u8]>>(
        mut self,
        handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
    ) -> Result<(), ConsumerError> {
        let (plan, stop) = (self.plan, &self.assignment.stop);
        let reader = self.source_reader()?;
        reader.resume(Some(&self.checkpoint).filter(|_| !self.is_first))?;
        let (mut fetcher, mut backlog) = (Fetcher::new(reader), Backlog::new(plan.options.batch_size));
        let mut failures = 0_u32;

        while !stop.requested() {
            fetcher.fill(&mut backlog)?;
            let Some(first) = backlog.all().first() else { continue };
            // After the fetch, so no message that was placed by another count gets past.
            plan.topics.check_partitions(self.writer.client(), plan.topics.partitions)?;
            self.arrive_at(first)?;
            if first.offset() >= self.may_start_below {
                self.commit_bounds(first.offset(), backlog.batch_end(0, first.offset()))?;
            }
            let (done, failed) = fetcher.fill_during(&mut backlog, |backlog| self.handle_batch(backlog, handler))?;
            failures = if done > 0 { 0 } else { failures }.saturating_add(failed.into());
            if failed {
                stop.sleep(plan.options.backoff.delay(failures));
            }
        }
        // The next owner need doubt nothing that this one was free to start and did not.
        let next_offset = self.checkpoint.next_offset.get();
        if self.may_start_below > next_offset {
            self.commit_bounds(next_offset, next_offset)?;
        }
        Ok(())
    }

    fn source_reader(&self) -> Result<Reader<'a>, BrokerError> {
        Reader::new(&self.plan.settings.source(), &self.plan.topics.source, self.assignment.partition)
    }

    /// Notes the first message of a batch.
    fn arrive_at(&mut self, first: &KafkaMessage) -> Result<(), ConsumerError> {
        // Offsets go back if the group is rewound, and if the topic is made anew. In that case the
        // messages that earlier owners started are gone, and others have their offsets.
        if first.offset() < self.checkpoint.next_offset.get()
            && !self.source_reader()?.is_same_topic(&self.checkpoint)?
        {
            self.doubt_below = 0;
        }
        self.checkpoint.landmark = Landmark::new(first.offset(), first.timestamp());
        Ok(())
    }

    /// Returns how many messages are done with, and whether the next one failed.
    fn handle_batch<R: AsRef<[u8]>>(
        &mut self,
        backlog: &mut Backlog,
        handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
    ) -> Result<(usize, bool), ConsumerError> {
        let (plan, start, messages) = (self.plan, Instant::now(), backlog.batch(self.may_start_below));
        let run = Handled::run(plan, &self.store, messages, self.doubt_below, &self.assignment.stop, handler);
        let handled = plan.runtime.block_on(run)?;
        let (done, failed) = (handled.done, handled.failed);
        let next_offset = messages.get(done).map_or_else(|| messages[done - 1].offset() + 1, KafkaMessage::offset);
        backlog.pace(done, start.elapsed());

        let (batch_end, messages) = (backlog.batch_end(done, next_offset), backlog.all());
        self.checkpoint.sequence = self.checkpoint.sequence.max(handled.last_token.into());
        self.commit(next_offset, batch_end, &handled.records, |writer| handled.send(plan, messages, writer))?;
        handled.apply(plan, messages)?;
        self.bookmark.save(&self.store)?;
        backlog.release(done);
        Ok((done, failed))
    }

    fn commit_bounds(&mut self, next_offset: i64, may_start_below: i64) -> Result<(), ConsumerError> {
        self.commit(next_offset, may_start_below, &[], |_| Ok(()))?;
        Ok(self.bookmark.save(&self.store)?)
    }

    /// One transaction: the changelog, whatever `send` adds, the checkpoint and the group's offset.
    fn commit(
        &mut self,
        next_offset: i64,
        may_start_below: i64,
        records: &[Record],
        send: impl Fn(&Writer<'_>) -> KafkaResult<()>,
    ) -> Result<(), ConsumerError> {
        let checkpoint = &mut self.checkpoint;
        checkpoint.next_offset = next_offset.into();
        checkpoint.started_below = may_start_below.max(self.doubt_below).into();
        let chunks = chunk::pack(records, &mut checkpoint.trail, self.plan.retention_ms, now_ms());
        let state = latest_state(records);

        self.writer.commit(next_offset, |writer| {
            chunks.iter().try_for_each(|chunk| writer.append(Log::Keys, None, Some(chunk)))?;
            state.iter().try_for_each(|(name, value)| writer.append(Log::State, Some(name), value.as_deref()))?;
            writer.append(Log::State, Some(CHECKPOINT_KEY), Some(checkpoint.as_bytes()))?;
            send(writer)
        })?;

        self.may_start_below = may_start_below;
        self.bookmark = Bookmark {
            history: checkpoint.history.get(),
            checkpoint_offset: self.writer.last_offset(Log::State).expect("a checkpoint was delivered"),
            keys_offset: self.writer.last_offset(Log::Keys).map_or(self.bookmark.keys_offset, |last| last + 1),
            chunks: checkpoint.trail.chunks.get(),
            level_ms: now_ms(),
        };
        Ok(())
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
