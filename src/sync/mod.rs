//! The locks, atomics and threads that the engine uses, named once so that a schedule explorer can
//! stand in for them.

#[cfg(all(test, shuttle))]
mod explored;

#[cfg(all(test, shuttle))]
pub(crate) use {
    explored::{Condvar, Mutex, MutexGuard},
    shuttle::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    shuttle::thread,
};
#[cfg(not(all(test, shuttle)))]
pub(crate) use {
    parking_lot::{Condvar, Mutex, MutexGuard},
    std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    std::thread,
};
