//! Every build opens the stores that earlier ones wrote, and refuses those of later ones.

use std::fs;
use std::path::{Path, PathBuf};

use firstseen::{ErrorKind, Store};

use crate::files::{Files, MANIFEST, name_of};
use crate::sample::Sample;

const CURRENT_VERSION: u32 = 2;
/// Enough for a segment to have more than one block.
const SAMPLE: Sample = Sample { bulk: 70, has_headers: true };

fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stores/v{version}"))
}

#[test]
fn a_store_of_each_version_opens_whole() {
    for version in 1..=CURRENT_VERSION {
        let files = Files::of(fixture(version));
        assert!(!files.named(".wal").is_empty() && !files.named(".segment").is_empty());
        let dir = files.write();
        let found = firstseen::verify(&dir).unwrap();
        assert!(found.is_sound(), "{found}");
        let sample = Sample { has_headers: version > 1, ..SAMPLE };
        for read_only in [true, false, false] {
            sample.assert_whole(&Sample::options().read_only(read_only).open(&dir).unwrap());
        }
    }
}

#[test]
fn new_stores_have_the_current_version() {
    let dir = tempfile::tempdir().unwrap();
    drop(Store::open(&dir).unwrap());
    assert_eq!(Files::of(&dir).0[MANIFEST][8..12], CURRENT_VERSION.to_le_bytes());
}

#[test]
fn a_file_of_a_newer_version_is_refused_by_name_and_never_repaired() {
    let sound = Files::of(fixture(CURRENT_VERSION));
    for name in [MANIFEST, sound.named(".segment")[0], sound.named(".wal")[0]] {
        let mut files = sound.clone();
        let file = files.0.get_mut(name).unwrap();
        file[8..12].copy_from_slice(&(CURRENT_VERSION + 1).to_le_bytes());
        let checksum = crc32fast::hash(&file[..12]);
        file[12..16].copy_from_slice(&checksum.to_le_bytes());

        let (dir, to) = (files.write(), tempfile::tempdir().unwrap());
        for error in [
            Sample::options().open(&dir).unwrap_err(),
            Sample::options().read_only(true).open(&dir).unwrap_err(),
            firstseen::verify(&dir).unwrap_err(),
            firstseen::repair(&dir).unwrap_err(),
            firstseen::backup(&dir, &to).unwrap_err(),
        ] {
            assert_eq!((error.kind(), name_of(error.path().unwrap()).as_str()), (ErrorKind::NewerFormat, name));
            assert!(error.to_string().contains(&format!("format version {}", CURRENT_VERSION + 1)));
        }
        assert!(Files::of(&dir) == files);
    }
}

/// `cargo test --test maintenance -- --ignored write_the_store`
#[test]
#[ignore = "rewrites tests/stores, which must not change once its version is released"]
fn write_the_store_of_the_current_version() {
    let ([crashed, _], dir) = (SAMPLE.crashed_and_closed(), fixture(CURRENT_VERSION));
    let _ = fs::remove_dir_all(&dir);
    fs::create_dir_all(&dir).unwrap();
    crashed.0.iter().for_each(|(name, file)| fs::write(dir.join(name), file).unwrap());
    SAMPLE.assert_whole(&Sample::options().read_only(true).open(&dir).unwrap());
}
