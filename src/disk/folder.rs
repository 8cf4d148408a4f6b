//! A [`Disk`] whose errors name the file and the action.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::real::RealDisk;
use super::{Disk, File, Lock, Mapped, PIECE_BYTES, Window};
use crate::error::{Error, ErrorKind, Result};

/// A writer that is faster than the disk gets no further ahead of it than this.
const MAX_UNSYNCED_BYTES: u64 = 8 * PIECE_BYTES as u64;

#[derive(Clone)]
pub(crate) struct Folder(pub Arc<dyn Disk>);

impl Folder {
    /// A folder on the real disk.
    pub fn at(path: &Path) -> Result<Self> {
        let disk = RealDisk::new(path).map_err(|cause| Error::io(path, "resolve the path", cause))?;
        Ok(Self(Arc::new(disk)))
    }

    pub fn root(&self) -> &Path {
        self.0.root()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn create_root(&self) -> Result<()> {
        self.0.create_root().map_err(self.on_root("create the folder"))
    }

    pub fn list(&self) -> Result<Vec<(String, u64)>> {
        self.0.list().map_err(self.on_root("list the folder"))
    }

    pub fn lock(&self, name: &str) -> Result<Lock> {
        self.0.lock(name).map_err(self.on_lock(name))
    }

    /// Takes the one writer's lock. The folder that is returned is the locked one, whatever becomes of the path.
    pub fn lock_folder(&self, lock_file: &str) -> Result<(Self, Lock)> {
        self.0.lock_folder(lock_file).map(|(disk, lock)| (Self(disk), lock)).map_err(self.on_lock(lock_file))
    }

    pub fn create(&self, name: &str) -> Result<OpenFile> {
        let file = self.0.create(name).map_err(self.on(name, "create"))?;
        Ok(OpenFile { file, path: self.path(name) })
    }

    /// Opens the file for writing as it is, or creates it.
    pub fn open(&self, name: &str) -> Result<OpenFile> {
        let file = self.0.open(name).map_err(self.on(name, "open"))?;
        Ok(OpenFile { file, path: self.path(name) })
    }

    /// Creates a file and has `fill` write it. If that fails, the file's room is given back.
    pub fn create_with<T>(&self, name: &str, fill: impl FnOnce(OpenFile) -> Result<T>) -> Result<T> {
        // Nothing lists the file yet, so if it stays the next open removes it.
        fill(self.create(name)?).inspect_err(|_| drop(self.remove(name)))
    }

    /// Creates a file with these bytes, and syncs it.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.create_with(name, |file| file.write_at(0, bytes).and_then(|()| file.sync()))
    }

    /// Reads a file that the store needs, so that its absence is damage.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        self.0.read(name).map_err(self.on_needed(name, "read"))
    }

    pub fn read_if_present(&self, name: &str) -> Result<Option<Vec<u8>>> {
        unless_missing(self.0.read(name).map(Some)).map_err(self.on(name, "read"))
    }

    /// Fails if the file is there and the disk cannot deliver all of it.
    pub fn read_through(&self, name: &str) -> Result<()> {
        unless_missing(self.0.read_through(name)).map_err(self.on(name, "read"))
    }

    /// Maps a file that the store needs, so that its absence is damage.
    pub fn map(&self, name: &str) -> Result<Mapped> {
        self.0.map(name).map_err(self.on_needed(name, "map"))
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.0.rename(from, to).map_err(self.on(from, "rename"))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        unless_missing(self.0.remove(name)).map_err(self.on(name, "remove"))
    }

    pub fn remove_gently(&self, name: &str) -> Result<()> {
        unless_missing(self.0.remove_gently(name)).map_err(self.on(name, "remove"))
    }

    pub fn sync(&self) -> Result<()> {
        self.0.sync_folder().map_err(self.on_root("sync the folder"))
    }

    pub fn available_bytes(&self) -> Result<u64> {
        self.0.available_bytes().map_err(self.on_root("read the free space"))
    }

    fn on_root(&self, action: &str) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::io(self.root(), action, cause)
    }

    fn on(&self, name: &str, action: &str) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::io(&self.path(name), action, cause)
    }

    fn on_lock(&self, name: &str) -> impl FnOnce(io::Error) -> Error {
        move |cause| match cause.kind() {
            io::ErrorKind::WouldBlock => {
                Error::at(ErrorKind::InUse, self.root(), "the store is in use by another writer")
            }
            _ => self.on(name, "lock")(cause),
        }
    }

    fn on_needed(&self, name: &str, action: &str) -> impl FnOnce(io::Error) -> Error {
        move |cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::damaged(&self.path(name), "the file is missing"),
            _ => self.on(name, action)(cause),
        }
    }
}

fn unless_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(cause) })
}

pub(crate) struct OpenFile {
    file: Box<dyn File>,
    path: PathBuf,
}

impl OpenFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the file, or a folder above it, has been moved, deleted or replaced.
    pub fn is_gone(&self) -> bool {
        self.file.is_gone_from(&self.path)
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_at(offset, bytes).map_err(self.on("write"))
    }

    /// Writes part of a large file, and has the disk start on each piece that is whole. A sync must follow.
    pub fn write_paced(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_at(offset, bytes)?;
        let [start, end] = [offset, offset + bytes.len() as u64].map(|at| at - at % PIECE_BYTES as u64);
        if start / MAX_UNSYNCED_BYTES < end / MAX_UNSYNCED_BYTES {
            return self.sync();
        }
        if start < end { self.start_sync(start, (end - start) as usize) } else { Ok(()) }
    }

    /// Writes `head` and then zeros up to `size`, so that every block is allocated.
    pub fn fill(&self, head: &[u8], size: u64) -> Result<()> {
        self.zero(0..size)?;
        self.write_at(0, head)
    }

    pub fn zero(&self, span: Range<u64>) -> Result<()> {
        // The page cache keeps a write together, and later small writes to it are fastest at this size.
        static ZEROS: [u8; 64 << 10] = [0; _];
        let write = |offset| self.write_paced(offset, &ZEROS[..(span.end - offset).min(ZEROS.len() as u64) as usize]);
        span.clone().step_by(ZEROS.len()).try_for_each(write)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().map_err(self.on("sync"))
    }

    pub fn start_sync(&self, offset: u64, len: usize) -> Result<()> {
        self.file.start_sync(offset, len).map_err(self.on("write"))
    }

    pub fn window(&self) -> Result<Box<dyn Window>> {
        self.file.window().map_err(self.on("map"))
    }

    fn on(&self, action: &str) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::io(&self.path, action, cause)
    }
}
