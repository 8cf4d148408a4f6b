//! The stores under test, behind one trait.

#[cfg(feature = "fjall")]
mod fjall;
#[cfg(feature = "lmdb")]
mod lmdb;
pub mod ours;
#[cfg_attr(
    not(all(feature = "redis", feature = "rocksdb")),
    allow(dead_code, reason = "some of the peers that use it are left out")
)]
mod peer;
#[cfg(feature = "redb")]
mod redb;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "rocksdb")]
mod rocksdb;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::ops::Range;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use firstseen::{Durability, Fingerprint};

use crate::workload::{Messages, Shape};

/// The peers in this build.
pub const PEERS: &[Contestant] = &[
    #[cfg(feature = "rocksdb")]
    Contestant::new("RocksDB", rocksdb::open),
    #[cfg(feature = "lmdb")]
    Contestant::new("LMDB", lmdb::open),
    #[cfg(feature = "fjall")]
    Contestant::new("fjall", fjall::open),
    #[cfg(feature = "redb")]
    Contestant {
        // Its unsynced commits are lost when the process dies.
        has_process_crash_mode: false,
        ..Contestant::new("redb", redb::open)
    },
    #[cfg(feature = "sqlite")]
    Contestant::new("SQLite", sqlite::open),
    #[cfg(feature = "redis")]
    Contestant::new("Redis", redis::open),
];

type Open = fn(&Path, &Setup) -> Result<Arc<dyn Engine>>;

/// An engine that can be opened in an empty directory.
#[derive(Clone, Copy)]
pub struct Contestant {
    pub name: &'static str,
    pub open: Open,
    pub has_process_crash_mode: bool,
}

impl Contestant {
    const fn new(name: &'static str, open: Open) -> Self {
        Self { name, open, has_process_crash_mode: true }
    }
}

/// What an expert would know of the work when configuring an engine.
#[derive(Clone, Copy)]
pub struct Setup {
    pub shape: Shape,
    pub durability: Durability,
    /// Runs firstseen with this retention on a manual clock that starts at this time.
    pub expiry: Option<(Duration, SystemTime)>,
}

/// Whether a message is new, some time later.
pub type Pending<'a> = Pin<Box<dyn Future<Output = Result<bool>> + Send + 'a>>;

/// A store that tells new messages (`true`) from repeats. Batches come from one caller at a time.
pub trait Engine: Send + Sync {
    fn insert(&self, id: &[u8]) -> Result<bool>;

    /// `None` from an engine with no async interface, which is then called through `spawn_blocking`.
    fn insert_async(&self, id: &[u8]) -> Option<Pending<'_>>;

    fn insert_batch(&self, messages: &Messages, batch: Range<usize>) -> Result<Vec<bool>>;

    /// Claims a batch with one durable write and completes it with another.
    fn process_batch(&self, messages: &Messages, batch: Range<usize>, handler: &Handler) -> Result<Vec<bool>>;

    /// Moves the clock that [`Setup::expiry`] asked for.
    fn set_time(&self, _now: SystemTime) {}

    /// Syncs, and waits for the background work that earlier calls have caused.
    fn settle(&self) -> Result<()>;
}

/// What a consumer stores for each message that it handles.
pub struct Handler {
    pub result: Vec<u8>,
    /// Also add one to an account's balance, and queue a copy of the result in the outbox.
    pub keeps_ledger: bool,
}

impl Handler {
    const ACCOUNTS: u64 = 10_000;

    pub fn new(result_bytes: usize, keeps_ledger: bool) -> Self {
        let mut result = vec![0; result_bytes];
        fastrand::Rng::with_seed(0).fill(&mut result);
        Self { result, keeps_ledger }
    }

    fn fingerprint(id: &[u8]) -> Fingerprint {
        Fingerprint::of(id)
    }

    fn account(serial: u64) -> String {
        format!("account-{}", serial.wrapping_mul(7919) % Self::ACCOUNTS)
    }

    fn credit(balance: Option<&[u8]>) -> Result<[u8; 8]> {
        let balance = balance.map_or(Ok([0; 8]), <[u8; 8]>::try_from)?;
        Ok((u64::from_le_bytes(balance) + 1).to_le_bytes())
    }
}
