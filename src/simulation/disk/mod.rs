//! A disk in memory that can fail, or lose its power, at any call. A seed decides all that it does.

mod file;
mod luck;
mod names;
mod process;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use crate::disk::Folder;
use crate::sync::Mutex;
use file::Inode;
use names::{Move, Names};

/// A caller that makes this many calls between two looks at [`SimulatedDisk::harm`] is in a loop.
const MAX_CALLS_UNWATCHED: u32 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    PowerCut,
    /// `kill -9`: the page cache lives on.
    Kill,
    /// The call fails with `EIO`. A write is cut short, a sync drops some of its pages, and a change
    /// to the folder may or may not have been made.
    Io,
    /// The same with `ENOSPC`.
    Full,
}

/// What the faults so far have done.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Harm {
    pub killed: bool,
    pub lost_power: bool,
    pub failed_a_call: bool,
    pub failed_a_sync: bool,
}

/// The names and bytes of a folder's files.
pub(crate) type Image = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
pub(crate) struct SimulatedDisk(Arc<Mutex<Machine>>);

struct Machine {
    rng: Rng,
    sector_bytes: usize,
    has_root: bool,
    names: Names,
    inodes: BTreeMap<u64, Inode>,
    /// The one process that is alive. Calls from earlier ones fail and change nothing.
    process: u64,
    locked: bool,
    /// Each fault, behind the number of calls that pass before it.
    plan: VecDeque<(u32, Fault)>,
    harm: Harm,
    calls_unwatched: u32,
    changes: u64,
    opened_files: u32,
    /// Which openings of a file, by their count, find no descriptor.
    shortage: Range<u32>,
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self(Arc::new(Mutex::new(Machine {
            // Simulated files are tiny, so sectors must be too for a file to have many.
            sector_bytes: [32, 128, 512][rng.usize(..3)],
            rng,
            has_root: false,
            names: Names::default(),
            inodes: BTreeMap::new(),
            process: 0,
            locked: false,
            plan: VecDeque::new(),
            harm: Harm::default(),
            calls_unwatched: 0,
            changes: 0,
            opened_files: 0,
            shortage: 0..0,
        })))
    }

    /// A disk on which these files are synced.
    pub fn holding(image: Image) -> Self {
        let disk = Self::new(0);
        let mut machine = disk.0.lock();
        machine.has_root = true;
        image.into_iter().for_each(|(name, bytes)| _ = machine.add_file(&name, Inode::holding(bytes)));
        machine.names.sync();
        drop(machine);
        disk
    }

    /// What reads would see now.
    pub fn image(&self) -> Image {
        let machine = self.0.lock();
        machine.names.cached.iter().map(|(name, inode)| (name.clone(), machine.inodes[inode].cached.clone())).collect()
    }

    /// The folder, as the process that is alive now sees it.
    pub fn folder(&self) -> Folder {
        let id = self.0.lock().process;
        Folder(Arc::new(process::Process { disk: self.clone(), id }))
    }

    /// Has the fault strike once `calls` more have passed, after any that is planned already.
    pub fn plan(&self, calls: u32, fault: Fault) {
        self.0.lock().plan.push_back((calls, fault));
    }

    /// Has these of the next openings of a file fail for lack of a descriptor.
    #[cfg(test)]
    pub fn plan_shortage(&self, openings: Range<u32>) {
        let mut machine = self.0.lock();
        (machine.opened_files, machine.shortage) = (0, openings);
    }

    /// Whether the planned shortage has begun.
    #[cfg(test)]
    pub fn met_shortage(&self) -> bool {
        let machine = self.0.lock();
        machine.opened_files > machine.shortage.start
    }

    pub fn cancel_plan(&self) {
        self.0.lock().plan.clear();
    }

    pub fn kill(&self) {
        self.0.lock().kill();
    }

    pub fn cut_power(&self) {
        self.0.lock().cut_power();
    }

    pub fn harm(&self) -> Harm {
        let mut machine = self.0.lock();
        assert!(std::mem::take(&mut machine.calls_unwatched) < MAX_CALLS_UNWATCHED, "the store loops forever");
        machine.harm
    }

    /// [`Self::harm`], which then starts anew.
    pub fn take_harm(&self) -> Harm {
        let harm = self.harm();
        self.0.lock().harm = Harm::default();
        harm
    }

    /// How many calls have changed something.
    pub fn changes(&self) -> u64 {
        self.0.lock().changes
    }
}

impl Machine {
    /// Counts a call, and gives the fault that strikes it.
    fn next_fault(&mut self) -> Option<Fault> {
        self.calls_unwatched += 1;
        if self.calls_unwatched >= MAX_CALLS_UNWATCHED {
            return Some(Fault::Kill);
        }
        let (calls_left, _) = self.plan.front_mut()?;
        match calls_left.checked_sub(1) {
            Some(rest) => *calls_left = rest,
            None => return self.plan.pop_front().map(|(_, fault)| fault),
        }
        None
    }

    fn add_file(&mut self, name: &str, file: Inode) -> u64 {
        let inode = self.inodes.last_key_value().map_or(0, |(last, _)| last + 1);
        self.inodes.insert(inode, file);
        self.names.change(Move { inode, from: None, to: Some(name.to_owned()) });
        inode
    }

    fn file(&mut self, inode: u64) -> &mut Inode {
        self.inodes.get_mut(&inode).expect("a file outlives the process that has it open")
    }

    fn kill(&mut self) {
        self.process += 1;
        self.locked = false;
        self.harm.killed = true;
        self.plan.clear();
        let reachable: BTreeSet<_> = self.names.reachable().collect();
        self.inodes.retain(|inode, _| reachable.contains(inode));
        if self.harm.failed_a_sync && self.rng.bool() {
            self.inodes.values_mut().filter(|file| file.is_clean()).for_each(Inode::evict);
        }
    }

    fn cut_power(&mut self) {
        self.harm.lost_power = true;
        self.names.cut_power(&mut self.rng);
        self.kill();
        for file in self.inodes.values_mut() {
            file.sync_in_part(self.sector_bytes, &mut self.rng);
            file.evict();
        }
    }
}

#[cfg(test)]
mod tests;
