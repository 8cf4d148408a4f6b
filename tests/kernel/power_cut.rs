//! Power cuts under ext4.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use firstseen::{Durability, Store};

use crate::mount::Mount;
use crate::support::text;
use crate::workload::{self, BOTH_MODES};
use crate::writer::Writer;

const DISK_BYTES: u64 = 32 << 20;

/// If this failed, the other tests here would prove nothing.
#[test]
#[ignore = "needs root"]
fn a_cut_does_lose_what_was_not_synced() {
    let mount = Mount::ext4(DISK_BYTES);
    let store = workload::options(Durability::ProcessCrash).open(mount.path("store")).unwrap();
    let _ = store.insert(text("synced")).unwrap();
    store.sync().unwrap();
    let _ = store.insert(text("not synced")).unwrap();
    // The store's next log file is being made meanwhile.
    sleep(Duration::from_millis(500));

    let disk = mount.after_power_cut();
    let survivor = Store::open(disk.path("store")).unwrap();
    assert_eq!(["synced", "not synced"].map(|id| survivor.contains(text(id)).unwrap()), [true, false]);
}

#[test]
#[ignore = "needs root"]
fn nothing_durable_is_lost() {
    let mut random = fastrand::Rng::with_seed(4);
    for durability in BOTH_MODES {
        let (mut mount, mut durable) = (Mount::ext4(DISK_BYTES), 0);
        for cut in 0..24 {
            let mut writer = Writer::start(&mount.path("store"), durability);
            // The others are cut while they recover.
            if cut % 4 != 3 {
                writer.wait_for(durable + random.u64(1..40));
            }
            sleep(Duration::from_micros(random.u64(..15_000)));
            let progress = writer.kill();
            let promised = if durability == Durability::PowerLoss { &progress.acknowledged } else { &progress.synced };

            mount = mount.after_power_cut();
            let found = firstseen::verify(mount.path("store")).unwrap();
            assert!(found.is_sound(), "{found}");
            let store = Store::builder().read_only(cut % 2 == 0).open(mount.path("store")).unwrap();
            durable = workload::check(&store, durable.max(promised.load(SeqCst)));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_backup_and_a_repair_are_durable_when_they_return() {
    let (dir, mount) = (tempfile::tempdir().unwrap(), Mount::ext4(DISK_BYTES));
    let store = workload::options(Durability::ProcessCrash).open(&dir).unwrap();
    (0..50).for_each(|round| workload::write_round(&store, round).unwrap());
    firstseen::backup(&dir, mount.path("backups/monday")).unwrap();

    let mount = mount.after_power_cut();
    std::fs::remove_file(mount.path("backups/monday/firstseen.manifest")).unwrap();
    let aside = firstseen::repair(mount.path("backups/monday")).unwrap().set_aside_in.unwrap();

    let mount = mount.after_power_cut();
    assert!(mount.path("backups/monday").join(aside.file_name().unwrap()).join("report.txt").exists());
    workload::check(&Store::open(mount.path("backups/monday")).unwrap(), 50);
}
