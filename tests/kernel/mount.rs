//! Small file systems of a test's own.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// Unmounted and removed when dropped.
pub struct Mount(TempDir);

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Mount {
    pub fn tmpfs(bytes: u64) -> Self {
        let mount = Self::unmounted();
        run(Command::new("mount").args(["-t", "tmpfs", "-o", &format!("size={bytes}"), "tmpfs"]).arg(mount.root()));
        mount
    }

    pub fn ext4(bytes: u64) -> Self {
        let mount = Self::unmounted();
        File::create(mount.image()).unwrap().set_len(bytes).unwrap();
        // No blocks are reserved for root, so the disk is as full for the test as for any user.
        let options = ["-q", "-b", "4096", "-m", "0", "-E", "lazy_itable_init=0,lazy_journal_init=0"];
        run(Command::new("mkfs.ext4").args(options).arg(mount.image()));
        mount.attach()
    }

    /// What the disk would hold after a power cut: the image has only what the kernel has written
    /// out. No one may be writing.
    pub fn after_power_cut(&self) -> Self {
        let copy = Self::unmounted();
        fs::copy(self.image(), copy.image()).unwrap();
        copy.attach()
    }

    /// Makes every read fail from the first page that starts with these bytes, by shrinking the device.
    pub fn fail_from(&self, bytes: &[u8]) {
        let page = fs::read(self.image()).unwrap().chunks(4096).position(|page| page.starts_with(bytes)).unwrap();
        File::options().write(true).open(self.image()).unwrap().set_len(page as u64 * 4096).unwrap();
        let device =
            run(Command::new("findmnt").args(["--noheadings", "--output", "SOURCE", "--mountpoint"]).arg(self.root()));
        run(Command::new("losetup").args(["--set-capacity", device.trim()]));
    }

    fn unmounted() -> Self {
        let mount = Self(tempfile::tempdir().unwrap());
        fs::create_dir(mount.root()).unwrap();
        mount
    }

    fn attach(self) -> Self {
        // The journal is not committed by a timer while a test runs.
        run(Command::new("mount").args(["-t", "ext4", "-o", "loop,commit=600"]).arg(self.image()).arg(self.root()));
        self
    }

    fn image(&self) -> PathBuf {
        self.0.path().join("image")
    }

    fn root(&self) -> PathBuf {
        self.0.path().join("root")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Has a file take every block that is left.
    pub fn fill_up(&self, name: &str) {
        let mut file = File::options().create(true).append(true).open(self.path(name)).unwrap();
        // A sync can return blocks that were set aside or freed.
        for _ in 0..3 {
            let full = std::iter::repeat_with(|| file.write_all(&[1; 4096])).find_map(Result::err).unwrap();
            assert_eq!(full.kind(), ErrorKind::StorageFull);
            file.sync_all().unwrap();
        }
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        // Lazily, since a process that another test is starting may share a descriptor for a moment.
        let _ = Command::new("umount").arg("--lazy").arg(self.root()).status();
    }
}
