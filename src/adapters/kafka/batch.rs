//! The finished messages that share one Kafka transaction.

use std::time::Instant;

use super::changelog::{Landmark, Outgoing, Writer};
use super::driver::{Consumed, Held};
use super::message::KafkaMessage;
use super::outbox_headers::outbox_headers;
use super::setup::Setup;
use super::source::Copies;
use crate::adapters::consumer::{Delivery, Monitor, Settlement};
use crate::adapters::{BrokerError, ConsumerError, Message, Reason};
use crate::receiver::claims::dispatch::{BoxedJob, Commit, Dispatcher, Tasks};
use crate::{Outcome, Record, Result, Store};

pub(super) struct Batch {
    jobs: Vec<BoxedJob<Held>>,
    /// One for each input.
    pub ended: Vec<Ended>,
    /// These two hold indexes into `jobs`.
    senders: Vec<usize>,
    dead_letters: Vec<(usize, Reason)>,
    copies: Copies,
}

/// The messages of one input that need no further attempt.
#[derive(Clone, Default)]
pub(super) struct Ended {
    pub offsets: Vec<i64>,
    /// The one with the highest offset.
    pub last: Option<Landmark>,
}

impl Ended {
    fn add(&mut self, record: &KafkaMessage) {
        self.offsets.push(record.position());
        if self.last.is_none_or(|last| last.offset < record.position()) {
            self.last = Some(Landmark::new(record.position(), record.timestamp()));
        }
    }
}

impl Batch {
    /// The jobs are looked at just once here, since a large batch does not fit in the processor's caches.
    pub fn new(setup: &Setup, jobs: Vec<BoxedJob<Held>>, copies: Copies) -> Result<Self, ConsumerError> {
        let mut ended = vec![Ended::default(); setup.topics.inputs.len()];
        let (mut senders, mut dead_letters) = (Vec::new(), Vec::new());
        for (index, job) in jobs.iter().enumerate() {
            let Consumed { record, sent } = &job.message.message;
            match Delivery::settlement(job) {
                Settlement::Retry => continue,
                Settlement::DeadLetter(reason) => dead_letters.push((index, reason)),
                Settlement::Acknowledge => {}
            }
            if !sent.is_empty() && matches!(job.outcome(), Some((_, Outcome::Processed(_)))) {
                sent.iter().try_for_each(|message| setup.topics.refuse_log("write to topic", &message.topic))?;
                senders.push(index);
            }
            ended[record.input()].add(record);
        }
        copies.originals().for_each(|record| ended[record.input()].add(record));
        Ok(Self { jobs, ended, senders, dead_letters, copies })
    }

    /// What the changelog must get.
    pub fn records(&self, store: &Store, commit: &Commit) -> Result<Vec<Record>> {
        // Crashes are counted only in the local store, so the changelog may not know that these are poisoned.
        let mut poisoned_locally = Vec::new();
        for (_, reason) in &self.dead_letters {
            if let &Reason::Poisoned(key, None) = reason {
                poisoned_locally.extend(store.inspect(key)?.status.map(|status| Record::Key(key, status)));
            }
        }
        // They go first, so that the batch's own record of a key replaces them.
        let mut records = commit.records()?;
        records.splice(..0, poisoned_locally);
        Ok(records)
    }

    /// Sends the re-routed copies, the outbox messages and the dead letters. By default each has the record key of the
    /// message that caused it.
    pub fn send(&self, setup: &Setup, writer: &Writer<'_>) -> Result<(), BrokerError> {
        self.copies.send(setup, writer)?;
        for Consumed { record, sent } in self.senders.iter().map(|&index| &self.jobs[index].message.message) {
            for message in sent {
                let (key, headers) = (message.key.as_deref().or_else(|| record.id()), outbox_headers(message));
                writer.send(Outgoing {
                    topic: &message.topic,
                    key,
                    partition: None,
                    payload: Some(&message.payload),
                    headers,
                })?;
            }
        }
        self.dead_letters.iter().try_for_each(|(index, reason)| {
            let (record, topic) = (&self.jobs[*index].message.message.record, &setup.topics.dead_letters);
            let headers = record.dead_letter_headers(reason, setup.facts.dead_letter_bytes);
            writer.send(Outgoing { topic, key: record.id(), partition: None, payload: record.value(), headers })
        })
    }

    /// Once it is committed: reports the outcomes, and gives the messages that must be tried again back to `dispatcher`.
    pub fn report(self, setup: &Setup, monitor: &mut Monitor, dispatcher: &mut Dispatcher<Held, impl Tasks<Held>>) {
        let now = Instant::now();
        for mut job in self.jobs {
            if let Some((key, outcome)) = job.outcome().filter(|(_, outcome)| !matches!(outcome, Outcome::InFlight)) {
                monitor.outcome(key, outcome);
                setup.options.on_outcome.iter().for_each(|observe| observe(&job.message.message.record, outcome));
            }
            if job.needs_retry() {
                let time = Delivery::retry_time(&mut job, setup.options.handling.backoff, now);
                dispatcher.retry_at(job, time);
            } else {
                monitor.settled(job.message.ticket);
            }
        }
        self.dead_letters.iter().for_each(|(_, reason)| monitor.dead_lettered(reason));
        monitor.report_oldest();
    }
}
