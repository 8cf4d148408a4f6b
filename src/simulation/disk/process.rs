//! The I/O traits, as one simulated process sees them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::file::Inode;
use super::names::Move;
use super::{Fault, Machine, SimulatedDisk};
use crate::disk::{Disk, File, Lock, Mapped, Window};

const EMFILE: i32 = 24;

#[derive(Clone)]
pub(super) struct Process {
    pub disk: SimulatedDisk,
    pub id: u64,
}

impl Process {
    /// Makes one call. `work` is told of a fault that strikes it, and then does a part of its job.
    fn call<T>(&self, work: impl FnOnce(&mut Machine, Option<Fault>) -> io::Result<T>) -> io::Result<T> {
        let machine = &mut *self.disk.0.lock();
        if machine.process != self.id {
            return Err(io::Error::other("the process is dead"));
        }
        let fault = machine.next_fault();
        let result = work(machine, fault);
        match fault {
            None => return result,
            Some(Fault::PowerCut) => machine.cut_power(),
            Some(Fault::Kill) => machine.kill(),
            Some(Fault::Io | Fault::Full) => machine.harm.failed_a_call = true,
        }
        Err(if fault == Some(Fault::Full) { io::ErrorKind::StorageFull } else { io::ErrorKind::Other }.into())
    }

    /// Fails a call that opens a file while there are no descriptors to be had.
    fn take_descriptor(&self) -> io::Result<()> {
        let machine = &mut *self.disk.0.lock();
        let opened = machine.opened_files;
        machine.opened_files += 1;
        if machine.shortage.contains(&opened) { Err(io::Error::from_raw_os_error(EMFILE)) } else { Ok(()) }
    }

    /// A call that changes the folder. One that fails may have been made all the same.
    fn change<T>(&self, work: impl FnOnce(&mut Machine) -> io::Result<T>) -> io::Result<T> {
        self.call(|machine, fault| {
            machine.changes += 1;
            if fault.is_some() && machine.rng.bool() { Err(io::ErrorKind::Other.into()) } else { work(machine) }
        })
    }

    fn move_file(&self, from: &str, to: Option<&str>) -> io::Result<()> {
        self.change(|machine| {
            let inode = machine.find(from)?;
            machine.names.change(Move { inode, from: Some(from.to_owned()), to: to.map(str::to_owned) });
            Ok(())
        })
    }
}

impl Machine {
    fn find(&self, name: &str) -> io::Result<u64> {
        self.names.cached.get(name).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn find_or_create(&mut self, name: &str) -> u64 {
        self.find(name).unwrap_or_else(|_| self.add_file(name, Inode::default()))
    }

    /// All of `bytes`, or the part that a write gets through before its fault.
    fn part_of<'a>(&mut self, bytes: &'a [u8], fault: Option<Fault>) -> &'a [u8] {
        self.changes += 1;
        if fault.is_some() { &bytes[..self.rng.usize(..=bytes.len())] } else { bytes }
    }
}

impl Disk for Process {
    fn root(&self) -> &Path {
        Path::new("simulated")
    }

    fn create_root(&self) -> io::Result<()> {
        self.change(|machine| {
            machine.has_root = true;
            Ok(())
        })
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.call(|machine, _| {
            let describe = |(name, inode): (&String, _)| (name.clone(), machine.inodes[inode].cached.len() as u64);
            let entries = machine.has_root.then(|| machine.names.cached.iter().map(describe).collect());
            entries.ok_or_else(|| io::ErrorKind::NotFound.into())
        })
    }

    fn lock(&self, name: &str) -> io::Result<Lock> {
        self.call(|machine, fault| {
            machine.find_or_create(name);
            let was_locked = machine.locked;
            machine.locked |= fault.is_none();
            if was_locked { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        })?;
        Ok(Box::new(Locked(self.clone())))
    }

    fn lock_folder(&self, lock_file: &str) -> io::Result<(Arc<dyn Disk>, Lock)> {
        Ok((Arc::new(self.clone()), self.lock(lock_file)?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.take_descriptor()?;
        let inode = self.change(|machine| Ok(machine.find_or_create(name)))?;
        Ok(Box::new(Handle { process: self.clone(), inode }))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.take_descriptor()?;
        let inode = self.change(|machine| {
            let inode = machine.find_or_create(name);
            machine.file(inode).truncate();
            Ok(inode)
        })?;
        Ok(Box::new(Handle { process: self.clone(), inode }))
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.take_descriptor()?;
        self.call(|machine, _| Ok(machine.inodes[&machine.find(name)?].cached.clone()))
    }

    fn map(&self, name: &str) -> io::Result<Mapped> {
        self.take_descriptor()?;
        self.call(|machine, _| Ok(Mapped::Simulated(machine.inodes[&machine.find(name)?].cached[..].into())))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.move_file(from, Some(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.move_file(name, None)
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.change(|machine| {
            machine.names.sync();
            Ok(())
        })
    }

    fn available_bytes(&self) -> io::Result<u64> {
        self.call(|_, _| Ok(1 << 40))
    }
}

struct Locked(Process);

impl Drop for Locked {
    fn drop(&mut self) {
        let mut machine = self.0.disk.0.lock();
        machine.locked &= machine.process != self.0.id;
    }
}

#[derive(Clone)]
struct Handle {
    process: Process,
    inode: u64,
}

impl File for Handle {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.process.call(|machine, fault| {
            let bytes = machine.part_of(bytes, fault);
            machine.file(self.inode).write(offset as usize, bytes);
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.process.call(|machine, fault| {
            let Machine { inodes, rng, sector_bytes, harm, .. } = machine;
            let file = inodes.get_mut(&self.inode).expect("the file is open");
            match fault {
                None => file.sync(),
                Some(Fault::PowerCut | Fault::Kill) => {}
                Some(Fault::Io | Fault::Full) => {
                    harm.failed_a_sync = true;
                    file.sync_in_part(*sector_bytes, rng);
                    if rng.bool() {
                        file.evict();
                    }
                }
            }
            Ok(())
        })
    }

    fn window(&self) -> io::Result<Box<dyn Window>> {
        self.process.call(|_, _| Ok(()))?;
        Ok(Box::new(self.clone()))
    }
}

impl Window for Handle {
    fn store(&mut self, offset: usize, head: [u8; 8], body: &[u8]) {
        let machine = &mut *self.process.disk.0.lock();
        if machine.process != self.process.id {
            return;
        }
        // A store cannot report an error, so one that is due waits for the next call.
        let may_crash = matches!(machine.plan.front(), Some((_, Fault::PowerCut | Fault::Kill)));
        let fault = may_crash.then(|| machine.next_fault()).flatten();
        // The compiler may order the two copies either way.
        for (offset, bytes) in [(offset + head.len(), body), (offset, &head)] {
            let bytes = machine.part_of(bytes, fault);
            machine.file(self.inode).write(offset, bytes);
        }
        match fault {
            Some(Fault::PowerCut) => machine.cut_power(),
            Some(_) => machine.kill(),
            None => {}
        }
    }
}
