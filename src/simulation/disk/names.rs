//! The simulated folder: which name leads to which file.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::luck::Luck;

type Entries = BTreeMap<String, u64>;

#[derive(Default)]
pub(super) struct Names {
    /// What lookups see.
    pub cached: Entries,
    stored: Entries,
    unsynced: Vec<Move>,
}

/// A create, a rename or a remove. Each is atomic, and none is ordered against another.
pub(super) struct Move {
    pub inode: u64,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Move {
    fn apply(&self, entries: &mut Entries) {
        if let Some(from) = self.from.as_ref().filter(|&from| entries.get(from) == Some(&self.inode)) {
            entries.remove(from);
        }
        entries.extend(self.to.clone().map(|to| (to, self.inode)));
    }
}

impl Names {
    pub fn change(&mut self, change: Move) {
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.stored));
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        let mut luck = Luck::draw(rng);
        self.unsynced.retain(|_| luck.keeps(rng));
        self.sync();
        self.cached.clone_from(&self.stored);
    }

    /// Every file that has a name, or could have one after a power cut.
    pub fn reachable(&self) -> impl Iterator<Item = u64> {
        self.stored.values().copied().chain(self.unsynced.iter().map(|change| change.inode))
    }
}
