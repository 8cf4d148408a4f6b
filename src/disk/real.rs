//! The operating system's disk.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::memory::{Flusher, map_for_writing};
use super::{Disk, File, Lock, Mapped, Process, Window};

pub(crate) struct RealDisk {
    root: PathBuf,
}

impl RealDisk {
    /// The path is made absolute, so that a later change of working directory moves nothing.
    pub fn new(root: &Path) -> io::Result<Self> {
        Ok(Self { root: std::path::absolute(root)? })
    }

    fn open_private(&self, name: &str, truncate: bool) -> io::Result<fs::File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(truncate);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.open(self.root.join(name))
    }
}

impl Disk for RealDisk {
    fn root(&self) -> &Path {
        &self.root
    }

    fn create_root(&self) -> io::Result<()> {
        let missing = self.root.ancestors().take_while(|path| !path.exists()).count();
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.root)?;
        // The parent is synced even if the folder was there: whoever made it may not have.
        for parent in self.root.ancestors().skip(1).take(missing.max(1)) {
            match platform::sync_folder(parent) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                result => result?,
            }
        }
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| {
            // A running writer may remove a file between the two calls.
            let size = entry.metadata().map_or(0, |metadata| metadata.len());
            (entry.file_name().to_string_lossy().into_owned(), size)
        };
        fs::read_dir(&self.root)?.map(|entry| entry.map(describe)).collect()
    }

    fn lock(&self, name: &str) -> io::Result<Lock> {
        let file = self.open_private(name, false)?;
        file.try_lock()?;
        Ok(Box::new(LockedFile(file, Process::current())))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        let file = self.open_private(name, true)?;
        Ok(Box::new(RealFile { file, mapping: OnceLock::new() }))
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.root.join(name))
    }

    fn read_through(&self, name: &str) -> io::Result<()> {
        let mut file = io::BufReader::with_capacity(1 << 20, fs::File::open(self.root.join(name))?);
        io::copy(&mut file, &mut io::sink()).map(drop)
    }

    fn map(&self, name: &str) -> io::Result<Mapped> {
        Mapped::of(&fs::File::open(self.root.join(name))?)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(name))
    }

    #[cfg(target_os = "linux")]
    fn remove_gently(&self, name: &str) -> io::Result<()> {
        super::linux::remove_in_steps(&self.root.join(name))
    }

    fn sync_folder(&self) -> io::Result<()> {
        platform::sync_folder(&self.root)
    }

    fn available_bytes(&self) -> io::Result<u64> {
        platform::available_bytes(&self.root)
    }
}

struct LockedFile(fs::File, Process);

impl Drop for LockedFile {
    fn drop(&mut self) {
        // A forked child shares the lock. So closing the file is not enough, and the child must not unlock it.
        if self.1.is_current() {
            let _ = self.0.unlock();
        }
    }
}

struct RealFile {
    file: fs::File,
    mapping: OnceLock<Flusher>,
}

impl File for RealFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        platform::write_at(&self.file, offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        // Only Linux promises that a file's sync covers stores through a mapping.
        if let Some(mapping) = self.mapping.get().filter(|_| !cfg!(target_os = "linux")) {
            mapping.flush()?;
        }
        self.file.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn start_sync(&self, offset: u64, len: usize) -> io::Result<()> {
        super::linux::start_writeback(&self.file, offset, len)
    }

    fn window(&self) -> io::Result<Box<dyn Window>> {
        let (window, flusher) = map_for_writing(&self.file)?;
        assert!(self.mapping.set(flusher).is_ok(), "a file has one window");
        Ok(Box::new(window))
    }
}

#[cfg(unix)]
mod platform {
    use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

    pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    pub fn sync_folder(path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    pub fn available_bytes(path: &Path) -> io::Result<u64> {
        let space = rustix::fs::statvfs(path)?;
        // A file system without a size, such as an unlimited tmpfs, reports no blocks at all.
        Ok(match space.f_blocks {
            0 => u64::MAX,
            _ => space.f_bavail.saturating_mul(space.f_frsize),
        })
    }
}

#[cfg(windows)]
mod platform {
    use std::io::{self, Seek, SeekFrom, Write};
    use std::{fs::File, os::windows::fs::OpenOptionsExt, path::Path};

    /// One thread at a time writes to a file, so the shared cursor is safe to use.
    pub fn write_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)
    }

    pub fn sync_folder(path: &Path) -> io::Result<()> {
        const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
        let mut options = File::options();
        options.write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
        options.open(path)?.sync_all()
    }

    pub fn available_bytes(path: &Path) -> io::Result<u64> {
        fs4::available_space(path)
    }
}
