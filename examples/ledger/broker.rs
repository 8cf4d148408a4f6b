//! A stand-in for a broker, which delivers a fixed stream of transfers at least once.

use std::collections::BTreeSet;
use std::sync::Mutex;

use uuid::Uuid;

/// Transfers that a poll delivers for the first time.
pub const POLL_TRANSFERS: u64 = 100;
const ACCOUNTS: u32 = 1000;
const FIRST_ID_MS: u64 = 1_750_000_000_000;

pub struct Transfer {
    pub id: Uuid,
    pub from: u32,
    pub to: u32,
    pub cents: i64,
}

impl Transfer {
    /// The stream's transfer with this number, which is the same in every run.
    pub fn nth(number: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(number);
        let id_bits = std::array::from_fn(|_| random.u8(..));
        let id = uuid::Builder::from_unix_timestamp_millis(FIRST_ID_MS + number / 100, &id_bits).into_uuid();
        Self { id, from: random.u32(..ACCOUNTS), to: random.u32(..ACCOUNTS), cents: random.i64(1..100_000) }
    }

    pub fn payload(&self) -> String {
        format!("{} cents from {} to {}", self.cents, self.from, self.to)
    }
}

pub struct Poll {
    pub offset: u64,
    /// Every poll before this offset has been acknowledged, so a restart can begin here.
    pub resume_at: u64,
    pub transfers: Vec<Transfer>,
}

pub struct Broker {
    transfers: u64,
    progress: Mutex<Progress>,
}

struct Progress {
    next_offset: u64,
    unacknowledged: BTreeSet<u64>,
}

impl Broker {
    /// A stream of this many transfers, from `offset` on.
    pub fn new(transfers: u64, offset: u64) -> Self {
        Self { transfers, progress: Mutex::new(Progress { next_offset: offset, unacknowledged: BTreeSet::new() }) }
    }

    /// The next transfers, mixed with repeats of old ones and with copies from the polls on either
    /// side, which other consumers have at the same moment.
    pub fn poll(&self) -> Option<Poll> {
        let mut progress = self.progress.lock().unwrap();
        let offset = Some(progress.next_offset).filter(|&offset| offset < self.transfers)?;
        progress.next_offset += POLL_TRANSFERS;
        progress.unacknowledged.insert(offset);
        let resume_at = *progress.unacknowledged.first()?;
        drop(progress);

        let end = self.transfers.min(offset + POLL_TRANSFERS);
        let nearby = offset.saturating_sub(POLL_TRANSFERS)..self.transfers.min(end + POLL_TRANSFERS);
        let mut random = fastrand::Rng::with_seed(offset);
        let mut numbers: Vec<u64> = (offset..end).collect();
        for _ in 0..POLL_TRANSFERS / 10 {
            numbers.extend([random.u64(..end), random.u64(nearby.clone())]);
        }
        random.shuffle(&mut numbers);
        Some(Poll { offset, resume_at, transfers: numbers.into_iter().map(Transfer::nth).collect() })
    }

    pub fn acknowledge(&self, offset: u64) {
        self.progress.lock().unwrap().unacknowledged.remove(&offset);
    }
}
