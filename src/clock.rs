//! Where time comes from. Every time inside the crate is a `u64` of milliseconds.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

/// How far [`Clock::steady_ms`] may lag: two ticks of the slowest kernel timer.
pub(crate) const STEADY_LAG_MS: u64 = 20;

/// A clock that moves only when told to, for tests of retention and lease timeouts.
///
/// ```
/// use std::time::Duration;
/// use firstseen::{Key, ManualClock, Store, Verdict};
///
/// # let dir = tempfile::tempdir()?;
/// let clock = ManualClock::new();
/// let store = Store::builder().clock(&clock).open(&dir)?;
/// let key = Key::new(uuid::Uuid::now_v7())?;
/// assert_eq!(store.insert(key)?, Verdict::New);
///
/// clock.advance(Duration::from_secs(9 * 86_400));
/// assert_eq!(store.insert(key)?, Verdict::Expired);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct ManualClock(Arc<Hands>);

struct Hands {
    wall_ms: AtomicU64,
    steady_ms: AtomicU64,
    watchers: Mutex<Vec<Weak<dyn Watcher>>>,
}

/// Something that has work to do when a manual clock moves.
pub(crate) trait Watcher: Send + Sync {
    fn clock_moved(&self);
}

impl ManualClock {
    /// A clock stopped at the present time.
    pub fn new() -> Self {
        Self::starting_at(SystemTime::now())
    }

    /// A clock stopped at `time`.
    pub fn starting_at(time: SystemTime) -> Self {
        Self(Arc::new(Hands {
            wall_ms: AtomicU64::new(unix_ms(time)),
            steady_ms: AtomicU64::new(0),
            watchers: Mutex::default(),
        }))
    }

    /// The wall-clock time.
    pub fn now(&self) -> SystemTime {
        system_time(self.0.wall_ms.load(Ordering::Acquire))
    }

    /// Lets time pass, in whole milliseconds. Open stores have applied expiry when this returns.
    pub fn advance(&self, by: Duration) {
        self.0.wall_ms.fetch_add(millis(by), Ordering::AcqRel);
        self.0.steady_ms.fetch_add(millis(by), Ordering::AcqRel);
        self.tell_watchers();
    }

    /// Steps the wall clock, as an operator or NTP would. No time passes.
    pub fn set(&self, time: SystemTime) {
        self.0.wall_ms.store(unix_ms(time), Ordering::Release);
        self.tell_watchers();
    }

    fn tell_watchers(&self) {
        let watchers: Vec<_> = self.0.watchers.lock().iter().filter_map(Weak::upgrade).collect();
        for watcher in watchers {
            watcher.clock_moved();
        }
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now()).finish()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Clock {
    #[default]
    System,
    Manual(ManualClock),
}

impl Clock {
    pub fn wall_ms(&self) -> u64 {
        match self {
            Self::System => unix_ms(SystemTime::now()),
            Self::Manual(clock) => clock.0.wall_ms.load(Ordering::Acquire),
        }
    }

    /// Time since an arbitrary start. Never steps, and is cheap enough to read on every commit.
    #[inline]
    pub fn steady_ms(&self) -> u64 {
        match self {
            Self::System => system_steady_ms(),
            Self::Manual(clock) => clock.0.steady_ms.load(Ordering::Acquire),
        }
    }

    pub fn watch(&self, watcher: Weak<dyn Watcher>) {
        if let Self::Manual(clock) = self {
            let mut watchers = clock.0.watchers.lock();
            watchers.retain(|watcher| watcher.strong_count() > 0);
            watchers.push(watcher);
        }
    }
}

#[cfg(target_os = "linux")]
#[inline]
fn system_steady_ms() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}

#[cfg(not(target_os = "linux"))]
fn system_steady_ms() -> u64 {
    use std::{sync::LazyLock, time::Instant};
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    millis(START.elapsed())
}

/// Saturates far enough below `u64::MAX` that sums of a few times cannot overflow.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().min(1 << 56) as u64
}

pub(crate) fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, millis)
}

pub(crate) fn system_time(unix_ms: u64) -> SystemTime {
    // The latest time a UUIDv7 can carry, which every platform can represent.
    SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms.min((1 << 48) - 1))
}
