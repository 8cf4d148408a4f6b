//! Reaching a folder's files on Unix.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};

use super::real::Access;

/// An open folder. Its files are reached through the descriptor, whatever becomes of the path.
pub(super) struct Directory(File);

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(path, flags, Mode::empty())?.into()))
    }

    /// Unlike a lock file, this lock cannot be deleted from under its holder. Where folders cannot be
    /// locked, the lock file has to do.
    pub fn try_lock(&self) -> io::Result<()> {
        match self.0.try_lock() {
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        }
    }

    pub fn unlock(&self) {
        let _ = self.0.unlock();
    }

    pub fn open_file(&self, name: &str, access: Access) -> io::Result<File> {
        let flags = match access {
            Access::Read => OFlags::RDONLY,
            Access::Write => OFlags::RDWR | OFlags::CREATE,
            Access::Overwrite => OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC,
        };
        self.open_with(name, flags)
    }

    pub fn open_with(&self, name: &str, flags: OFlags) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.0, name, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in rustix::fs::Dir::read_from(&self.0)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy();
            if name != "." && name != ".." {
                // A running writer may remove a file between the two calls.
                let stat = rustix::fs::statat(&self.0, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW);
                files.push((name.into_owned(), stat.map_or(0, |stat| stat.st_size as u64)));
            }
        }
        Ok(files)
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.sync_all()
    }

    pub fn available_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.0)?;
        // A file system without a size, such as an unlimited tmpfs, reports no blocks at all.
        Ok(match space.f_blocks {
            0 => u64::MAX,
            _ => space.f_bavail.saturating_mul(space.f_frsize),
        })
    }
}

/// What tells a file from all others, for as long as it is open.
#[derive(PartialEq)]
pub(super) struct FileId(u64, u64);

impl FileId {
    pub fn of(metadata: &fs::Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        // Once a file's times have been read, Linux gives the next writes finer ones. Each sync of the log then has to write
        // its inode too, which makes it half as slow again. So this asks for no times.
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
            if let Ok(found) = statx(CWD, path, AtFlags::empty(), StatxFlags::INO) {
                return Ok(Self(makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino));
            }
        }
        fs::metadata(path).map(|found| Self::of(&found))
    }
}

pub(super) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}
