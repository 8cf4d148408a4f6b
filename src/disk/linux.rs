//! Linux's calls for keeping the disk's queue short. Other systems do without them.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::OFlags;

use super::platform::Directory;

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

/// Keeps a file that is about to be mapped from being shrunk, by any process. The lock belongs to the
/// open file, so it lasts as long as the mapping does. Fails if the shrinking has begun.
pub(super) fn keep_whole(file: &File) -> io::Result<()> {
    // Where files cannot be locked, none is shrunk.
    try_lock(file, libc::F_RDLCK)
        .or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Err(error) } else { Ok(()) })
}

fn try_lock(file: &File, kind: libc::c_int) -> io::Result<()> {
    // SAFETY: `flock` holds only integers, for which zero is valid.
    let whole_file = libc::flock { l_type: kind as _, ..unsafe { std::mem::zeroed() } };
    // SAFETY: the command reads a `flock`, and the descriptor is open while `file` is borrowed.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const whole_file) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Unlinks the file and gives its room back in steps, unless it is mapped or has another name.
pub(super) fn remove_in_steps(directory: &Directory, name: &str) -> io::Result<()> {
    let file = directory.open_with(name, OFlags::WRONLY);
    directory.remove(name)?;
    // Closing the file frees whatever a failure leaves.
    let _ = file.and_then(|file| {
        let metadata = file.metadata()?;
        if metadata.nlink() > 0 {
            return Ok(());
        }
        try_lock(&file, libc::F_WRLCK)?;
        (1..metadata.len().div_ceil(SHRINK_BYTES)).rev().try_for_each(|steps| file.set_len(steps * SHRINK_BYTES))
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::disk::Folder;

    const FILE_BYTES: u64 = 5 * SHRINK_BYTES;

    /// What is left of a file for someone who had it open.
    fn bytes_after_removal<T>(before: impl FnOnce(&Folder) -> T) -> u64 {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::at(dir.path()).unwrap();
        let file = File::create(folder.path("file")).unwrap();
        file.set_len(FILE_BYTES).unwrap();
        let _kept = before(&folder);
        folder.remove_gently("file").unwrap();
        assert!(!folder.path("file").exists());
        file.metadata().unwrap().len()
    }

    #[test]
    fn a_file_that_no_one_can_reach_is_shrunk() {
        assert_eq!(bytes_after_removal(|_| ()), SHRINK_BYTES);
    }

    #[test]
    fn a_mapping_or_a_hard_link_keeps_the_file_whole() {
        let link = |folder: &Folder| fs::hard_link(folder.path("file"), folder.path("link")).unwrap();
        let mapped_by_a_name_that_is_gone = |folder: &Folder| {
            link(folder);
            (folder.map("link").unwrap(), folder.remove("link").unwrap())
        };
        assert_eq!(bytes_after_removal(link), FILE_BYTES);
        assert_eq!(bytes_after_removal(|folder| folder.map("file").unwrap()), FILE_BYTES);
        assert_eq!(bytes_after_removal(mapped_by_a_name_that_is_gone), FILE_BYTES);
    }

    #[test]
    fn a_file_that_is_being_shrunk_is_not_mapped() {
        let file = tempfile::NamedTempFile::new().unwrap();
        try_lock(file.as_file(), libc::F_WRLCK).unwrap();
        assert_eq!(keep_whole(&file.reopen().unwrap()).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
}
