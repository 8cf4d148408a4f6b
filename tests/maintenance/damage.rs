//! Whatever happens to one file, each answer is right or is an error that names the file. A repair
//! then loses only what it reports.

use std::fs;
use std::path::Path;

use firstseen::{Durability, ErrorKind, Key, Repair, Status, Store, Verdict};

use crate::aging::{Stop, ask, open_one_day};
use crate::files::{Files, Harm, MANIFEST, MANIFEST_COPY, eventually, name_of};
use crate::sample::Sample;
use crate::support::{HOUR, YEAR, one_day, start, text, v4};

struct Trial {
    sample: Sample,
    keys: Vec<(Key, Status)>,
}

impl Trial {
    fn of(sample: Sample) -> Self {
        Self { sample, keys: sample.keys() }
    }

    /// Returns whether the harm was noticed.
    fn check_answers(&self, dir: &Path, name: &str, read_only: bool) -> bool {
        let found = firstseen::verify(dir).unwrap();
        let errors = match Sample::options().read_only(read_only).open(dir) {
            Ok(store) => self.sample.check(&store, &self.keys),
            Err(error) => vec![error],
        };
        assert!(found.damage.len() <= 1 && (errors.is_empty() || !found.is_sound()), "{found} and {errors:?}");
        for error in errors.iter().chain(&found.damage) {
            assert_eq!((error.kind(), name_of(error.path().unwrap()).as_str()), (ErrorKind::Damaged, name), "{error}");
        }
        !found.is_sound()
    }

    fn check_repair(&self, dir: &Path, name: &str) {
        let harmed = fs::read(dir.join(name)).ok();
        let repair = firstseen::repair(dir).unwrap();
        if let Some(aside) = &repair.set_aside_in {
            assert_eq!(fs::read(aside.join(name)).ok(), harmed);
            assert_eq!(fs::read_to_string(aside.join("report.txt")).unwrap(), format!("{repair}\n"));
        }
        assert!(firstseen::repair(dir).unwrap().files.is_empty(), "a second repair finds damage");

        let store = Sample::options().open(dir).unwrap();
        if repair.lost_nothing() {
            return self.sample.assert_whole(&store);
        }
        assert!(!name.starts_with(MANIFEST));
        self.keys.iter().for_each(|(key, status)| check_key_after(&repair, &store, *key, status));
        assert_eq!(store.insert_batch(&Sample::expired_keys()).unwrap(), [Verdict::Expired; 2]);
        let state = self.sample.check_state(&store).map_err(|error| error.kind());
        if repair.files[0].lost_state {
            assert_eq!((state, repair.state_is_stale), (Err(ErrorKind::StaleState), true));
        } else {
            assert_eq!((state, self.sample.check_outbox(&store).is_ok()), (Ok(()), true));
        }
    }

    fn run(&self, files: &Files, name: &str, harm: Harm) {
        println!("{harm:?} of {name}");
        let (dir, opened) = (files.write_harmed(name, harm), files.write_harmed(name, harm));
        self.check_answers(opened.path(), name, false);
        self.check_repair(dir.path(), name);
    }
}

fn check_key_after(repair: &Repair, store: &Store, key: Key, written: &Status) {
    let (found, loss) = (store.inspect(key).unwrap(), &repair.files[0]);
    match (found.status, key.time().filter(|&time| time < start() + YEAR)) {
        (Some(Status::Unfinished(it)), _) if repair.poisoned.contains(&key) => assert!(it.poisoned && it.in_doubt),
        (Some(status), _) => assert_eq!(&status, written, "{key} has an older record again"),
        (None, Some(time)) => {
            assert_eq!(store.insert(key).unwrap(), Verdict::Expired, "{key}");
            assert!(loss.lost_key_times.iter().any(|lost| lost.contains(&time)), "{key} is not in {repair}");
        }
        (None, None) => assert!(loss.lost_other_keys, "{key} is not in {repair}"),
    }
}

/// The length without the zeros that a log or the reserve ends with.
fn used_bytes(file: &[u8]) -> usize {
    file.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}

/// Each file of the crashed store, and each that closing it adds or changes, with the store it is in.
fn each_file([crashed, closed]: &[Files; 2]) -> impl Iterator<Item = (&Files, (&String, &Vec<u8>))> {
    let only_when_closed = closed.0.iter().filter(|(name, file)| crashed.0.get(*name) != Some(file));
    crashed.0.iter().map(move |it| (crashed, it)).chain(only_when_closed.map(move |it| (closed, it)))
}

#[test]
fn every_flipped_byte_is_harmless_or_named() {
    let (trial, stores) = (Trial::of(Sample::SMALL), Sample::SMALL.crashed_and_closed());
    for (files, (name, file)) in each_file(&stores) {
        let dir = files.write();
        let noticed = (0..file.len().min(used_bytes(file) + 16)).filter(|&at| {
            println!("byte {at} of {name}");
            Harm::Flip(at).apply(&dir.path().join(name));
            let noticed = trial.check_answers(dir.path(), name, true);
            Harm::Flip(at).apply(&dir.path().join(name));
            noticed
        });
        let noticed = noticed.count();
        assert!(!name.starts_with(MANIFEST) || noticed == file.len());
    }
}

#[test]
fn a_file_that_is_cut_emptied_extended_or_missing_is_named_and_repaired() {
    let (trial, stores) = (Trial::of(Sample::SMALL), Sample::SMALL.crashed_and_closed());
    for (files, (name, file)) in each_file(&stores) {
        let cuts = [0, used_bytes(file) / 2, file.len().saturating_sub(1)].map(Harm::CutTo);
        cuts.into_iter().chain([Harm::Extend, Harm::Remove]).for_each(|harm| trial.run(files, name, harm));
    }
}

#[test]
fn each_frame_of_a_log_can_be_lost_alone() {
    let (trial, [crashed, _]) = (Trial::of(Sample::SMALL), Sample::SMALL.crashed_and_closed());
    let log = crashed.named(".wal")[0];
    // The shortest commit has 24 bytes.
    (0..used_bytes(&crashed.0[log])).step_by(24).for_each(|at| trial.run(&crashed, log, Harm::Flip(at)));
}

#[test]
fn damage_within_larger_files_is_named_and_repaired() {
    let (trial, mut random) = (Trial::of(Sample::LARGE), fastrand::Rng::with_seed(1));
    for files in Sample::LARGE.crashed_and_closed() {
        for (name, file) in files.0.iter().filter(|(_, file)| used_bytes(file) > 4096) {
            let at = random.usize(..used_bytes(file) - 512);
            trial.run(&files, name, if random.bool() { Harm::Flip(at) } else { Harm::Blank(at) });
        }
    }
}

#[test]
fn verify_lists_every_damaged_file_and_changes_nothing() {
    let [crashed, _] = Sample::SMALL.crashed_and_closed();
    let dir = crashed.write();
    let mut harmed = [crashed.named(".segment"), crashed.named(".wal"), vec![MANIFEST]].concat();
    harmed.iter().for_each(|name| Harm::Flip(3).apply(&dir.path().join(name)));
    let before = Files::of(&dir);

    let found = firstseen::verify(&dir).unwrap();
    let mut named: Vec<_> = found.damage.iter().map(|error| name_of(error.path().unwrap())).collect();
    named.sort();
    harmed.sort();
    assert_eq!(named, harmed);
    assert!(Files::of(&dir) == before);

    assert!(firstseen::repair(&dir).unwrap().lost_nothing());
    Sample::SMALL.assert_whole(&Sample::options().open(&dir).unwrap());
}

#[test]
fn a_store_without_either_manifest_is_left_as_it_is() {
    let [_, mut files] = Sample::SMALL.crashed_and_closed();
    files.0.retain(|name, _| name != MANIFEST && name != MANIFEST_COPY);
    let dir = files.write();
    assert_eq!(firstseen::verify(&dir).unwrap().damage.len(), 2);
    assert_eq!(Store::open(&dir).unwrap_err().kind(), ErrorKind::Damaged);
    assert_eq!(firstseen::repair(&dir).unwrap_err().kind(), ErrorKind::Damaged);
    assert!(Files::of(&dir) == files);
}

#[test]
fn stray_files_are_ignored_and_left_alone() {
    let strays = [".DS_Store", "._0000000002.segment", "notes.txt", "0000000002.segment.bak", "7.wal"];
    let [mut files, _] = Sample::SMALL.crashed_and_closed();
    files.0.extend(strays.map(|name| (name.to_owned(), b"stray".to_vec())));
    let dir = files.write();
    fs::create_dir(dir.path().join("lost+found")).unwrap();

    assert!(firstseen::verify(&dir).unwrap().is_sound());
    assert!(firstseen::repair(&dir).unwrap().files.is_empty());
    Sample::SMALL.assert_whole(&Sample::options().open(&dir).unwrap());
    assert!(strays.iter().chain(&["lost+found"]).all(|name| dir.path().join(name).exists()));
}

#[test]
fn a_log_whose_end_is_wiped_together_with_its_marks_is_damaged() {
    for durability in [Durability::PowerLoss, Durability::ProcessCrash] {
        let (dir, options) = (tempfile::tempdir().unwrap(), one_day().1.durability(durability));
        let store = options.open(&dir).unwrap();
        for batch in 0..100 {
            store.insert_batch(&(10 * batch..10 * (batch + 1)).map(v4).collect::<Vec<_>>()).unwrap();
            store.sync().unwrap();
        }
        let killed = Files::of(&dir);
        let log = killed.named(".wal")[0];
        // From the first frame, from the middle, and the last sync alone.
        for wiped_from in [16, 4096, used_bytes(&killed.0[log]) - 64] {
            let mut files = killed.clone();
            files.0.get_mut(log).unwrap()[wiped_from..].fill(0);
            let dir = files.write();
            let (found, error) = (firstseen::verify(&dir).unwrap(), options.open(&dir).unwrap_err());
            assert_eq!((found.damage.len(), error.kind()), (1, ErrorKind::Damaged), "from byte {wiped_from}");
            assert_eq!(name_of(error.path().unwrap()), log);
            assert!(!firstseen::repair(&dir).unwrap().lost_nothing());
        }
    }
}

/// An open store with one segment, all of whose pages have been checked, and a byte of a result in it.
fn with_checked_result(options: &firstseen::Builder) -> (tempfile::TempDir, Store, std::path::PathBuf, usize) {
    let dir = tempfile::tempdir().unwrap();
    let process = |store: &Store| store.process(text("order"), None, |_| Ok("the first result")).unwrap();
    drop(process(&options.open(&dir).unwrap()));
    let store = options.open(&dir).unwrap();
    assert_eq!(process(&store).completion().unwrap().result(), b"the first result");
    let files = Files::of(&dir);
    let (name, at) = files.find(b"the first result").unwrap();
    let path = dir.path().join(name);
    (dir, store, path, at)
}

#[test]
fn a_page_that_rots_after_its_check_is_found_in_a_running_store_and_by_a_backup() {
    let (clock, options) = one_day();
    let (dir, store, segment, at) = with_checked_result(&options);
    Harm::Flip(at).apply(&segment);
    assert_eq!(firstseen::backup(&dir, tempfile::tempdir().unwrap()).unwrap_err().kind(), ErrorKind::Damaged);
    clock.advance(HOUR / 6);
    assert_eq!(store.claim(text("order"), None).unwrap_err().kind(), ErrorKind::Damaged);
}

#[test]
fn a_merge_gives_a_rotten_page_no_fresh_checksum_and_reports_it_as_damage() {
    let (dir, store, segment, at) = with_checked_result(&one_day().1.memory_budget(1 << 20));
    Harm::Flip(at).apply(&segment);
    // More segments of the same layout bring on a merge.
    let mut batches = (0..1000).map(|batch| (1000 * batch..1000 * (batch + 1)).map(v4).collect::<Vec<_>>());
    let mut error = None;
    eventually("a merge finds the damage", || {
        error = store.insert_batch(&batches.next().unwrap_or_default()).err();
        error.is_some()
    });
    for error in [error.unwrap(), store.insert(text("later")).unwrap_err()] {
        assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, Some(segment.as_path())));
    }
    drop(store);
    assert!(!firstseen::verify(&dir).unwrap().is_sound());
}

#[test]
fn a_damaged_bucket_that_is_hidden_can_be_repaired_and_still_comes_back() {
    let (clock, options, _dir, store) = open_one_day();
    store.insert_batch(&[text("order")]).unwrap();
    let dir = Stop::Close.apply(store);
    clock.set(start() + YEAR);
    drop(options.open(&dir).unwrap());
    Harm::Flip(3).apply(&dir.path().join(Files::of(&dir).named(".segment")[0]));
    assert!(firstseen::repair(&dir).unwrap().lost_nothing());

    let store = options.open(&dir).unwrap();
    assert_eq!(ask(&store, &[text("order")]), [Verdict::New]);
    clock.set(start());
    assert_eq!(ask(&store, &[text("order")]), [Verdict::Duplicate]);
}
