//! Running the handler on one batch, with nothing applied yet.

use std::time::{Duration, Instant};

use rdkafka::error::KafkaResult;
use rdkafka::message::{Header, OwnedHeaders};

use super::message::KafkaMessage;
use super::plan::Plan;
use super::sent::Sent;
use super::stop::Stop;
use super::writer::{Outgoing, Writer};
use crate::adapters::consumer::{Handling, Settlement, Shutdown};
use crate::adapters::{ConsumerError, KEY_HEADER, Message, Reason};
use crate::{Action, Batch, Failure, Key, Outcome, Record, Result, Store, Work};

/// A batch ends early if its handler has run this long, or has queued this much.
const LONGEST: Duration = Duration::from_secs(1);
const MAX_SENT_BYTES: usize = 64 << 20;

/// A batch that waits for Kafka's commit.
pub(super) struct Handled {
    /// How many messages from the start are done with. The rest are for the next batch.
    pub done: usize,
    /// Whether the first of the rest failed.
    pub failed: bool,
    pub records: Vec<Record>,
    pub last_token: u64,
    batch: Batch,
    /// For each request, its message's index and its key.
    claimed: Vec<(usize, Key)>,
    sent: Sent,
    dead_letters: Vec<(usize, Reason)>,
}

impl Handled {
    /// Handles `messages` in order, and stops at the first that must be tried again.
    pub async fn run<R: AsRef<[u8]>>(
        plan: &Plan,
        store: &Store,
        messages: &[KafkaMessage],
        doubt_below: i64,
        stop: &Stop,
        handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
    ) -> Result<Self, ConsumerError> {
        let (mut claimed, mut dead_letters) = (Vec::with_capacity(messages.len()), Vec::new());
        let mut requests = Vec::with_capacity(messages.len());
        let mut handling = Handling::new(plan.options.key_from.clone(), plan.options.batch_size);
        handling.compare = plan.options.compare;
        for (at, message) in messages.iter().enumerate() {
            match handling.request(message) {
                Ok(request) => {
                    claimed.push((at, request.key()));
                    requests.push(request.in_doubt(message.offset() < doubt_below));
                }
                Err(reason) => dead_letters.push((at, reason)),
            }
        }
        let (batch, done) = (store.claim_batch(requests)?.staged(), messages.len());
        let (records, sent) = (Vec::new(), Sent::default());
        let mut handled = Self { done, failed: false, records, last_token: 0, batch, claimed, sent, dead_letters };
        handled.take_turns(&handling, messages, stop, handler).await?;
        handled.sort_out(store)?;
        handled.sent.iter().try_for_each(|(_, _, topic, _)| plan.topics.refuse_log("write to topic", topic))?;
        Ok(handled)
    }

    async fn take_turns<R: AsRef<[u8]>>(
        &mut self,
        handling: &Handling,
        messages: &[KafkaMessage],
        stop: &Stop,
        handler: &impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure>,
    ) -> Result<()> {
        let (until, shutdown) = (Instant::now() + LONGEST, Shutdown::new(handling.grace));
        while let Some(mut turn) = self.batch.next_turn()? {
            let index = turn.index();
            let run = async { handler(&messages[self.claimed[index].0], &mut turn).await };
            let result = handling.call(&shutdown, run).await;
            let failed = result.as_ref().is_err_and(|failure| failure.cause().is_some());
            self.sent.add(index, if result.is_ok() { turn.take_sent() } else { Vec::new() });
            self.last_token = turn.token();
            turn.end(result);
            if failed || stop.requested() || self.sent.bytes() >= MAX_SENT_BYTES || Instant::now() >= until {
                break;
            }
        }
        Ok(())
    }

    /// Works out from the outcomes what the transaction must hold.
    fn sort_out(&mut self, store: &Store) -> Result<()> {
        self.records = self.batch.records()?;
        let outcomes = self.batch.outcomes()?;
        self.sent.retain_turns(|index| matches!(outcomes[index], Outcome::Processed(_)));
        let mut poisoned_here = Vec::new();
        for (&(at, key), outcome) in self.claimed.iter().zip(outcomes) {
            if outcome.action() == Action::Retry {
                (self.done, self.failed) = (at, matches!(outcome, Outcome::Failed(_)));
                break;
            }
            if let Settlement::DeadLetter(reason) = Settlement::of(key, outcome) {
                self.dead_letters.push((at, reason));
            }
            // A key that was poisoned by crashes is so only in this store as yet.
            if matches!(outcome, Outcome::Poisoned(None)) {
                poisoned_here.extend(store.inspect(key)?.status.map(|status| Record::Key(key, status)));
            }
        }
        // They go first, so that whatever the batch itself says of a key comes last.
        self.records.splice(..0, poisoned_here);
        self.dead_letters.retain(|&(at, _)| at < self.done);
        self.dead_letters.sort_by_key(|&(at, _)| at);
        Ok(())
    }

    /// Sends the outbox messages and the dead letters, each with the record key of its cause.
    pub fn send(&self, plan: &Plan, messages: &[KafkaMessage], writer: &Writer<'_>) -> KafkaResult<()> {
        let mut text = uuid::Uuid::encode_buffer();
        for (index, id, topic, payload) in self.sent.iter() {
            let id = &*id.to_uuid().hyphenated().encode_lower(&mut text);
            let headers = OwnedHeaders::new_with_capacity(1).insert(Header { key: KEY_HEADER, value: Some(id) });
            let key = messages[self.claimed[index].0].id();
            writer.send(Outgoing { topic, key, payload: Some(payload), headers })?;
        }
        self.dead_letters.iter().try_for_each(|(at, reason)| {
            let (message, topic) = (&messages[*at], &plan.topics.dead_letters);
            let headers = message.dead_letter_headers(reason);
            writer.send(Outgoing { topic, key: message.id(), payload: message.value(), headers })
        })
    }

    /// Applies the batch to the local store, once Kafka has committed it.
    pub fn apply(self, plan: &Plan, messages: &[KafkaMessage]) -> Result<()> {
        let outcomes = self.batch.finish()?;
        if let Some(observe) = &plan.options.on_outcome {
            for (&(at, _), outcome) in self.claimed.iter().zip(&outcomes) {
                if at < self.done || matches!(outcome, Outcome::Processed(_) | Outcome::Failed(_)) {
                    observe(&messages[at], outcome);
                }
            }
        }
        Ok(())
    }
}
