//! Linux's calls for keeping the disk's queue short. Other systems do without them.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Freeing blocks keeps the disk busy in proportion to their number.
const SHRINK_BYTES: u64 = 1 << 20;

/// Only the disk's own errors count. A kernel or sandbox that refuses the call costs only speed.
pub(super) fn start_writeback(file: &File, offset: u64, len: usize) -> io::Result<()> {
    // SAFETY: the call takes no pointer, and the descriptor is open while `file` is borrowed.
    if unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, len as _, libc::SYNC_FILE_RANGE_WRITE) } == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    if matches!(error.raw_os_error(), Some(libc::EIO | libc::ENOSPC)) { Err(error) } else { Ok(()) }
}

/// Takes a read lock on the folder itself, for as long as the result is open. It makes no one wait:
/// a folder cannot be opened for writing, so no write lock exists.
pub(super) fn pin(folder: &Path) -> io::Result<File> {
    let folder = File::open(folder)?;
    match record_lock(&folder, libc::F_OFD_SETLK, libc::F_RDLCK) {
        // Where no one can ask for pins, no file is shrunk.
        Err(error) if is_pinned(&folder).is_ok() => Err(error),
        _ => Ok(folder),
    }
}

fn is_pinned(folder: &File) -> io::Result<bool> {
    Ok(record_lock(folder, libc::F_OFD_GETLK, libc::F_WRLCK)? != libc::F_UNLCK)
}

/// Sets or tests a lock on the whole file, and returns the kind of lock that the kernel reports.
fn record_lock(file: &File, command: libc::c_int, kind: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: `flock` holds only integers, for which zero is valid.
    let mut lock = libc::flock { l_type: kind as _, ..unsafe { std::mem::zeroed() } };
    // SAFETY: both commands take a pointer to a `flock`, and the descriptor is open while `file` is borrowed.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}

/// Unlinks the file and gives its room back in steps, unless a pin or another name may lead to it.
/// Whoever pins the folder later can no longer open the file.
pub(super) fn remove_in_steps(folder: &Path, name: &str) -> io::Result<()> {
    let path = folder.join(name);
    let file = File::options().write(true).open(&path);
    fs::remove_file(&path)?;
    // Closing the file frees whatever a failure leaves.
    let _ = file.and_then(|file| {
        let metadata = file.metadata()?;
        if metadata.nlink() > 0 || is_pinned(&File::open(folder)?)? {
            return Ok(());
        }
        (1..metadata.len().div_ceil(SHRINK_BYTES)).rev().try_for_each(|steps| file.set_len(steps * SHRINK_BYTES))
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE_BYTES: u64 = 5 * SHRINK_BYTES;

    /// What is left of a file for someone who had it open.
    fn bytes_after_removal<T>(before: impl FnOnce(&Path) -> T) -> u64 {
        let dir = tempfile::tempdir().unwrap();
        let file = File::create(dir.path().join("file")).unwrap();
        file.set_len(FILE_BYTES).unwrap();
        let _kept = before(dir.path());
        remove_in_steps(dir.path(), "file").unwrap();
        assert!(!dir.path().join("file").exists());
        file.metadata().unwrap().len()
    }

    #[test]
    fn a_file_that_no_one_can_reach_is_shrunk() {
        assert_eq!(bytes_after_removal(|_| ()), SHRINK_BYTES);
    }

    #[test]
    fn a_pin_or_a_hard_link_keeps_the_file_whole() {
        assert_eq!(bytes_after_removal(|dir| pin(dir).unwrap()), FILE_BYTES);
        assert_eq!(bytes_after_removal(|dir| fs::hard_link(dir.join("file"), dir.join("link")).unwrap()), FILE_BYTES);
    }
}
