//! Owning one partition: take it over, and then handle batch after batch.

use std::mem;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::batch::Admitted;
use super::changelog::{self, Changelog, Growth, Landmark, Progress, Votes, is_damage};
use super::client::is_transient_failure;
use super::group::Assignment;
use super::message::KafkaMessage;
use super::setup::Setup;
use super::source::{self, Backlog, Fetcher, RoutingCheck, SplitWatch};
use super::threads;
use crate::adapters::ConsumerError;
use crate::adapters::consumer::{Monitor, MonitorSource};
use crate::{Failure, Work};

/// An owner that was fenced waits this long before it takes over again. That is time to hear that the
/// partition was revoked, so that it does not fence its successor in turn.
const RETAKE_INTERVAL: Duration = Duration::from_secs(2);

/// What the owners of all the partitions in this process share, beside the [`Setup`].
pub(super) struct Shared {
    /// The caller's, on which handlers may use timers and I/O.
    pub runtime: Handle,
    pub votes: Votes,
    pub growth: Growth,
}

/// Works on a partition until its shutdown. After an outage, a fencing or damage it takes it over again.
pub(super) fn own<R: AsRef<[u8]>>(
    setup: &Setup,
    shared: &Shared,
    assignment: &Assignment,
    handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
) -> Result<(), ConsumerError> {
    let attempt = || {
        let ended =
            Owner::take_over(setup, shared, assignment).and_then(|owner| owner.map_or(Ok(()), |it| it.run(handler)));
        if matches!(&ended, Err(ConsumerError::Store(error)) if is_damage(error)) {
            changelog::discard(&setup.folder(assignment.partition))?;
        }
        ended
    };
    let mut was_damaged = false;
    let should_retry = |error: &ConsumerError| {
        #[cfg(feature = "tracing")]
        tracing::warn!(partition = assignment.partition, %error, "interrupted");
        match error {
            ConsumerError::Broker(error) => is_transient_failure(error),
            // If a restored store is damaged too, the disk is at fault.
            ConsumerError::Store(error) => is_damage(error) && !mem::replace(&mut was_damaged, true),
            _ => false,
        }
    };
    threads::retry(&assignment.shutdown, RETAKE_INTERVAL, attempt, should_retry).map(drop)
}

struct Owner<'a> {
    setup: &'a Setup,
    runtime: &'a Handle,
    assignment: &'a Assignment,
    changelog: Changelog<'a>,
    routing: RoutingCheck<'a>,
    split: SplitWatch<'a>,
    monitor: Monitor,
    /// What the last commit said, or the first one will.
    progress: Progress,
    /// Earlier owners may have started the messages below this offset.
    doubt_below: i64,
    /// A commit has allowed this owner to start the messages below this offset.
    may_start_below: i64,
    /// Whether a handler has run since the last commit that was applied.
    has_unsettled_work: bool,
}

/// How a batch ended.
struct BatchEnd {
    made_progress: bool,
    failed: bool,
}

impl<'a> Owner<'a> {
    /// `None` if the shutdown comes first.
    fn take_over(
        setup: &'a Setup,
        shared: &'a Shared,
        assignment: &'a Assignment,
    ) -> Result<Option<Self>, ConsumerError> {
        let Some(changelog) = Changelog::take_over(setup, &shared.growth, assignment)? else { return Ok(None) };
        let progress = source::resume(setup, assignment.partition, &changelog)?;
        let (routing, doubt_below) =
            (RoutingCheck::new(setup, &shared.votes, changelog.store())?, progress.started_below);
        let group = setup.clients.setting("group.id").unwrap_or_default();
        let monitor = MonitorSource::new(group).start_run(changelog.store().path());
        Ok(Some(Self {
            setup,
            runtime: &shared.runtime,
            assignment,
            changelog,
            routing,
            monitor,
            split: SplitWatch::new(setup, &shared.growth, assignment),
            progress,
            doubt_below,
            may_start_below: 0,
            has_unsettled_work: false,
        }))
    }

    fn run<R: AsRef<[u8]>>(
        mut self,
        handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
    ) -> Result<(), ConsumerError> {
        let Assignment { partition, shutdown, .. } = self.assignment;
        let offer = self.setup.options.states.offer(*partition, self.changelog.store(), shutdown);
        let ended = self.consume(handler);
        drop(offer);
        self.monitor.handed_over();
        let is_outage = matches!(&ended, Err(ConsumerError::Broker(error)) if is_transient_failure(error));
        let has_news = self.may_start_below > self.progress.next_offset || self.changelog.has_amendments();
        if is_outage || self.has_unsettled_work || !has_news {
            return ended;
        }
        // Lower `started_below`, so that the messages that were never started are not in doubt.
        ended.and(self.commit_offsets(self.progress.next_offset, self.progress.next_offset))
    }

    fn consume<R: AsRef<[u8]>>(
        &mut self,
        handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
    ) -> Result<(), ConsumerError> {
        let (setup, shutdown, start) = (self.setup, &self.assignment.shutdown, self.progress.next_offset);
        let reader = setup.clients.source_reader(&setup.topics.source, self.assignment.partition)?;
        reader.start(start)?;
        let (mut fetcher, mut backlog) =
            (Fetcher::new(reader), Backlog::new(start, setup.options.handling.batch_size()));
        let mut failures = 0_u32;

        while !shutdown.is_requested() {
            fetcher.fill(&mut backlog)?;
            let next_offset = backlog.offset_after(0);
            if backlog.all().is_empty() {
                self.idle_at(next_offset)?;
                continue;
            }
            // This follows the fetch, so that it covers every message that was placed by a new count.
            self.split_if_ready()?;
            if next_offset >= self.may_start_below {
                self.commit_offsets(next_offset, backlog.batch_end(0))?;
            }
            let end = fetcher.fill_during(&mut backlog, |backlog| self.handle_batch(backlog, handler))?;
            failures = if end.made_progress { 0 } else { failures }.saturating_add(end.failed.into());
            if end.failed {
                shutdown.sleep(setup.options.handling.backoff.delay(failures));
            }
        }
        Ok(())
    }

    /// Records the offset even if no message led to it: it is where a new group starts, or it follows a
    /// transaction marker. The next owner needs it to tell whether Kafka has deleted unhandled messages.
    fn idle_at(&mut self, next_offset: i64) -> Result<(), ConsumerError> {
        self.changelog.writer().run_callbacks();
        if self.split.is_due() {
            self.split_if_ready()?;
        }
        if self.changelog.checkpoint().next_offset() == Some(next_offset) && !self.changelog.has_amendments() {
            return Ok(());
        }
        self.commit_offsets(next_offset, self.may_start_below.max(next_offset))
    }

    /// Commits the new partition count, which lets the partitions that were added start from this one.
    fn split_if_ready(&mut self) -> Result<(), ConsumerError> {
        let Some(partitions) = self.split.look(self.changelog.writer(), &self.progress)? else { return Ok(()) };
        self.progress.partitions = partitions;
        self.commit_offsets(self.progress.next_offset, self.may_start_below.max(self.progress.next_offset))
    }

    fn handle_batch<R: AsRef<[u8]>>(
        &mut self,
        backlog: &mut Backlog,
        handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
    ) -> Result<BatchEnd, ConsumerError> {
        let (setup, shutdown, store) = (self.setup, &self.assignment.shutdown, self.changelog.store());
        let check_placement = |message: &_| self.routing.check(message, self.progress.partitions);
        let admitted =
            Admitted::new(setup, store, backlog.batch(self.may_start_below), self.doubt_below, check_placement)?;
        if shutdown.is_requested() {
            return Ok(BatchEnd { made_progress: false, failed: false });
        }
        self.has_unsettled_work = true;
        self.monitor.batch_received();
        let start = Instant::now();
        let mut handled =
            self.runtime.block_on(admitted.handle(setup, store, backlog.all(), shutdown, &self.monitor, handler))?;
        let (done, failed) = (handled.done, handled.failed);
        backlog.pace(done, start.elapsed());

        let (messages, may_start_below) = (backlog.all(), backlog.batch_end(done));
        let last = messages[..done].last().map(|last| Landmark::new(last.offset(), last.timestamp()));
        let progress = Progress {
            landmark: last.unwrap_or(self.progress.landmark),
            last_token: handled.last_token,
            ..self.progress_at(backlog.offset_after(done), may_start_below)
        };
        let evidence = self.routing.take_unsaved();
        handled.records.extend(evidence.clone());
        self.changelog.commit(progress, &handled.records, |writer| handled.send(setup, messages, writer))?;
        (self.progress, self.may_start_below) = (progress, may_start_below);

        handled.apply(setup, messages, &mut self.monitor)?;
        evidence.map_or(Ok(()), |record| self.changelog.store().import([record]))?;
        self.changelog.mark_applied()?;
        self.has_unsettled_work = false;
        backlog.release(done);
        Ok(BatchEnd { made_progress: done > 0, failed })
    }

    /// Commits a checkpoint and nothing else.
    fn commit_offsets(&mut self, next_offset: i64, may_start_below: i64) -> Result<(), ConsumerError> {
        let progress = self.progress_at(next_offset, may_start_below);
        self.changelog.commit(progress, &[], |_| Ok(()))?;
        (self.progress, self.may_start_below) = (progress, may_start_below);
        Ok(self.changelog.mark_applied()?)
    }

    fn progress_at(&self, next_offset: i64, may_start_below: i64) -> Progress {
        Progress { next_offset, started_below: may_start_below.max(self.doubt_below), ..self.progress }
    }
}
