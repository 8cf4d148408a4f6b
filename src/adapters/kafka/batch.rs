//! Running the handler on one batch. Nothing is applied until Kafka has committed it.

use std::time::{Duration, Instant};

use rdkafka::message::{Header, OwnedHeaders};

use super::changelog::{Outgoing, Writer, is_damage};
use super::message::KafkaMessage;
use super::sent::Sent;
use super::setup::Setup;
use super::source::{Placement, revive};
use crate::adapters::consumer::{Monitor, Settlement, Shutdown};
use crate::adapters::{BrokerError, ConsumerError, KEY_HEADER, Message, Reason};
use crate::{Failure, Key, Outcome, Record, Request, Result, StagedBatch, Store, Work};

/// A batch ends early if its handler has run this long, or has sent this much.
const LONGEST_BATCH: Duration = Duration::from_secs(1);
const MAX_SENT_BYTES: usize = 64 << 20;

/// A batch's messages, sorted into those to claim and those that are dead letters from the start.
pub(super) struct Admitted {
    /// How many messages it covers.
    count: usize,
    requests: Vec<Request>,
    /// For each request, its message's index and its key.
    claimed: Vec<(usize, Key)>,
    dead_letters: Vec<(usize, Reason)>,
}

impl Admitted {
    /// Messages below the offset `doubt_below` are claimed as in doubt, and so are re-driven ones.
    pub fn new(
        setup: &Setup,
        store: &Store,
        messages: &[KafkaMessage],
        doubt_below: i64,
        mut check_placement: impl FnMut(&KafkaMessage) -> Result<Placement, ConsumerError>,
    ) -> Result<Self, ConsumerError> {
        let (requests, claimed) = (Vec::with_capacity(messages.len()), Vec::with_capacity(messages.len()));
        let mut admitted = Self { count: 0, requests, claimed, dead_letters: Vec::new() };
        let mut place = |message, key| match check_placement(message)? {
            // A repeat is skipped wherever it is. A rewind brings many, from before the topic grew.
            Placement::Wrong(_) | Placement::Disputed(_) if store.contains(key)? => Ok(Placement::Right),
            placement => Ok::<_, ConsumerError>(placement),
        };
        for (at, message) in messages.iter().enumerate() {
            match setup.options.handling.request(message) {
                Err(reason) => admitted.dead_letters.push((at, reason)),
                Ok(request) => match place(message, request.key())? {
                    Placement::Right => {
                        admitted.claimed.push((at, request.key()));
                        admitted
                            .requests
                            .push(request.in_doubt(message.offset() < doubt_below || message.is_redriven()));
                    }
                    Placement::Wrong(reason) => admitted.dead_letters.push((at, reason)),
                    Placement::Disputed(error) if at == 0 => return Err(error.into()),
                    // The messages before it are handled first.
                    Placement::Disputed(_) => break,
                },
            }
            admitted.count += 1;
        }
        Ok(admitted)
    }

    /// Handles the messages in order, and stops at the first that must be tried again.
    pub async fn handle<R: AsRef<[u8]>>(
        self,
        setup: &Setup,
        store: &Store,
        messages: &[KafkaMessage],
        shutdown: &Shutdown,
        monitor: &Monitor,
        handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
    ) -> Result<Handled, ConsumerError> {
        let Self { count, requests, claimed, dead_letters } = self;
        let mut redriven =
            claimed.iter().map(|&(at, key)| (&messages[at], key)).filter(|(message, _)| message.is_redriven());
        redriven.try_for_each(|(message, key)| revive(store, message, key))?;
        let (mut batch, mut sent, mut last_token) = (store.claim_batch(requests)?.staged(), Sent::default(), 0);
        let until = Instant::now() + LONGEST_BATCH;
        while let Some(mut turn) = batch.next_turn()? {
            let index = turn.index();
            let run = async { handler(&messages[claimed[index].0], &mut turn).await };
            let mut result = {
                let _running = monitor.handler_started();
                setup.options.handling.call(shutdown, run).await
            };
            // Only this partition's messages change its state, so waiting cannot cure a stale `expect`.
            // It must fail here, before the next message starts, and count as an attempt.
            if keeps_writes(&result)
                && let Err(conflict) = turn.check_expectations()
            {
                result = Err(conflict.into());
            }
            let cause = result.as_ref().err().and_then(Failure::cause);
            if let Some(damage) = cause.and_then(|cause| cause.downcast_ref()).filter(|error| is_damage(error)) {
                return Err(damage.clone().into());
            }
            let has_failed = cause.is_some();
            sent.add(index, if keeps_writes(&result) { turn.take_sent() } else { Vec::new() });
            last_token = turn.token();
            turn.end(result);
            if has_failed || shutdown.is_requested() || sent.bytes() >= MAX_SENT_BYTES || Instant::now() >= until {
                break;
            }
        }
        let records = batch.records()?;
        let mut handled =
            Handled { done: count, failed: false, records, last_token, batch, claimed, sent, dead_letters };
        handled.settle(store)?;
        handled.sent.iter().try_for_each(|(_, _, topic, _)| setup.topics.refuse_log("write to topic", topic))?;
        Ok(handled)
    }
}

fn keeps_writes<R>(result: &Result<R, Failure>) -> bool {
    result.as_ref().err().is_none_or(Failure::keeps_writes)
}

/// A batch that waits for Kafka's commit.
pub(super) struct Handled {
    /// How many messages, from the first, are finished. The rest are for the next batch.
    pub done: usize,
    /// Whether the first of the rest failed.
    pub failed: bool,
    /// What the changelog must get.
    pub records: Vec<Record>,
    pub last_token: u64,
    batch: StagedBatch,
    claimed: Vec<(usize, Key)>,
    sent: Sent,
    dead_letters: Vec<(usize, Reason)>,
}

impl Handled {
    /// Works out from the outcomes what the transaction must hold.
    fn settle(&mut self, store: &Store) -> Result<()> {
        let outcomes = self.batch.outcomes()?;
        self.sent.retain_turns(|index| matches!(outcomes[index], Outcome::Processed(_)));
        let mut poisoned_locally = Vec::new();
        for (&(at, key), outcome) in self.claimed.iter().zip(outcomes) {
            match Settlement::of(key, outcome) {
                Settlement::Acknowledge => {}
                Settlement::DeadLetter(reason) => self.dead_letters.push((at, reason)),
                Settlement::Retry => {
                    (self.done, self.failed) = (at, matches!(outcome, Outcome::Failed(_)));
                    break;
                }
            }
            // Crashes are counted only in the local store, so the changelog may not know of this yet.
            if matches!(outcome, Outcome::Poisoned(None)) {
                poisoned_locally.extend(store.inspect(key)?.status.map(|status| Record::Key(key, status)));
            }
        }
        // They go first, so that the batch's own record of a key replaces them.
        self.records.splice(..0, poisoned_locally);
        self.dead_letters.retain(|&(at, _)| at < self.done);
        self.dead_letters.sort_by_key(|&(at, _)| at);
        Ok(())
    }

    /// Sends the outbox messages and the dead letters, each with the record key of the message that caused it.
    pub fn send(&self, setup: &Setup, messages: &[KafkaMessage], writer: &Writer<'_>) -> Result<(), BrokerError> {
        let mut text = uuid::Uuid::encode_buffer();
        for (index, id, topic, payload) in self.sent.iter() {
            let id = &*id.to_uuid().hyphenated().encode_lower(&mut text);
            let headers = OwnedHeaders::new_with_capacity(1).insert(Header { key: KEY_HEADER, value: Some(id) });
            let key = messages[self.claimed[index].0].id();
            writer.send(Outgoing { topic, key, payload: Some(payload), headers })?;
        }
        self.dead_letters.iter().try_for_each(|(at, reason)| {
            let (message, topic) = (&messages[*at], &setup.topics.dead_letters);
            let headers = message.dead_letter_headers(reason, setup.facts.dead_letter_bytes);
            writer.send(Outgoing { topic, key: message.id(), payload: message.value(), headers })
        })
    }

    /// Applies the batch to the local store, once Kafka has committed it.
    pub fn apply(self, setup: &Setup, messages: &[KafkaMessage], monitor: &mut Monitor) -> Result<()> {
        let (outcomes, longest_retry_delay) = (self.batch.finish()?, setup.options.handling.backoff.delay(u32::MAX));
        for (&(at, key), outcome) in self.claimed.iter().zip(&outcomes) {
            if at < self.done || matches!(outcome, Outcome::Processed(_) | Outcome::Failed(_)) {
                monitor.outcome(key, outcome, longest_retry_delay);
                setup.options.on_outcome.iter().for_each(|observe| observe(&messages[at], outcome));
            }
        }
        self.dead_letters.iter().for_each(|(_, reason)| monitor.dead_lettered(reason));
        monitor.settled(true);
        Ok(())
    }
}
