//! Reporting to the `metrics` facade.
//!
//! Waiting is reported as the Unix time at which it began, or 0. An age would have to be updated all
//! the time, and would freeze in just the cases that matter, such as a handler that hangs.

use std::collections::btree_map::{BTreeMap, Entry};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use metrics::{Counter, Gauge, Histogram, Label, counter, gauge, histogram};
use parking_lot::Mutex;

use super::waiting::{Ticket, Waiting};
use crate::adapters::Reason;
use crate::{Action, CompletionKind, Key, Outcome};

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

    fn labels(&self, store: &Path) -> Vec<Label> {
        vec![Label::new("store", store.display().to_string()), Label::new("consumer", self.name.clone())]
    }

    /// Counts and times the takeovers of a Kafka partition.
    #[cfg(feature = "kafka")]
    pub fn restore_timer(&self, store: &Path) -> Stopwatch {
        // As the store will name itself, once it is open.
        let store = &std::path::absolute(store).unwrap_or_else(|_| store.to_owned());
        let seconds = histogram!("firstseen_restore_seconds", self.labels(store));
        Stopwatch { seconds, running: gauge!("firstseen_restores_running", self.labels(store)) }
    }

    pub fn start_run(&self, store: &Path) -> Monitor {
        let labels = self.labels(store);
        let with_kind = |name, kind| counter!(name, [labels.as_slice(), &[Label::new("kind", kind)]].concat());
        Monitor {
            successes: with_kind("firstseen_completions_total", "success"),
            rejections: with_kind("firstseen_completions_total", "rejection"),
            counted_failures: with_kind("firstseen_failures_total", "counted"),
            passing_failures: with_kind("firstseen_failures_total", "passing"),
            handler_timer: Stopwatch {
                seconds: histogram!("firstseen_handler_seconds", labels.clone()),
                running: gauge!("firstseen_handlers_running", labels.clone()),
            },
            oldest_message: gauge!("firstseen_oldest_message_timestamp_seconds", labels.clone()),
            labels,
            waiting: Arc::clone(&self.waiting),
            unsettled: BTreeMap::new(),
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
    handler_timer: Stopwatch,
    oldest_message: Gauge,
    waiting: Arc<Mutex<Waiting>>,
    /// How many messages of each batch this run still holds.
    unsettled: BTreeMap<Ticket, usize>,
}

/// Counts the tasks of one kind that are running, and times them.
#[derive(Clone)]
pub(crate) struct Stopwatch {
    seconds: Histogram,
    running: Gauge,
}

/// Counts a task as running until it is dropped.
pub(crate) struct Timed<'a> {
    timer: &'a Stopwatch,
    started: Instant,
}

impl Stopwatch {
    pub fn start(&self) -> Timed<'_> {
        self.running.increment(1);
        Timed { timer: self, started: Instant::now() }
    }
}

impl Monitor {
    pub fn handler_timer(&self) -> Stopwatch {
        self.handler_timer.clone()
    }

    /// The ticket for messages that arrive now.
    pub fn new_ticket(&self) -> Ticket {
        self.waiting.lock().new_ticket(SystemTime::now())
    }

    /// Notes that so many messages have been given the ticket. Each must be [`settled`](Self::settled).
    pub fn received(&mut self, ticket: Ticket, messages: usize) {
        if messages > 0 {
            self.waiting.lock().add_batch(ticket);
            self.unsettled.insert(ticket, messages);
            self.report_oldest();
        }
    }

    /// Counts a durable outcome.
    pub fn outcome(&mut self, key: Key, outcome: &Outcome) {
        match outcome {
            Outcome::Processed(it) if it.kind() == CompletionKind::Rejection => self.rejections.increment(1),
            Outcome::Processed(_) => self.successes.increment(1),
            Outcome::Failed(failure) if failure.is_passing() => self.passing_failures.increment(1),
            Outcome::Failed(_) | Outcome::Poisoned(Some(_)) => self.counted_failures.increment(1),
            _ => {}
        }
        if outcome.action() != Action::Retry {
            self.waiting.lock().remove_retry(key);
        }
    }

    /// The message counts as waiting until it has come again, after `delay`, and is finished.
    pub fn handed_back(&mut self, key: Key, ticket: Ticket, delay: Duration) {
        self.waiting.lock().add_retry(key, ticket, Instant::now(), delay);
    }

    pub fn dead_lettered(&self, reason: &Reason) {
        let labels = [self.labels.as_slice(), &[Label::new("reason", reason.kind())]].concat();
        counter!("firstseen_dead_letters_total", labels).increment(1);
    }

    /// This run no longer holds the message.
    pub fn settled(&mut self, ticket: Ticket) {
        if let Entry::Occupied(mut unsettled) = self.unsettled.entry(ticket) {
            *unsettled.get_mut() -= 1;
            if *unsettled.get() == 0 {
                self.waiting.lock().remove_batch(unsettled.remove_entry().0);
            }
        }
    }

    pub fn report_oldest(&self) {
        self.oldest_message.set(unix_seconds(self.waiting.lock().oldest(Instant::now())));
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.unsettled.keys().for_each(|&ticket| self.waiting.lock().remove_batch(ticket));
        self.report_oldest();
    }
}

impl Drop for Timed<'_> {
    fn drop(&mut self) {
        self.timer.seconds.record(self.started.elapsed());
        self.timer.running.decrement(1);
    }
}

fn unix_seconds(time: Option<SystemTime>) -> f64 {
    time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default().as_secs_f64()
}
