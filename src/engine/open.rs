//! Opening, recovering and closing.
//!
//! Recovery replays the log into tables and seals them, so what it answers from is on the disk
//! whatever state the log was in, and no old log file is ever appended to. Closing seals too: a
//! closed store has no log.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use event_listener::Event;

use super::Engine;
use super::catalog::Catalog;
use super::holds::Holds;
use super::layout::{self, Reserve};
use super::load::{Loaded, read_beside_writer};
use super::manifest::Manifest;
use super::pool::Bell;
use super::stripes::{KeptStripe, Stripe};
use super::timeline::Timeline;
use super::view::{Frozen, Sealed, View};
use crate::clock::Clock;
use crate::disk::{Folder, Lock};
use crate::error::{Error, ErrorKind, Result};
use crate::latch::Latch;
use crate::log::{Log, Position};
use crate::sync::{AtomicBool, AtomicU64, Mutex, Ordering, Padded};
use crate::table::{KeptTable, STRIPES, Tables, TimedTable};
use crate::telemetry::Metrics;

#[derive(Clone)]
pub(crate) struct Settings {
    pub clock: Clock,
    pub bell: Arc<Bell>,
    pub metrics: Metrics,
    /// `None` keeps the stored one.
    pub retention_ms: Option<u64>,
    pub default_retention_ms: u64,
    /// Whether answers wait for a sync.
    pub sync_commits: bool,
    pub disk_budget_bytes: u64,
    /// The size of the first log file. A power of two.
    pub min_log_bytes: u64,
    /// For a new store. `None` draws one at random.
    pub seed: Option<u64>,
}

impl Engine {
    pub fn open(folder: Folder, settings: Settings, create: bool) -> Result<Self> {
        if !create {
            layout::require_store(&folder)?;
        } else if !layout::holds_store(&folder)? {
            folder.create_root()?;
        }
        let lock = folder.lock(layout::LOCK)?;
        if !layout::holds_store(&folder)? {
            layout::write_first_manifest(&folder, &first_manifest(&settings).encode())?;
        }
        let loaded = Loaded::read(&folder, layout::read_manifest(&folder)?)?;
        layout::remove_orphans(&folder, &loaded.sealed.manifest)?;
        let reserve = Reserve::find(&folder)?;

        let engine = Self::assemble(folder, settings, loaded, reserve, Some(lock));
        engine.update_max_log_bytes()?;
        // Expiry comes first, since it may free the room that sealing needs.
        engine.expire()?;
        engine.sweep()?;
        let replayed = engine.view().frozen.len();
        for left in (0..replayed).rev() {
            engine.seal_down_to(left)?;
            engine.expire()?;
        }
        if replayed == 0 {
            engine.edit_manifest(|_| {})?;
        }
        engine.sweep()?;
        Ok(engine)
    }

    /// Holds up no writer and changes nothing. Expiry is applied in memory only.
    pub fn open_read_only(folder: Folder, settings: Settings) -> Result<Self> {
        let loaded = read_beside_writer(&folder, |manifest| Loaded::read(&folder, manifest))?;
        let engine = Self::assemble(folder, settings, loaded, Reserve::default(), None);
        engine.latch.refuse_with(Error::at(ErrorKind::ReadOnly, engine.folder.root(), "the store is open read-only"));

        let mut manifest = engine.manifest();
        let due = engine.due_buckets(&manifest);
        engine.drop_buckets(&mut manifest, due);
        let mut frozen = engine.view().frozen.clone();
        for replayed in frozen.iter_mut().rev() {
            let aging = engine.aging_of(replayed);
            if !engine.expires_unsealed(&aging, &manifest) {
                break;
            }
            engine.raise_horizon(&mut manifest, &aging);
            let tables = Tables { kept: replayed.tables.kept.clone(), ..Tables::new(engine.placement) };
            *replayed = Arc::new(Frozen::new(tables, replayed.recorded_ms.clone(), aging.end_ms, 0));
        }
        let sealed = Arc::new(Sealed::new(manifest, engine.view().sealed.segments().cloned()));
        engine.lock_all().publish(|view| *view = View { frozen, sealed });
        Ok(engine)
    }

    fn assemble(folder: Folder, settings: Settings, loaded: Loaded, reserve: Reserve, lock: Option<Lock>) -> Self {
        let (manifest, placement) = (&loaded.sealed.manifest, loaded.sealed.manifest.placement());
        let retention_ms = settings.retention_ms.unwrap_or(manifest.retention_ms);
        let time = Timeline::resume(settings.clock.clone(), manifest, retention_ms, loaded.log_time_ms());
        let (next_sequence, next_file_number) = (manifest.sequence_ceiling, manifest.next_file_number);
        let view = Arc::new(loaded.into_view(time.now_ms()));
        let last_write = Position::default();
        let stripe = || Stripe {
            table: TimedTable::new(placement),
            holds: Holds::new(placement),
            view: Arc::clone(&view),
            last_write,
        };
        let latch = Arc::new(Latch::default());
        Self {
            folder,
            time,
            placement,
            period_end_ms: AtomicU64::new(0),
            next_sequence: Padded(AtomicU64::new(next_sequence)),
            next_file_number: AtomicU64::new(next_file_number),
            max_log_bytes: AtomicU64::new(settings.min_log_bytes),
            next_log_bytes: AtomicU64::new(0),
            budget: Default::default(),
            closing: AtomicBool::new(false),
            hold_event: Event::new(),
            delegate: Default::default(),
            timekeeping: Mutex::new(()),
            sealing: Mutex::new(()),
            intake: Mutex::default(),
            making_log: Mutex::new(()),
            catalog: Mutex::new(Catalog { reserve, last_log_ordinal: 0, merging: HashSet::new() }),
            garbage: Mutex::default(),
            stripes: (0..STRIPES).map(|_| Padded(Mutex::new(stripe()))).collect(),
            kept: Padded(Mutex::new(KeptStripe { table: KeptTable::default(), view: Arc::clone(&view), last_write })),
            view: Mutex::new(view),
            spare_tables: Mutex::new(None),
            backdated: Mutex::default(),
            log: Log::new(placement, Arc::clone(&latch), settings.metrics.clone()),
            folder_lock: Mutex::new(lock),
            latch,
            settings,
        }
    }

    /// Tells routine merges to stop.
    pub fn begin_closing(&self) {
        self.closing.store(true, Ordering::Relaxed);
    }

    /// Seals what is left and frees the lock. If that fails, the log is still there to recover from.
    pub fn close(&self) {
        self.delegate.stop();
        let _timekeeping = self.timekeeping.lock();
        if self.check_writable().is_ok() {
            self.end_period(&mut self.intake.lock());
            let _ = self.seal_down_to(0).and_then(|()| self.edit_manifest(|manifest| manifest.logs.clear()));
        }
        self.log.close();
        let _ = self.sweep();
        self.folder_lock.lock().take();
    }
}

fn first_manifest(settings: &Settings) -> Manifest {
    let now_ms = settings.clock.wall_ms();
    Manifest {
        seed: settings.seed.unwrap_or_else(|| RandomState::new().hash_one(now_ms)),
        retention_ms: settings.retention_ms.unwrap_or(settings.default_retention_ms),
        store_time_ms: now_ms,
        wall_time_ms: now_ms,
        next_file_number: 1,
        sequence_ceiling: 1,
        ..Manifest::default()
    }
}
