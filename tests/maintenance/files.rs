//! Looking at a store's files, and harming them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub const MANIFEST: &str = "firstseen.manifest";
pub const MANIFEST_COPY: &str = "firstseen.manifest.copy";

/// The files of a folder, by name.
#[derive(Clone, PartialEq)]
pub struct Files(pub BTreeMap<String, Vec<u8>>);

impl Files {
    /// Of an open store this is what `kill -9` would leave.
    pub fn of(dir: impl AsRef<Path>) -> Self {
        let read = || {
            let files = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).filter(|path| !path.is_dir());
            files.map(|path| Some((name_of(&path), fs::read(&path).ok()?))).collect::<Option<_>>().map(Self)
        };
        // Background work may be under way.
        loop {
            if let Some(files) = read().filter(|first| Some(first) == read().as_ref()) {
                return files;
            }
        }
    }

    pub fn write(&self) -> TempDir {
        let dir = tempfile::tempdir().unwrap();
        self.0.iter().for_each(|(name, bytes)| fs::write(dir.path().join(name), bytes).unwrap());
        dir
    }

    pub fn named(&self, suffix: &str) -> Vec<&str> {
        self.0.keys().map(String::as_str).filter(|name| name.ends_with(suffix)).collect()
    }

    /// The first file with these bytes in it, and where they are.
    pub fn find(&self, wanted: &[u8]) -> Option<(&str, usize)> {
        let place_in = |bytes: &[u8]| bytes.windows(wanted.len()).position(|it| it[0] == wanted[0] && it == wanted);
        self.0.iter().find_map(|(name, bytes)| Some((name.as_str(), place_in(bytes)?)))
    }

    /// A copy of the folder with one file harmed.
    pub fn write_harmed(&self, name: &str, harm: Harm) -> TempDir {
        let dir = self.write();
        harm.apply(&dir.path().join(name));
        dir
    }
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().to_owned()
}

pub fn bytes_in(dir: impl AsRef<Path>) -> u64 {
    fs::read_dir(dir).unwrap().filter_map(|entry| entry.ok()?.metadata().ok()).map(|file| file.len()).sum()
}

/// Waits for background work to make `holds` true.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(30), "never true: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Harm {
    Flip(usize),
    /// A sector of zeros.
    Blank(usize),
    CutTo(usize),
    Extend,
    Remove,
}

impl Harm {
    pub fn apply(self, path: &Path) {
        let (bytes, mut file) = (fs::read(path).unwrap(), File::options().write(true).open(path).unwrap());
        let mut write = |at: usize, new: &[u8]| file.seek(SeekFrom::Start(at as u64)).and_then(|_| file.write_all(new));
        let harmed = match self {
            Self::Flip(at) => write(at, &[bytes[at] ^ 1 << (at % 7)]),
            Self::Blank(at) => write(at, &[0; 512]),
            Self::Extend => write(bytes.len(), b"more"),
            Self::CutTo(len) => file.set_len(len as u64),
            Self::Remove => fs::remove_file(path),
        };
        harmed.unwrap();
    }
}
