//! Reporting to the `metrics` facade.
//!
//! Waiting is reported as the Unix time at which it began, or 0. An age would have to be updated all
//! the time, and would freeze in just the cases that matter, such as a handler that hangs.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use metrics::{Counter, Gauge, Histogram, Label, counter, gauge, histogram};
use parking_lot::Mutex;

use super::waiting::{Ticket, Waiting};
use crate::adapters::Reason;
use crate::{CompletionKind, Key, OutboxMessage, Outcome};

/// Makes a [`Monitor`] for each run of a consumer. Clones share what is waiting, because a message that
/// one run hands back may be finished by another.
#[derive(Clone)]
pub(crate) struct MonitorSource {
    name: String,
    waiting: Arc<Mutex<Waiting>>,
}

impl MonitorSource {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), waiting: Arc::default() }
    }

    pub fn start_run(&self, store: &Path) -> Monitor {
        let labels = vec![Label::new("store", store.display().to_string()), Label::new("consumer", self.name.clone())];
        let with_kind = |name, kind| counter!(name, [labels.as_slice(), &[Label::new("kind", kind)]].concat());
        Monitor {
            successes: with_kind("firstseen_completions_total", "success"),
            rejections: with_kind("firstseen_completions_total", "rejection"),
            counted_failures: with_kind("firstseen_failures_total", "counted"),
            passing_failures: with_kind("firstseen_failures_total", "passing"),
            handler_seconds: histogram!("firstseen_handler_seconds", labels.clone()),
            handlers_running: gauge!("firstseen_handlers_running", labels.clone()),
            oldest_message: gauge!("firstseen_oldest_message_timestamp_seconds", labels.clone()),
            oldest_outbox_message: gauge!("firstseen_oldest_outbox_message_timestamp_seconds", labels.clone()),
            labels,
            waiting: Arc::clone(&self.waiting),
            batch: None,
            outbox_head: None,
        }
    }
}

/// The metrics of one run.
pub(crate) struct Monitor {
    labels: Vec<Label>,
    successes: Counter,
    rejections: Counter,
    counted_failures: Counter,
    passing_failures: Counter,
    handler_seconds: Histogram,
    handlers_running: Gauge,
    oldest_message: Gauge,
    oldest_outbox_message: Gauge,
    waiting: Arc<Mutex<Waiting>>,
    /// The batch that this run has received and not yet settled.
    batch: Option<Ticket>,
    /// The sequence number of the oldest outbox message at the last read.
    outbox_head: Option<u64>,
}

/// Counts a handler as running until it is dropped.
pub(crate) struct RunningHandler<'a> {
    monitor: &'a Monitor,
    started: Instant,
}

impl Monitor {
    pub fn handler_started(&self) -> RunningHandler<'_> {
        self.handlers_running.increment(1);
        RunningHandler { monitor: self, started: Instant::now() }
    }

    pub fn batch_received(&mut self) {
        let mut waiting = self.waiting.lock();
        self.batch = Some(waiting.add_batch(SystemTime::now()));
        self.oldest_message.set(unix_seconds(waiting.oldest(Instant::now())));
    }

    /// Counts a durable outcome. `retry_delay` is the wait of a message that is to be retried.
    pub fn outcome(&mut self, key: Key, outcome: &Outcome, retry_delay: Duration) {
        match outcome {
            Outcome::Processed(it) if it.kind() == CompletionKind::Rejection => self.rejections.increment(1),
            Outcome::Processed(_) => self.successes.increment(1),
            Outcome::Failed(failure) if failure.is_passing() => self.passing_failures.increment(1),
            Outcome::Failed(_) | Outcome::Poisoned(Some(_)) => self.counted_failures.increment(1),
            _ => {}
        }
        match (outcome, self.batch) {
            (Outcome::Failed(_) | Outcome::InFlight, Some(batch)) => {
                self.waiting.lock().add_retry(key, batch, Instant::now(), retry_delay);
            }
            _ => self.waiting.lock().remove_retry(key),
        }
    }

    pub fn dead_lettered(&self, reason: &Reason) {
        let labels = [self.labels.as_slice(), &[Label::new("reason", reason.kind())]].concat();
        counter!("firstseen_dead_letters_total", labels).increment(1);
    }

    /// The broker has been told of the outcomes so far.
    pub fn settled(&mut self, batch_is_finished: bool) {
        let mut waiting = self.waiting.lock();
        if let Some(batch) = self.batch.take_if(|_| batch_is_finished) {
            waiting.remove_batch(batch);
        }
        self.oldest_message.set(unix_seconds(waiting.oldest(Instant::now())));
    }

    /// The messages that are waiting have become another consumer's to report.
    #[cfg(feature = "kafka")]
    pub fn handed_over(&mut self) {
        *self.waiting.lock() = Waiting::default();
    }

    /// The outbox does not record when a message was queued, so its wait counts from when it was first
    /// seen at the front.
    pub fn outbox_read(&mut self, messages: &[OutboxMessage]) {
        let head = messages.first().map(|message| message.sequence);
        if head != self.outbox_head || head.is_none() {
            self.oldest_outbox_message.set(unix_seconds(head.map(|_| SystemTime::now())));
        }
        self.outbox_head = head;
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.settled(true);
    }
}

impl Drop for RunningHandler<'_> {
    fn drop(&mut self) {
        self.monitor.handler_seconds.record(self.started.elapsed());
        self.monitor.handlers_running.decrement(1);
    }
}

fn unix_seconds(time: Option<SystemTime>) -> f64 {
    time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default().as_secs_f64()
}
