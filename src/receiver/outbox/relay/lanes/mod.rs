//! Which messages a relay sends next.
//!
//! A *lane* holds the messages that must stay in order, and has one batch under way at a time. One cursor reads through
//! the outbox and queues each message's sequence number in its lane. A lane that is full, because it is slow or failing,
//! falls behind that cursor and holds up no other. Once it has room, it reads on from where it stopped. So memory does
//! not grow with the outbox, and a retry reads only the message that failed.

use std::collections::{HashMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::error::Result;
use crate::receiver::outbox::message::topic_in;
use crate::receiver::outbox::queue::Queue;

/// A message that needs one more lane waits until another is empty.
const MAX_LANES: usize = 1024;
/// The sequence numbers that a lane queues.
const LANE_MESSAGES: usize = 4096;
/// How much is read before the relay looks after its batches again.
const PAGE_MESSAGES: usize = 1024;
const PAGE_BYTES: usize = 16 << 20;

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_secs(30))
    .with_jitter()
    .without_max_times();

/// Which messages share a lane.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// All of them.
    Total,
    /// Those of one topic.
    ByTopic,
}

/// Messages of one lane, to be sent together.
pub(super) struct Batch {
    pub lane: Arc<str>,
    pub sequences: Vec<u64>,
}

pub(super) struct Lanes {
    order: Order,
    max_batch: usize,
    lanes: HashMap<Arc<str>, Lane>,
    /// Each message below this is acknowledged, queued, or one that its lane knows it has missed.
    cursor: u64,
    /// How many pages have been read for lanes that were behind.
    catch_up_pages: u64,
}

struct Lane {
    /// Rising. Those that are being sent stay here until they are acknowledged.
    queued: VecDeque<u64>,
    /// If it is behind the cursor, where its messages that are not queued start.
    missed_from: Option<u64>,
    /// The last catch-up page that moved it on.
    last_page: u64,
    batch_size: usize,
    is_sending: bool,
    failure: Option<Failing>,
}

struct Failing {
    error: String,
    at: Instant,
    retry_at: Instant,
    delays: ExponentialBackoff,
}

impl Lanes {
    pub fn new(order: Order, max_batch: usize) -> Self {
        Self { order, max_batch, lanes: HashMap::new(), cursor: 0, catch_up_pages: 0 }
    }

    /// Reads a page at the cursor, and one for lanes that are behind. Returns whether there is more to read now.
    pub fn read(&mut self, queue: &Queue) -> Result<bool> {
        if let Some(first) = queue.take_first_inserted() {
            self.rewind(first);
        }
        let has_more = self.advance(queue)?;
        self.catch_up(queue)?;
        let has_freed_a_lane = self.lanes.extract_if(|_, lane| lane.is_finished()).count() > 0;
        Ok(has_more || has_freed_a_lane || self.lanes.values().any(|lane| lane.wants_page_from().is_some()))
    }

    fn advance(&mut self, queue: &Queue) -> Result<bool> {
        let mut page = Page::default();
        queue.visit(self.cursor, |sequence, value| {
            let name = self.order.lane_of(value)?;
            if !self.lanes.contains_key(name) {
                if self.lanes.len() >= MAX_LANES {
                    return Ok(ControlFlow::Break(()));
                }
                self.lanes.insert(name.into(), Lane::new(self.max_batch));
            }
            let lane = self.lanes.get_mut(name).expect("it is there now");
            match lane.missed_from {
                None if lane.has_room() => lane.queued.push_back(sequence),
                None => lane.missed_from = Some(sequence),
                Some(_) => {}
            }
            self.cursor = sequence.saturating_add(1);
            Ok(page.add(value))
        })?;
        Ok(page.is_full())
    }

    /// One page serves every lane that has stopped within it.
    fn catch_up(&mut self, queue: &Queue) -> Result<()> {
        // The hindmost lane has every other turn. It thus reaches those ahead, and they share their pages from then on.
        let takes_turns = self.catch_up_pages.is_multiple_of(2);
        let wanted = self
            .lanes
            .values()
            .filter_map(|lane| Some((takes_turns.then_some(lane.last_page), lane.wants_page_from()?)));
        let Some((_, start)) = wanted.min() else { return Ok(()) };
        self.catch_up_pages += 1;

        let (mut page, mut end) = (Page::default(), self.cursor);
        queue.visit(start, |sequence, value| {
            if sequence >= self.cursor || page.is_full() {
                end = end.min(sequence);
                return Ok(ControlFlow::Break(()));
            }
            if let Some(lane) = self.lanes.get_mut(self.order.lane_of(value)?)
                && lane.can_take(start, sequence)
            {
                lane.queued.push_back(sequence);
                (lane.missed_from, lane.last_page) = (Some(sequence + 1), self.catch_up_pages);
            }
            let _ = page.add(value);
            Ok(ControlFlow::Continue(()))
        })?;
        for lane in self.lanes.values_mut().filter(|lane| lane.can_take(start, end)) {
            (lane.missed_from, lane.last_page) = (Some(end).filter(|&end| end < self.cursor), self.catch_up_pages);
        }
        Ok(())
    }

    /// Forgets what was read from `sequence` on, since messages have been inserted there.
    fn rewind(&mut self, sequence: u64) {
        self.cursor = self.cursor.min(sequence);
        for lane in self.lanes.values_mut() {
            lane.queued.truncate(lane.queued.partition_point(|&it| it < sequence));
            lane.missed_from.take_if(|from| *from >= sequence);
        }
    }

    /// The batches to start now. Lanes whose last batch failed are left out unless their retry is due by `retries_by`.
    pub fn take_due(&mut self, retries_by: Option<Instant>) -> impl Iterator<Item = Batch> {
        let is_due = move |lane: &Lane| lane.failure.as_ref().is_none_or(|it| Some(it.retry_at) <= retries_by);
        self.lanes.iter_mut().filter(move |(_, lane)| lane.can_send() && is_due(lane)).map(|(name, lane)| {
            lane.is_sending = true;
            Batch { lane: Arc::clone(name), sequences: lane.queued.iter().copied().take(lane.batch_size).collect() }
        })
    }

    /// Ends a batch. `done` holds the messages that have left the outbox, and `error` says why the next has not.
    pub fn finish(&mut self, done: &Batch, error: Option<String>) {
        let lane = self.lanes.get_mut(&done.lane).expect("a lane stays while it is sending");
        // After a rewind they need not be at the front.
        lane.queued.retain(|it| done.sequences.last() < Some(it) || done.sequences.binary_search(it).is_err());
        lane.is_sending = false;
        let earlier = lane.failure.take().filter(|_| done.sequences.is_empty());
        // Some of a failed batch may have arrived. Starting again with one message finds the one at fault, so that the
        // others are not sent again at each retry.
        lane.batch_size = if error.is_some() { 1 } else { self.max_batch.min(2 * lane.batch_size) };
        lane.failure = error.map(|error| {
            let (at, mut delays) = (Instant::now(), earlier.map_or_else(|| BACKOFF.build(), |it| it.delays));
            Failing { error, at, retry_at: at + delays.next().expect("the delays never end"), delays }
        });
        if lane.is_finished() {
            self.lanes.remove(&done.lane);
        }
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.lanes
            .values()
            .filter(|lane| lane.can_send())
            .filter_map(|lane| Some(lane.failure.as_ref()?.retry_at))
            .min()
    }

    /// The latest error among the lanes that are failing.
    pub fn last_error(&self) -> Option<&str> {
        self.lanes.values().filter_map(|lane| lane.failure.as_ref()).max_by_key(|it| it.at).map(|it| it.error.as_str())
    }
}

impl Order {
    fn lane_of(self, message: &[u8]) -> Result<&str> {
        match self {
            Self::Total => Ok(""),
            Self::ByTopic => topic_in(message),
        }
    }
}

impl Lane {
    fn new(batch_size: usize) -> Self {
        Self { queued: VecDeque::new(), missed_from: None, last_page: 0, batch_size, is_sending: false, failure: None }
    }

    fn has_room(&self) -> bool {
        self.queued.len() < LANE_MESSAGES
    }

    /// Where it would have a catch-up page start, if it has room for a whole one.
    fn wants_page_from(&self) -> Option<u64> {
        self.missed_from.filter(|_| self.queued.len() + PAGE_MESSAGES <= LANE_MESSAGES)
    }

    /// Whether a read from `start` that has reached `sequence` has passed all that the lane is missing before that.
    fn can_take(&self, start: u64, sequence: u64) -> bool {
        self.has_room() && self.missed_from.is_some_and(|from| (start..=sequence).contains(&from))
    }

    fn can_send(&self) -> bool {
        !self.is_sending && !self.queued.is_empty()
    }

    fn is_finished(&self) -> bool {
        !self.is_sending && self.queued.is_empty() && self.missed_from.is_none()
    }
}

/// How much of a page has been read.
#[derive(Default)]
struct Page {
    messages: usize,
    bytes: usize,
}

impl Page {
    fn add(&mut self, message: &[u8]) -> ControlFlow<()> {
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + message.len());
        if self.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn is_full(&self) -> bool {
        self.messages >= PAGE_MESSAGES || self.bytes >= PAGE_BYTES
    }
}

#[cfg(test)]
mod tests;
