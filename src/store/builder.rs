//! Options for opening a store.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Store;
use crate::clock::{Clock, ManualClock, millis};
use crate::disk::Folder;
use crate::engine::{Engine, Pool, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::receiver::{Policy, Receiver};
use crate::retention::Retention;
use crate::telemetry::Metrics;

/// The retention that keeps keys for good.
pub const FOREVER: Duration = Duration::MAX;

/// How often an opening that waits for the lock tries again.
const LOCK_POLL: Duration = Duration::from_millis(20);
const MIN_DISK_BUDGET_BYTES: u64 = 8 << 20;

/// What an answer survives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// No answer is given until the record behind it would survive power loss.
    #[default]
    PowerLoss,
    /// Every answer survives `kill -9`, and power loss only after [`Store::sync`]. Much faster for
    /// single calls.
    ProcessCrash,
}

/// Options for opening a store. Only retention is stored; the rest apply to one opening.
///
/// ```
/// use std::time::{Duration, Instant};
/// use firstseen::{Durability, Store};
///
/// # let dir = tempfile::tempdir()?;
/// let store = Store::builder()
///     .retention(Duration::from_secs(86_400))
///     .durability(Durability::ProcessCrash)
///     .open(&dir)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    retention: Option<Duration>,
    initial_retention: Duration,
    durability: Durability,
    policy: Policy,
    memory_budget_bytes: u64,
    disk_budget_bytes: u64,
    pool: Option<Pool>,
    clock: Clock,
    create: bool,
    read_only: bool,
    lock_wait: Duration,
    /// Simulations make files tiny and runs repeatable with these.
    pub(crate) min_log_bytes: u64,
    pub(crate) seed: Option<u64>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            retention: None,
            initial_retention: Duration::from_secs(7 * 86_400),
            durability: Durability::default(),
            policy: Policy { admit_expired: false, max_attempts: 10, lease_timeout_ms: None },
            memory_budget_bytes: Pool::DEFAULT_MEMORY_BUDGET,
            disk_budget_bytes: u64::MAX,
            pool: None,
            clock: Clock::System,
            create: true,
            read_only: false,
            lock_wait: Duration::ZERO,
            min_log_bytes: 32 << 10,
            seed: None,
        }
    }
}

impl Builder {
    /// How long a key is remembered after its last change, at least: from 1 second to [`FOREVER`].
    /// It is stored, and applies at once to the keys that are there already.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// The retention of a store that this call creates, if [`Self::retention`] names none. The default
    /// is 7 days.
    pub fn initial_retention(self, initial_retention: Duration) -> Self {
        Self { initial_retention, ..self }
    }

    /// What an answer survives. The default is [`Durability::PowerLoss`].
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// Treats a UUIDv7 that would be `Expired` as new: for keys that are the ids of old entities, or
    /// when a rare repeat is better than a refusal.
    pub fn admit_expired(mut self, admit: bool) -> Self {
        self.policy.admit_expired = admit;
        self
    }

    /// The failed attempts after which a key is poisoned. The default is 10.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.policy.max_attempts = attempts;
        self
    }

    /// Lets another caller take over a lease that is older than this. By default none is.
    pub fn lease_timeout(mut self, timeout: Duration) -> Self {
        self.policy.lease_timeout_ms = Some(millis(timeout));
        self
    }

    /// The bytes of memory for tables and buffers: at least 1 MiB, and 256 MiB by default. A store in
    /// a [`pool`](Self::pool) has a share of the pool's budget instead.
    pub fn memory_budget(self, bytes: u64) -> Self {
        Self { memory_budget_bytes: bytes, ..self }
    }

    /// Refuses new keys when the files would grow past this many bytes, which is at least 8 MiB.
    /// Nothing is dropped early. Work that has begun can always be completed and state can always be
    /// written, so those alone can take the store past its budget.
    pub fn disk_budget(self, bytes: u64) -> Self {
        Self { disk_budget_bytes: bytes, ..self }
    }

    /// Shares background threads and a memory budget with other stores.
    pub fn pool(self, pool: &Pool) -> Self {
        Self { pool: Some(pool.clone()), ..self }
    }

    /// Takes time from this clock instead of the system's.
    pub fn clock(self, clock: &ManualClock) -> Self {
        Self { clock: Clock::Manual(clock.clone()), ..self }
    }

    /// Whether to create the store if there is none. The default is to.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Opens a snapshot that changes nothing and works beside a running writer. It may
    /// include a commit whose sync is still under way. Writes fail with [`ErrorKind::ReadOnly`].
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Waits this long for another writer to close the store, as the old process does in a rolling restart.
    /// By default [`Self::open`] fails at once.
    pub fn wait_for_lock(self, lock_wait: Duration) -> Self {
        Self { lock_wait, ..self }
    }

    /// Opens the store in `dir`, recovers it if it was not closed, and applies expiry.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InUse`] if it is open for writing, in this process or another, for longer than
    ///   [`Self::wait_for_lock`].
    /// - [`ErrorKind::NotAStore`] if the folder holds something else.
    /// - [`ErrorKind::NotFound`] if there is no store and none may be created.
    /// - [`ErrorKind::Damaged`] or [`ErrorKind::NewerFormat`], naming the file.
    /// - [`ErrorKind::InvalidInput`] for an option that is out of range.
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<Store> {
        self.open_folder(Folder::at(dir.as_ref())?)
    }

    pub(crate) fn open_folder(&self, folder: Folder) -> Result<Store> {
        require(self.policy.max_attempts > 0, "max_attempts must be at least 1")?;
        require(self.policy.lease_timeout_ms != Some(0), "the lease timeout must be at least 1 ms")?;
        require(self.disk_budget_bytes >= MIN_DISK_BUDGET_BYTES, "the disk budget must be at least 8 MiB")?;
        let pool = match &self.pool {
            _ if self.read_only => Pool::without_threads(self.memory_budget_bytes),
            Some(pool) => pool.clone(),
            None => Pool::new(self.memory_budget_bytes)?,
        };
        pool.check_process()?;
        let metrics = Metrics::register(folder.root());
        let settings = Settings {
            clock: self.clock.clone(),
            wakeup: pool.wakeup(),
            memory: pool.memory(),
            metrics: metrics.clone(),
            retention: self.retention.map(Retention::new).transpose()?,
            initial_retention: Retention::new(self.initial_retention)?,
            sync_commits: self.durability == Durability::PowerLoss,
            disk_budget_bytes: self.disk_budget_bytes,
            min_log_bytes: self.min_log_bytes,
            seed: self.seed,
        };
        let engine = Arc::new(match self.read_only {
            true => Engine::open_read_only(folder, settings)?,
            false => self.open_once_unlocked(&folder, &settings)?,
        });
        Ok(Store(Arc::new(Receiver::new(engine, &pool, self.policy, metrics))))
    }

    fn open_once_unlocked(&self, folder: &Folder, settings: &Settings) -> Result<Engine> {
        let started = Instant::now();
        loop {
            match Engine::open(folder.clone(), settings.clone(), self.create) {
                Err(error) if error.kind() == ErrorKind::InUse && started.elapsed() < self.lock_wait => {
                    std::thread::sleep(LOCK_POLL);
                }
                opened => return opened,
            }
        }
    }
}

fn require(holds: bool, message: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(ErrorKind::InvalidInput, message)) }
}
