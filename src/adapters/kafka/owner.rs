//! Owning one partition: take it over, and then fetch, handle and commit.
//!
//! Before a handler starts on a message, a checkpoint must say that it may. So each commit names an offset a little way
//! ahead. It is near when traffic is light or the handler is slow, which keeps down what a crash leaves in doubt.

use std::mem;
use std::time::Duration;

use tokio::runtime::Handle;

use super::admission::Admission;
use super::batch::Batch;
use super::changelog::{self, Changelog, Cursor, Growth, Progress, Votes, is_damage};
use super::client::is_transient_failure;
use super::driver::{Calls, Driver, Held};
use super::group::Assignment;
use super::message::KafkaMessage;
use super::setup::Setup;
use super::source::{self, BATCH_BYTES, Backlog, Copies, Fetcher, Rerouter, RoutingCheck, SplitWatch};
use super::threads;
use crate::adapters::consumer::{Intake, Monitor, MonitorSource};
use crate::adapters::{ConsumerError, Room};
use crate::receiver::claims::dispatch::{Dispatcher, Finished, Load, Slots, Tasks, tasks};
use crate::{Failure, Work};

/// An owner that was fenced waits this long before it takes over again. That is time to hear that the
/// partition was revoked, so that it does not fence its successor in turn.
const RETAKE_INTERVAL: Duration = Duration::from_secs(2);

/// What the owners of all the partitions in this process share, beside the [`Setup`].
pub(super) struct Shared {
    /// The caller's, on which handlers may use timers and I/O.
    pub runtime: Handle,
    pub slots: Slots,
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
    shared: &'a Shared,
    assignment: &'a Assignment,
    changelog: Changelog<'a>,
    backlog: Backlog,
    intake: Intake,
    admission: Admission<'a>,
    split: SplitWatch<'a>,
    monitor: Monitor,
    /// What the last commit said, or the first one will.
    progress: Progress,
    /// A commit has allowed this owner to start the messages of each input below its offset here.
    may_start_below: Vec<i64>,
    /// Whether a commit has been started and not applied.
    is_committing: bool,
}

/// Whether a commit lets more messages start.
#[derive(Clone, Copy)]
enum Window {
    Keep,
    Advance,
}

impl<'a> Owner<'a> {
    /// `None` if the shutdown comes first.
    fn take_over(
        setup: &'a Setup,
        shared: &'a Shared,
        assignment: &'a Assignment,
    ) -> Result<Option<Self>, ConsumerError> {
        let metrics = MonitorSource::new(setup.clients.setting("group.id").unwrap_or_default());
        let timer = metrics.restore_timer(&setup.folder(assignment.partition));
        let _restoring = timer.start();
        let Some(changelog) = Changelog::take_over(setup, &shared.growth, assignment)? else { return Ok(None) };
        let (progress, store) = (source::resume(setup, assignment.partition, &changelog)?, changelog.store());
        let routing = RoutingCheck::new(setup, &shared.votes, store, assignment.partition)?;
        Ok(Some(Self {
            setup,
            shared,
            assignment,
            backlog: Backlog::new(&progress.cursors),
            intake: Intake::new(&setup.options.handling, BATCH_BYTES),
            admission: Admission::new(setup, store, routing, &progress.cursors),
            split: SplitWatch::new(setup, &shared.growth, assignment),
            monitor: metrics.start_run(store.path()),
            changelog,
            may_start_below: vec![0; progress.cursors.len()],
            progress,
            is_committing: false,
        }))
    }

    fn run<R: AsRef<[u8]>>(
        mut self,
        handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
    ) -> Result<(), ConsumerError> {
        let (Assignment { partition, shutdown, .. }, store) = (self.assignment, self.changelog.store());
        let calls = Calls::new(&self.setup.options.handling, shutdown, self.monitor.handler_timer());
        let handler = calls.of(handler);
        let dispatcher = Dispatcher::staged(&store.0.claims, self.shared.slots.clone(), tasks(&handler));
        let mut driver = Driver::new(dispatcher, &calls, &self.shared.runtime);

        let offer = self.setup.options.states.offer(*partition, store, shutdown);
        let ended = self.consume(&mut driver);
        let has_unsettled_work = self.is_committing || has_work(driver.dispatcher.load());
        drop((offer, driver));

        let is_outage = matches!(&ended, Err(ConsumerError::Broker(error)) if is_transient_failure(error));
        let mut windows = self.may_start_below.iter().zip(&self.progress.cursors);
        let has_news = windows.any(|(&end, cursor)| end > cursor.next_offset) || self.changelog.has_amendments();
        if is_outage || has_unsettled_work || !has_news {
            return ended;
        }
        // Lower `started_below`, so that the messages that were never started are not in doubt. The changelog has a
        // record of each that was.
        for (input, cursor) in self.progress.cursors.iter_mut().enumerate() {
            cursor.started_below = cursor.next_offset.max(self.admission.doubt_below(input));
        }
        let closed = self.changelog.commit(&self.progress, &[], |_| Ok(()));
        ended.and(closed.and_then(|()| Ok(self.changelog.mark_applied()?)))
    }

    fn consume(&mut self, driver: &mut Driver<'_, impl Tasks<Held>>) -> Result<(), ConsumerError> {
        let (setup, Assignment { partition, shutdown, .. }) = (self.setup, self.assignment);
        let mut fetcher = Fetcher::open(setup, *partition, &self.progress.cursors)?;
        let mut rerouter = Rerouter::open(setup, *partition, &self.progress.cursors)?;

        while !shutdown.is_requested() {
            self.reroute(driver, &mut rerouter)?;
            let room = self.intake.room(driver.dispatcher.load());
            let has_admitted = !room.is_used_up() && self.take_more(driver, &mut fetcher, room)?;
            driver.claim()?;
            if has_admitted {
                let room = self.backlog.room(self.intake.size());
                fetcher.fetch_during(room, || self.handle(driver, true))?;
            } else {
                self.look_around(driver)?;
                // Without this, it would spin while the backlog's first message has to wait for those before it.
                let is_stalled = !room.is_used_up() && (self.backlog.first().is_some() || fetcher.has_failed());
                self.handle(driver, !is_stalled)?;
            }
        }
        while has_work(driver.dispatcher.load()) {
            self.handle(driver, false)?;
        }
        Ok(())
    }

    /// Copies the records that have arrived to the re-routing topic, if it is in use.
    fn reroute(
        &mut self,
        driver: &mut Driver<'_, impl Tasks<Held>>,
        rerouter: &mut Rerouter<'_>,
    ) -> Result<(), ConsumerError> {
        let records = rerouter.take(&mut self.backlog)?;
        if records.is_empty() {
            return Ok(());
        }
        // The copies go by the newest count, as a producer's records would.
        self.split_if_ready(driver)?;
        let (setup, writer, partitions) = (self.setup, self.changelog.writer(), self.split.last_count());
        let copies = driver.run_during(|| Copies::new(setup, writer, records, partitions))??;
        self.commit_with(driver, Window::Keep, copies)
    }

    /// Fetches, and gives the handlers what fits in `room`. Returns whether that was anything.
    fn take_more(
        &mut self,
        driver: &mut Driver<'_, impl Tasks<Held>>,
        fetcher: &mut Fetcher<'_>,
        room: Room,
    ) -> Result<bool, ConsumerError> {
        let (backlog, size, is_idle) = (&mut self.backlog, self.intake.size(), driver.dispatcher.is_idle());
        let (writer, split) = (self.changelog.writer(), &self.split);
        driver.run_during(|| fetcher.fill(backlog, size, writer, split))??;
        let Some((input, first)) = self.backlog.first().map(|message| (message.input(), message.position())) else {
            return Ok((is_idle && !has_work(driver.dispatcher.load()))
                .then(|| fetcher.check())
                .transpose()
                .map(|_| false)?);
        };
        // This follows the fetch, so that it covers every message that was placed by a new count.
        self.split_if_ready(driver)?;
        if first >= self.may_start_below[input] {
            self.commit(driver, Window::Advance)?;
        }
        let ends =
            self.may_start_below.iter().enumerate().map(|(input, &end)| end.min(self.split.holds_back_from(input)));
        let ends: Vec<_> = ends.collect();
        let jobs =
            self.admission.admit(&mut self.backlog, (&ends, room), self.progress.partitions, &mut self.monitor)?;
        let has_admitted = !jobs.is_empty();
        jobs.into_iter().for_each(|job| driver.dispatcher.add(job));
        Ok(has_admitted)
    }

    /// Runs the handlers for a while, and commits if that is due. If it `can_take_more`, it returns when there is room.
    fn handle(&mut self, driver: &mut Driver<'_, impl Tasks<Held>>, can_take_more: bool) -> Result<(), ConsumerError> {
        driver.run(|load| can_take_more && !self.intake.room(load).is_used_up());
        if driver.dispatcher.is_commit_due() { self.commit(driver, Window::Advance) } else { Ok(()) }
    }

    /// Does what must be done even if no message comes.
    fn look_around(&mut self, driver: &mut Driver<'_, impl Tasks<Held>>) -> Result<(), ConsumerError> {
        self.changelog.writer().run_callbacks();
        if self.split.is_due() {
            self.split_if_ready(driver)?;
        }
        // The offset is recorded even if no message led to it: it is where a new group starts, or it follows a
        // transaction marker. The next owner needs it to tell whether Kafka has deleted unhandled messages.
        let mut cursors = self.changelog.cursors().iter().zip(&self.backlog.offsets);
        let has_moved = cursors.any(|(cursor, offsets)| cursor.next_offset != offsets.first_unfinished());
        if has_moved || self.changelog.has_amendments() { self.commit(driver, Window::Keep) } else { Ok(()) }
    }

    /// Commits the new partition count, which lets the partitions that were added start from this one.
    fn split_if_ready(&mut self, driver: &mut Driver<'_, impl Tasks<Held>>) -> Result<(), ConsumerError> {
        let (split, writer, progress) = (&mut self.split, self.changelog.writer(), &self.progress);
        let Some(partitions) = driver.run_during(|| split.look(writer, progress))?? else { return Ok(()) };
        self.progress.partitions = partitions;
        self.commit(driver, Window::Keep)
    }

    /// Commits a checkpoint, with the messages that have finished if there are any.
    fn commit(&mut self, driver: &mut Driver<'_, impl Tasks<Held>>, window: Window) -> Result<(), ConsumerError> {
        self.commit_with(driver, window, Copies::default())
    }

    fn commit_with(
        &mut self,
        driver: &mut Driver<'_, impl Tasks<Held>>,
        window: Window,
        copies: Copies,
    ) -> Result<(), ConsumerError> {
        self.is_committing = true;
        let (Finished { jobs, took, commit }, last_token) = driver.take_finished()?;
        let has_jobs = !jobs.is_empty();
        let mut batch = Batch::new(self.setup, jobs, copies)?;
        let offsets: Vec<_> = batch.ended.iter_mut().map(|ended| mem::take(&mut ended.offsets)).collect();
        if has_jobs {
            self.intake.pace(offsets[self.setup.topics.handled()].iter().map(Vec::len).sum(), took);
        }
        self.backlog.offsets.iter_mut().zip(offsets).for_each(|(input, finished)| input.finish(finished));

        let expected = self.intake.expected(driver.dispatcher.load().jobs);
        let advance = |(input, last): (usize, &Cursor)| {
            let offsets = &self.backlog.offsets[input];
            let next_offset = offsets.first_unfinished();
            let may_start_below = match window {
                Window::Keep => self.may_start_below[input].max(next_offset),
                Window::Advance => self.backlog.offset_after(input, expected),
            };
            let started_below = may_start_below.max(self.admission.doubt_below(input));
            let landmark =
                batch.ended[input].last.filter(|it| it.offset > last.landmark.offset).unwrap_or(last.landmark);
            (Cursor { next_offset, gaps: offsets.gaps(), started_below, landmark }, may_start_below)
        };
        let (cursors, may_start_below) = self.progress.cursors.iter().enumerate().map(advance).unzip();
        let progress = Progress { cursors, partitions: self.progress.partitions, last_token };
        let (setup, changelog, evidence) = (self.setup, &mut self.changelog, self.admission.take_evidence());
        driver.run_during(|| {
            let mut records = batch.records(changelog.store(), &commit)?;
            records.extend(evidence.clone());
            changelog.commit(&progress, &records, |writer| batch.send(setup, writer))
        })??;
        (self.progress, self.may_start_below) = (progress, may_start_below);

        self.shared.runtime.block_on(commit.finish())?;
        batch.report(setup, &mut self.monitor, &mut driver.dispatcher);
        evidence.map_or(Ok(()), |record| self.changelog.store().import([record]))?;
        self.changelog.mark_applied()?;
        self.is_committing = false;
        Ok(())
    }
}

/// Whether a handler has started whose end has not been taken for a commit.
fn has_work(load: Load) -> bool {
    load.running + load.finished > 0
}
