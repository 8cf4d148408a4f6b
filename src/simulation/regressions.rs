//! Faults that were found, each in its smallest form.

use std::time::Duration;

use super::disk::SimulatedDisk;
use super::forge::repair_checksums;
use super::harness::tiny_store;
use crate::codec::HEADER_BYTES;
use crate::engine::manifest::Manifest;
use crate::engine::manifest::layout::{MANIFEST, read_manifest};
use crate::{Claim, ErrorKind, Key, ManualClock};

fn key(number: u64) -> Key {
    Key::of_payload(number.to_le_bytes())
}

/// Skipping small spares would freeze a table, whose seal recycles them as spares again.
#[test]
fn a_commit_larger_than_every_spare_log_gets_one_of_its_own() {
    for commits in (0..600).step_by(37) {
        let disk = SimulatedDisk::new(0);
        let store = tiny_store(0, 256, 16 << 10).open_folder(disk.folder()).unwrap();
        (0..commits).for_each(|_| store.state().put("small", "overwritten").unwrap());
        disk.harm();
        let before = disk.changes();
        store.state().put("large", [0; 4000]).unwrap();
        assert!(disk.changes() - before < 300, "it took {} calls after {commits} commits", disk.changes() - before);
    }
}

#[test]
fn a_staged_expectation_is_checked_again_even_if_a_later_turn_reads() {
    let store = tiny_store(0, 256, 16 << 10).open_folder(SimulatedDisk::new(0).folder()).unwrap();
    let mut batch = store.claim_batch([key(1), key(2)]).unwrap().staged();
    let mut first = batch.next_turn().unwrap().unwrap();
    first.state().expect("name", None).unwrap();
    first.complete("");

    let mut second = batch.next_turn().unwrap().unwrap();
    store.state().put("name", "taken").unwrap();
    second.state().get("another name").unwrap();
    second.complete("");
    assert_eq!(batch.finish().unwrap_err().kind(), ErrorKind::Conflict);
}

/// Renewing one held record can seal a table, which puts another into the bucket on its way out.
#[test]
fn a_held_record_outlives_a_bucket_that_it_joins_during_expiry() {
    for (first, second) in [(key(1), key(2)), (key(2), key(1))] {
        let clock = ManualClock::new();
        let store = tiny_store(0, 256, 2048).clock(&clock).open_folder(SimulatedDisk::new(0).folder()).unwrap();
        let engine = &store.0.engine;
        let mut fillers = (10..).map(key);
        let mut fill_a_table = || {
            while engine.writer.view().frozen.is_empty() {
                let _ = store.insert(fillers.next().unwrap()).unwrap();
            }
        };
        let sealed = store.claim(first, None).unwrap();
        fill_a_table();
        engine.compactor.seal_down_to(0).unwrap();
        let frozen = store.claim(second, None).unwrap();
        fill_a_table();

        clock.advance(Duration::from_secs(30 * 86_400));
        engine.housekeeper.apply_expiry().unwrap();
        assert!(matches!((&sealed, &frozen), (Claim::Acquired(_), Claim::Acquired(_))));
        assert_eq!(store.unfinished().unwrap().len(), 2);
    }
}

/// A store with a segment and a log, whose process was killed.
fn killed_store() -> (SimulatedDisk, Manifest) {
    let disk = SimulatedDisk::new(0);
    let open = || tiny_store(0, 256, 2048).open_folder(disk.folder()).unwrap();
    let _ = open().insert(key(1)).unwrap();
    let store = open();
    let _ = store.insert(key(2)).unwrap();
    disk.kill();
    let manifest = read_manifest(&disk.folder()).unwrap();
    (disk, manifest)
}

#[track_caller]
fn assert_damaged(disk: &SimulatedDisk, name: &str) {
    let error = tiny_store(0, 256, 2048).open_folder(disk.folder()).unwrap_err();
    assert!(error.kind() == ErrorKind::Damaged && error.path().unwrap().ends_with(name), "{error:?}");
}

#[test]
fn a_manifest_with_numbers_out_of_range_is_damage() {
    let edits: [fn(&mut Manifest); 7] = [
        |it| it.retention_ms = 0,
        |it| it.written_at.store_ms = u64::MAX,
        |it| it.next_file_number = u64::MAX,
        |it| it.sequence_ceiling = u64::MAX,
        |it| it.buckets[0].keys = u64::MAX,
        |it| it.buckets[0].segments[0].tombstones = 2,
        |it| it.buckets[0].segments[0].recorded_ms = 0..=u64::MAX,
    ];
    for edit in edits {
        let (disk, mut manifest) = killed_store();
        edit(&mut manifest);
        disk.folder().write(MANIFEST, &manifest.encode()).unwrap();
        assert_damaged(&disk, MANIFEST);
    }
}

#[test]
fn a_period_out_of_range_is_damage() {
    let (disk, manifest) = killed_store();
    let (mut image, log) = (disk.image(), manifest.logs[0].name());
    image.get_mut(&log).unwrap()[HEADER_BYTES + 8..][..8].fill(0xff);
    repair_checksums(&mut image, &manifest);
    assert_damaged(&SimulatedDisk::holding(image), &log);
}
