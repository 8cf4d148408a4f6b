//! A kind disk would prove nothing, so these show that each outcome really occurs.

use std::collections::BTreeSet;

use super::{Fault, Image, SimulatedDisk};

/// What each of many seeds makes of a disk with one synced file, `a`, of 1,024 ones.
fn outcomes<T: Ord>(run: impl Fn(&SimulatedDisk) -> T) -> BTreeSet<T> {
    let run_with = |seed| {
        let disk = SimulatedDisk::holding(Image::from([("a".to_owned(), vec![1; 1024])]));
        disk.0.lock().rng.seed(seed);
        disk.0.lock().sector_bytes = 512;
        run(&disk)
    };
    (0..1000).map(run_with).collect()
}

fn describe(sector: &[u8]) -> &'static str {
    assert!(sector.iter().all(|byte| [1, 2].contains(byte)), "a sector holds only old and new bytes");
    match (sector.contains(&1), sector.contains(&2)) {
        (true, true) => "torn",
        (true, false) => "lost",
        _ => "kept",
    }
}

#[test]
fn a_power_cut_keeps_loses_or_tears_each_sector_by_itself() {
    for mapped in [false, true] {
        let seen = outcomes(|disk| {
            let file = disk.folder().create("a").unwrap();
            file.write_at(0, &[1; 1024]).and_then(|()| file.sync()).unwrap();
            match mapped {
                true => file.window().unwrap().store(0, [2; 8], &[2; 1016]),
                false => file.write_at(0, &[2; 1024]).unwrap(),
            }
            disk.cut_power();
            let bytes = &disk.image()["a"];
            (describe(&bytes[..512]), describe(&bytes[512..]))
        });
        assert_eq!(seen.len(), 3 * 3, "{seen:?}");
    }
}

#[test]
fn unsynced_creates_renames_and_removes_vanish_in_any_order() {
    let seen = outcomes(|disk| {
        let folder = disk.folder();
        folder.create("b").and_then(|_| folder.sync()).unwrap();
        folder.create("new").and_then(|_| folder.rename("a", "renamed")).and_then(|()| folder.remove("b")).unwrap();
        disk.cut_power();
        let image = disk.image();
        assert_ne!(image.contains_key("a"), image.contains_key("renamed"), "a rename is atomic");
        image.into_keys().collect::<Vec<_>>()
    });
    assert_eq!(seen.len(), 2 * 2 * 2, "{seen:?}");
}

#[test]
fn a_killed_process_keeps_its_writes_and_makes_no_more() {
    let seen = outcomes(|disk| {
        let file = disk.folder().create("a").unwrap();
        file.write_at(0, b"before").unwrap();
        disk.kill();
        assert!(file.write_at(0, b"after!").is_err());
        disk.image()["a"].clone()
    });
    assert_eq!(seen, [b"before".to_vec()].into());
}

#[test]
fn a_failed_write_is_short() {
    let seen = outcomes(|disk| {
        let file = disk.folder().create("a").unwrap();
        disk.plan(0, Fault::Full);
        assert!(file.write_at(0, b"abc").unwrap_err().is_io(std::io::ErrorKind::StorageFull));
        disk.image()["a"].len()
    });
    assert_eq!(seen, [0, 1, 2, 3].into());
}

#[test]
fn a_second_sync_does_not_write_what_a_failed_one_dropped() {
    let seen = outcomes(|disk| {
        let file = disk.folder().create("a").unwrap();
        file.write_at(0, &[1; 512]).and_then(|()| file.sync()).and_then(|()| file.write_at(0, &[2; 512])).unwrap();
        disk.plan(0, Fault::Io);
        assert!(file.sync().is_err() && file.sync().is_ok());
        let read = describe(&disk.image()["a"]);
        disk.cut_power();
        (read, describe(&disk.image()["a"]))
    });
    assert!(seen.contains(&("kept", "lost")) && seen.contains(&("lost", "lost")), "{seen:?}");
}
