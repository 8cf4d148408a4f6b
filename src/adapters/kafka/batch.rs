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
    /// Each with its job's index.
    dead_letters: Vec<(usize, Reason)>,
    copies: Copies,
}

impl Batch {
    pub fn new(setup: &Setup, jobs: Vec<BoxedJob<Held>>, copies: Copies) -> Result<Self, ConsumerError> {
        let dead_letters = jobs.iter().enumerate().filter_map(|(index, job)| match Delivery::settlement(job) {
            Settlement::DeadLetter(reason) => Some((index, reason)),
            _ => None,
        });
        let batch = Self { dead_letters: dead_letters.collect(), jobs, copies };
        let mut sent = batch.processed().flat_map(|consumed| &consumed.sent);
        sent.try_for_each(|message| setup.topics.refuse_log("write to topic", &message.topic))?;
        drop(sent);
        Ok(batch)
    }

    /// The offsets of an input's messages that need no further attempt.
    pub fn offsets(&self, input: usize) -> Vec<i64> {
        self.ended(input).map(KafkaMessage::position).collect()
    }

    /// The last of those messages.
    pub fn landmark(&self, input: usize) -> Option<Landmark> {
        let last = self.ended(input).max_by_key(|record| record.position())?;
        Some(Landmark::new(last.position(), last.timestamp()))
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
        for Consumed { record, sent } in self.processed() {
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

    fn ended(&self, input: usize) -> impl Iterator<Item = &KafkaMessage> {
        let handled = self.jobs.iter().filter(|job| !job.needs_retry()).map(|job| &job.message.message.record);
        handled.chain(self.copies.originals()).filter(move |record| record.input() == input)
    }

    fn processed(&self) -> impl Iterator<Item = &Consumed> {
        let is_processed = |job: &&BoxedJob<Held>| matches!(job.outcome(), Some((_, Outcome::Processed(_))));
        self.jobs.iter().filter(is_processed).map(|job| &job.message.message)
    }
}
