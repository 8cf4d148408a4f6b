//! The messages, the handler and the clock that all contenders share.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use firstseen::Failure;
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use uuid::Uuid;

const ACCOUNTS: u32 = 10_000;

/// It gets one message in 5,000, twice as many as any other.
const BUSY_ACCOUNT: &str = "busy";

#[derive(Clone, Copy)]
pub struct Case {
    pub wait: Wait,
    pub concurrency: usize,
    pub messages: usize,
    /// Whether every message of the busy account fails.
    pub has_failing_key: bool,
}

#[derive(Clone, Copy)]
pub enum Wait {
    Fixed(u64),
    /// From 1 to 50 ms, as the payload says.
    Mixed,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(ms) => write!(f, "{ms} ms"),
            Self::Mixed => f.write_str("1 to 50 ms"),
        }
    }
}

impl Case {
    pub async fn handle(self, account: &[u8], payload: &[u8]) -> Result<&'static str, Failure> {
        let ms = match self.wait {
            Wait::Fixed(ms) => ms,
            Wait::Mixed => str::from_utf8(payload)?.trim().parse()?,
        };
        tokio::time::sleep(Duration::from_millis(ms)).await;
        if self.has_failing_key && account == BUSY_ACCOUNT.as_bytes() { Err(Failure::passing("down")) } else { Ok("") }
    }
}

/// The account, UUIDv7 and 100-byte payload of each.
pub fn messages(count: usize) -> impl Iterator<Item = (String, String, String)> {
    let mut random = fastrand::Rng::with_seed(2);
    (0..count).map(move |at| {
        let account =
            if at % 5000 == 0 { BUSY_ACCOUNT.to_owned() } else { format!("account-{}", random.u32(..ACCOUNTS)) };
        (account, Uuid::now_v7().to_string(), format!("{:<100}", random.u8(1..=50)))
    })
}

pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap()
}

/// Times the middle 80% of the messages, which leaves out connecting and the last stragglers.
pub struct Meter {
    tenth: usize,
    done: AtomicUsize,
    started: OnceLock<Instant>,
    took: OnceLock<Duration>,
    ended: Notify,
}

impl Meter {
    pub fn new(case: Case) -> Self {
        let (started, took) = (OnceLock::new(), OnceLock::new());
        Self { tenth: case.messages / 10, done: AtomicUsize::new(0), started, took, ended: Notify::new() }
    }

    pub fn count(&self) {
        let done = self.done.fetch_add(1, Ordering::Relaxed) + 1;
        if done == self.tenth {
            self.started.get_or_init(Instant::now);
        } else if done == 9 * self.tenth {
            self.took.get_or_init(|| self.started.wait().elapsed());
            self.ended.notify_one();
        }
    }

    pub async fn ended(&self) {
        self.ended.notified().await;
    }

    /// Messages a second, once it has ended.
    pub fn rate(&self) -> Option<f64> {
        Some((8 * self.tenth) as f64 / self.took.get()?.as_secs_f64())
    }
}
