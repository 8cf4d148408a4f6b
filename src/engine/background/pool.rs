//! The background threads and the memory budget, which stores can share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::disk::Process;
use crate::engine::sizes::MemoryBudget;
use crate::engine::wakeup::{Wakeup, Worker};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Mutex, thread};

const MIN_MEMORY_BUDGET_BYTES: u64 = 1 << 20;

/// Two background threads and a memory budget, for one store or many.
///
/// A store makes its own unless it is given one. The threads end when the pool and its stores have
/// all been dropped.
///
/// ```
/// use firstseen::{Pool, Store};
///
/// # let dir = tempfile::tempdir()?;
/// let pool = Pool::new(512 << 20)?;
/// let open = |partition: u32| Store::builder().pool(&pool).open(dir.path().join(partition.to_string()));
/// let stores = (0..12).map(open).collect::<Result<Vec<_>, _>>()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Threads>);

/// Joins the threads when it is dropped.
struct Threads {
    shared: Arc<Shared>,
    handles: Vec<thread::JoinHandle<()>>,
    process: Process,
}

struct Shared {
    wakeup: Arc<Wakeup>,
    memory: Arc<MemoryBudget>,
    stores: Mutex<Vec<Arc<Jobs>>>,
}

/// One store's job for each [`Worker`]. A worker keeps its job locked while it runs it, and finds `None`
/// once the store has left.
type Jobs = [Mutex<Option<Job>>; 2];

/// Does one piece of work, and says how long the worker may then sleep.
type Job = Box<dyn Fn() -> Duration + Send>;

/// A store's place in a pool. Dropping it returns once no thread works on the store.
pub(crate) struct Membership {
    pool: Pool,
    jobs: Arc<Jobs>,
}

impl Pool {
    /// The memory budget of a store that is given neither a budget nor a pool: 256 MiB.
    pub const DEFAULT_MEMORY_BUDGET: u64 = 256 << 20;

    /// Starts the threads. The stores divide `memory_budget` bytes evenly between them.
    ///
    /// The budget covers the tables and buffers of the engine. Segments are mapped files, which the
    /// operating system caches as it sees fit.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] for a budget under 1 MiB, and [`ErrorKind::Io`] if a thread cannot
    /// be started.
    pub fn new(memory_budget: u64) -> Result<Self> {
        if memory_budget < MIN_MEMORY_BUDGET_BYTES {
            let message = format!("the memory budget is {memory_budget} bytes; the least is {MIN_MEMORY_BUDGET_BYTES}");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let mut threads = Threads::none(memory_budget);
        for (worker, name) in [(Worker::Maintenance, "firstseen-maint"), (Worker::Merge, "firstseen-merge")] {
            let shared = Arc::clone(&threads.shared);
            threads.handles.push(spawn(name, move || shared.work(worker))?);
        }
        Ok(Self(Arc::new(threads)))
    }

    /// A pool with no threads. Its stores' work is done by their callers, or step by step.
    pub(crate) fn without_threads(memory_budget: u64) -> Self {
        Self(Arc::new(Threads::none(memory_budget)))
    }

    /// Fails in a forked child, which has none of the threads.
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.0.process.is_current() { Ok(()) } else { Err(Error::forked("pool")) }
    }

    pub(crate) fn has_threads(&self) -> bool {
        !self.0.handles.is_empty()
    }

    pub(crate) fn wakeup(&self) -> Arc<Wakeup> {
        Arc::clone(&self.0.shared.wakeup)
    }

    pub(crate) fn memory(&self) -> Arc<MemoryBudget> {
        Arc::clone(&self.0.shared.memory)
    }

    /// Has the threads run a store's two jobs again and again. Each returns how soon it wants to run next.
    pub(crate) fn join(
        &self,
        maintain: impl Fn() -> Duration + Send + 'static,
        merge: impl Fn() -> Duration + Send + 'static,
    ) -> Membership {
        let Shared { wakeup, memory, stores } = &*self.0.shared;
        let jobs = Arc::new([Box::new(maintain) as Job, Box::new(merge)].map(|job| Mutex::new(Some(job))));
        stores.lock().push(Arc::clone(&jobs));
        memory.add_store();
        wakeup.wake(Worker::Maintenance);
        wakeup.wake(Worker::Merge);
        Membership { pool: self.clone(), jobs }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("memory_budget", &self.0.shared.memory.total_bytes()).finish_non_exhaustive()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let Shared { memory, stores, .. } = &*self.pool.0.shared;
        stores.lock().retain(|jobs| !Arc::ptr_eq(jobs, &self.jobs));
        self.jobs.iter().for_each(|job| *job.lock() = None);
        memory.remove_store();
    }
}

impl Threads {
    fn none(memory_budget_bytes: u64) -> Self {
        let memory = Arc::new(MemoryBudget::new(memory_budget_bytes));
        Self {
            shared: Arc::new(Shared { wakeup: Arc::default(), memory, stores: Mutex::default() }),
            handles: Vec::new(),
            process: Process::current(),
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if !self.process.is_current() {
            // A forked child has no such threads to join.
            return std::mem::forget(std::mem::take(&mut self.handles));
        }
        self.shared.wakeup.stop_workers();
        self.handles.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Shared {
    fn work(&self, worker: Worker) {
        let mut sleep = Duration::MAX;
        while self.wakeup.sleep(worker, sleep) {
            let stores = self.stores.lock().clone();
            let run = |jobs: &Arc<Jobs>| jobs[worker as usize].lock().as_ref().map(|job| job());
            sleep = stores.iter().filter_map(run).min().unwrap_or(Duration::MAX);
        }
    }
}

pub(super) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<thread::JoinHandle<()>> {
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(run);
    spawned.map_err(|cause| Error::io(name.as_ref(), "start the thread", cause))
}
