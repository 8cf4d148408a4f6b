//! All I/O goes through these traits, so that a simulated disk can fail or cut power at any call.

mod folder;
mod fork;
#[cfg(target_os = "linux")]
mod linux;
mod memory;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;
mod real;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub(crate) use folder::{Folder, OpenFile};
pub(crate) use fork::Process;
pub(crate) use memory::{Mapped, Reads, prefetch};

/// A large file goes to the disk in pieces of this size. Syncs of the log queue behind whatever the
/// disk is writing, so one sync at the end would stall every caller for as long as it takes.
pub(crate) const PIECE_BYTES: usize = 256 << 10;

/// One flat folder of files.
pub(crate) trait Disk: Send + Sync {
    /// The folder's path, for messages.
    fn root(&self) -> &Path;
    /// Makes the folder, durably, unless it exists.
    fn create_root(&self) -> io::Result<()>;
    /// The name and size of every entry.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    /// Locks the file, creating it if need be. `WouldBlock` if it is locked already.
    fn lock(&self, name: &str) -> io::Result<Lock>;
    /// Takes the one writer's lock, on the folder and on a file in it. The disk that is returned reaches the
    /// locked folder even if the path comes to lead elsewhere.
    fn lock_folder(&self, lock_file: &str) -> io::Result<(Arc<dyn Disk>, Lock)>;
    /// Creates the file, or empties it.
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;
    /// Opens the file for writing as it is, or creates it.
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;
    /// Reads the file and keeps none of it. Through a mapping a bad sector is a signal, not an error.
    fn read_through(&self, name: &str) -> io::Result<()> {
        self.read(name).map(drop)
    }
    /// Maps a file that will never change again.
    fn map(&self, name: &str) -> io::Result<Mapped>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Removes a large file without stalling others' syncs.
    fn remove_gently(&self, name: &str) -> io::Result<()> {
        self.remove(name)
    }
    /// Makes earlier creates, renames and removes survive power loss.
    fn sync_folder(&self) -> io::Result<()>;
    fn available_bytes(&self) -> io::Result<u64>;
}

/// Unlocks when dropped.
pub(crate) type Lock = Box<dyn Send + Sync>;

pub(crate) trait File: Send + Sync {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Has the disk start on these bytes, without waiting. It promises nothing; a sync must follow.
    fn start_sync(&self, _offset: u64, _len: usize) -> io::Result<()> {
        Ok(())
    }
    /// Makes earlier writes and stores survive power loss.
    fn sync(&self) -> io::Result<()>;
    /// Maps the whole file for writing, once. Every block must have been written before: a store
    /// has no way to report a full disk.
    fn window(&self) -> io::Result<Box<dyn Window>>;
    /// Whether `path` no longer leads to this file.
    fn is_gone_from(&self, _path: &Path) -> bool {
        false
    }
}

/// A writable mapping. A store survives the death of the process.
pub(crate) trait Window: Send {
    /// Stores `head`, and `body` right behind it.
    fn store(&mut self, offset: usize, head: [u8; 8], body: &[u8]);
}
