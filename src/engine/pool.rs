//! The background threads and the memory budget, which stores can share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{AtomicUsize, Condvar, Mutex, Ordering, thread};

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
pub struct Pool(Arc<Workers>);

struct Workers {
    roster: Arc<Roster>,
    threads: Vec<thread::JoinHandle<()>>,
}

struct Roster {
    bell: Arc<Bell>,
    members: Mutex<Vec<Arc<Member>>>,
}

/// A store, once for each lane. A lane holds its lock while it works, and finds `None` once the
/// store has left.
struct Member {
    address: usize,
    jobs: [Mutex<Option<Job>>; 2],
}

/// Does a lane's next piece of work, and says how long the lane may then sleep.
type Job = Box<dyn Fn() -> Duration + Send>;

/// Merges are long, so they have a thread of their own and never hold up a seal.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Tend,
    Merge,
}

/// What a store needs of its pool.
pub(crate) struct Bell {
    memory_budget_bytes: u64,
    stores: AtomicUsize,
    signals: Mutex<Signals>,
    rung: [Condvar; 2],
}

#[derive(Default)]
struct Signals {
    rung: [bool; 2],
    stop: bool,
}

impl Bell {
    pub fn ring(&self, lane: Lane) {
        self.signals.lock().rung[lane as usize] = true;
        self.rung[lane as usize].notify_one();
    }

    pub fn memory_share_bytes(&self) -> u64 {
        self.memory_budget_bytes / self.stores.load(Ordering::Relaxed).max(1) as u64
    }

    /// Sleeps until the bell rings or the time is up. False means stop.
    fn sleep(&self, lane: Lane, time: Duration) -> bool {
        let mut signals = self.signals.lock();
        if !signals.rung[lane as usize] && !signals.stop && !time.is_zero() {
            self.rung[lane as usize].wait_for(&mut signals, time);
        }
        signals.rung[lane as usize] = false;
        !signals.stop
    }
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
        let mut workers = Workers::idle(memory_budget);
        for (lane, name) in [(Lane::Tend, "firstseen-tend"), (Lane::Merge, "firstseen-merge")] {
            let roster = Arc::clone(&workers.roster);
            workers.threads.push(spawn(name, move || roster.work(lane))?);
        }
        Ok(Self(Arc::new(workers)))
    }

    /// A pool with no threads. Its stores' work is done by their callers, or step by step.
    pub(crate) fn without_threads(memory_budget: u64) -> Self {
        Self(Arc::new(Workers::idle(memory_budget)))
    }

    pub(crate) fn has_threads(&self) -> bool {
        !self.0.threads.is_empty()
    }

    pub(crate) fn bell(&self) -> Arc<Bell> {
        Arc::clone(&self.0.roster.bell)
    }

    /// `chore` is a higher layer's share of [`Lane::Tend`].
    pub(crate) fn join(&self, engine: &Arc<Engine>, chore: impl Fn() -> Duration + Send + 'static) {
        let Roster { bell, members } = &*self.0.roster;
        let (tended, merged) = (Arc::clone(engine), Arc::clone(engine));
        let jobs: [Job; 2] =
            [Box::new(move || chore().min(tended.work(Lane::Tend))), Box::new(move || merged.work(Lane::Merge))];
        let jobs = jobs.map(|job| Mutex::new(Some(job)));
        members.lock().push(Arc::new(Member { address: Arc::as_ptr(engine).addr(), jobs }));
        bell.stores.fetch_add(1, Ordering::Relaxed);
        bell.ring(Lane::Tend);
        bell.ring(Lane::Merge);
    }

    /// Returns once no thread works on the store.
    pub(crate) fn leave(&self, engine: &Arc<Engine>) {
        let Roster { bell, members } = &*self.0.roster;
        let left: Vec<_> = members.lock().extract_if(.., |it| it.address == Arc::as_ptr(engine).addr()).collect();
        for member in left {
            member.jobs.iter().for_each(|job| *job.lock() = None);
            bell.stores.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("memory_budget", &self.0.roster.bell.memory_budget_bytes).finish_non_exhaustive()
    }
}

impl Workers {
    fn idle(memory_budget_bytes: u64) -> Self {
        let bell = Bell {
            memory_budget_bytes,
            stores: AtomicUsize::new(0),
            signals: Mutex::default(),
            rung: Default::default(),
        };
        Self { roster: Arc::new(Roster { bell: Arc::new(bell), members: Mutex::default() }), threads: Vec::new() }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let bell = &self.roster.bell;
        bell.signals.lock().stop = true;
        bell.rung.iter().for_each(|rung| _ = rung.notify_all());
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Roster {
    fn work(&self, lane: Lane) {
        let mut sleep = Duration::MAX;
        while self.bell.sleep(lane, sleep) {
            let members = self.members.lock().clone();
            let work = |member: &Arc<Member>| member.jobs[lane as usize].lock().as_ref().map(|job| job());
            sleep = members.iter().filter_map(work).min().unwrap_or(Duration::MAX);
        }
    }
}

pub(super) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<thread::JoinHandle<()>> {
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(run);
    spawned.map_err(|cause| Error::io(name.as_ref(), "start the thread", cause))
}
