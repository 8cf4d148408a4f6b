//! Reaching a folder's files on Windows, which does not move a folder while files in it are open.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::windows::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::real::Access;

pub(super) struct Directory(PathBuf);

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        fs::canonicalize(path).map(Self)
    }

    /// Folders cannot be locked, so the lock file has to do.
    pub fn try_lock(&self) -> io::Result<()> {
        Ok(())
    }

    pub fn unlock(&self) {}

    pub fn open_file(&self, name: &str, access: Access) -> io::Result<File> {
        let (writes, truncates) = (access != Access::Read, access == Access::Overwrite);
        File::options().read(true).write(writes).create(writes).truncate(truncates).open(self.0.join(name))
    }

    pub fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| {
            // A running writer may remove a file between the two calls.
            let size = entry.metadata().map_or(0, |metadata| metadata.len());
            (entry.file_name().to_string_lossy().into_owned(), size)
        };
        fs::read_dir(&self.0)?.map(|entry| entry.map(describe)).collect()
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    pub fn sync(&self) -> io::Result<()> {
        const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
        File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(&self.0)?.sync_all()
    }

    pub fn available_bytes(&self) -> io::Result<u64> {
        fs4::available_space(&self.0)
    }
}

/// What tells a file from a later one of the same name.
#[derive(PartialEq)]
pub(super) struct FileId(u64);

impl FileId {
    pub fn of(metadata: &fs::Metadata) -> Self {
        Self(metadata.creation_time())
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        fs::metadata(path).map(|found| Self::of(&found))
    }
}

/// One thread at a time writes to a file, so the shared cursor is safe to use.
pub(super) fn write_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}
