//! Noticing that this process is a forked copy of the one that opened a store.
//!
//! A child shares its parent's files, locks and mappings, and has none of its threads. So it must neither
//! write nor wait. Asking for the process id would cost every call a system call; a fork handler costs a load.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many forks lie between the first process and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy)]
pub(crate) struct Process {
    forks: u32,
}

impl Process {
    pub fn current() -> Self {
        #[cfg(unix)]
        count_forks();
        Self { forks: FORKS.load(Relaxed) }
    }

    /// False in a forked child.
    #[inline]
    pub fn is_current(self) -> bool {
        self.forks == FORKS.load(Relaxed)
    }
}

#[cfg(unix)]
fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handler only changes an atomic, which is allowed between `fork` and `exec`.
        let status = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        assert_eq!(status, 0, "there is no memory for a fork handler");
    });
}
