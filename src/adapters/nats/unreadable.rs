//! Finding a message that the client cannot read.
//!
//! When async-nats cannot parse a message's subject or headers, it drops the connection and reconnects
//! without an error. The rest of the pull is lost, and the same happens at each redelivery, so the
//! consumer would stall in silence. After a reconnection we therefore look for such a message through
//! the JetStream API, whose JSON answers are always readable.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_nats::jetstream::Context;
use async_nats::jetstream::consumer::Info;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::RawMessage;
use async_nats::{Error, Statistics};
use serde_json::{Value, json};

/// How many messages a search reads from each starting point. It grows each time that a search is cut short.
const FIRST_DEPTH: usize = 16;
const DEPTH_GROWTH: usize = 8;
const MAX_DEPTH: usize = 1 << 16;

/// A search fails if another reconnection cuts it off.
const TRIES: usize = 3;

pub(super) struct UnreadableSearch {
    jetstream: Context,
    stream: String,
    consumer: String,
    statistics: Arc<Statistics>,
    /// How often the client had connected at the last search.
    connects: u64,
    depth: usize,
}

enum Scan {
    Found(u64),
    CutShort,
    Clean,
}

impl UnreadableSearch {
    pub fn new(jetstream: Context, consumer: &Info) -> Self {
        let statistics = jetstream.client().statistics();
        let connects = statistics.connects.load(Ordering::Relaxed);
        let (stream, consumer) = (consumer.stream_name.clone(), consumer.name.clone());
        Self { jetstream, stream, consumer, statistics, connects, depth: FIRST_DEPTH }
    }

    /// If the client has reconnected because of an unreadable message, says which message and what to do.
    pub async fn after_reconnection(&mut self, last_received: Option<u64>) -> Option<String> {
        let connects = self.statistics.connects.load(Ordering::Relaxed);
        if connects == self.connects {
            return None;
        }
        self.connects = connects;
        for _ in 0..TRIES {
            match self.search(last_received).await {
                Ok(Scan::Found(sequence)) => {
                    let stream = &self.stream;
                    return Some(format!(
                        "message {sequence} of stream {stream:?} has a subject or header that is not UTF-8 or is \
                         malformed, and async-nats cannot read it; fix the producer, save the message, and remove \
                         it with `nats stream rmm {stream} {sequence}`"
                    ));
                }
                Ok(Scan::CutShort) => self.depth = (self.depth * DEPTH_GROWTH).min(MAX_DEPTH),
                Ok(Scan::Clean) => self.depth = FIRST_DEPTH,
                Err(_) => continue,
            }
            break;
        }
        None
    }

    /// On its first delivery, the message follows the last one received. Later it is usually the oldest
    /// that is unacknowledged.
    async fn search(&self, last_received: Option<u64>) -> Result<Scan, Error> {
        // Read as JSON, because the client's own type has `filter_subjects` only with an extra feature.
        let info: Value =
            self.jetstream.request(format!("CONSUMER.INFO.{}.{}", self.stream, self.consumer), &json!({})).await?;
        let position = |name: &str| info[name]["stream_seq"].as_u64().ok_or("the consumer has no position");
        let (acknowledged, delivered) = (position("ack_floor")?, position("delivered")?);
        let config = &info["config"];
        let filters = config["filter_subjects"].as_array().into_iter().flatten().chain([&config["filter_subject"]]);
        let mut filters: Vec<_> = filters.filter_map(Value::as_str).filter(|filter| !filter.is_empty()).collect();
        if filters.is_empty() {
            filters.push(">");
        }

        let mut result = Scan::Clean;
        for after in last_received.filter(|&last| last > acknowledged).into_iter().chain([acknowledged]) {
            for filter in &filters {
                match self.scan(filter, after, delivered).await? {
                    Scan::Found(sequence) => return Ok(Scan::Found(sequence)),
                    Scan::CutShort => result = Scan::CutShort,
                    Scan::Clean => {}
                }
            }
        }
        Ok(result)
    }

    /// Reads the messages that match `filter`, from the one that follows `after` up to `last`.
    async fn scan(&self, filter: &str, mut after: u64, last: u64) -> Result<Scan, Error> {
        for _ in 0..self.depth {
            let request = json!({ "seq": after + 1, "next_by_subj": filter });
            let mut answer: Value = self.jetstream.request(format!("STREAM.MSG.GET.{}", self.stream), &request).await?;
            let message: Option<RawMessage> = serde_json::from_value(answer["message"].take())?;
            let Some(message) = message.filter(|message| message.sequence <= last) else { return Ok(Scan::Clean) };
            after = message.sequence;
            // The server's JSON has the replacement character for each byte that is not UTF-8.
            if message.subject.contains(char::REPLACEMENT_CHARACTER) || StreamMessage::try_from(message).is_err() {
                return Ok(Scan::Found(after));
            }
        }
        Ok(Scan::CutShort)
    }
}
