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

/// Keeps a value that threads often write off the cache lines of its neighbours.
#[repr(align(128))]
pub(crate) struct Padded<T>(pub T);

impl<T> std::ops::Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}
