//! A seeded, endless stream of messages that knows which of them are repeats.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Shape;

/// How many of the latest ids a "recent" repeat is drawn from.
const RECENT_IDS: u64 = 10_000;

/// Messages in the order that a consumer receives them.
#[derive(Clone)]
pub struct Stream {
    shape: Shape,
    seed: u64,
    rng: fastrand::Rng,
    start_ms: u64,
    ids_per_second: u64,
    repeat_percent: u32,
    recent_percent: u32,
    /// How many ids back a repeat can come from.
    reach: u64,
    issued: u64,
}

impl Stream {
    /// The reference pace: 1,000 ids per millisecond of key time.
    pub const IDS_PER_SECOND: u64 = 1_000_000;

    /// The reference stream: 1% repeats, half of them recent and half from anywhere.
    /// The time in id number `count` is now.
    pub fn new(shape: Shape, seed: u64, count: usize) -> Self {
        let span = Duration::from_millis(count as u64 * 1000 / Self::IDS_PER_SECOND);
        let stream = Self {
            shape,
            seed,
            rng: fastrand::Rng::with_seed(seed),
            start_ms: 0,
            ids_per_second: Self::IDS_PER_SECOND,
            repeat_percent: 1,
            recent_percent: 50,
            reach: u64::MAX,
            issued: 0,
        };
        stream.starting_at(SystemTime::now() - span)
    }

    /// Sets the time of the first id.
    pub fn starting_at(mut self, start: SystemTime) -> Self {
        let since_epoch = start.duration_since(UNIX_EPOCH).expect("it is after 1970");
        self.start_ms = since_epoch.as_millis() as u64;
        self
    }

    /// Sets the pace, for a store whose clock follows [`Self::now`], and keeps repeats young
    /// enough that a store with this `retention` must remember them.
    pub fn paced(mut self, ids_per_second: u64, retention: Duration) -> Self {
        self.ids_per_second = ids_per_second.max(1);
        self.reach = (0.9 * retention.as_secs_f64() * self.ids_per_second as f64) as u64;
        self
    }

    /// Sets the share of messages that are repeats, and the share of those that are recent.
    pub fn repeating(mut self, repeat_percent: u32, recent_percent: u32) -> Self {
        (self.repeat_percent, self.recent_percent) = (repeat_percent, recent_percent);
        self
    }

    /// Goes on as if `issued` distinct ids had been sent.
    pub fn resumed_after(mut self, issued: u64) -> Self {
        self.issued = issued;
        self
    }

    /// How many distinct ids have been sent.
    pub fn issued(&self) -> u64 {
        self.issued
    }

    /// The producers' time.
    pub fn now(&self) -> SystemTime {
        self.time_of(self.issued)
    }

    /// When id number `serial` was first sent.
    pub fn time_of(&self, serial: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.time_ms(serial))
    }

    fn time_ms(&self, serial: u64) -> u64 {
        self.start_ms + serial * 1000 / self.ids_per_second
    }

    /// The next `count` messages.
    pub fn take(&mut self, count: usize) -> Messages {
        let mut messages = Messages {
            shape: self.shape,
            bytes: Vec::with_capacity(count * 16),
            offsets: Vec::with_capacity(count + 1),
            serials: Vec::with_capacity(count),
            is_new: Vec::with_capacity(count),
        };
        messages.offsets.push(0);
        for _ in 0..count {
            let serial = self.pick_repeat().unwrap_or(self.issued);
            let is_new = serial == self.issued;
            self.issued += u64::from(is_new);
            let time_ms = self.time_ms(serial);
            self.shape.write(self.seed, serial, time_ms, &mut messages.bytes);
            messages.offsets.push(messages.bytes.len());
            messages.serials.push(serial);
            messages.is_new.push(is_new);
        }
        messages
    }

    fn pick_repeat(&mut self) -> Option<u64> {
        if self.issued == 0 || self.rng.u32(..100) >= self.repeat_percent {
            return None;
        }
        let mut reach = self.reach.min(self.issued);
        if self.rng.u32(..100) < self.recent_percent {
            reach = reach.min(RECENT_IDS);
        }
        Some(self.issued - self.rng.u64(1..=reach.max(1)))
    }
}

/// A stretch of a stream, with the right answer for each message.
pub struct Messages {
    pub shape: Shape,
    bytes: Vec<u8>,
    offsets: Vec<usize>,
    /// For each message, the number of the distinct id that it carries.
    pub serials: Vec<u64>,
    /// For each message, whether it is the first with its id.
    pub is_new: Vec<bool>,
}

impl Messages {
    pub fn len(&self) -> usize {
        self.serials.len()
    }

    /// The id of one message.
    pub fn id(&self, index: usize) -> &[u8] {
        self.bytes(index..index + 1)
    }

    /// The ids of some messages, end to end.
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[self.offsets[range.start]..self.offsets[range.end]]
    }

    /// The keys of some messages.
    pub fn keys(&self, range: Range<usize>) -> Vec<firstseen::Key> {
        match self.shape {
            Shape::Text | Shape::TextCounter | Shape::V7Scoped => {
                range.map(|index| self.shape.key(self.id(index))).collect()
            }
            _ => self.bytes(range).as_chunks::<16>().0.iter().map(|uuid| Shape::V7.key(uuid)).collect(),
        }
    }

    /// Cuts the messages into batches of `size`; the last may be shorter.
    pub fn batches(&self, size: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let len = self.len();
        (0..len).step_by(size).map(move |start| start..len.min(start + size))
    }
}
