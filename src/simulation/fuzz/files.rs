//! The parsers of the manifest, the log, changes and segments, and all that trusts their output.

use std::sync::LazyLock;
use std::time::Duration;

use crate::clock::system_time;
use crate::engine::Urgency;
use crate::engine::manifest::Manifest;
use crate::engine::manifest::layout;
use crate::maintenance::{repair_folder, verify_folder};
use crate::simulation::disk::{Image, SimulatedDisk};
use crate::simulation::forge::repair_checksums;
use crate::simulation::harness::{START_MS, tiny_store};
use crate::{Builder, Error, Key, ManualClock, Result, Store};

const DAY: Duration = Duration::from_secs(86_400);
const KEYS: u64 = 96;
/// With more, the first file that is read would nearly always be refused.
const MAX_EDITS: usize = 4;

/// A killed store with every kind of file and record, and merges waiting to be done.
struct Sample {
    image: Image,
    manifest: Manifest,
    keys: Vec<Key>,
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| Sample::make().expect("no fault is planned"));

fn builder(clock: &ManualClock) -> Builder {
    tiny_store(1, 256, 32 << 10).clock(clock)
}

impl Sample {
    fn make() -> Result<Self> {
        let (disk, clock) = (SimulatedDisk::new(0), ManualClock::starting_at(system_time(START_MS - 86_400_000)));
        let timed = |number| uuid::Builder::from_unix_timestamp_millis(START_MS - 86_400_000 + number, &[7; 10]);
        let key = |number: u64| match number % 8 {
            0 => Key::of_payload(number.to_le_bytes()),
            _ => Key::new(timed(number).into_uuid()).expect("it is not nil"),
        };
        let keys: Vec<_> = (0..KEYS).map(key).collect();
        for (round, some) in [0..76, 76..81, 81..85, 85..90, 90..96].map(|range| &keys[range]).into_iter().enumerate() {
            clock.advance(if round == 4 { DAY } else { Duration::ZERO });
            let store = builder(&clock).open_folder(disk.folder())?;
            store.insert_batch(&some[3..])?;
            store.forget(keys[round])?;
            drop(store.claim(some[1], None)?);
            let _ = store.process(some[2], Some(crate::Fingerprint::of("payload")), |work| {
                work.state().put(["a", "b"][round % 2], "value")?;
                work.state().delete("c")?;
                work.set_position("source", 1)?;
                Ok(work.send("topic", "payload").map(|_| "result")?)
            })?;
            if round == 4 {
                disk.kill();
            }
        }
        Ok(Self { image: disk.image(), manifest: layout::read_manifest(&disk.folder())?, keys })
    }
}

/// Edits the files of a store, makes their checksums right, and uses it. Any answer or error will
/// do, and no panic, endless loop or huge allocation.
pub fn files(input: &[u8]) {
    let Sample { image, manifest, keys } = &*SAMPLE;
    let (mut image, names): (_, Vec<_>) = (image.clone(), manifest.file_names().collect());
    for &[file, at_low, at_high, how, ref bytes @ ..] in input.as_chunks::<12>().0.iter().take(MAX_EDITS) {
        // The manifest has the most to say, so it gets a larger share.
        let name = names.get(usize::from(file) % (names.len() * 3 / 2)).map_or(layout::MANIFEST, String::as_str);
        let file = image.get_mut(name).expect("the file is listed");
        let at = usize::from(u16::from_le_bytes([at_low, at_high])) % file.len().max(1);
        match how {
            0..192 => file[at..].iter_mut().zip(&bytes[..1 << (how % 4)]).for_each(|(old, new)| *old = *new),
            192..254 => file[at..].iter_mut().take(8).for_each(|old| *old = [0, 0xff][usize::from(how % 2)]),
            254 => drop(file.splice(at..at, bytes.iter().copied())),
            255 => file.truncate(at),
        }
    }
    repair_checksums(&mut image, manifest);

    let (disk, clock) = (SimulatedDisk::holding(image.clone()), ManualClock::starting_at(system_time(START_MS)));
    let is_sound = verify_folder(&disk.folder()).is_ok_and(|it| it.is_sound());
    let _ = builder(&clock).read_only(true).open_folder(disk.folder()).map(|store| read(&store, keys));
    let _ = builder(&clock).open_folder(disk.folder()).map(|store| write(&store, keys, &clock));
    disk.harm();
    if !is_sound {
        let disk = SimulatedDisk::holding(image);
        let _ = repair_folder(&disk.folder(), |_| Ok(SimulatedDisk::new(0).folder()), START_MS);
        let _ = builder(&clock).open_folder(disk.folder());
        disk.harm();
    }
}

fn read(store: &Store, keys: &[Key]) {
    let _ = (store.export(|_| Ok::<_, Error>(())), store.unfinished(), store.stats());
    let _ = (store.state().get("a"), store.state().list("").count(), store.outbox().read(10), store.position("source"));
    keys.iter().step_by(7).for_each(|&key| _ = store.inspect(key));
}

fn write(store: &Store, keys: &[Key], clock: &ManualClock) {
    let engine = &store.0.engine;
    let _ = (store.insert_batch(keys), store.state().put("a", "another"));
    let _ = store.process_batch(keys.iter().copied().take(4), |_, _| Ok(""));
    while engine.compactor.merge_next(Urgency::Routine).unwrap_or(false) {}
    clock.advance(15 * DAY / 2);
    let _ = engine.housekeeper.apply_expiry();
}

#[test]
fn the_sample_has_every_layout_and_forged_checksums_are_the_real_ones() {
    let Sample { image, manifest, .. } = &*SAMPLE;
    let layouts: std::collections::BTreeSet<_> = manifest.segments().map(|it| it.layout as u8).collect();
    assert!(layouts.len() == 3 && !manifest.logs.is_empty());
    let mut forged = image.clone();
    repair_checksums(&mut forged, manifest);
    assert!(forged == *image);
}
