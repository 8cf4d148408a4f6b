use std::fs;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, SystemTime};

use firstseen::{Builder, Claim, ErrorKind, Key, Lease, ManualClock, Store};
use tempfile::TempDir;

pub const DAY: Duration = Duration::from_secs(86_400);

/// A store with a folder and a clock of its own.
pub struct TestStore {
    store: Option<Store>,
    pub clock: ManualClock,
    builder: Builder,
    pub dir: TempDir,
}

impl TestStore {
    pub fn new() -> Self {
        Self::with(Store::builder())
    }

    pub fn with(builder: Builder) -> Self {
        let (dir, clock) = (TempDir::new().unwrap(), ManualClock::new());
        let builder = builder.clock(&clock);
        Self { store: Some(builder.open(&dir).unwrap()), clock, builder, dir }
    }

    pub fn reopen(&mut self) {
        self.store = None;
        self.store = Some(self.builder.open(&self.dir).unwrap());
    }

    /// The store that the death of the process would leave at this moment.
    pub fn after_crash(&self) -> Self {
        let copy = || {
            let dir = TempDir::new()?;
            let manifest = || fs::read(self.dir.path().join("firstseen.manifest"));
            let before = manifest()?;
            for entry in fs::read_dir(&self.dir)? {
                let entry = entry?;
                fs::copy(entry.path(), dir.path().join(entry.file_name()))?;
            }
            std::io::Result::Ok((before == manifest()?).then_some(dir))
        };
        // Background work may change the files during a copy.
        let dir = (0..100).find_map(|_| copy().ok().flatten()).unwrap();
        Self {
            store: Some(self.builder.open(&dir).unwrap()),
            clock: self.clock.clone(),
            builder: self.builder.clone(),
            dir,
        }
    }

    /// A UUIDv7 of the clock's present time.
    pub fn fresh(&self, serial: u64) -> Key {
        v7(self.clock.now(), serial)
    }

    #[track_caller]
    pub fn lease(&self, key: Key) -> Lease {
        acquired(self.claim(key, None).unwrap())
    }
}

impl Deref for TestStore {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store.as_ref().unwrap()
    }
}

pub fn key(name: impl ToString) -> Key {
    Key::new(name.to_string()).unwrap()
}

pub fn v7(time: SystemTime, serial: u64) -> Key {
    let ms = time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64;
    let tail = u128::from(serial).to_be_bytes()[6..].try_into().unwrap();
    Key::new(uuid::Builder::from_unix_timestamp_millis(ms, &tail).into_uuid()).unwrap()
}

#[track_caller]
pub fn acquired(claim: Claim) -> Lease {
    match claim {
        Claim::Acquired(lease) => lease,
        other => panic!("no lease: {other:?}"),
    }
}

#[track_caller]
pub fn error_kind<T: std::fmt::Debug, E: Into<firstseen::Error>>(result: Result<T, E>) -> ErrorKind {
    result.unwrap_err().into().kind()
}

/// Waits for another thread to make `condition` true.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    for _ in 0..12_000 {
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    panic!("it did not happen in a minute");
}

/// A future that is polled by hand, and only when it has been woken.
pub struct Task<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + 'a>>,
    woken: Arc<Woken>,
    pub polls: u32,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl<'a, T> Task<'a, T> {
    pub fn new(future: impl Future<Output = T> + 'a) -> Self {
        Self { future: Box::pin(future), woken: Arc::new(Woken(true.into())), polls: 0 }
    }

    pub fn is_woken(&self) -> bool {
        self.woken.0.load(SeqCst)
    }

    pub fn poll_if_woken(&mut self) -> Poll<T> {
        if !self.woken.0.swap(false, SeqCst) {
            return Poll::Pending;
        }
        self.polls += 1;
        self.future.as_mut().poll(&mut Context::from_waker(&Waker::from(Arc::clone(&self.woken))))
    }
}
