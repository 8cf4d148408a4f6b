//! Standard output, for writers that must know when a write has failed.
//!
//! Rust hides two failures. Its runtime opens `/dev/null` in place of a closed standard output, and `io::Stdout`
//! reports success when the descriptor cannot be written to. Either would record keys whose records went nowhere.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

static CLOSED_AT_START: AtomicBool = AtomicBool::new(false);

/// The loader calls the functions in this section before Rust's runtime starts. Later, the runtime's `/dev/null`
/// cannot be told from one that the user chose.
#[cfg(any(target_os = "linux", target_os = "macos"))]
#[used]
#[allow(unsafe_code, reason = "the section holds pointers to C functions, and this is one")]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static CHECK_AT_START: extern "C" fn() = {
    extern "C" fn check() {
        CLOSED_AT_START.store(rustix::io::fcntl_getfd(rustix::stdio::stdout()).is_err(), Ordering::Relaxed);
    }
    check
};

/// An unbuffered writer to standard output. If that is closed, every write fails.
pub fn writer() -> Box<dyn Write> {
    // A Windows console needs the conversion to UTF-16 that `io::Stdout` does.
    if io::stdout().is_terminal() {
        return Box::new(io::stdout());
    }
    #[cfg(unix)]
    let duplicate = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(windows)]
    let duplicate = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    match duplicate {
        Ok(duplicate) if !CLOSED_AT_START.load(Ordering::Relaxed) => Box::new(File::from(duplicate)),
        _ => Box::new(Closed),
    }
}

struct Closed;

impl Write for Closed {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::Error::other("it is closed"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
