//! A full disk is an error, loses nothing, and does not stop the expiry that ends it.

use std::fs;
use std::io::ErrorKind::StorageFull;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use firstseen::{Builder, Error, ErrorKind, ManualClock, Store, Verdict};

use crate::mount::Mount;
use crate::support::{DAY, HOUR, start, text};
use crate::workload::{self, BOTH_MODES};

/// Runs `test` on each file system in each mode.
fn on_small_disks(test: impl Fn(&Mount, &ManualClock, Builder)) {
    for durability in BOTH_MODES {
        for (name, mount) in [("tmpfs", Mount::tmpfs(3 << 20)), ("ext4", Mount::ext4(8 << 20))] {
            println!("{durability:?} on {name}");
            let clock = ManualClock::starting_at(start());
            test(&mount, &clock, workload::options(durability).clock(&clock).retention(DAY));
        }
    }
}

#[track_caller]
fn assert_full(error: &Error) {
    assert!(error.io_error().is_some_and(|cause| cause.kind() == StorageFull) && error.path().is_some(), "{error}");
}

/// Returns how many rounds the store has acknowledged by then.
fn write_until_full(store: &Store) -> u64 {
    let first = workload::rounds_in(store);
    let (rounds, error) = (first..).find_map(|it| Some((it, workload::write_round(store, it).err()?))).unwrap();
    assert_full(&error);
    assert_eq!(store.insert(text("one more")).unwrap_err().kind(), ErrorKind::Failed);
    assert!(rounds > first + 10);
    rounds
}

fn segment_bytes(dir: &Path) -> u64 {
    let files = fs::read_dir(dir).unwrap().map(Result::unwrap);
    let segments = files.filter(|file| file.file_name().to_string_lossy().ends_with(".segment"));
    segments.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
#[ignore = "needs root"]
fn nothing_is_lost_and_the_store_works_again_once_there_is_room() {
    on_small_disks(|mount, _, options| {
        let dir = mount.path("store");
        fs::write(mount.path("ballast"), vec![1; 1 << 20]).unwrap();
        let store = options.open(&dir).unwrap();
        let rounds = write_until_full(&store);
        mount.fill_up("ballast");
        workload::check(&store, rounds);
        drop(store);

        mount.fill_up("ballast");
        assert_full(&options.open(&dir).unwrap_err());
        assert!(firstseen::verify(&dir).unwrap().is_sound());
        workload::check(&options.clone().read_only(true).open(&dir).unwrap(), rounds);

        fs::remove_file(mount.path("ballast")).unwrap();
        let store = options.open(&dir).unwrap();
        let rounds = workload::check(&store, rounds);
        workload::write_round(&store, rounds).unwrap();
        workload::check(&store, rounds + 1);
    });
}

#[test]
#[ignore = "needs root"]
fn expiry_makes_room_on_a_disk_with_no_block_left() {
    for stays_open in [true, false] {
        on_small_disks(|mount, clock, options| {
            let dir = mount.path("store");
            let store = options.open(&dir).unwrap();
            let rounds = write_until_full(&store);
            let store = stays_open.then_some(store);
            let full_bytes = segment_bytes(&dir);
            mount.fill_up("ballast");

            clock.advance(DAY + 6 * HOUR);
            let waits = (0..3000).take_while(|_| stays_open && segment_bytes(&dir) > full_bytes / 4);
            assert!(waits.inspect(|_| sleep(Duration::from_millis(10))).count() < 3000, "no room came back");
            drop(store);

            let store = options.open(&dir).unwrap();
            assert!(store.stats().keys == 0 && workload::rounds_in(&store) >= rounds);
            assert_eq!(store.insert(workload::keys_of(0)[1]).unwrap(), Verdict::Expired);
            assert_eq!(store.insert(text("one more")).unwrap(), Verdict::New);
        });
    }
}

#[test]
#[ignore = "needs root"]
fn a_closed_store_opens_on_a_full_disk_again_and_again() {
    on_small_disks(|mount, _, options| {
        let dir = mount.path("store");
        workload::write_round(&options.open(&dir).unwrap(), 0).unwrap();
        for _ in 0..3 {
            mount.fill_up("ballast");
            let store = options.open(&dir).unwrap();
            workload::check(&store, 1);
            assert_full(&store.insert(text("one more")).unwrap_err());
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_backup_or_a_repair_that_runs_out_of_room_does_no_harm() {
    let (mount, small) = (Mount::tmpfs(3 << 20), Mount::tmpfs(64 << 10));
    let dir = mount.path("store");
    let store = Store::open(&dir).unwrap();
    (0..50).for_each(|round| workload::write_round(&store, round).unwrap());
    drop(store);
    assert_full(&firstseen::backup(&dir, small.path("copy")).unwrap_err());
    assert_eq!(firstseen::verify(small.path("copy")).unwrap_err().kind(), ErrorKind::NotFound);

    fs::remove_file(dir.join("firstseen.manifest")).unwrap();
    mount.fill_up("ballast");
    assert_full(&firstseen::repair(&dir).unwrap_err());
    fs::remove_file(mount.path("ballast")).unwrap();
    assert!(firstseen::repair(&dir).unwrap().lost_nothing());
    workload::check(&Store::open(&dir).unwrap(), 50);
}
