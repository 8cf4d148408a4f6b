//! Repair and backup with a fault at each of their calls, and the bytes that the manual shows.

use std::time::{Duration, SystemTime};

use super::backup::backup_folder;
use super::repair::repair_folder;
use super::verify::verify_folder;
use crate::disk::Folder;
use crate::engine::manifest::layout::MANIFEST;
use crate::simulation::disk::{Fault, Image, SimulatedDisk};
use crate::{Builder, ErrorKind, Key, ManualClock, Pool, Record, Result, Store};

/// The time of the UUIDv7 in RFC 9562.
const NOW_MS: u64 = 0x017f_22e2_79b0;
const FAULTS: [Fault; 4] = [Fault::PowerCut, Fault::Kill, Fault::Io, Fault::Full];

fn options() -> Builder {
    let clock = ManualClock::starting_at(SystemTime::UNIX_EPOCH + Duration::from_millis(NOW_MS));
    let mut options = Store::builder().clock(&clock).pool(&Pool::without_threads(1 << 20));
    (options.min_log_bytes, options.seed) = (4096, Some(1));
    options
}

/// A killed store with segments and a log.
fn crashed() -> Image {
    let (disk, mut image) = (SimulatedDisk::new(0), Image::new());
    for run in 0..3 {
        let store = options().open_folder(disk.folder()).unwrap();
        let key = |name: &str| Key::new(format!("{name}/{run}")).unwrap();
        store.insert_batch(&[key("a"), key("b")]).unwrap();
        store.forget(key("forgotten")).unwrap();
        store.state().put(&format!("run/{run}"), "done").unwrap();
        store.insert_batch(&[key("c")]).unwrap();
        image = disk.image();
    }
    image
}

/// Whether the state is stale, and all records but the sequence number and the times.
fn contents(folder: Folder) -> Result<(bool, Vec<String>)> {
    let store = options().create(false).open_folder(folder)?;
    let (is_stale, mut records) = (store.position("any").is_err(), Vec::new());
    store.accept_stale_state()?;
    store.export(|record| {
        records.extend((!matches!(record, Record::Sequence(_) | Record::Recorded(..))).then(|| format!("{record:?}")));
        Result::<()>::Ok(())
    })?;
    records.sort();
    Ok((is_stale, records))
}

/// Calls `attempt` with each fault at each call, until it says that it got through untouched.
fn at_every_call(mut attempt: impl FnMut(u32, Fault) -> bool) {
    for fault in FAULTS {
        let calls = (0..).take_while(|&calls| !attempt(calls, fault)).count();
        assert!(calls > 15);
    }
}

#[test]
fn a_repair_that_fails_at_any_call_can_be_run_again() {
    let mut damaged = crashed();
    let names: Vec<_> = damaged.keys().cloned().collect();
    let segments: Vec<_> = names.iter().filter(|name| name.ends_with(".segment")).collect();
    let log = names.iter().find(|name| name.ends_with(".wal")).unwrap();
    for (name, at) in [(segments[0], 3), (segments[2], 260), (log, 50), (&MANIFEST.to_owned(), 20)] {
        damaged.get_mut(name).unwrap()[at] ^= 1;
    }
    let repair =
        |disk: &SimulatedDisk, aside: &SimulatedDisk| repair_folder(&disk.folder(), |_| Ok(aside.folder()), NOW_MS);

    let (disk, aside) = (SimulatedDisk::holding(damaged.clone()), SimulatedDisk::new(0));
    let report = repair(&disk, &aside).unwrap();
    assert!(report.files.len() == 4 && !report.poisoned.is_empty() && report.state_is_stale, "{report}");
    let (expected, set_aside) = (contents(disk.folder()).unwrap(), aside.image());

    at_every_call(|calls, fault| {
        let disk = SimulatedDisk::new(calls.into());
        disk.folder().create_root().unwrap();
        damaged.iter().for_each(|(name, bytes)| disk.folder().write(name, bytes).unwrap());
        disk.folder().sync().unwrap();
        let asides = [1, 2].map(SimulatedDisk::new);

        disk.plan(calls, fault);
        let finished = repair(&disk, &asides[0]).is_ok();
        disk.cancel_plan();
        if !finished {
            repair(&disk, &asides[1]).unwrap();
        }
        asides.iter().chain([&disk]).for_each(SimulatedDisk::cut_power);
        assert!(asides.iter().any(|aside| aside.image() == set_aside), "{fault:?} after {calls} calls");
        assert_eq!(contents(disk.folder()).unwrap(), expected, "{fault:?} after {calls} calls");
        finished
    });
}

#[test]
fn a_backup_that_fails_at_any_call_is_whole_or_does_not_open() {
    let original = SimulatedDisk::holding(crashed());
    let expected = contents(SimulatedDisk::holding(original.image()).folder()).unwrap();
    at_every_call(|calls, fault| {
        let to = SimulatedDisk::new(calls.into());
        to.plan(calls, fault);
        let finished = backup_folder(&original.folder(), &to.folder()).is_ok();
        to.cut_power();
        assert!(!finished || verify_folder(&to.folder()).unwrap().is_sound());
        match contents(to.folder()) {
            Ok(copied) => assert_eq!(copied, expected, "{fault:?} after {calls} calls"),
            Err(error) => {
                assert!(!finished && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Damaged), "{error}")
            }
        }
        finished
    });
}

#[test]
fn the_worked_example_shows_real_bytes() {
    let disk = SimulatedDisk::new(0);
    let store = options().open_folder(disk.folder()).unwrap();
    let ids = ["017f22e2-79b0-7cc3-98c4-dc0c0c07398f", "017f22e2-79b0-7cc3-98c4-dc0c0c073a90"];
    store.insert_batch(&ids.map(|id| Key::new(id).unwrap())).unwrap();
    let mut files = disk.image();
    drop(store);
    files.extend(disk.image());

    let (_, example) = include_str!("../../docs/formats.md").split_once("## A worked example").unwrap();
    let dumps: Vec<_> =
        example.split("```text\n").skip(1).filter_map(|it| it.split_once("```")?.0.split_once('\n')).collect();
    assert_eq!(dumps.len(), 3);
    for (name, dump) in dumps {
        for line in dump.lines() {
            let mut numbers = line.split('|').next().unwrap().split_whitespace();
            let offset: usize = numbers.next().unwrap().parse().unwrap();
            let bytes: Vec<_> = numbers.map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
            assert_eq!(files[name][offset..][..bytes.len()], bytes, "{line}");
        }
    }
}
