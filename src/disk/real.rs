//! The operating system's disk.

use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use super::memory::{Flusher, map_for_writing};
use super::platform::{self, Directory, FileId};
use super::{Disk, File, Lock, Mapped, Process, Window};

pub(crate) struct RealDisk {
    root: PathBuf,
    /// For a writer, the folder that it has locked. It never touches another that takes over the path, and
    /// touches none once the lock is gone. Readers go by the path.
    locked: Option<Weak<Directory>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    /// Creates the file if need be, for its owner alone.
    Write,
    /// The same, and empties it.
    Overwrite,
}

impl RealDisk {
    /// The path is made absolute, so that a later change of working directory moves nothing.
    pub fn new(root: &Path) -> io::Result<Self> {
        Ok(Self { root: std::path::absolute(root)?, locked: None })
    }

    fn directory(&self) -> io::Result<Arc<Directory>> {
        match &self.locked {
            Some(locked) => locked.upgrade().ok_or_else(|| io::Error::other("the store has been closed")),
            None => Directory::open(&self.root).map(Arc::new),
        }
    }

    fn open_file(&self, name: &str, access: Access) -> io::Result<fs::File> {
        self.directory()?.open_file(name, access)
    }

    fn open_for_writing(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let file = self.open_file(name, access)?;
        Ok(Box::new(RealFile { id: FileId::of(&file.metadata()?), file, mapping: OnceLock::new() }))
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
            match Directory::open(parent).and_then(|parent| parent.sync()) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                result => result?,
            }
        }
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.directory()?.list()
    }

    fn lock(&self, name: &str) -> io::Result<Lock> {
        let file = self.open_file(name, Access::Write)?;
        file.try_lock()?;
        Ok(Box::new(Unlocker::new(move || drop(file.unlock()))))
    }

    fn lock_folder(&self, lock_file: &str) -> io::Result<(Arc<dyn Disk>, Lock)> {
        let directory = Arc::new(Directory::open(&self.root)?);
        directory.try_lock()?;
        let disk = Self { root: self.root.clone(), locked: Some(Arc::downgrade(&directory)) };
        let folder_lock = Unlocker::new(move || directory.unlock());
        let file_lock = disk.lock(lock_file)?;
        Ok((Arc::new(disk), Box::new((file_lock, folder_lock))))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.open_for_writing(name, Access::Overwrite)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.open_for_writing(name, Access::Write)
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_file(name, Access::Read)?.read_to_end(&mut bytes).map(|_| bytes)
    }

    fn read_through(&self, name: &str) -> io::Result<()> {
        let mut file = io::BufReader::with_capacity(1 << 20, self.open_file(name, Access::Read)?);
        io::copy(&mut file, &mut io::sink()).map(drop)
    }

    fn map(&self, name: &str) -> io::Result<Mapped> {
        Mapped::of(&self.open_file(name, Access::Read)?)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.directory()?.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.directory()?.remove(name)
    }

    #[cfg(target_os = "linux")]
    fn remove_gently(&self, name: &str) -> io::Result<()> {
        super::linux::remove_in_steps(&*self.directory()?, name)
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.directory()?.sync()
    }

    fn available_bytes(&self) -> io::Result<u64> {
        self.directory()?.available_bytes()
    }
}

/// Unlocks when it is dropped. A forked child shares its parent's locks, so closing the file is not enough
/// in the parent, and the child must only close it.
struct Unlocker<F: Fn()> {
    unlock: F,
    process: Process,
}

impl<F: Fn()> Unlocker<F> {
    fn new(unlock: F) -> Self {
        Self { unlock, process: Process::current() }
    }
}

impl<F: Fn()> Drop for Unlocker<F> {
    fn drop(&mut self) {
        if self.process.is_current() {
            (self.unlock)();
        }
    }
}

struct RealFile {
    file: fs::File,
    id: FileId,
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

    fn is_gone_from(&self, path: &Path) -> bool {
        match FileId::at(path) {
            Ok(found) => found != self.id,
            // Other errors prove nothing: a process that has dropped its privileges may be denied the path.
            Err(error) => matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory),
        }
    }
}
