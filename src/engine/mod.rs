//! The storage engine: a log-structured store of keys and bytes. It knows nothing of leases.
//!
//! Each part owns its state and its locks, and calls only the parts below it.
//!
//! | Part | Owns |
//! |---|---|
//! | [`Waiter`], [`Housekeeper`] | the waits of async callers; expiry and other background work |
//! | [`Writer`] | commits, and the period that the active tables cover |
//! | [`Compactor`] | the seal and the merges that are under way |
//! | [`LogFiles`] | which files the log has, and the spare ones |
//! | [`Catalog`] | the manifest on disk, the counters, unlisted files and the disk budget |
//! | [`Memtable`] | the stripes, with their active tables and key locks |
//! | [`manifest`], [`view`] | nothing: they are values |
//!
//! [`Engine`] only opens, wires and closes them.

mod context;
mod sizes;
mod wakeup;

pub(crate) mod manifest;
mod view;

mod memtable;

mod catalog;

mod wal;

mod compaction;

mod write;

mod background;
mod recovery;
pub(crate) mod stats;

use std::sync::Arc;
use std::time::Duration;

pub use background::Pool;
pub(crate) use background::{Wait, block_on};
#[cfg(any(test, fuzzing))]
pub(crate) use compaction::Urgency;
pub(crate) use context::Settings;
pub(crate) use memtable::{KeyLock, KeyState, Lookup, Many, One, Stripes};
pub(crate) use recovery::read_beside_writer;
pub(crate) use view::{Frozen, Sealed, View};
pub(crate) use write::{Dates, Halt, Txn};

use self::background::{Expiry, Housekeeper, Membership, Waiter};
use self::catalog::Catalog;
use self::compaction::Compactor;
use self::context::Context;
use self::manifest::layout::{self, Reserve};
use self::manifest::{Manifest, ManifestEdit};
use self::memtable::Memtable;
use self::recovery::Recovered;
use self::wal::LogFiles;
use self::write::Writer;
use crate::disk::{Folder, Lock};
use crate::error::{Error, ErrorKind, Result};
pub(crate) use crate::log::Lsn;
use crate::log::{Log, MarkFile};
use crate::sync::Mutex;

/// A job that has panicked is still run, since expiry goes on in a store that has failed.
const AFTER_PANIC: Duration = Duration::from_secs(30);

pub(crate) struct Engine {
    pub context: Arc<Context>,
    pub catalog: Arc<Catalog>,
    pub log_files: Arc<LogFiles>,
    pub compactor: Arc<Compactor>,
    pub writer: Arc<Writer>,
    pub waiter: Waiter,
    pub housekeeper: Arc<Housekeeper>,
    /// `None` until the background work starts, and after closing.
    membership: Mutex<Option<Membership>>,
    /// `None` in a read-only store, and after closing.
    folder_lock: Mutex<Option<Lock>>,
}

impl Engine {
    /// Locks the folder and recovers the store in it.
    pub fn open(folder: Folder, settings: Settings, create: bool) -> Result<Self> {
        if !create {
            layout::require_store(&folder)?;
        } else if !layout::holds_store(&folder)? {
            folder.create_root()?;
        }
        let (folder, lock) = folder.lock_folder(layout::LOCK)?;
        if !layout::holds_store(&folder)? {
            let retention = settings.retention.unwrap_or(settings.initial_retention);
            let first = Manifest::first(settings.seed, retention, settings.clock.wall_ms());
            layout::write_first_manifest(&folder, &first.encode())?;
        }
        let recovered = Recovered::read(&folder, layout::read_manifest(&folder)?)?;
        layout::remove_orphans(&folder, recovered.manifest())?;
        let reserve = Reserve::find(&folder)?;

        let ((time, view), mark_file) = (recovered.resume(&settings), MarkFile::open(&folder)?);
        let context = Context::new(folder, time, view.placement(), settings, Some(mark_file));
        context.update_max_log_bytes()?;
        let engine = Self::wire(context, view, reserve, Some(lock));
        engine.seal_recovered()?;
        Ok(engine)
    }

    /// Holds up no writer and changes nothing. Expiry is applied in memory only.
    pub fn open_read_only(folder: Folder, settings: Settings) -> Result<Self> {
        let recovered = read_beside_writer(&folder, |manifest| Recovered::read(&folder, manifest))?;
        let (time, view) = recovered.resume(&settings);
        let view = recovery::without_expired(view, &time);
        let context = Context::new(folder, time, view.placement(), settings, None);
        context.latch.refuse_with(Error::at(ErrorKind::ReadOnly, context.folder.root(), "the store is open read-only"));
        let engine = Self::wire(context, view, Reserve::default(), None);
        engine.housekeeper.stop();
        Ok(engine)
    }

    fn wire(context: Context, view: View, reserve: Reserve, folder_lock: Option<Lock>) -> Self {
        let context = Arc::new(context);
        let Context { placement, mark_file, latch, settings, .. } = &*context;
        let log = Arc::new(Log::new(*placement, mark_file.clone(), Arc::clone(latch), settings.metrics.clone()));
        let memtable = Arc::new(Memtable::new(view));
        let catalog = Arc::new(Catalog::new(&context, &memtable, reserve));
        let log_files = Arc::new(LogFiles::new(&context, &log, &catalog));
        let compactor = Arc::new(Compactor::new(&context, &memtable, &catalog, &log_files));
        let writer = Arc::new(Writer::new(&context, &log, &memtable, &catalog, &log_files, &compactor));
        let expiry = Expiry::new(&context, &memtable, &catalog, &compactor, &writer);
        Self {
            waiter: Waiter::new(&context, &log, &writer),
            housekeeper: Arc::new(Housekeeper::new(
                &context, &memtable, &catalog, &log_files, &compactor, &writer, expiry,
            )),
            context,
            catalog,
            log_files,
            compactor,
            writer,
            membership: Mutex::new(None),
            folder_lock: Mutex::new(folder_lock),
        }
    }

    /// Seals what was replayed from the log. So every answer rests on synced segments, whatever state the
    /// log was in, and no old log file is ever appended to.
    fn seal_recovered(&self) -> Result<()> {
        // Expiry comes first, since it may free the room that sealing needs.
        self.housekeeper.drop_expired_buckets()?;
        self.catalog.collect_garbage()?;
        self.compactor.make_disk_room(0)?;
        let replayed = self.writer.view().frozen.len();
        for left in (0..replayed).rev() {
            self.compactor.seal_down_to(left)?;
            self.housekeeper.drop_expired_buckets()?;
        }
        if replayed == 0 {
            self.catalog.apply(ManifestEdit::Refresh)?;
        }
        self.context.mark_file.iter().try_for_each(|mark_file| mark_file.clear())?;
        self.catalog.collect_garbage()?;
        self.context.check_writable()
    }

    /// Hands the background work to the pool's threads. `on_pass` runs on each maintenance pass, and
    /// returns how soon it wants the next.
    pub fn start(&self, pool: &Pool, on_pass: impl Fn() -> Duration + Send + 'static) {
        if pool.has_threads() {
            self.context.time.clock.watch(Arc::downgrade(&self.housekeeper) as _);
        }
        let job = |run: fn(&Housekeeper) -> Duration| {
            let housekeeper = Arc::clone(&self.housekeeper);
            move || run(&housekeeper)
        };
        let (maintain, merge) = (job(Housekeeper::maintain), job(Housekeeper::merge));
        let maintain = self.contained(move || on_pass().min(maintain()));
        *self.membership.lock() = Some(pool.join(maintain, self.contained(merge)));
    }

    /// Keeps a panic in this store's job from ending a thread that other stores share.
    fn contained<F: Fn() -> Duration + Send>(&self, job: F) -> impl Fn() -> Duration + Send + use<F> {
        let context = Arc::clone(&self.context);
        move || context.contain_panic(&job).unwrap_or(AFTER_PANIC)
    }

    /// Seals what is left, so that a closed store has no log, and unlocks the folder. If sealing fails, the
    /// log is still there to recover from. Later calls do nothing.
    pub fn close(&self) -> Result<()> {
        if let Err(forked) = self.context.check_process() {
            // The files are the parent's, and the threads do not exist here. Only the child's share of the
            // folder's lock goes, which would otherwise outlive a parent that is killed.
            std::mem::forget(self.membership.lock().take());
            self.folder_lock.lock().take();
            return Err(forked);
        }
        self.context.begin_closing();
        let membership = self.membership.lock().take();
        drop(membership);
        self.waiter.stop();
        self.housekeeper.stop();
        let Some(_unlocked_at_return) = self.folder_lock.lock().take() else { return Ok(()) };

        let sealed = self.context.check_writable().and_then(|()| {
            self.writer.periods.end();
            self.compactor.seal_down_to(0)?;
            self.catalog.note_clock_step()?;
            self.log_files.drop_all_spares()
        });
        self.log_files.close();
        sealed.and(self.catalog.collect_garbage().map(drop))
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests;
