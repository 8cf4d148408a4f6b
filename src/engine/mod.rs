//! The storage engine. It knows keys and bytes, and nothing of leases.
//!
//! ```text
//! call -> lock stripes -> look up -> log -> active tables -> wait for the sync -> answer
//!                                             | freeze -> seal -> merge -> expire
//! ```
//!
//! Locks are taken in the order of [`Engine`]'s fields.

mod aging;
mod backdating;
mod budget;
mod catalog;
mod census;
mod expiry;
mod holds;
pub(crate) mod layout;
mod limits;
mod load;
mod log_supply;
mod lookup;
pub(crate) mod manifest;
mod merge;
mod merge_policy;
mod newest_wins;
mod open;
mod pool;
mod rotate;
mod routes;
mod scan;
mod seal;
mod slot;
mod sort;
mod split;
mod stripes;
mod table_supply;
mod timeline;
mod txn;
mod upkeep;
mod view;
mod waiting;

use std::sync::Arc;

use event_listener::Event;

pub(crate) use backdating::Dates;
pub(crate) use holds::Hold;
pub(crate) use load::read_beside_writer;
#[cfg(any(test, fuzzing))]
pub(crate) use merge_policy::Urgency;
pub(crate) use open::Settings;
pub use pool::Pool;
pub(crate) use slot::Slot;
pub(crate) use stripes::{Many, Stripes};
pub(crate) use txn::{Halt, Ticket, Txn};
pub(crate) use view::{Frozen, Sealed, View};
pub(crate) use waiting::{Wait, block_on};

use crate::disk::{Folder, Lock};
use crate::error::Result;
use crate::latch::Latch;
use crate::log::{Log, SyncTotals};
use crate::placement::Placement;
use crate::sync::{AtomicBool, AtomicU64, Mutex, Ordering, Padded};
use crate::table::Tables;

pub(crate) struct Engine {
    pub folder: Folder,
    pub time: timeline::Timeline,
    pub placement: Placement,
    settings: Settings,
    latch: Arc<Latch>,
    /// The end of the bucket that the active tables belong to. Zero between periods.
    period_end_ms: AtomicU64,
    next_sequence: Padded<AtomicU64>,
    next_file_number: AtomicU64,
    max_log_bytes: AtomicU64,
    next_log_bytes: AtomicU64,
    budget: budget::Budget,
    closing: AtomicBool,
    /// Fires when a hold ends or may have timed out.
    pub hold_event: Event,
    delegate: waiting::Delegate,

    timekeeping: Mutex<()>,
    sealing: Mutex<()>,
    intake: Mutex<rotate::Intake>,
    making_log: Mutex<()>,
    catalog: Mutex<catalog::Catalog>,
    garbage: Mutex<Vec<catalog::Garbage>>,
    stripes: Box<[Padded<Mutex<stripes::Stripe>>]>,
    kept: Padded<Mutex<stripes::KeptStripe>>,
    view: Mutex<Arc<View>>,
    spare_tables: Mutex<Option<Tables>>,
    backdated: Mutex<backdating::Backdated>,
    log: Log,
    folder_lock: Mutex<Option<Lock>>,
}

impl Engine {
    pub fn view(&self) -> Arc<View> {
        Arc::clone(&self.view.lock())
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        self.latch.check()
    }

    /// A number above all that this store has ever handed out, crashes included.
    pub fn next_sequence(&self) -> u64 {
        self.next_sequences(1)
    }

    /// The first of `count` such numbers in a row.
    pub fn next_sequences(&self, count: usize) -> u64 {
        self.next_sequence.fetch_add(count as u64, Ordering::Relaxed)
    }

    /// Makes everything committed so far survive power loss.
    pub fn sync(&self) -> Result<()> {
        self.check_writable()?;
        self.log.sync_through(self.log.appended())
    }

    pub fn sync_totals(&self) -> SyncTotals {
        self.log.sync_totals()
    }
}
