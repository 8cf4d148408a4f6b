//! One simulated file: what the page cache holds, and what the medium is sure to hold.

use fastrand::Rng;

use super::luck::Luck;

#[derive(Default)]
pub(super) struct Inode {
    /// What reads see.
    pub cached: Vec<u8>,
    stored: Vec<u8>,
    unsynced: Vec<Edit>,
}

enum Edit {
    Truncate,
    Write(usize, Vec<u8>),
}

impl Inode {
    pub fn holding(bytes: Vec<u8>) -> Self {
        Self { cached: bytes.clone(), stored: bytes, unsynced: Vec::new() }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            put(&mut self.cached, offset, bytes);
            self.unsynced.push(Edit::Write(offset, bytes.to_vec()));
        }
    }

    pub fn truncate(&mut self) {
        self.cached.clear();
        self.unsynced.push(Edit::Truncate);
    }

    pub fn sync(&mut self) {
        for edit in self.unsynced.drain(..) {
            match edit {
                Edit::Truncate => self.stored.clear(),
                Edit::Write(offset, bytes) => put(&mut self.stored, offset, &bytes),
            }
        }
    }

    /// Keeps, loses or tears each sector of each unsynced write. What is lost stays in the cache and
    /// counts as clean, so no later sync writes it: this is what Linux does when a sync fails.
    pub fn sync_in_part(&mut self, sector_bytes: usize, rng: &mut Rng) {
        if self.unsynced.is_empty() {
            return;
        }
        let mut luck = Luck::draw(rng);
        for edit in self.unsynced.drain(..) {
            let Edit::Write(mut offset, bytes) = edit else {
                self.stored.truncate(if luck.keeps(rng) { 0 } else { usize::MAX });
                continue;
            };
            // The size can reach the disk without the data.
            if luck.keeps(rng) {
                put(&mut self.stored, offset + bytes.len(), &[]);
            }
            let (first, rest) = bytes.split_at(bytes.len().min(sector_bytes - offset % sector_bytes));
            for sector in [first].into_iter().chain(rest.chunks(sector_bytes)) {
                if luck.keeps(rng) {
                    put(&mut self.stored, offset, sector);
                } else if rng.u8(..3) == 0 {
                    tear(&mut self.stored, offset, sector, rng);
                }
                offset += sector.len();
            }
        }
    }

    /// Forgets what is in the cache alone. There must be nothing unsynced.
    pub fn evict(&mut self) {
        self.cached.clone_from(&self.stored);
    }

    pub fn is_clean(&self) -> bool {
        self.unsynced.is_empty()
    }
}

/// Leaves a mix of old and new bytes: a new front, a new back, or any mix at all.
fn tear(file: &mut Vec<u8>, offset: usize, sector: &[u8], rng: &mut Rng) {
    let cut = rng.usize(..sector.len());
    match rng.u8(..3) {
        0 => put(file, offset, &sector[..cut]),
        1 => put(file, offset + cut, &sector[cut..]),
        _ => (0..sector.len()).filter(|_| rng.bool()).for_each(|at| put(file, offset + at, &sector[at..=at])),
    }
}

fn put(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    if file.len() < end {
        file.extend_from_slice(&vec![0; end - file.len()]);
    }
    file[offset..end].copy_from_slice(bytes);
}
